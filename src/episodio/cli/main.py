"""The `episodio` command. It imports nothing heavy until a command runs."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence

from episodio.cli import checking, comparing, converting, describing, drop_ins, viewing
from episodio.cli.process import tune_process
from episodio.engine.progress import printable
from episodio.model.errors import EpisodioError, UsageError
from episodio.model.limits import set_limits
from episodio.model.parsing import parse_pairs
from episodio.model.version import __version__
from episodio.storage.remote import is_client_error


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="episodio", description="Convert, merge, reshard, index and check episodic datasets."
    )
    parser.add_argument("--version", action="version", version=f"episodio {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (converting, describing, comparing, checking, viewing, drop_ins):
        group.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit 0 is success, 1 a problem with the data, 2 wrong usage."""
    options = vars(build_parser().parse_args(arguments))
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
    status = main()
    gc.freeze()  # Spares the collection at exit, which is a tenth of a short run.
    return status


def _fail(message: str, status: int) -> int:
    print(f"episodio: error: {printable(message)}", file=sys.stderr)
    return status
