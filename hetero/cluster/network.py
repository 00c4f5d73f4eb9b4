"""This machine's addresses, and why a Ray cluster can't be joined from here.

The check takes seconds, where Ray would retry for minutes. Ray is imported only for it.
"""

import contextlib
import ipaddress
import json
import os
import platform
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from hetero.cluster import compat
from hetero.errors import UsageError

TOKEN_FILE = "~/.ray/auth_token"
_SECONDS = 5
# A gRPC server answers this opening of HTTP/2 with a frame of type 4, its settings.
_OPENING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


def addresses() -> dict[str, str]:
    """The IPv4 address of each interface that is up."""
    states = psutil.net_if_stats()
    return {
        name: found.address
        for name, listed in psutil.net_if_addrs().items()
        for found in reversed(listed)
        if found.family == socket.AF_INET and name in states and states[name].isup
    }


def main_address() -> str:
    """The address of the default route's interface. It is read from a table, and never tried."""
    own = addresses()
    routed = []
    with contextlib.suppress(OSError):
        routed = [own[name] for name in _default_routes() if name in own]
    outward = [a for a in own.values() if not ipaddress.ip_address(a).is_loopback]
    return [*routed, *outward, "127.0.0.1"][0]


def _default_routes() -> list[str]:
    """The interfaces that have one, the preferred first."""
    routes = []
    for line in Path("/proc/net/route").read_text().splitlines()[1:]:
        interface, destination, _, _, _, _, metric, mask, *_ = line.split()
        if destination == mask == "00000000":
            routes.append((int(metric), interface))
    return [interface for _, interface in sorted(routes)]


def check_address(address: str) -> str:
    """Refuses a cluster that can't be joined. Gives this machine's address on the way to it."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or not 0 < int(port) < 65536:
        raise UsageError(
            f"'{address}' is not a cluster's address. Write HOST:PORT, as in head:6379."
        )
    hint = "\nOn the head, `hetero node status` prints the address."
    try:
        connection = socket.create_connection((host.strip("[]"), int(port)), timeout=_SECONDS)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"No Ray cluster answers at {address} ({error}).{hint}") from None
    with connection:
        own = str(connection.getsockname()[0])
        metadata = _metadata(address) if _speaks_grpc(connection) else None
    if metadata is None:
        raise UsageError(f"Something listens at {address}, but it is not a Ray head.{hint}")
    _check_versions(address, metadata)
    return own


def _speaks_grpc(connection: socket.socket) -> bool:
    try:
        connection.sendall(_OPENING)
        return connection.recv(4, socket.MSG_WAITALL)[3:] == b"\x04"
    except OSError:
        return False


def _metadata(address: str) -> dict[str, Any] | None:
    from ray.exceptions import AuthenticationError

    answer: Future[bytes | None] = Future()

    def ask() -> None:
        try:
            answer.set_result(compat.cluster_metadata(address))
        except Exception as error:
            answer.set_exception(error)

    where = f"Copy {TOKEN_FILE} from the head, or set RAY_AUTH_TOKEN, which wins over that file."
    compat.reload_token()
    try:
        compat.require_token()
    except AuthenticationError:
        raise UsageError(
            f"Joining the Ray cluster at {address} takes its token, and this machine has none.\n"
            f"{where} For a cluster without authentication, set RAY_AUTH_MODE=disabled."
        ) from None
    try:
        with _without_native_logs():
            threading.Thread(target=ask, daemon=True).start()
            return dict(json.loads(answer.result(2 * _SECONDS) or "{}"))
    except AuthenticationError:
        raise UsageError(
            f"The Ray cluster at {address} rejects this machine's token.\n{where}"
        ) from None
    except Exception:
        return None


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """Ray's C++ client writes its own account of a failure straight to standard error."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _check_versions(address: str, metadata: dict[str, Any]) -> None:
    """Refuses another Ray or Python. Ray can be told to accept another patch release of Python."""
    import ray

    python = platform.python_version()
    their_ray = metadata.get("ray_version", ray.__version__)
    their_python = metadata.get("python_version", python)
    if their_ray != ray.__version__ or their_python.split(".")[:2] != python.split(".")[:2]:
        raise UsageError(
            f"The cluster at {address} runs Ray {their_ray} on Python {their_python}, but this "
            f"machine has Ray {ray.__version__} on Python {python}. Install the same on all."
        )
