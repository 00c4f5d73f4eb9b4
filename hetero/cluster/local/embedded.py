"""A Ray of hetero's own, on this machine: the default cluster, and `emulate`. Imports no Ray."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from hetero.cards.nvml import Card, all_cards, detect_cards, refuse_to_declare
from hetero.cluster.local.host import STAY
from hetero.config.cluster import Cluster, Machine, Request
from hetero.errors import UsageError
from hetero.node.machine import core_quota, machine_name
from hetero.own_code import HOST_MODULE
from hetero.placement.capacity.nodes import MODEL_LABEL, Node, divide
from hetero.text import count
from hetero.worker.context import usable_cores

MACHINE_LABEL = "hetero/machine"
DECLARED_LABEL = "hetero/declared"
MEMORY_LABEL = "hetero/card-memory"
SHARED_LABEL = "hetero/shared"
SPEED_LABEL = "hetero/emulated-speed"
# Before each field of a node's `Lease`.
LEASE_LABEL = "hetero/lease-"

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on Linux too: Ray doesn't look for a public route, and a node that isn't
    # given an address is 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# For every Ray process that hetero starts, and for the driver that joins them.
PRIVATE = {"RAY_AUTH_MODE": "token", **QUIET}
TUNING = {
    # Trials are forked from a worker, and at Ray's default of 15 they would starve.
    "RAY_worker_niceness": "0",
    # Trials don't run in Ray's workers, so one for each core would only slow the start.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # A worker is asked which cards a trial got. Ray ends idle ones after a second on a full node,
    # and starting another would add a second to every move.
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
    # Short of memory, Ray would kill a node's agent, and with it every trial there.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}
# Ray puts Unix sockets some 70 characters below its folder, and their paths end at 107.
_LONGEST_TEMP = 18


def planned_nodes(cluster: Cluster, requests: Sequence[Request] = ()) -> list[Node]:
    """The nodes that hetero would start: the emulated machines, or this one."""
    memory = int(psutil.virtual_memory().total * 0.9)
    least = min((request.gpu_memory for request in requests if request.gpu_memory), default=None)
    if any(group.has_own_nodes for group in cluster.groups):
        here = tuple(group for group in cluster.groups if not group.has_own_nodes)
        if not here:  # then this machine is only the head
            return [Node(machine_name(), machine_name(), machine_name(), cpu=0)]
        return _this_machine(replace(cluster, groups=here), requests, memory, least)
    if not cluster.emulate:
        return _this_machine(cluster, requests, memory, least)
    nodes = []
    for index, machine in enumerate(cluster.emulate):
        sized = replace(machine, memory=machine.memory or memory)
        ids = [str(card) for card in range(len(machine.gpus))]
        name = f"machine{index}"
        nodes += divide(name, sized, ids, cluster.groups, declared=True, gpu_memory=least)
    return nodes


def _this_machine(
    cluster: Cluster, requests: Sequence[Request], memory: int, gpu_memory: int | None
) -> list[Node]:
    limits = cluster.limits
    cards = detect_cards()[: limits.gpus]
    declared = not cards and bool(limits.gpus)
    if declared:
        refuse_to_declare(f"Ray is to have {count(limits.gpus or 0, 'GPU')}")
        cards = [Card(str(index), "GPU") for index in range(limits.gpus or 0)]
    models = tuple(card.model for card in cards)
    # Then a card's trials get its part of the node's cores, however many those are.
    names_no_cores = not cluster.groups and not any(r.cpu or r.max_cpu for r in requests)
    leaves_cores = requests and names_no_cores and cluster.other_sweeps == "share" and not declared
    cores = limits.cpu or _cores_for(cards if leaves_cores else ())
    machine = Machine(cores, models, memory, limits.labels, limits.resources)
    name = machine_name()
    # Of two sizes under one name, the smaller counts.
    by_size = sorted(cards, key=lambda card: -(card.memory or 0))
    sizes = {card.model: card.memory for card in by_size if card.memory}
    ids = [card.id for card in cards]
    nodes = divide(
        name, machine, ids, cluster.groups, declared, card_memory=sizes, gpu_memory=gpu_memory
    )
    exclusive = {card.model for card in cards if card.exclusive}
    return [replace(node, exclusive=node.model in exclusive, shared=True) for node in nodes]


def _cores_for(cards: Sequence[Card]) -> int:
    """The cores of the affinity mask, or the cgroup's quota if that is less.

    With `cards`, no more than their part of the machine's. The other cards' sweeps need the rest.
    """
    quota = core_quota()
    cores = min(usable_cores(), quota[1]) if quota else usable_cores()
    if cards:
        part = (os.cpu_count() or 1) * len(cards) // max(len(cards), len(all_cards()))
        cores = min(cores, max(len(cards), part))
    return cores


def node_spec(node: Node) -> dict[str, object]:
    """What the host process starts a node with. `read_nodes` reads these labels back."""
    labels = {**node.labels, MACHINE_LABEL: node.machine}
    if node.model:
        labels[MODEL_LABEL] = node.model
    if node.card_memory:
        labels[MEMORY_LABEL] = f"{node.card_memory >> 20}MiB"
    if node.declared:
        labels[DECLARED_LABEL] = "true"
    if node.shared:
        labels[SHARED_LABEL] = "true"
    if node.lease:
        labels.update({LEASE_LABEL + name: str(value) for name, value in vars(node.lease).items()})
    if node.emulated_speed < 1:
        labels[SPEED_LABEL] = str(node.emulated_speed)
    return {
        "cpu": int(node.cpu),
        "cards": node.cards,
        "memory": max(node.memory, 1),
        "labels": labels,
        "resources": node.resources,
    }


def short_temp_folder() -> str:
    """Makes a private folder whose path leaves room for Unix sockets below it."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(parent) > _LONGEST_TEMP:
        parent = "/tmp"
    return tempfile.mkdtemp(prefix="hetero-", dir=parent)


