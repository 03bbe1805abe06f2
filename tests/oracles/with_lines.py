"""Runs the lines that the command prints, in any oracle's environment."""


def size(lines):
    names = {}
    exec("\n".join(lines), names)
    return len(names["dataset"])
