"""The syntax that --where and --set share. Python's parser gives the tree, which is never compiled or run."""

import ast
import re
from collections.abc import Container

MAX_LENGTH, MAX_DEPTH = 100_000, 100

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]+`"""
_TOKEN = re.compile(rf"{_QUOTED}|(?P<name>[^\W\d]\w*(?:[./]\w+){{0,32}})|\.?\d[\w.]*|[<>!=]=|&&|\|\||\s+|.", re.DOTALL)
_ASSIGNMENT = re.compile(rf"""((?:{_QUOTED}|[^=<>!'"`])*+)=(?!=)(.*)""", re.DOTALL)
_SYMBOLS = {"=": "==", "&&": " and ", "||": " or "}
_WORDS = {"and": "and", "or": "or", "not": "not", "in": "in", "true": "True", "false": "False"}


class BadExpression(Exception):
    """Its text is the problem, for the flag to put in a sentence of its own."""


def parse(text: str, what: str, known: Container[str] = ()) -> ast.expr:
    """A name may hold dots and slashes, or anything between backticks. `known` names tell a/b from a division."""
    if not isinstance(text, str):
        raise BadExpression(f"it is not {what}")
    if len(text) > MAX_LENGTH:
        raise BadExpression(f"it is longer than {MAX_LENGTH:,} characters")
    try:
        source, names = _as_python(text, known)
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BadExpression(f"it is not {what}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        for node in level:
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
            elif isinstance(node, ast.Attribute):
                node.attr = names.get(node.attr, node.attr)
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise BadExpression(f"it is nested more than {MAX_DEPTH} deep")


def parse_assignment(text: str, known: Container[str] = ()) -> tuple[str, ast.expr | None, ast.expr]:
    """Of NAME = EXPRESSION or NAME[INDEX] = EXPRESSION, those three."""
    if not (isinstance(text, str) and (sides := _ASSIGNMENT.fullmatch(text))):
        raise BadExpression("it is not a target, an = and an expression")
    value = parse(sides[2], "an expression after the =", known)
    match parse(sides[1], "a field before the ="):
        case ast.Name(id=name):
            return name, None, value
        case ast.Subscript(value=ast.Name(id=name), slice=index):
            return name, index, value
    raise BadExpression("its target is not a field, or elements of one")


def names_in(tree: ast.expr) -> list[str]:
    """Each once, and without those of functions and elements."""
    nodes = list(ast.walk(tree))
    others: set[ast.AST] = {node.func for node in nodes if isinstance(node, ast.Call)}
    others |= {inner for node in nodes if isinstance(node, ast.Subscript) for inner in ast.walk(node.slice)}
    return list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node not in others))


def spelled(node: ast.expr) -> str:
    return ast.unparse(node)[:200]


def _as_python(text: str, known: Container[str]) -> tuple[str, dict[str, str]]:
    """Each name gets a stand-in, since `return` is a keyword there. A backslash in quotes is no escape."""
    parts, names, at = [], dict[str, str](), 0
    while match := _TOKEN.match(text, at):
        token = _known_start(match[0], known) if match["name"] else match[0]
        at += len(token)
        if token in ("#", "'", '"', "\\"):
            raise ValueError("Python would read on in a way of its own")
        if token[0] in "'\"":
            parts.append(repr(token[1:-1]))
        elif token.lower() in _WORDS:
            parts.append(f" {_WORDS[token.lower()]} ")
        elif match["name"] or (token[0] == "`" and len(token) > 1):
            names[stand_in := f"n{len(names)}"] = "return" if token.lower() == "return" else token.strip("`")
            parts.append(f" {stand_in} ")
        else:
            parts.append(" " if token.isspace() else _SYMBOLS.get(token, token))
    return "".join(parts).strip(), names


def _known_start(run: str, known: Container[str]) -> str:
    """The longest known name that a run such as obs/state/2 begins with, or else all of it."""
    starts = (run[: mark.start()] for mark in reversed(list(re.finditer(r"[./]|$", run))))
    return next((name for name in starts if name in known or name.lower() == "return"), run)
