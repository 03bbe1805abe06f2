"""The `episodio` command. It imports nothing heavy until a command runs."""

import _thread
import argparse
import gc
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from episodio.cli import completion, drop_ins
from episodio.cli.abbreviations import spelled_out
from episodio.engine.progress import RED, coloured, printable
from episodio.engine.tuning import tune_process
from episodio.model.errors import EpisodioError, UsageError, lack_of_space
from episodio.model.limits import set_limits
from episodio.model.version import __version__
from episodio.options.base import parse_pairs
from episodio.storage.remote import is_client_error

_EXAMPLES = """examples:
  episodio demo
  episodio info bridge/
  episodio convert bridge/ -o bridge-lerobot --to lerobot --fps 5

`episodio COMMAND --help` has each command's flags."""


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command objects to a flag itself, so that the guess is one of its own."""
        known, unknown = super().parse_known_args(args and spelled_out(self.prog.split()[-1], args), namespace)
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
        if close and word == "--format":  # It is nearest to --for, which names a trainer.
            close = [flag for flag in ("--to", "--from") if flag in known] or close
        guess = f" Did you mean {close[0]}?" if close else ""
        if typed and word == "--drop":  # Errors about a field advise it, whichever command met them.
            guess = " `episodio convert --drop` writes a copy without those fields."
        self.exit(2, f"episodio: error: {printable(message)}.{guess} See `{self.prog} --help`.\n")


def build_parser(command: str = "") -> argparse.ArgumentParser:
    """A drop-in is spared the others' flags, for which plug-ins are looked up."""
    parser = _Parser(
        prog="episodio",
        description="Convert, merge, reshard, index and check episodic datasets.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"episodio {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    if command not in drop_ins.NAMES:
        from episodio.cli import convert, inspect, mapping, repair, view

        for group in (convert, repair, inspect, view, mapping):
            group.add_commands(commands)
    drop_ins.add_commands(commands)
    completion.add_command(commands, parser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit 0 is success, 1 a problem with the data, 2 wrong usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options = vars(build_parser(*arguments[:1]).parse_args(arguments or ["--help"]))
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
    except ImportError as error:
        return _fail(f"a library cannot be loaded ({error}). Install it again, then run the same command.", 1)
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


def watch_finalisers() -> None:
    """h5py frees so many objects that Ctrl-C often lands in one. On a full disk, each prints a traceback."""
    print_error, print_ignored, is_due = sys.excepthook, sys.unraisablehook, _thread.allocate_lock()

    def on_error(kind: Any, error: BaseException, trace: Any) -> None:  # Cython calls both hooks.
        if not (isinstance(error, KeyboardInterrupt) or lack_of_space(error)):
            print_error(kind, error, trace)

    def interrupt() -> None:
        is_due.release()
        _thread.interrupt_main()

    def on_ignored(details: Any) -> None:
        if isinstance(details.exc_value, KeyboardInterrupt):
            # Raised here, it would be ignored again. The new thread runs once this one has moved on.
            if is_due.acquire(blocking=False):
                _thread.start_new_thread(interrupt, ())
        elif not lack_of_space(details.exc_value):
            print_ignored(details)

    sys.excepthook, sys.unraisablehook = on_error, on_ignored
