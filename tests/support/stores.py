"""Stand-ins on loopback for the Hub and for Google Cloud Storage. They serve a folder, and fail on request."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

CUT = "cut"  # A fault: the connection ends in the middle of the reply.


class StandIn:
    """`fault(number, request)` gives a status, CUT or None for each request. Listings come in pages of `page`."""

    def __init__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in, self._server.handle_error = self, lambda *details: None
        self.endpoint, self._lock = f"http://127.0.0.1:{self._server.server_port}", threading.Lock()
        self.folder, self.page = None, 1000
        self.reset()
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def serve(self, folder, page=1000):
        self.folder, self.page = folder, page
        self.reset()
        return self.url

    def reset(self, fault=None, headers=None):
        self.fault, self.fault_headers = fault or (lambda number, request: None), headers or {}
        self.requests, self.sent, self.listings = [], 0, 0

    def files(self, prefix=""):
        found = {file.relative_to(self.folder).as_posix(): file for file in self.folder.rglob("*") if file.is_file()}
        return {name: found[name].read_bytes() for name in sorted(found) if name.startswith(prefix)}

    def content(self, name, request):
        if not (self.folder / name).is_file():
            return self.failure(404)
        whole = (self.folder / name).read_bytes()
        match = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        body = whole[int(match[1]) : int(match[2]) + 1] if match else whole
        self.sent += len(body)
        return 206 if match else 200, {}, body

    def failure(self, status):
        return status, self.fault_headers, {"error": {"code": status, "message": "as the test asked"}}

    def reply(self, request):
        with self._lock:
            self.requests.append(request)
            fault = self.fault(len(self.requests) - 1, request)
            return *(self.failure(fault) if fault and fault != CUT else self.answer(request)), fault == CUT


class Hub(StandIn):
    url = "hf://datasets/lab/data"

    def failure(self, status):
        return status, {"X-Error-Code": "EntryNotFound"} if status == 404 else self.fault_headers, {"error": "no"}

    def answer(self, request):
        if match := re.fullmatch(r"/datasets/lab/data/resolve/main/(.+)", request.path):
            return self.content(match[1], request)
        if re.fullmatch(r"/api/datasets/lab/data(/revision/main)?", request.path):
            return 200, {}, {"id": "lab/data", "sha": "0" * 40}
        if match := re.fullmatch(r"/api/datasets/lab/data/tree/main/?(.*)", request.path):
            return self._tree(match[1] and f"{match[1]}/", request)
        if request.path == "/api/datasets/lab/data/paths-info/main":  # Earlier clients ask this of each file.
            name = request.query["paths"]
            found = [{"type": "file", "size": file.stat().st_size} for file in [self.folder / name] if file.is_file()]
            found += [{"type": "directory"}] * (self.folder / name).is_dir()
            return 200, {}, [{"path": name, "oid": "0", **item} for item in found]
        return 401, {"X-Error-Code": "RepoNotFound"}, {"error": "Invalid username or password."}

    def _tree(self, prefix, request):
        entries, start = {}, int(request.query.get("cursor", 0))
        for name, content in self.files(prefix).items():
            for end in (at for at, letter in enumerate(name) if letter == "/" and at >= len(prefix)):
                entries[name[:end]] = {"type": "directory", "oid": "0"}
            entries[name] = {"type": "file", "oid": hashlib.sha1(content).hexdigest(), "size": len(content)}
        recursive = request.query["recursive"].lower() == "true"
        found = [
            {"path": name, **item} for name, item in entries.items() if recursive or "/" not in name[len(prefix) :]
        ]
        if not found:
            return self.failure(404)
        self.listings += not start
        following = f"{self.endpoint}{request.path}?recursive={recursive}&cursor={start + self.page}"
        headers = {"Link": f'<{following}>; rel="next"'} if start + self.page < len(found) else {}
        return 200, headers, found[start : start + self.page]


class Gcs(StandIn):
    url = "gs://lab"

    def answer(self, request):
        if match := re.fullmatch(r"/download/storage/v1/b/lab/o/(.+)", request.path):
            return self.content(match[1], request)
        if match := re.fullmatch(r"/storage/v1/b/lab/o/(.+)", request.path):
            content = self.files(match[1]).get(match[1])
            return self.failure(404) if content is None else (200, {}, _object(match[1], content))
        if request.path != "/storage/v1/b/lab/o":
            return self.failure(404)
        prefix, start = request.query.get("prefix", ""), int(request.query.get("pageToken", 0))
        files, folders = self.files(prefix), set()
        if request.query.get("delimiter"):
            folders = {name[: name.index("/", len(prefix)) + 1] for name in files if "/" in name[len(prefix) :]}
        items = [_object(name, content) for name, content in files.items() if not name.startswith(tuple(folders))]
        page = {"kind": "storage#objects", "items": items[start : start + self.page]}
        self.listings += not start
        page |= {} if start else {"prefixes": sorted(folders)}
        return 200, {}, page | ({"nextPageToken": str(start + self.page)} if start + self.page < len(items) else {})


def _object(name, content):
    return {"name": name, "bucket": "lab", "size": str(len(content)), "etag": hashlib.sha1(content).hexdigest()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        self.do_GET(self.rfile.read(int(self.headers["Content-Length"])).decode())

    def do_GET(self, form=""):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query) + parse_qsl(form))
        request = SimpleNamespace(path=unquote(url.path), query=query, headers=self.headers)
        status, headers, body, is_cut = self.server.stand_in.reply(request)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if is_cut else body)
        self.close_connection = is_cut

    def log_message(self, *details):
        pass
