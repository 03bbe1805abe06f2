"""The `episodio` command. It imports nothing heavy until a command runs."""

import argparse
import gc
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from episodio.cli import checking, comparing, completion, converting, describing, drop_ins, viewing
from episodio.cli.finalisers import watch_finalisers
from episodio.engine.progress import RED, coloured, printable
from episodio.engine.tuning import tune_process
from episodio.model.errors import EpisodioError, UsageError
from episodio.model.limits import set_limits
from episodio.model.parsing import parse_pairs
from episodio.model.version import __version__
from episodio.storage.remote import is_client_error

_EXAMPLES = """examples:
  episodio demo
  episodio info bridge/
  episodio convert bridge/ -o bridge-lerobot --to lerobot --fps 5

`episodio COMMAND --help` has each command's flags."""


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command objects to a flag itself, so that the guess is one of its own."""
        known, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return known, unknown

    def error(self, message: str) -> NoReturn:
        """One line, with a guess at what was meant, in place of the whole usage."""
        from difflib import get_close_matches

        if typed := re.search(r"invalid choice: '(.*?)' \(choose from (.*)\)", message):
            word, known = typed[1], re.findall(r"[\w.-]+", typed[2])
        elif typed := re.match(r"unrecognized arguments:.*? (--[\w-]+)", message):
            word, known = typed[1], list(self._option_string_actions)
        close = get_close_matches(word, set(known) - {word}, n=1) if typed else []
        if close == ["--from"] and word == "--format" and "--to" in known:
            close = ["--to"]
        guess = f" Did you mean {close[0]}?" if close else ""
        self.exit(2, f"episodio: error: {printable(message)}.{guess} See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="episodio",
        description="Convert, merge, reshard, index and check episodic datasets.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"episodio {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (converting, describing, comparing, checking, viewing, drop_ins):
        group.add_commands(commands)
    completion.add_command(commands, parser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit 0 is success, 1 a problem with the data, 2 wrong usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options = vars(build_parser().parse_args(arguments or ["--help"]))
    try:
        set_limits(parse_pairs("--limit", options.pop("limits", None)))
        return options.pop("run")(**options) or 0
    except EpisodioError as error:
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}. Put that right, then run the same command again.", 1)
    except MemoryError:
        return _fail("out of memory. Use fewer --workers, or split long episodes with --max-steps.", 1)
    except Exception as error:
        if not is_client_error(error):
            raise
        return _fail(f"the store gave an error ({error}). Check the connection, then run the same command again.", 1)
    except KeyboardInterrupt:
        return _fail("interrupted. The same command carries on from here.", 130)


def command() -> int:
    """`main` as a process of its own."""
    tune_process()
    watch_finalisers()
    status = main()
    if status and "h5py" in sys.modules and "ray" not in sys.modules and "loky" not in sys.modules:
        sys.stdout.flush()
        os._exit(status)  # HDF5 crashes at exit if it was left with a file that it could not close.
    gc.freeze()  # Spares the collection at exit, which is a tenth of a short run.
    return status


def _fail(message: str, status: int) -> int:
    print(f"episodio: {coloured('error:', RED)} {printable(message)}", file=sys.stderr)
    return status
