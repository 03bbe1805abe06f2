"""The options for reading, writing and running that hold for every format."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from episodio.model.errors import UsageError
from episodio.options.base import COUNT, WORDS, OptionGroup, Value, choice, option, parse_switch, switch

if TYPE_CHECKING:
    from concurrent.futures import Executor

_SWITCH_OFF = Value(parse_switch, (bool,), {"action": "store_false"})


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    title = "reading"
    source_format: str | None = option(WORDS, "FORMAT", "the source's format (default: detected)", "--from")
    max_steps: int | None = option(COUNT, "N", "split episodes that are longer")
    skip_bad: bool = False  # The run's. A reader then looks harder for what is valid.


@dataclass(frozen=True)
class WriteOptions(OptionGroup):
    title = "writing"
    lossless: bool = switch("choose exact encodings, and refuse any loss")


@dataclass(frozen=True)
class WorkerOptions(OptionGroup):
    title = "running"
    workers: int | None = option(COUNT, "N", "default: one a core")
    engine: str = choice(
        "what runs the tasks (default: local)", "local", "threads", "processes", "ray", default="local"
    )
    address: str | None = option(WORDS, "", "the Ray cluster to join")
    executor: "Executor | None" = option(Value(lambda _, executor: executor, ()), "", "")  # noqa: RUF009
    progress: bool = option(_SWITCH_OFF, "", "say only warnings and losses", "-q", "--quiet", default=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.address and self.engine != "ray":
            raise UsageError("--address names a Ray cluster, so it needs --engine ray.")


@dataclass(frozen=True)
class RunOptions(WorkerOptions):
    """Of a run that writes a dataset."""

    overwrite: bool = switch("replace the dataset at DST once the new one is complete")
    skip_bad: bool = switch("leave out damaged episodes, and list them")
    dedupe: bool = switch("drop episodes that equal an earlier one")
    verify: bool = switch("compare the result with the source, value by value")
    dry_run: bool = switch("print the plan and stop")
