"""Lets in only the reader who has the token, on a page that this server gave out."""

import re
import secrets

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# With any port, since a tunnel's end may have another.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    """The token is in each address. A cookie would be sent to every port of localhost."""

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
