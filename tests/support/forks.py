"""Runs the command in forked children that can be killed, starved or capped, without paying for imports each time."""

import errno
import json
import os
import signal
import subprocess
import sys
import traceback
from itertools import count
from pathlib import Path
from types import SimpleNamespace

TRACEBACK = 99
_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link")


class Forks:
    def __init__(self, log):
        self._log = log
        self._server = subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(self, *arguments, fault=None, at=0, file_size=None, memory=None):
        """`fault` ("kill", "interrupt" or "full") strikes at the `at`th change to the file system."""
        request = {"arguments": list(map(str, arguments)), "fault": fault, "at": at, "log": str(self._log)}
        request |= {"file_size": file_size, "memory": memory}
        self._server.stdin.write(json.dumps(request).encode() + b"\n")
        self._server.stdin.flush()
        status = int(self._server.stdout.readline())
        output, _, changes = self._log.read_text(errors="replace").partition("\nchanges: ")
        return SimpleNamespace(status=status, output=output, changes=int(changes.split()[0]) if changes else None)

    def close(self):
        self._server.communicate()


def _child(request):
    import resource

    from episodio.cli.main import command

    changes = count()

    def strike(event, arguments):
        writes = event == "open" and isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and next(changes) == request["at"] and request["fault"]:
            if request["fault"] == "full":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.kill(os.getpid(), signal.SIGKILL if request["fault"] == "kill" else signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(60)
    if request["file_size"]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (request["file_size"],) * 2)
    if request["memory"]:
        resource.setrlimit(resource.RLIMIT_DATA, (request["memory"],) * 2)
    sys.dont_write_bytecode = True
    sys.addaudithook(strike)
    try:
        sys.argv[1:] = request["arguments"]
        status = command()
        print(f"\nchanges: {next(changes)}", file=sys.stderr)
    except KeyboardInterrupt:  # It arrived after the command had finished.
        status = 130
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        traceback.print_exc()
        status = TRACEBACK
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _serve():
    import importlib
    import pkgutil

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import episodio

    modules = [module.name for module in pkgutil.walk_packages(episodio.__path__, "episodio.")]
    for name in [*modules, "h5py", "cv2", "av", "pyarrow.parquet", "numcodecs", "PIL.Image", "simplejpeg"]:
        importlib.import_module(name)
    importlib.import_module("episodio.formats.registry").all_formats()
    for line in sys.stdin:
        request, (reading, writing) = json.loads(line), os.pipe()
        if (child := os.fork()) == 0:
            os.dup2(writing, 1)
            os.dup2(writing, 2)
            _child(request)
        os.close(writing)
        with open(reading, "rb") as output:
            Path(request["log"]).write_bytes(output.read())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    sys.path.pop(0)
    _serve()
