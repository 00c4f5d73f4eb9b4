"""The server's addresses. None of them takes the name of a file."""

from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hetero.errors import UsageError
from hetero.views.report import page
from hetero.views.report.packing import as_json
from hetero.views.steering import ask_to_stop
from hetero.views.ui.guard import Guard
from hetero.views.ui.shelf import Shelf

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MOST_CURVES = 1000


def make_app(shelf: Shelf, token: str) -> Starlette:
    document = page.live().encode()

    def home(request: Request) -> Response:
        # It is packed already.
        headers = {**_HEADERS, "Content-Encoding": "identity"}
        return Response(document, media_type="text/html", headers=headers)

    def stop(asked: dict[str, str]) -> str:
        trial = _number(asked["trial"]) if "trial" in asked else None
        return ask_to_stop(shelf.folder(asked["sweep"]), trial)

    def curves(asked: dict[str, str]) -> Any:
        trials = list(map(_number, asked["trials"].split(",")[:_MOST_CURVES]))
        return shelf.followed(asked["sweep"]).curves(_number(asked["metric"]), trials)

    routes = [
        Route("/", home),
        _route("sweeps", lambda asked: shelf.listing()),
        _route("names", lambda asked: {"one": shelf.is_one_sweep, "names": shelf.names()}),
        _route("sweep", lambda asked: shelf.followed(asked["sweep"]).since(asked.get("since"))),
        _route("paper", lambda asked: shelf.followed(asked["sweep"]).paper()),
        _route(
            "trial", lambda asked: shelf.followed(asked["sweep"]).trial(_number(asked["trial"]))
        ),
        _route("curves", curves),
        _route("stop", stop, "POST"),
    ]
    middleware = [Middleware(Guard, token=token), Middleware(GZipMiddleware, compresslevel=1)]
    return Starlette(routes=routes, middleware=middleware)


class _Asked(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise UsageError(f"The request lacks '{name}'.")


def _route(name: str, answer: Callable[[dict[str, str]], Any], method: str = "GET") -> Route:
    """What the user can mend is an answer like any other, which the page shows."""

    def endpoint(request: Request) -> Response:
        try:
            body = {"answer": answer(_Asked(request.query_params))}
        except UsageError as refusal:
            body = {"refusal": str(refusal)}
        except OSError as error:
            body = {"refusal": f"{error.filename} can't be read: {error.strerror}."}
        return Response(as_json(body), media_type="application/json", headers=_HEADERS)

    return Route(f"/api/{name}", endpoint, methods=[method])


def _number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"'{text}' is no whole number.") from None
