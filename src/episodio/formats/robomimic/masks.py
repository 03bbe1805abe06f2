"""Masks: named lists of demos. Some are splits, and the rest may overlap them in any way."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from episodio.containers import hdf5
from episodio.containers.hdf5 import value_of
from episodio.containers.hdf5_entries import Entry
from episodio.model.episode import DEFAULT_SPLIT
from episodio.model.notes import Kind, Note
from episodio.model.table import EpisodeRef

GROUP = "mask"
UNASSIGNED = "unassigned"  # The split of demos that a file with a train mask leaves out of every split.
_SPLITS = ("train", "valid", "val", "validation", "test")


class OtherMasks(NamedTuple):
    """An EpisodeRef's detail: the masks that list the demo, beside its split."""

    names: tuple[str, ...]


def read_masks(
    file: Any, demos: Sequence[str], known_splits: Collection[str]
) -> tuple[list[str], list[OtherMasks], list[Note]]:
    """Each demo's split and other masks."""
    stored = hdf5.datasets(file[GROUP]) if GROUP in file else ()
    masks = {name: set(np.ravel(value_of(dataset)).tolist()) for name, dataset in stored}
    notes, present = [], set(demos)
    for name, members in masks.items():
        if absent := sorted(map(str, members - present)):
            text = "{group}/{name} lists demos that do not exist: {demos}"
            notes.append(Note(Kind.WARNING, "absent-demos", "", text, group=GROUP, name=name, demos=absent))
    ranked = [name for name in dict.fromkeys((*_SPLITS, *sorted(known_splits))) if name in masks]
    rest = UNASSIGNED if DEFAULT_SPLIT in masks else DEFAULT_SPLIT
    splits = [next((name for name in ranked if demo in masks[name]), rest) for demo in demos]
    others = [
        OtherMasks(tuple(name for name, members in masks.items() if demo in members and name != split))
        for demo, split in zip(demos, splits, strict=True)
    ]
    for name in sorted({name for other in others for name in other.names}):
        if name in ranked:
            text = "{group}/{name} shares demos with another split; each counts in the first of {splits}"
            notes.append(Note(Kind.WARNING, "overlapping-splits", "", text, group=GROUP, name=name, splits=ranked))
        notes.append(
            Note(Kind.LOSS, "other-mask", f"{GROUP}/{name}", "only robomimic output keeps a mask that is not a split")
        )
    return splits, others, notes


def mask_name(split: str, splits: Collection[str]) -> str:
    """robomimic's scripts and configs say `valid`."""
    usual = next((name for name in _SPLITS[1:4] if name in splits), None)
    return "valid" if split == usual else split


def masks_of(ref: EpisodeRef, names: Mapping[str, str]) -> list[str]:
    own = [] if ref.split == UNASSIGNED or not names else [names[ref.split]]
    return list(dict.fromkeys([*own, *(ref.detail.names if isinstance(ref.detail, OtherMasks) else ())]))


def mask_entries(memberships: Iterable[Sequence[str]]) -> Iterator[Entry]:
    masks: dict[str, list[str]] = {}
    for number, names in enumerate(memberships):
        for name in names:
            masks.setdefault(name, []).append(f"demo_{number}")
    yield Entry("group", GROUP)
    for name, demos in sorted(masks.items()):
        values = np.array(demos, "S")
        yield Entry("array", name, values.dtype.str, values.shape, 0, values.tobytes())
