"""`cluster` and `resources`: the machines and groups that there are, and what a trial needs."""

# ruff: noqa: RUF009 - `setting` declares a field, as `dataclasses.field` does

import math
import re
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from hetero.config import values
from hetero.config.keys import REQUIRED, Section, TunerCannot, setting
from hetero.config.slurm import Slurm, read_slurm, shares, workers_on
from hetero.config.values import one_of, or_null
from hetero.errors import UsageError

MAX_EMULATED_MACHINES = 64
_RAY_LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_LATE_NODES = TunerCannot("use nodes that join later")


def _labels(key: str, raw: Any) -> tuple[tuple[str, str], ...]:
    labels = []
    for name, value in values.mapping(key, raw).items():
        spelled = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if not _RAY_LABEL.fullmatch(spelled) or not _RAY_LABEL.fullmatch(name.rpartition("/")[2]):
            values.refuse(f"{key}.{name}", value, "a label of letters, digits and inner - _ or .")
        labels.append((name, spelled))
    return tuple(labels)


def _resources(key: str, raw: Any) -> tuple[tuple[str, float], ...]:
    resources = []
    for name, value in values.mapping(key, raw).items():
        if name.lower() in ("cpu", "gpu", "memory"):
            raise UsageError(
                f"{key} is for custom resources. Set {name.lower()} beside it instead."
            )
        amount = values.number(f"{key}.{name}", value, least=0.001)
        if amount > 1 and amount != int(amount):
            values.refuse(f"{key}.{name}", value, "a whole number if it is above 1")
        resources.append((name, amount))
    return tuple(resources)


def _gpu_share(key: str, raw: Any) -> float:
    gpu = values.number(key, raw)
    if (gpu > 1 and gpu != int(gpu)) or 0 < gpu < 0.001:
        values.refuse(key, gpu, "a share of one card, or a whole number of cards")
    return gpu


def _size_or_zero(key: str, raw: Any) -> int:
    return values.optional(values.size, key, raw) or 0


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
class Group(Section):
    """What one worker takes in a group, and which nodes can give it."""

    name: str
    cpu: float = setting(1, or_null(values.number, least=0.01))
    gpu: float = setting(0, or_null(_gpu_share))
    accelerator_type: str | None = setting(None, or_null(values.text))
    slots: int | None = setting(None, or_null(values.whole, least=1))
    labels: tuple[tuple[str, str], ...] = setting(None, _labels)
    memory: int = setting(None, _size_or_zero)
    resources: tuple[tuple[str, float], ...] = setting(None, _resources)
    card_memory: int | None = setting(None, or_null(values.size))
    autoscale: bool = setting(False, or_null(values.flag), tuner=_LATE_NODES)
    slurm: Slurm | None = setting(None, read_slurm, tuner=_LATE_NODES)

    # Not a key: the part of a card's memory that a worker is known to need.
    memory_share: float = 0

    @property
    def gets_nodes(self) -> bool:
        """Whether nodes may be added for it, so that it may have none yet."""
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


def _groups(key: str, raw: Any) -> tuple[Group, ...]:
    """The groups in their order. Null removes one."""
    named = values.mapping(key, raw).items()
    return tuple(_group(f"{key}.{name}", name, keys) for name, keys in named if keys is not None)


def _group(key: str, name: str, raw: Any) -> Group:
    given = values.section(key, raw, Group.KEYS)
    group = Group(name, **Group.read_keys(given, f"{key}."))
    if group.slurm:
        return _fitted_to_its_jobs(key, group, given)
    if group.accelerator_type and given.get("gpu") is None:
        raise UsageError(
            f"{key} names accelerator_type '{group.accelerator_type}' but takes no GPU. Add "
            "gpu: 1, or a share such as 0.5; gpu: 0 uses only the cores of those machines."
        )
    return group


def _fitted_to_its_jobs(key: str, group: Group, given: dict[str, Any]) -> Group:
    assert group.slurm
    for name in ("labels", "resources", "autoscale"):
        if getattr(group, name):
            raise UsageError(f"{key} has slurm, so its nodes are its own jobs. Take {name} out.")
    gpu, cpu, cpus = shares(
        key,
        group.slurm,
        gpu=None if given.get("gpu") is None else group.gpu,
        cpu=None if given.get("cpu") is None else group.cpu,
    )
    return replace(group, gpu=gpu, cpu=cpu, slurm=replace(group.slurm, cpus=cpus))


def _card_models(key: str, raw: Any) -> tuple[str, ...]:
    if raw and not isinstance(raw, list):
        values.refuse(key, raw, "a list with one model name a card, such as [A, A]")
    models = values.names(key, raw or [])
    for model in models:
        if not _RAY_LABEL.fullmatch(model):
            values.refuse(key, model, "a name of letters, digits and inner - _ or .")
    return models


def _speed(key: str, raw: Any) -> float:
    rule = "a number above 0 and at most 1, such as 0.25 for steps that take four times as long"
    try:
        speed = values.number(key, raw, above=True)
    except UsageError:
        values.refuse(key, raw, rule)
    if speed > 1:
        values.refuse(key, raw, f"{rule}. A machine can only be slowed, so give the fastest 1")
    return speed


@dataclass(frozen=True)
class Machine(Section):
    """A machine to start Ray on. Its cards are given by their models."""

    cpu: float = setting(REQUIRED, partial(values.whole, least=1))
    gpus: tuple[str, ...] = setting(None, _card_models)
    memory: int | None = setting(None, or_null(values.size))
    labels: tuple[tuple[str, str], ...] = setting(None, _labels)
    resources: tuple[tuple[str, float], ...] = setting(None, _resources)
    card_memory: int | None = setting(None, or_null(values.size))
    # Below 1, the steps of its trials are stretched to this speed.
    speed: float = setting(1, or_null(_speed))


