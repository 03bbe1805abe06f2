"""The roles that come with the names a user gives."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from episodio.model.episode import Ending, EpisodeData, ending_from_flags
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import (
    ACTION_SIDE,
    END_FLAGS,
    Alignment,
    Field,
    Role,
    Schema,
    conventional_role,
    with_meaning,
)
from episodio.model.view import Transform, View
from episodio.transforms.alignment import twins_of


def take_roles(view: View, names: Mapping[str, str]) -> View:
    """Gives fields the roles of the names that they are to have. Whatever had such a role before loses it."""
    before = view.schema
    fields = {key: _named(spec, names[key]) if key in names else spec for key, spec in before.fields.items()}
    for key, later in twins_of(before).items():
        if key in names and later not in names and fields[key].role is Role.OBSERVATION:
            fields[later] = replace(fields[later], label=fields[key].label)
    attributes, notes = dict(before.attributes), []
    claims = _claims(before, names)
    for role, claimant in claims.items():
        text = "is an ordinary field now that {claimant} is the {role}"
        if role in ACTION_SIDE and before.alignment is Alignment.ARRIVAL:
            text += f", so it stays beside the observation that it led to, even where the {role} moves"
        for specs in (fields, attributes):
            for key, spec in specs.items():
                if key == claimant:
                    specs[key] = replace(spec, role=role, label="")
                elif spec.role is role:
                    specs[key] = replace(spec, role=None, label=names.get(key, key))
                    note = Note(Kind.WARNING, "role-lost", "", text, claimant=names[claimant], role=role)
                    notes.append(note.about(before.origin_of(key)))
    schema = replace(before, fields=fields, attributes=attributes)
    view = replace(view, schema=schema).with_notes(*notes)
    ends = [role for role in END_FLAGS if role in claims and list(before.with_role(role)) != [claims[role]]]
    return reread_ending(view, Role.TERMINAL in ends) if ends else view


def reread_ending(view: View, has_new_terminal: bool) -> View:
    return view.then(Transform(view.schema, partial(_reread_ending, view.schema, has_new_terminal)))


def _named(spec: Field, name: str) -> Field:
    """Under a name that says nothing, the role stays."""
    role, label = conventional_role(name, spec) or (None if spec.role is Role.NEXT_OBSERVATION else spec.role, name)
    return with_meaning(name, replace(spec, role=role, label=label))


def _claims(schema: Schema, names: Mapping[str, str]) -> dict[Role, str]:
    """The keys that are to be the whole action, or to have a role that one field alone can have."""
    claims: dict[Role, str] = {}
    for key, spec in (*schema.fields.items(), *schema.attributes.items()):
        role, label = (key in names and conventional_role(names[key], spec)) or (None, "")
        is_claim = not label and (role is Role.TASK or key in schema.fields)
        if role and is_claim and (other := claims.setdefault(role, key)) != key:
            raise UsageError(f"Both {other} and {key} would be the {role}. Give one of them another name.")
    return claims


def _reread_ending(schema: Schema, has_new_terminal: bool, episode: EpisodeData) -> EpisodeData:
    """The reader judged the ending before these flags had their roles."""
    flagged = ending_from_flags(episode.columns, schema)
    is_overruled = flagged is Ending.TERMINATED or (has_new_terminal and episode.ending is Ending.TERMINATED)
    return replace(episode, ending=flagged) if is_overruled or episode.ending is Ending.UNKNOWN else episode
