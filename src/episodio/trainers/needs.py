"""The needs that several trainers share."""

from collections.abc import Iterator

from episodio.model.errors import listing
from episodio.model.view import View
from episodio.trainers.inputs import action_key, action_parts, colour_cameras, width
from episodio.trainers.state import observed_vectors, state_key
from episodio.trainers.trainer import Need, Objection


def action(view: View) -> Iterator[Objection]:
    if not (parts := action_parts(view.schema)):
        yield Objection("There is no action. Name one with --rename FIELD=action.")
    elif len(parts) > 1:
        yield Objection(f"The action is in parts. Make it one vector with --join action={'+'.join(parts)}.")


def state(view: View) -> Iterator[Objection]:
    if not state_key(view.schema):
        others = [view.schema.origin_of(key) for key in observed_vectors(view.schema)]
        among = f", from among {listing(others, 12)}" if others else ""
        yield Objection(f"There is no state vector. Make one with --join state=A+B{among}.")


def camera(view: View) -> Iterator[Objection]:
    if not colour_cameras(view.schema):
        found = [f"{view.schema.origin_of(key)} is {spec}" for key, spec in view.schema.cameras().items()]
        advice = f"{listing(found)}. A camera needs three channels of uint8." if found else "Choose another trainer."
        yield Objection(f"There is no colour camera. {advice}")


def lerobot_shapes(view: View) -> Iterator[Objection]:
    schema = view.schema
    for key in colour_cameras(schema):
        if schema.fields[key].is_ragged:
            yield Objection(f"The frames of {schema.origin_of(key)} vary in size. Give --resize 224x224.")
    for key in filter(None, (state_key(schema), action_key(schema))):
        if width(schema, key) == 1:
            name = "state" if key == state_key(schema) else "action"
            problem = f"The {name} is one number, which LeRobot stores as a scalar and not a vector."
            yield Objection(f"{problem} Widen it with --pad {schema.origin_of(key)}=2.")


def at_most(states: int, actions: int, is_fatal: bool, otherwise: str = "") -> Need:
    def need(view: View) -> Iterator[Objection]:
        schema = view.schema
        for name, key, most in (("state", state_key(schema), states), ("action", action_key(schema), actions)):
            if key and width(schema, key) > most:
                origin = schema.fields[key].origin
                edit = f"--slice '{origin}[0:{most}]'" if origin else f"--join {name}=A+B"
                problem = f"The {name} has {width(schema, key)} elements, and the stock model takes {most}."
                yield Objection(f"{problem} Choose among them, as with {edit}{otherwise}.", is_fatal)

    return need
