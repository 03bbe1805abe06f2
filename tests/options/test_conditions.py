import numpy as np
import pytest

from episodio.model.errors import UsageError
from episodio.options.conditions import COLUMN_TYPES, Condition, parse_condition

TABLE = {
    "length": [4, 8, 6, 2],
    "return": [1.0, 2.0, 0.0, 8.0],
    "success": [1, 1, 0, None],
    "flagged": np.array([False, True, False, False]),
    "operator": ["a", None, "b", "ab"],
    "meta/scene.id": [3, 4, 3, 5],
    "grip force": [0.5, np.nan, 2.0, 1.0],
    "class": ["x", "y", "x", "x"],
}
TYPES = COLUMN_TYPES | dict.fromkeys(TABLE, "number") | {"flagged": "condition", "operator": "text", "class": "text"}


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("success and not flagged", [0]),
        ("not success", [2, 3]),
        ("success == false", [2]),
        ("success = TRUE && (flagged || length < 5)", [0, 1]),
        ("flagged == 1", [1]),
        ("operator != 'a'", [1, 2, 3]),
        ("'a' in operator or operator > \"a\"", [0, 2, 3]),
        ("meta/scene.id/3 == 1", [0, 2]),
        ("RETURN/length == .25 and length>1e-3", [0, 1]),
        ("`grip force` >= 1", [2, 3]),
        ("`grip force`", [0, 2, 3]),
        ("class in ('y', 'z')", [1]),
    ],
)
def test_conditions_on_any_columns(text, rows):
    condition = Condition(parse_condition(text), TYPES)
    assert [at for at in range(4) if condition.holds({name: TABLE[name][at] for name in condition.columns})] == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("length > 1 or " * 10_000 + "flagged", "longer than 100,000"),
        ("not " * 150 + "flagged", "more than 100 deep"),
        ("length > 1" + "0" * 400, "too large"),
        ("operator", "a condition is needed"),
        ("operator == 'a", "not a condition"),
        ("sucess", "Did you mean 'success'"),
        ("print('a') == 1", "none of"),
        ("[x for x in task]", "not a condition"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(text, message):
    with pytest.raises(UsageError, match=message):
        Condition(text, TYPES)


def test_nested_chains_are_worked_out_once():
    assert Condition("(true == " * 60 + "flagged" + " == true)" * 60, TYPES).holds({"flagged": True})
