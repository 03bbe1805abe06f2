"""Stands in for the person at `episodio view` in the docs' examples: drops episode 0, and presses Ctrl-C."""

import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

if __name__ == "__main__":
    with subprocess.Popen(["episodio", "view", *sys.argv[1:], "--no-browser"], stdout=subprocess.PIPE) as viewer:
        try:
            address = urlsplit(viewer.stdout.readline().decode().strip())
            connection = http.client.HTTPConnection("127.0.0.1", address.port, timeout=60)
            connection.request("POST", f"/labels?{address.query}", json.dumps([[0, {"keep": False}]]))
            assert connection.getresponse().status == 200
        finally:
            viewer.send_signal(signal.SIGTERM)
    sys.exit(viewer.returncode)
