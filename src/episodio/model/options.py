"""The options, grouped by the stage that uses it. Each group parses and checks its own values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from episodio.model.errors import UsageError
from episodio.model.parsing import OptionGroup, one_of, parse_bytes, positive

if TYPE_CHECKING:
    from concurrent.futures import Executor

BOUNDARY_RULES = ("auto", "either", "terminals", "timeouts", "legacy")
IMAGE_STORAGES = ("video", "frames")
ENGINES = ("local", "threads", "processes", "ray")
CHANNEL_ORDERS = ("auto", "rgb", "bgr")
LAST_ROW_RULES = ("auto", "real", "filler")


@dataclass(frozen=True)
class ShardSize:
    """A limit in episodes or in bytes."""

    limit: int
    in_bytes: bool = False

    @classmethod
    def parse(cls, size: "int | str | ShardSize") -> "ShardSize":
        if isinstance(size, ShardSize):
            return size
        if str(size).strip().isdecimal():
            return cls(positive("--shard-size", int(size)))
        return cls(parse_bytes("--shard-size", size), in_bytes=True)


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    source_format: str | None = None
    boundaries: str = "auto"
    max_steps: int | None = None
    last_row: str = "auto"
    jpeg_order: str = "auto"
    skip_bad: bool = False  # A scan then looks harder for what is sound.

    def __post_init__(self) -> None:
        self._parse("boundaries", one_of, BOUNDARY_RULES)
        self._parse("last_row", one_of, LAST_ROW_RULES)
        self._parse("jpeg_order", one_of, CHANNEL_ORDERS)
        self._parse("max_steps", positive)


@dataclass(frozen=True)
class WriteOptions(OptionGroup):
    lossless: bool = False
    # The rest suit some formats only; a writer lists those that it takes.
    shard_size: ShardSize | None = None
    name: str | None = None
    images: str | None = None
    video_codec: str | None = None
    crf: int | None = None

    def __post_init__(self) -> None:
        self._parse("shard_size", lambda _, size: ShardSize.parse(size))
        self._parse("images", one_of, IMAGE_STORAGES)


@dataclass(frozen=True)
class RunOptions(OptionGroup):
    """How the work is done."""

    workers: int | None = None
    overwrite: bool = False
    dry_run: bool = False
    progress: bool = True
    skip_bad: bool = False
    dedupe: bool = False
    verify: bool = False
    engine: str = "local"
    address: str | None = None
    executor: "Executor | None" = None

    def __post_init__(self) -> None:
        self._parse("workers", positive)
        self._parse("engine", one_of, ENGINES)
        if self.address and self.engine != "ray":
            raise UsageError("--address names a Ray cluster, so it needs --engine ray.")
