"""`hetero ui`: serves the page for one sweep, or for all under a folder."""

import contextlib
import errno
import gc
import os
import re
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hetero.errors import UsageError
from hetero.record.requests import SteerRequest
from hetero.text import say
from hetero.views.live import SweepIndex
from hetero.views.report import page
from hetero.views.report.conditions import conditions_of
from hetero.views.steering import ask_to_stop, describe_stop, steer

__all__ = ["serve"]

_LOOPBACK = "127.0.0.1"
_USUAL_PORT = 8420
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MOST_CURVES = 1000
# With any port, since a tunnel's end may have another.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


def serve(path: Path, port: int | None = None) -> None:
    """Serves until Ctrl-C. Without a port it takes the usual one, or else any that is free."""
    index = SweepIndex(Path(os.path.abspath(path)))
    token = secrets.token_urlsafe(24)
    with _listen(port) as listener, contextlib.suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        gc.set_threshold(100_000)  # or a fifth of reading a large sweep is spent collecting
        print(f"http://{_LOOPBACK}:{port}/?token={token}", flush=True)  # `say` would mask it
        say(
            f"That is the page of {index.root}. Whoever has the address can steer its sweeps.\n"
            f"From another machine, first run: ssh -L {port}:{_LOOPBACK}:{port} "
            f"{socket.gethostname()}\nCtrl-C ends the page, and leaves the sweeps alone."
        )
        app = make_app(index, token)
        index.read_ahead()  # after all else, since it takes the processor from this thread
        # An access log would have the token in each line.
        options = uvicorn.Config(
            app,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            ws="none",
            lifespan="off",
            timeout_graceful_shutdown=2,
        )
        uvicorn.Server(options).run([listener])


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((_LOOPBACK, _USUAL_PORT))
    if not 0 <= (port or 0) <= 65535:
        raise UsageError(f"--port is {port}, but ports go from 1 to 65535.")
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except OSError as error:
        why = "is in use" if error.errno == errno.EADDRINUSE else "can't be opened by this user"
        raise UsageError(
            f"Port {port} {why}. Give another --port, or none for a free one."
        ) from None


def make_app(index: SweepIndex, token: str) -> Starlette:
    """The server's addresses. None of them takes the name of a file."""
    document = page.live().encode()

    def home(request: Request) -> Response:
        # It is packed already.
        headers = {**_HEADERS, "Content-Encoding": "identity"}
        return Response(document, media_type="text/html", headers=headers)

    def stop(query: dict[str, str]) -> str:
        trial = _number(query["trial"]) if "trial" in query else None
        ask_to_stop(index.folder(query["sweep"]), trial)
        return describe_stop(trial)

    def conditions(query: dict[str, str]) -> list[str]:
        return conditions_of(index.folder(query["sweep"]), query["filter"])

    def change(query: dict[str, str]) -> str:
        from hetero.record.overrides import spell  # Hydra's grammar is slow to load

        where = conditions(query) if "filter" in query else []
        request = SteerRequest(
            overrides=[f"hydra.sweeper.where={spell(text)}" for text in where],
            finish=[query["finish"]] if "finish" in query else [],
            more=_number(query["more"]) if "more" in query else 0,
        )
        if request.more < 0 or request == SteerRequest([], []):
            raise UsageError("The request asks for no change.")
        return " ".join(steer(index.folder(query["sweep"]), request))

    def curves(query: dict[str, str]) -> Any:
        trials = list(map(_number, query["trials"].split(",")[:_MOST_CURVES]))
        return index.open(query["sweep"]).curves(_number(query["metric"]), trials)

    routes = [
        Route("/", home),
        _route("sweeps", lambda query: index.listing()),
        _route("names", lambda query: {"one": index.is_one_sweep, "names": index.scan()}),
        _route("sweep", lambda query: index.open(query["sweep"]).since(query.get("since"))),
        _route("paper", lambda query: index.open(query["sweep"]).paper()),
        _route("export", lambda query: index.open(query["sweep"]).export()),
        _route("trial", lambda query: index.open(query["sweep"]).trial(_number(query["trial"]))),
        _route("curves", curves),
        _route("conditions", conditions),
        _route("stop", stop, "POST"),
        _route("steer", change, "POST"),
    ]
    middleware = [Middleware(Guard, token=token), Middleware(GZipMiddleware, compresslevel=1)]
    return Starlette(routes=routes, middleware=middleware)


class _Query(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise UsageError(f"The request lacks '{name}'.")


def _route(name: str, answer: Callable[[dict[str, str]], Any], method: str = "GET") -> Route:
    """An address of the API. What the user can mend is an answer too, which the page shows."""

    def endpoint(request: Request) -> Response:
        try:
            body = {"answer": answer(_Query(request.query_params))}
        except UsageError as error:
            body = {"refusal": str(error)}
        except OSError as error:
            body = {"refusal": f"{error.filename} can't be read: {error.strerror}."}
        return Response(page.as_json(body), media_type="application/json", headers=_HEADERS)

    return Route(f"/api/{name}", endpoint, methods=[method])


def _number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"'{text}' is no whole number.") from None


class Guard:
    """Lets in only the reader who has the token, on a page that this server gave out.

    The token is in each address. A cookie would be sent to every port of localhost.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = self._objection(Request(scope))
        answer = PlainTextResponse(objection, 403) if objection else self._app
        await answer(scope, receive, send)

    def _objection(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        if not _OWN_HOST.fullmatch(host):
            return "hetero ui answers only as localhost. From another machine, use an SSH tunnel."
        if origin is not None and origin.lower() != f"http://{host.lower()}":
            return "hetero ui answers only its own page."
        given = request.query_params.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(given, self._token):
            return "Open the address that hetero ui has printed. Each start has a new token."
        return None
