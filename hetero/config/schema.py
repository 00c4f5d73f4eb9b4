"""The settings of a sweep, checked and in one spelling."""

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