class Host:
    """Starts the process that owns this machine's Ray nodes, in the background, and talks to it."""

    def __init__(
        self, nodes: list[Node], log: Path, variables: dict[str, str], **options: object
    ) -> None:
        self.node_count = len(nodes)
        self.folder = short_temp_folder()
        # Ray opens its folder to all users, so that lies inside one which is private.
        self.ray_folder = os.path.join(self.folder, "r")
        self.environment = {**PRIVATE, **variables}
        self._log = log
        self._address = ""
        inherited = {k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "RAY_PORT")}
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", HOST_MODULE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                # Not the project's folder, where a `random.py` would shadow the library's.
                cwd=self.folder,
                env={**inherited, **TUNING, **self.environment, "PYTHONPATH": python_path()},
                start_new_session=True,
                text=True,
            )
        specs = [node_spec(node) for node in nodes]
        request = {"nodes": specs, "folder": self.folder, "ray_folder": self.ray_folder, **options}
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def address(self) -> str:
        """Waits until the nodes have started, and gives the head's address."""
        assert self.process.stdout
        self._address = self._address or str(self.process.stdout.readline()).strip()
        if not self._address:
            self.process.wait()
            last = self._log.read_text(errors="replace").strip().splitlines()[-3:]
            raise UsageError("\n  ".join(["Ray didn't start on this machine:", *last]))
        return self._address

    def stay(self) -> None:
        """From now on the nodes end at a signal, and not with this process."""
        assert self.process.stdin
        with self.process.stdin as stream:
            stream.write(STAY)

    def close(self) -> None:
        self.process.communicate()


class EmbeddedRay(Host):
    """The Ray of one launch: it has a token of its own, and is gone when the driver is."""

    def __init__(self, nodes: list[Node], log: Path, ip: str = "127.0.0.1") -> None:
        self.ip = ip
        super().__init__(nodes, log, {"RAY_AUTH_TOKEN": secrets.token_hex(32)}, network={"ip": ip})


def python_path() -> str:
    """PYTHONPATH as it reads from another folder."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(map(os.path.abspath, entries))
