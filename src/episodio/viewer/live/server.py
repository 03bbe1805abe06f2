"""The viewer's server. Only its user gets in, and no address names a file."""

import json
import re
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from episodio.model.errors import EpisodioError, UsageError
from episodio.storage.remote import is_client_error
from episodio.viewer.live.session import Session
from episodio.viewer.packing import as_json
from episodio.viewer.page import served_page

# On any port, since the near end of an SSH tunnel may have another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_LARGEST_BODY = 64 << 20
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Addresses(NamedTuple):
    page: str
    # It leads to the page once. Other users can read a browser's command line, so the token is not put there.
    launch: str


class _Guard:
    """The token travels in the address. A cookie would go to every other server on this machine too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.token, self.ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handler(Request(scope))(scope, receive, send)

    def _handler(self, request: Request) -> ASGIApp:
        def has(name: str, secret: str) -> bool:
            return secrets.compare_digest(request.query_params.get(name, "").encode(), secret.encode())

        host = request.headers.get("host", "")
        if not _OWN_HOST.fullmatch(host) or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refusal(403, "This viewer answers only its own page, at 127.0.0.1 or localhost.")
        if has("ticket", self.ticket):
            self.ticket = secrets.token_urlsafe(24)
            return RedirectResponse(f"/?token={self.token}", 303, _HEADERS)
        if not has("token", self.token):
            return _refusal(403, "Open the whole address that `episodio view` printed, with its token.")
        return self._app


def _refusal(status: int, text: str) -> Response:
    return PlainTextResponse(text.encode(errors="backslashreplace"), status, _HEADERS)


async def _body(request: Request) -> Any:
    if int(request.headers.get("content-length", _LARGEST_BODY)) >= _LARGEST_BODY:
        raise UsageError("The request is too large, or does not state its length.")
    try:
        return json.loads(await request.body())
    except (ValueError, RecursionError):
        raise UsageError("The request is not JSON.") from None


def _route(path: str, answer: Callable[..., Any], method: str = "GET") -> Route:
    """`answer` takes the numbers in the path, or else what is posted."""

    async def respond(request: Request) -> Response:
        try:
            arguments = [await _body(request)] if method == "POST" else request.path_params.values()
            content = await run_in_threadpool(lambda: as_json(answer(*arguments)))
        except Exception as error:
            if not (isinstance(error, EpisodioError | OSError | MemoryError | ImportError) or is_client_error(error)):
                raise
            return _refusal(400 if isinstance(error, UsageError) else 500, str(error) or type(error).__name__)
        return Response(content, headers=_HEADERS, media_type="application/json")

    return Route(path, respond, methods=[method])


def _application(session: Session) -> Starlette:
    page = served_page()
    return Starlette(
        routes=[
            Route("/", lambda request: HTMLResponse(page, headers=_HEADERS)),
            _route("/overview", session.overview),
            _route("/state", session.state),
            _route("/survey", lambda _: session.start_survey(), "POST"),
            _route("/labels", session.labels),
            _route("/labels", session.change_labels, "POST"),
            _route("/episodes/{number:int}", session.episode),
            _route("/episodes/{number:int}/steps/{start:int}", session.steps),
        ]
    )


def listen(port: int) -> socket.socket:
    """On loopback alone. Port 0 is any that is free."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UsageError(f"Cannot listen on port {port} ({reason}). Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serving(session: Session, listener: socket.socket) -> Iterator[Addresses]:
    guard = _Guard(_application(session))
    quiet: dict[str, Any] = {"access_log": False, "log_level": "error", "log_config": None, "server_header": False}
    config = uvicorn.Config(guard, lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=5, **quiet)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    root = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    try:
        yield Addresses(f"{root}?token={guard.token}", f"{root}?ticket={guard.ticket}")
    finally:
        server.should_exit = True
        session.survey.stop()
        thread.join()
