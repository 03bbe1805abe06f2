"""The user's edits, in the order in which they apply. Names are the source's until --rename, which comes last."""

from dataclasses import replace

from episodio.model.edits import Edits
from episodio.model.schema import TEXT, Field, Role
from episodio.model.view import View
from episodio.transforms import fields, pictures
from episodio.transforms.merge import merge
from episodio.transforms.stride import stride


def edit_and_merge(views: list[View], edits: Edits) -> View:
    """Fields are chosen and named source by source, so that unequal sources can be made equal."""
    known = fields.union(view.schema for view in views)
    kept, dropped = fields.matching(known, edits.keep), fields.matching(known, edits.drop)
    names = fields.expand_names(known, edits.rename or {})
    return stride(merge([_edit_source(view, edits, kept, dropped, names) for view in views]), edits.stride)


def _edit_source(view: View, edits: Edits, kept: list[str], dropped: list[str], names: dict[str, str]) -> View:
    if kept:
        view = fields.keep(view, kept)
    view = fields.drop(view, dropped)
    if edits.resize:
        view = pictures.resize(view, edits.resize)
    return _supply(fields.rename_by_user(view, names) if names else view, edits)


def _supply(view: View, edits: Edits) -> View:
    """What the source lacks."""
    if edits.fps and not view.schema.fps:
        view = fields.describe(view, replace(view.schema, fps=edits.fps))
    if edits.task is not None and not view.schema.key_of(Role.TASK):
        view = fields.add_constant(view, "task", Field(TEXT, role=Role.TASK), edits.task, "given by --task")
    return view
