"""What a conversion tells its user. Programs go by a note's kind and code, and its sentence is made last."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from episodio.model.errors import Code, DataError, listing


class Kind(StrEnum):
    """From the least serious to the most."""

    INFO = "note"
    EDIT = "edit"  # The user asked for it, so --lossless allows it.
    WARNING = "warning"
    INVENTED = "invented"
    LOSS = "loss"


@dataclass(unsafe_hash=True)
class Note:
    """One fact about a field, under the name that it has in the source, or about the dataset if `field` is empty."""

    kind: Kind
    code: str  # Manifests store it, so it keeps its meaning.
    field: str
    template: str  # For str.format. It is always our own text: the user's goes in `data`.
    data: tuple[tuple[str, Any], ...]

    def __init__(self, kind: Kind, code: str, field: str, template: str = "", /, **data: Any) -> None:
        self.kind, self.code, self.field, self.template = kind, code, field, template
        self.data = tuple((name, _plain(value)) for name, value in data.items())

    def about(self, field: str) -> "Note":
        return Note(self.kind, self.code, field, self.template, **dict(self.data))

    @property
    def text(self) -> str:
        return self.template.format(**{name: listing(v) if isinstance(v, tuple) else v for name, v in self.data})

    @property
    def needs_attention(self) -> bool:
        """Whether it is a warning, a loss or an invented value: something that the user did not ask for."""
        return self.kind not in (Kind.INFO, Kind.EDIT)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "code": self.code, "field": self.field, "data": dict(self.data), "text": self.text}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Note":
        return cls(
            Kind(stored["kind"]), stored["code"], stored["field"], "{text}", **stored["data"] | {"text": stored["text"]}
        )

    def __str__(self) -> str:
        return f"{self.kind}: {self.field}: {self.text}" if self.field else f"{self.kind}: {self.text}"


def _plain(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    return tuple(map(str, value)) if isinstance(value, list | tuple | set | Mapping) else str(value)


def grouped(notes: Iterable[Note]) -> Iterator[Note]:
    """One for all the fields of which the same is said, and the losses last."""
    groups: dict[tuple[Note, bool], dict[str, None]] = {}
    for note in sorted(notes, key=lambda note: list(Kind).index(note.kind)):
        groups.setdefault((note.about(""), not note.field), {})[note.field] = None
    for (note, _), fields in groups.items():
        yield note.about(listing(fields, len(fields) if note.needs_attention else 6))


def refuse_losses(notes: Iterable[Note], where: object = "") -> None:
    if losses := [note for note in dict.fromkeys(notes) if note.kind is Kind.LOSS]:
        lines = "".join(f"\n  {note}" for note in grouped(losses))
        raise DataError(
            f"--lossless cannot be met:{lines}\nChoose another format, or --drop what is named.", where, Code.UNFIT
        )
