"""The nodes of a cluster, and how a machine is divided into nodes."""

import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hetero.config.cluster import Group, Machine

NODE_LABEL = "ray.io/node-id"
MODEL_LABEL = "ray.io/accelerator-type"
# On the nodes that a provider starts for one group alone: that group.
POOL_LABEL = "hetero/pool"


@dataclass(frozen=True)
class Lease:
    """The job by which a provider lends a node for a time. Times are seconds since the epoch."""

    job: str
    # As the provider calls it.
    host: str
    began: float
    ends: float = math.inf
    joined: float = 0

    @property
    def life(self) -> float:
        """The time that it had left when it joined."""
        return self.ends - self.joined


@dataclass(frozen=True)
class Node:
    """One Ray node. All of its cards are of one model."""

    id: str
    name: str
    machine: str
    cpu: float
    cards: tuple[str, ...] = ()
    model: str | None = None
    # Its cards are only declared to Ray, so trials placed on them compute on the CPU.
    declared: bool = False
    memory: int = 0
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    resources: dict[str, float] = field(default_factory=dict, hash=False)
    address: str = "127.0.0.1"
    # Of each card, in bytes. A group's own `card_memory` wins.
    card_memory: int | None = None
    # For the ranks and the record only. The policy measures speeds, as it must on real cards.
    emulated_speed: float = 1
    lease: Lease | None = None
    # A card of it takes only one process at a time, so its cards are used whole.
    exclusive: bool = False
    # Whether other sweeps may run on its machine, so that each place has to be claimed.
    shared: bool = False

    @property
    def machine_name(self) -> str:
        return self.name.partition("/")[0]

    def serves(self, group: Group) -> bool:
        """Whether this is the kind of node that the group names, whatever its size."""
        if group.accelerator_type not in (None, self.model):
            return False
        if group.gpu and not self.cards:
            return False
        pool = pool_of(group) if group.has_own_nodes else None
        if self.labels.get(POOL_LABEL) != pool:
            return False
        return all(self.labels.get(name) == value for name, value in group.labels)


def pool_of(group: Group) -> str:
    """The value of `POOL_LABEL` for the group. Its name won't do, since that may be any text."""
    return _digest(group.name)


@functools.cache
def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]


def job_nodes(group: Group) -> list[Node]:
    """What the group would have with all of its jobs running, for the checks and the plan."""
    offer = group.offer
    assert offer
    cards = tuple(map(str, range(offer.cards)))
    model = (group.accelerator_type or "GPU") if cards else None
    memory = offer.memory or 1 << 50
    labels = {POOL_LABEL: pool_of(group)}
    names = (f"{group.name}.{number}" for number in range(offer.max_nodes))
    return [
        Node(name, name, name, offer.cpus, cards, model, memory=memory, labels=labels)
        for name in names
    ]


def node_name(machine: str, model: str | None) -> str:
    return f"{machine}/{model}" if model else machine


def divide(
    name: str,
    machine: Machine,
    card_ids: Sequence[str],
    groups: Sequence[Group],
    declared: bool,
    *,
    card_memory: Mapping[str, int] | None = None,
    gpu_memory: int | None = None,
) -> list[Node]:
    """One node for each GPU model, because Ray labels a node by its first card only.

    `card_memory` has the detected sizes by model. `gpu_memory` is the least that a trial asks
    for: larger cards then hold more trials, so their node needs more of the cores.
    """
    cards: dict[str | None, list[str]] = {}
    for model, card in zip(machine.gpus, card_ids, strict=True):
        cards.setdefault(model, []).append(card)
    cards = cards or {None: []}
    detected = card_memory or {}
    sizes = {model: machine.card_memory or detected.get(model) for model in machine.gpus}
    if gpu_memory:
        models = [Group(model, gpu=1, accelerator_type=model) for model in sizes]
        groups = _packed(groups or models, sizes, gpu_memory)
    cores = _share_cores(machine.cpu, cards, groups)
    return [
        Node(
            id=node_name(name, model),
            name=node_name(name, model),
            machine=name,
            cpu=cores[index],
            cards=tuple(ids),
            model=model,
            declared=declared and bool(ids),
            memory=int((machine.memory or 0) * cores[index] / machine.cpu),
            labels=dict(machine.labels),
            resources=dict(machine.resources) if index == 0 else {},
            card_memory=sizes[model] if model else None,
            emulated_speed=machine.speed,
        )
        for index, (model, ids) in enumerate(cards.items())
    ]


def _packed(groups: Sequence[Group], sizes: Mapping[str, int | None], need: int) -> list[Group]:
    """Each GPU group once for each of its models, with the share that the need takes there."""
    packed = [group for group in groups if not 0 < group.gpu <= 1]
    for model, detected in sizes.items():
        for group in groups:
            if 0 < group.gpu <= 1 and group.accelerator_type in (None, model):
                size = group.card_memory or detected
                share = min(1, need / size) if size else group.gpu
                packed.append(replace(group, accelerator_type=model, gpu=share))
    return packed


def _share_cores(
    cores: float, cards: dict[str | None, list[str]], groups: Sequence[Group]
) -> list[int]:
    """Each node gets what its GPU slots need; spare cores stay together, for CPU trials."""
    needs = []
    workers = []
    for model, ids in cards.items():
        served = [g for g in groups if g.gpu and g.accelerator_type in (None, model)]
        per_card = [group.cpu * _workers_per_card(group) for group in served]
        needs.append(math.ceil(len(ids) * max(per_card, default=0 if groups else 1)))
        workers.append(math.ceil(max((g.cpu for g in served), default=1)))
    if sum(workers) <= cores < sum(needs):
        needs = _deal(cores, needs, workers)
    elif sum(needs) > cores or all(group.gpu for group in groups):
        scale = cores / sum(needs) if sum(needs) else 0
        needs = [math.floor(need * scale) for need in needs]
    for _ in range(len(needs)):
        if 0 in needs and sum(needs) < cores:
            needs[needs.index(0)] = 1
    needs[0] += int(cores) - sum(needs)
    return needs


def _workers_per_card(group: Group) -> float:
    return math.floor(1 / group.gpu) if group.gpu < 1 else 1 / group.gpu


def _deal(cores: float, needs: Sequence[int], workers: Sequence[int]) -> list[int]:
    """Gives each node a worker's cores in turn. In proportion, one could get too few for any."""
    given = [0] * len(needs)
    for _ in range(int(cores)):
        for index, worker in enumerate(workers):
            if given[index] < needs[index] and sum(given) + worker <= cores:
                given[index] += worker
    return given
