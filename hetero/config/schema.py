"""The settings of a sweep, checked and in one spelling."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from hetero.record.trial import Objective


@dataclass(frozen=True)
class Slurm:
    """The jobs that are a group's nodes. None leaves a value to the site."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gres: str | None = None
    cpus: int | None = None
    memory: int | None = None
    time: float | None = None
    jobs: int = 1
    setup: tuple[str, ...] = ()
    # Further options of sbatch. A flag has None.
    options: tuple[tuple[str, str | None], ...] = ()
    # This machine's address or interface, as compute nodes reach it.
    head: str | None = None
    # Not a key: the cards of one job.
    cards: int = 0


@dataclass(frozen=True)
class NodeOffer:
    """The nodes that a provider starts for one group alone, each lent for a time."""

    # The group's key that asks for them, and the provider's name as people write it.
    key: str
    provider: str
    max_nodes: int
    # Of one node. None: the site decides.
    cpus: int
    cards: int
    memory: int | None
    seconds: float | None
    # Equal for nodes that are asked for in the same way, and so have the same model of card.
    kind: Hashable


@dataclass(frozen=True)
class Group:
    """What one worker takes in a group, and which nodes can give it."""

    name: str
    cpu: float = 1
    gpu: float = 0
    accelerator_type: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    memory: int = 0
    resources: tuple[tuple[str, float], ...] = ()
    slots: int | None = None
    card_memory: int | None = None
    autoscale: bool = False
    # Not a key: the part of a card's memory that a worker is known to need.
    memory_share: float = 0
    slurm: Slurm | None = None

    @property
    def gets_nodes(self) -> bool:
        """Whether it may have none yet."""
        return self.autoscale or self.slurm is not None

    @property
    def offer(self) -> NodeOffer | None:
        """The nodes that are started for it alone. None if it uses those of the cluster."""
        slurm = self.slurm
        if slurm is None:
            return None
        return NodeOffer(
            key="slurm",
            provider="SLURM",
            max_nodes=slurm.jobs,
            cpus=slurm.cpus or 1,
            cards=slurm.cards,
            memory=slurm.memory,
            seconds=slurm.time,
            kind=(slurm.partition, slurm.gres, slurm.constraint),
        )

    @property
    def has_own_nodes(self) -> bool:
        """Whether it has an `offer`."""
        return self.slurm is not None

    @property
    def workers_per_node(self) -> int:
        """How many of its workers fit on one node of its `offer`."""
        offer = self.offer
        assert offer
        limits = [math.floor(offer.cpus / self.cpu + 1e-9)]
        if self.gpu:
            limits.append(workers_on(offer.cards, self.gpu))
        if offer.memory and self.memory:
            limits.append(offer.memory // self.memory)
        return min(limits)


def workers_on(cards: int, gpu: float) -> int:
    """How many workers that take `gpu` each fit on so many cards."""
    return cards * math.floor(1 / gpu + 1e-9) if gpu < 1 else int(cards // gpu)


@dataclass(frozen=True)
class Machine:
    """A machine to start Ray on. Its cards are given by their models."""

    cpu: float
    gpus: tuple[str, ...] = ()
    memory: int | None = None
    labels: tuple[tuple[str, str], ...] = ()
    resources: tuple[tuple[str, float], ...] = ()
    card_memory: int | None = None
    # Below 1, the steps of its trials are stretched to this speed.
    speed: float = 1


@dataclass(frozen=True)
class Limits:
    """This machine as the arguments of `ray.init` describe it. None: as it is found."""

    cpu: int | None = None
    gpus: int | None = None
    labels: tuple[tuple[str, str], ...] = ()
    resources: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class Cluster:
    address: str | None = None
    emulate: tuple[Machine, ...] = ()
    groups: tuple[Group, ...] = ()
    limits: Limits = Limits()
    busy_cards: str = "last"

    @property
    def slurm_groups(self) -> list[Group]:
        return [group for group in self.groups if group.slurm]


@dataclass(frozen=True)
class Request:
    """What one trial needs: its `resources`."""

    workers: int = 1
    cpu: float | None = None
    groups: tuple[str, ...] | None = None
    runner: str = "ranks"
    max_workers: int | None = None
    max_cpu: float | None = None
    gpu_memory: int | None = None
    # Not a key: the share that a trial gets after it ran out of memory on a card of unknown size.
    least_share: float = 0
    # `gpu_memory: auto`. Then `gpu_memory` is what the trial can't do without, and this is what
    # to leave it, with a margin. Both are None until something is measured.
    auto_memory: bool = False
    likely_memory: int | None = None
    # Not a key: the only numbers of workers that a running trial has said it can go on with.
    worker_counts: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Method:
    """A sampler, scheduler or tracker: one of hetero's names, or `target` with a class to build."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    target: str | None = None


@dataclass(frozen=True)
class Settings:
    engine: str
    objective: Objective
    n_trials: int | None
    n_jobs: int | None
    seed: int
    repeats: int
    repeat_top: int | None
    sampler: Method
    scheduler: Method
    max_t: int | None
    # The config key that sets how long a run is, for a scheduler that judges whole runs.
    budget_key: str | None
    cluster: Cluster
    move: bool
    retries: int
    trial_timeout: float | None
    time_budget: float | None
    max_failure_rate: float
    checkpoint_every: float
    keep_checkpoints: int
    preload: tuple[str, ...]
    study_name: str | None
    storage: str | None
    dry_run: bool
    speeds_from: str | None
    trackers: tuple[Method, ...]
    for_each: tuple[str, ...]
    enqueue: tuple[dict[str, Any], ...]
    warm_start: tuple[str, ...]
    where: tuple[str, ...]
