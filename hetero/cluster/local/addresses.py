"""This machine's own addresses."""

import contextlib
import ipaddress
import socket
from pathlib import Path

import psutil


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
    """That of the default route's interface, read from the routing table and never tried out."""
    own = addresses()
    routed = []
    with contextlib.suppress(OSError):
        routes = map(str.split, Path("/proc/net/route").read_text().splitlines()[1:])
        defaults = sorted((int(r[6]), r[0]) for r in routes if r[1] == r[7] == "00000000")
        routed = [own[name] for _, name in defaults if name in own]
    outward = [a for a in own.values() if not ipaddress.ip_address(a).is_loopback]
    return [*routed, *outward, "127.0.0.1"][0]
