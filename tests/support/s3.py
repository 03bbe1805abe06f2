"""moto's S3 server on loopback, which also counts the bytes that it sends, and fails on request."""

import json
import os
import subprocess
import sys
from itertools import count
from urllib.parse import parse_qsl
from urllib.request import ProxyHandler, build_opener


class S3Server:
    def __enter__(self):
        self._process = subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, stdin=subprocess.PIPE)
        self._endpoint = f"http://127.0.0.1:{int(self._process.stdout.readline())}"
        self._buckets = count()
        os.environ.update(AWS_ENDPOINT_URL=self._endpoint, AWS_DEFAULT_REGION="us-east-1", NO_PROXY="127.0.0.1")
        os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_EC2_METADATA_DISABLED="true")
        import s3fs

        self.files = s3fs.S3FileSystem(use_listings_cache=False)
        return self

    def __exit__(self, *details):
        self._process.kill()
        self._process.communicate()

    def new_bucket(self):
        name = f"bucket-{next(self._buckets)}"
        self.files.mkdir(name)
        return f"s3://{name}"

    def upload(self, folder, url):
        for file in folder.rglob("*"):
            if file.is_file():
                self.files.pipe_file(f"{url}/{file.relative_to(folder).as_posix()}", file.read_bytes())
        return url

    def snapshot(self, url):
        prefix = url.removeprefix("s3://") + "/"
        return {name.removeprefix(prefix): self.files.cat_file(name) for name in self.files.find(url)}

    def control(self, fail_every=0):
        """Returns the counts since the last call. From now on, every `fail_every`th read of an object is cut off."""
        with build_opener(ProxyHandler({})).open(f"{self._endpoint}/_control?fail_every={fail_every}") as reply:
            return json.load(reply)


def _serve():
    import logging
    import threading

    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    s3, state = create_backend_app("s3"), {"sent": 0, "reads": 0, "failed": 0, "fail_every": 0}

    def application(request, respond):
        if request["PATH_INFO"] == "/_control":
            reply = json.dumps(state).encode()
            state.update(
                sent=0, reads=0, failed=0, fail_every=int(dict(parse_qsl(request["QUERY_STRING"]))["fail_every"])
            )
            respond("200 OK", [])
            return [reply]
        is_read = request["REQUEST_METHOD"] == "GET" and not request["QUERY_STRING"]
        state["reads"] += is_read
        if is_read and state["fail_every"] and state["reads"] % state["fail_every"] == 0:
            state["failed"] += 1
            respond("206 Partial Content", [("Content-Length", "1")])
            return [b"?"] if "HTTP_RANGE" in request else []
        body = b"".join(s3(request, respond))
        state["sent"] += len(body)
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # Ends with the tests, however they end.


if __name__ == "__main__":
    sys.path.pop(0)
    _serve()
