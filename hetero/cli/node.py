"""`hetero node start` and `stop`."""

import os
import secrets
import signal
import socket
import sys
import time
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from hetero.cluster.compat import check_parts
from hetero.cluster.local.addresses import addresses, main_address
from hetero.cluster.local.embedded import PRIVATE, Host, planned_nodes
from hetero.cluster.local.host import STOP
from hetero.cluster.local.pidfile import Pidfile, birth, read_pidfile
from hetero.cluster.preflight import TOKEN_FILE, check_address
from hetero.config.schema import Cluster, Limits
from hetero.errors import UsageError
from hetero.node.machine import machine_name, state_file
from hetero.placement.capacity.groups import describe_nodes

_STOP_SECONDS = 40


def start(address: str | None, ip: str | None, port: int, cpu: int | None, block: bool) -> None:
    """With no address to join, this machine becomes the head."""
    os.environ.update(PRIVATE)
    check_parts()
    try:
        state_file("json").parent.mkdir(parents=True, exist_ok=True)
        with FileLock(state_file("lock"), timeout=0):
            host = _start(address, ip, port, cpu)
    except Timeout:
        raise UsageError("Another `hetero node start` is at work on this machine.") from None
    except OSError as error:
        raise UsageError(f"The node can't be started: {error}.") from None
    if block:
        signal.signal(signal.SIGTERM, lambda number, _: host.process.send_signal(number))
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: host.process.send_signal(STOP))
        sys.stdout.flush()
        host.process.wait()


def stop() -> None:
    found = read_pidfile()
    if not found or not (process := found.process):
        print("No node that `hetero node start` began is running on this machine.")
        return
    process.send_signal(STOP)
    deadline = time.monotonic() + _STOP_SECONDS
    while found.process:
        if time.monotonic() > deadline:
            raise UsageError(f"The node's process {found.pid} hasn't ended in {_STOP_SECONDS} s.")
        time.sleep(0.05)
    state_file("json").unlink(missing_ok=True)
    print("Stopped the head, which ends the cluster." if found.head else "Left the cluster.")


def _start(address: str | None, ip: str | None, port: int, cpu: int | None) -> Host:
    if running := read_pidfile():
        raise UsageError(
            f"This machine is already in the cluster at {running.address}. "
            "Run `hetero node stop` first."
        )
    if ip and ip not in addresses().values():
        has = ", ".join(addresses().values())
        raise UsageError(f"--ip is {ip}, but this machine's addresses are: {has}.")
    if address:
        network: dict[str, object] = {"ip": check_address(address), "join": address}
    else:
        _check_port(port)
        _make_token()
        network = {"ip": ip or main_address(), "port": port}
    nodes = planned_nodes(Cluster(limits=Limits(cpu=cpu)))
    state_file("log").write_bytes(b"")
    host = Host(nodes, state_file("log"), {}, network={**network, **({"ip": ip} if ip else {})})
    joined = host.address()
    pid = host.process.pid
    Pidfile(pid, birth(psutil.Process(pid)), joined, head=not address).write()
    # Until here, an end of this command is also the end of the nodes.
    host.stay()
    role = "joined the cluster at" if address else "is the head of a cluster, at"
    print(f"{machine_name()} {role} {joined}: {describe_nodes(nodes)}.")
    if not address:
        print(f"On each other machine, run:\n  {_bring_token(joined.rpartition(':')[0])}")
        print(f"  hetero node start --address {joined}")
        print("Then, here: hetero node status --yaml > conf/cluster/ours.yaml")
    return host


def _make_token() -> None:
    path = Path(TOKEN_FILE).expanduser()
    if not ({"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ) or path.exists()):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))


def _bring_token(head: str) -> str:
    """The token itself is not printed: this output may go to a batch job's log."""
    if "RAY_AUTH_TOKEN" in os.environ:
        return "export RAY_AUTH_TOKEN=...   # as it is here"
    source = os.environ.get("RAY_AUTH_TOKEN_PATH", TOKEN_FILE.removeprefix("~/"))
    return f"mkdir -p ~/.ray && scp -p {head}:{source} {TOKEN_FILE}"


def _check_port(port: int) -> None:
    try:
        socket.create_server(("", port)).close()
    except (OSError, OverflowError) as error:
        raise UsageError(
            f"Port {port} can't be used ({error}). Choose another with --port."
        ) from None
