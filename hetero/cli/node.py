"""`hetero node`: `start`, `stop`, `status`, `drain` and `undrain`."""

import math
import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
import yaml
from filelock import FileLock, Timeout

from hetero.cards.nvml import all_cards
from hetero.cluster.compat import check_parts
from hetero.cluster.local.embedded import PRIVATE, Host, planned_nodes
from hetero.cluster.local.host import STOP, Pidfile, birth, read_pidfile
from hetero.cluster.network import TOKEN_FILE, addresses, check_address, main_address
from hetero.config import values
from hetero.config.cluster import Cluster, Limits
from hetero.errors import UsageError
from hetero.node.machine import MACHINE, machine_name, read_drains, state_file, write_drains
from hetero.placement.capacity.groups import default_groups, describe_nodes
from hetero.placement.capacity.nodes import Node
from hetero.text import count
from hetero.views.wording.notation import duration

_STOP_SECONDS = 40
_LONGEST_SECONDS = 366 * 24 * 3600


def start(address: str | None, ip: str | None, port: int, cpu: int | None, block: bool) -> None:
    """Joins this machine to the cluster at `address`. With no address, it becomes the head."""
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
    process = found.process if found else None
    if not found or not process:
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
    running = read_pidfile()
    if running:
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
    if ip:
        network["ip"] = ip
    nodes = planned_nodes(Cluster(limits=Limits(cpu=cpu)))
    state_file("log").write_bytes(b"")
    host = Host(nodes, state_file("log"), {}, network=network)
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
    """The command that gives another machine the token.

    The token itself is not printed: this output may go to a batch job's log.
    """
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


def show_nodes(address: str | None, as_yaml: bool) -> None:
    own = read_pidfile()
    if own and not address:
        address = own.address
    if not address:
        raise UsageError(
            "No node that `hetero node start` began is running on this machine. For a cluster "
            "that was started another way, add --address auto."
        )
    from hetero.cluster.connection import connected, read_nodes

    with connected(address, None, Path(os.devnull), {}):
        nodes = read_nodes()
    print(cluster_file(nodes) if as_yaml else _table(address, nodes), end="")


def cluster_file(nodes: Sequence[Node]) -> str:
    """The text of a cluster file that has the default groups of these nodes."""
    groups: dict[str, dict[str, object]] = {}
    for group in default_groups(nodes):
        sizes = [n.card_memory for n in nodes if n.card_memory and n.serves(group)]
        keys = {
            "accelerator_type": group.accelerator_type,
            "gpu": group.gpu,
            "cpu": group.cpu,
            "card_memory": f"{sizes[0] / 2**30:g}GiB" if len(set(sizes)) == 1 else None,
        }
        groups[group.name] = {key: value for key, value in keys.items() if value}
    text = yaml.safe_dump({"groups": groups}, default_flow_style=None, sort_keys=False, width=200)
    if any(node.cards for node in nodes):
        text += "  # cpu: {cpu: 2}  # also run trials on the cores that GPU slots leave\n"
    machines = count(len({node.machine for node in nodes}), "machine")
    return (
        f"# What one worker takes in each group. The cluster had {machines}.\naddress: auto\n{text}"
    )


def _table(address: str, nodes: Sequence[Node]) -> str:
    rows = [("node", "address", "cores", "cards")]
    for node in nodes:
        rows.append((node.name, node.address, f"{node.cpu:g}", _describe_cards(node)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"The cluster at {address}:", *lines, ""])


def _describe_cards(node: Node) -> str:
    if not node.cards:
        return "none"
    text = f"{len(node.cards)} x {node.model or 'GPU'}"
    if node.card_memory:
        text += f", {node.card_memory / 2**30:g} GiB each"
    if node.declared:
        text += " (declared)"
    return text


def drain(cards: Sequence[str], how_long: str | None) -> None:
    """Keeps this user's sweeps off some cards, or with none named, off the whole machine."""
    seconds = math.inf if how_long is None else values.duration("--for", how_long, above=False)
    if how_long is not None and not 0 < seconds <= _LONGEST_SECONDS:
        values.refuse("--for", how_long, "above 0 and at most a year. Leave it out for no limit")
    with _changing() as drains:
        names = [_checked(card) for card in cards] or [MACHINE]
        drains.update(dict.fromkeys(names, time.time() + seconds))
    print("Your sweeps' trials there save at their next report, and go on elsewhere.")


def undrain(cards: Sequence[str]) -> None:
    with _changing() as drains:
        for name in list(cards or drains):
            if name not in drains:
                whole = " The whole machine is: leave out --card." if MACHINE in drains else ""
                raise UsageError(f"Card {name} isn't drained on its own.{whole}")
            del drains[name]


@contextmanager
def _changing() -> Iterator[dict[str, float]]:
    """Gives the drains to change, under a lock. Then writes them, and prints them."""
    try:
        state_file("lock").parent.mkdir(parents=True, exist_ok=True)
        with FileLock(state_file("drains.lock")):
            drains = read_drains()
            yield drains
            write_drains(drains)
    except OSError as error:
        raise UsageError(f"The change can't be noted: {error}.") from None
    for name, end in drains.items():
        what = machine_name() if name == MACHINE else f"Card {name} of {machine_name()}"
        if math.isinf(end):
            print(f"{what} is drained until `hetero node undrain`.")
        else:
            print(f"{what} is drained for {duration(end - time.time())}.")
    if not drains:
        print(f"Nothing is drained on {machine_name()}.")


def _checked(card: str) -> str:
    """The name under which a card is drained, if this machine has it.

    A machine without cards may run an emulated cluster, whose cards have numbers too.
    """
    found = all_cards()
    numbers = list(dict.fromkeys(str(each.index) for each in found))
    if card in (*numbers, *(each.uuid for each in found)) or (not found and card.isdecimal()):
        return str(int(card)) if card.isdecimal() else card
    has = f"This machine has: {', '.join(numbers)}." if found else "Give a number, such as 0."
    raise UsageError(f"--card is '{card}', but nvidia-smi has no such card. {has}")
