"""What a conversion tells its user."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    INFO = "note"
    WARNING = "warning"
    EDIT = "edit"  # The user asked for it, so --lossless allows it.
    INVENTED = "invented"
    LOSS = "loss"


@dataclass(frozen=True)
class Note:
    """One fact about a field, under the name that it has in the source, or about the dataset if `field` is empty."""

    kind: Kind
    field: str
    text: str

    @property
    def needs_attention(self) -> bool:
        """Whether it is a warning, a loss or an invented value: something that the user did not ask for."""
        return self.kind not in (Kind.INFO, Kind.EDIT)

    def __str__(self) -> str:
        return f"{self.kind}: {self.field}: {self.text}" if self.field else f"{self.kind}: {self.text}"
