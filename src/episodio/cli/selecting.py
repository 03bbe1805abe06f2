"""The flags that choose episodes."""

from typing import Any


def add_selection_flags(parser: Any) -> Any:
    group = parser.add_argument_group("choosing episodes")
    group.add_argument("--episodes", action="append", metavar="LIST", help="by number, such as 0:10,15")
    group.add_argument("--where", metavar="TEST", help='by the index, such as "return > 100 and length < 500"')
    group.add_argument("--top", metavar="SHARE", help="the best by return, such as 10%% or 50")
    return group
