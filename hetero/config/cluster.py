"""Reads `cluster` and `resources`."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from hetero.config import values
from hetero.config.schema import Cluster, Group, Machine, Request
from hetero.config.slurm import read_slurm, shares
from hetero.errors import UsageError

MAX_EMULATED_MACHINES = 64
_GROUP_KEYS = (
    "accelerator_type",
    "gpu",
    "cpu",
    "slots",
    "labels",
    "memory",
    "resources",
    "card_memory",
    "autoscale",
    "slurm",
)
_MACHINE_KEYS = ("cpu", "gpus", "card_memory", "memory", "labels", "resources", "speed")
_RAY_LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


def read_cluster(raw: Any) -> Cluster:
    keys = values.section("cluster", raw, ("address", "emulate", "groups", "busy_cards"))
    address = values.optional(values.text, "cluster.address", keys.get("address"))
    machines = keys.get("emulate") or []
    if not isinstance(machines, list) or len(machines) > MAX_EMULATED_MACHINES:
        rule = f"a list of up to {MAX_EMULATED_MACHINES} machines like {{cpu: 8, gpus: [A, A]}}"
        values.refuse("cluster.emulate", machines, rule)
    if address and machines:
        raise UsageError(
            "cluster has both address and emulate. Keep address to use a running Ray cluster, "
            "or emulate to rehearse one on this machine, and set the other to null."
        )
    if address and "://" in address:
        raise UsageError(
            f"cluster.address is '{address}', but hetero can't use Ray Client or the jobs API. "
            "Run the command on one of the cluster's machines, with address auto or HOST:PORT."
        )
    groups = values.mapping("cluster.groups", keys.get("groups"))
    busy = keys.get("busy_cards")
    cluster = Cluster(
        address=address,
        emulate=tuple(_machine(f"cluster.emulate[{i}]", m) for i, m in enumerate(machines)),
        groups=tuple(_group(name, group) for name, group in groups.items() if group is not None),
        busy_cards=values.choice(
            "cluster.busy_cards", "last" if busy is None else busy, ("last", "avoid", "ignore")
        ),
    )
    for group in cluster.slurm_groups if address or machines else ():
        raise UsageError(
            f"cluster.groups.{group.name} has slurm, whose jobs join a Ray that hetero starts on "
            f"this machine. Set cluster.{'address' if address else 'emulate'} to null."
        )
    return cluster


def read_request(raw: Any) -> Request:
    per_group = "a worker's GPU share is set for each group, in cluster.groups.NAME.gpu"
    per_group += ", or by resources.gpu_memory"
    keys = values.section(
        "resources",
        raw,
        ("workers", "max_workers", "cpu", "max_cpu", "gpu_memory", "groups", "runner"),
        instead={"gpu": per_group, "gpus": per_group},
    )

    def read(reader: Any, field: str, **limits: Any) -> Any:
        return values.optional(reader, f"resources.{field}", keys.get(field), **limits)

    groups = read(values.names, "groups")
    if groups == ():
        values.refuse("resources.groups", [], "a list of at least one group, or null for all")
    workers = read(values.whole, "workers", least=1) or 1
    cpu = read(values.number, "cpu", least=0.01)
    most_workers = read(values.whole, "max_workers", least=1)
    most_cpu = read(values.number, "max_cpu", least=0.01)
    for field, start, most in (("workers", workers, most_workers), ("cpu", cpu, most_cpu)):
        if start and most and most < start:
            rule = f"at least resources.{field} ({start:g}), or null for no growth"
            values.refuse(f"resources.max_{field}", most, rule)
    auto_memory = str(keys.get("gpu_memory")).strip().lower() == "auto"
    runner = values.choice(
        "resources.runner", keys.get("runner") or "ranks", ("ranks", "process", "ray_train")
    )
    if auto_memory and runner != "ranks":
        rule = f"a size such as 4GiB under runner {runner}, whose workers hetero can't measure"
        values.refuse("resources.gpu_memory", "auto", rule)
    return Request(
        workers=workers,
        max_workers=most_workers,
        cpu=cpu,
        max_cpu=most_cpu,
        gpu_memory=None
        if auto_memory
        else read(partial(values.size, other=", or auto"), "gpu_memory"),
        auto_memory=auto_memory,
        groups=None if groups == ("all",) else groups,
        runner=runner,
    )


def _group(name: str, raw: Any) -> Group:
    key = f"cluster.groups.{name}"
    keys = values.section(key, raw, _GROUP_KEYS)

    def read(reader: Any, field: str, **limits: Any) -> Any:
        return values.optional(reader, f"{key}.{field}", keys.get(field), **limits)

    gpu = read(values.number, "gpu") or 0
    if (gpu > 1 and gpu != int(gpu)) or 0 < gpu < 0.001:
        values.refuse(f"{key}.gpu", gpu, "a share of one card, or a whole number of cards")
    model = read(values.text, "accelerator_type")
    if model and keys.get("gpu") is None and keys.get("slurm") is None:
        raise UsageError(
            f"{key} names accelerator_type '{model}' but takes no GPU. Add gpu: 1, or a share "
            "such as 0.5; gpu: 0 uses only the cores of those machines."
        )
    group = Group(
        name=name,
        cpu=read(values.number, "cpu", least=0.01) or 1,
        gpu=gpu,
        accelerator_type=model,
        labels=_labels(f"{key}.labels", keys.get("labels")),
        memory=read(values.size, "memory") or 0,
        resources=_resources(f"{key}.resources", keys.get("resources")),
        slots=read(values.whole, "slots", least=1),
        card_memory=read(values.size, "card_memory"),
        autoscale=bool(read(values.flag, "autoscale")),
    )
    return group if keys.get("slurm") is None else _with_slurm(key, group, keys)


def _with_slurm(key: str, group: Group, keys: dict[str, Any]) -> Group:
    for name in ("labels", "resources", "autoscale"):
        if getattr(group, name):
            raise UsageError(f"{key} has slurm, so its nodes are its own jobs. Take {name} out.")
    slurm = read_slurm(f"{key}.slurm", keys["slurm"])
    given = (None if keys.get(name) is None else getattr(group, name) for name in ("gpu", "cpu"))
    gpu, cpu, cpus = shares(key, slurm, *given)
    return replace(group, gpu=gpu, cpu=cpu, slurm=replace(slurm, cpus=cpus))


def _machine(key: str, raw: Any) -> Machine:
    keys = values.section(key, raw, _MACHINE_KEYS)
    gpus = keys.get("gpus") or []
    if not isinstance(gpus, list):
        values.refuse(f"{key}.gpus", gpus, "a list with one model name a card, such as [A, A]")
    models = values.names(f"{key}.gpus", gpus)
    for model in models:
        if not _RAY_LABEL.fullmatch(model):
            values.refuse(f"{key}.gpus", model, "a name of letters, digits and inner - _ or .")
    return Machine(
        cpu=values.whole(f"{key}.cpu", keys.get("cpu"), least=1),
        gpus=models,
        card_memory=values.optional(values.size, f"{key}.card_memory", keys.get("card_memory")),
        memory=values.optional(values.size, f"{key}.memory", keys.get("memory")),
        labels=_labels(f"{key}.labels", keys.get("labels")),
        resources=_resources(f"{key}.resources", keys.get("resources")),
        speed=values.optional(_speed, f"{key}.speed", keys.get("speed")) or 1,
    )


def _speed(key: str, raw: Any) -> float:
    rule = "a number above 0 and at most 1, such as 0.25 for steps that take four times as long"
    try:
        speed = values.number(key, raw, above=True)
    except UsageError:
        values.refuse(key, raw, rule)
    if speed > 1:
        values.refuse(key, raw, f"{rule}. A machine can only be slowed, so give the fastest 1")
    return speed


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
