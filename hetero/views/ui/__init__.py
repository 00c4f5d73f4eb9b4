"""`hetero ui`: serves the page for one sweep, or for all under a folder."""

import contextlib
import errno
import gc
import os
import secrets
import socket
from pathlib import Path

import uvicorn

from hetero.errors import UsageError
from hetero.views.terminal.console import say
from hetero.views.ui.app import make_app
from hetero.views.ui.shelf import Shelf

__all__ = ["serve"]

_LOOPBACK = "127.0.0.1"
_USUAL_PORT = 8420


def serve(path: Path, port: int | None = None) -> None:
    """Until Ctrl-C. Without a port it takes the usual one, or else any that is free."""
    shelf = Shelf(Path(os.path.abspath(path)))
    token = secrets.token_urlsafe(24)
    with _listen(port) as listener, contextlib.suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        gc.set_threshold(100_000)  # or a fifth of reading a large sweep is spent collecting
        say(f"http://{_LOOPBACK}:{port}/?token={token}")
        say(
            f"That is the page of {shelf.root}. Whoever has the address can stop its sweeps.\n"
            f"From another machine, first run: ssh -L {port}:{_LOOPBACK}:{port} "
            f"{socket.gethostname()}\nCtrl-C ends the page, and leaves the sweeps alone."
        )
        app = make_app(shelf, token)
        shelf.read_ahead()  # after all else, since it takes the processor from this thread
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
