"""What a dataset's manifest says was done to its source.

The words looked for here lie in users' manifests, so they must stay recognised if a note is ever reworded.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from episodio.engine.manifests import load_manifest, manifest_path
from episodio.model.errors import blame
from episodio.model.notes import Kind
from episodio.model.view import View
from episodio.storage.files import read_json


@dataclass(frozen=True)
class Lineage:
    source_formats: frozenset[str]
    origins: Mapping[tuple[str, bool], str]  # By key, and whether it is an attribute. Empty for what was made.
    notes: tuple[str, ...]  # As printed.

    def said(self, name: str, *kinds: Kind) -> list[str]:
        """The notes on the source's field of this name."""
        heads = [f"{kind}: {name}: " for kind in kinds]
        return [note.removeprefix(head) for note in self.notes for head in heads if note.startswith(head)]

    def changed_values(self, name: str) -> bool:
        """Whether a loss is noted in the rows that were kept."""
        return any("is dropped" not in text for text in self.said(name, Kind.LOSS))

    def why_dropped(self, name: str) -> str | None:
        """Only what the target could not hold: after --drop, the datasets do differ."""
        if name in self.origins.values():
            return None
        return next((t for t in self.said(name, Kind.LOSS, Kind.INFO) if t.startswith(("dropped", "stored as"))), None)

    def starts_from(self, view: View) -> bool:
        names = {*view.schema.fields, *view.schema.attributes, ""}
        return view.sources[0].reader.format in self.source_formats and names.issuperset(self.origins.values())


def lineage_of(view: View) -> Lineage | None:
    dataset = view.sources[0].reader.path
    manifest = load_manifest(dataset)[0]
    if manifest is None:
        return None
    origins = {(key, False): spec.origin for key, spec in manifest.schema.fields.items()}
    origins |= {(key, True): spec.origin for key, spec in manifest.schema.attributes.items()}
    with blame(path := manifest_path(dataset)):
        stored = read_json(path)
        formats = frozenset(source["format"] for source in stored.get("sources", ()))
        return Lineage(formats, origins, tuple(map(str, (*stored.get("losses", ()), *stored.get("notes", ())))))