def _machines(key: str, raw: Any) -> tuple[Machine, ...]:
    listed = raw or []
    if not isinstance(listed, list) or len(listed) > MAX_EMULATED_MACHINES:
        rule = f"a list of up to {MAX_EMULATED_MACHINES} machines like {{cpu: 8, gpus: [A, A]}}"
        values.refuse(key, listed, rule)
    return tuple(_machine(f"{key}[{index}]", keys) for index, keys in enumerate(listed))


def _machine(key: str, raw: Any) -> Machine:
    return Machine(**Machine.read_keys(values.section(key, raw, Machine.KEYS), f"{key}."))


@dataclass(frozen=True)
class Limits:
    """This machine as the arguments of `ray.init` describe it. None: as it is found."""

    cpu: int | None = None
    gpus: int | None = None
    labels: tuple[tuple[str, str], ...] = ()
    resources: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class Cluster(Section):
    """Where a sweep runs. With neither `address` nor `emulate`, that is this machine."""

    address: str | None = setting(None, or_null(values.text))
    emulate: tuple[Machine, ...] = setting(None, _machines)
    groups: tuple[Group, ...] = setting(None, _groups)
    busy_cards: str = setting(
        "last",
        one_of("last", "avoid", "ignore"),
        tuner=TunerCannot("choose a trial's card", values=("avoid",)),
    )
    other_sweeps: str = setting("share", one_of("share", "ignore"))

    # Not a key: it comes from the keys of hydra-ray-launcher.
    limits: Limits = Limits()

    @property
    def has_provided_nodes(self) -> bool:
        """Whether a group has nodes of its own from a provider, as on a login node."""
        return any(group.has_own_nodes for group in self.groups)


def read_cluster(raw: Any) -> Cluster:
    cluster = Cluster(**Cluster.read_keys(values.section("cluster", raw, Cluster.KEYS), "cluster."))
    address = cluster.address
    if address and cluster.emulate:
        raise UsageError(
            "cluster has both address and emulate. Keep address to use a running Ray cluster, "
            "or emulate to rehearse one on this machine, and set the other to null."
        )
    if address and "://" in address:
        raise UsageError(
            f"cluster.address is '{address}', but hetero can't use Ray Client or the jobs API. "
            "Run the command on one of the cluster's machines, with address auto or HOST:PORT."
        )
    slurm_groups = [group for group in cluster.groups if group.slurm]
    if slurm_groups and (address or cluster.emulate):
        other = "address" if address else "emulate"
        raise UsageError(
            f"cluster.groups.{slurm_groups[0].name} has slurm, whose jobs join a Ray that "
            f"hetero starts on this machine. Set cluster.{other} to null."
        )
    return cluster


def _is_auto(raw: Any) -> bool:
    return str(raw).strip().lower() == "auto"


def _gpu_memory(key: str, raw: Any) -> int | None:
    return None if _is_auto(raw) else values.size(key, raw, other=", or auto")


def _group_names(key: str, raw: Any) -> tuple[str, ...] | None:
    names = values.names(key, raw)
    if not names:
        values.refuse(key, [], "a list of at least one group, or null for all")
    return None if names == ("all",) else names


def _runner(key: str, raw: Any) -> str | None:
    return values.choice(key, raw, ("ranks", "process", "ray_train")) if raw else None


@dataclass(frozen=True)
class Request(Section):
    """What one trial needs: its `resources`."""

    workers: int = setting(1, or_null(values.whole, least=1))
    _: KW_ONLY
    max_workers: int | None = setting(None, or_null(values.whole, least=1))
    cpu: float | None = setting(None, or_null(values.number, least=0.01))
    max_cpu: float | None = setting(None, or_null(values.number, least=0.01))
    gpu_memory: int | None = setting(None, or_null(_gpu_memory))
    # None: all of them.
    groups: tuple[str, ...] | None = setting(None, or_null(_group_names))
    runner: str = setting(
        "ranks",
        _runner,
        tuner=TunerCannot("leave a trial's resources to its own trainer", values=("ray_train",)),
    )

    # Not a key: the share that a trial gets after it ran out of memory on a card of unknown size.
    least_share: float = 0
    # `gpu_memory: auto`. Then `gpu_memory` is what the trial can't do without, and this is what
    # to leave it, with a margin. Both are None until something is measured.
    auto_memory: bool = False
    likely_memory: int | None = None
    # Not a key: the only numbers of workers that a running trial has said it can go on with.
    worker_counts: tuple[int, ...] | None = None


def read_request(raw: Any) -> Request:
    per_group = (
        "a worker's GPU share is set for each group, in cluster.groups.NAME.gpu, or by "
        "resources.gpu_memory"
    )
    given = values.section("resources", raw, Request.KEYS, {"gpu": per_group, "gpus": per_group})
    read = Request.read_keys(given, "resources.")
    request = Request(**read, auto_memory=_is_auto(given.get("gpu_memory")))
    _check_growth("workers", request.workers, request.max_workers)
    _check_growth("cpu", request.cpu, request.max_cpu)
    if request.auto_memory and request.runner != "ranks":
        rule = (
            f"a size such as 4GiB under runner {request.runner}, whose workers hetero can't measure"
        )
        values.refuse("resources.gpu_memory", "auto", rule)
    return request


def _check_growth(name: str, start: float | None, most: float | None) -> None:
    if start and most and most < start:
        rule = f"at least resources.{name} ({start:g}), or null for no growth"
        values.refuse(f"resources.max_{name}", most, rule)
