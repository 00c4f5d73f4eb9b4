"""Refuses, by name, the settings that `engine=tuner` can't honour.

A key that it can't honour by itself says so where it is declared. The rules here depend on a part
of a key, on several keys, or on the cluster.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from hetero.config.cluster import Group, Request
from hetero.config.keys import Section
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.placement.capacity.ledger import Ledger


def check_settings(study: Study, resumed: bool) -> None:
    """Makes the checks that need no cluster."""
    settings = study.settings
    if resumed:
        raise UsageError(
            "hydra.sweeper.engine is tuner, which can't resume a sweep. The other engine can carry "
            "on from its record: add hydra.sweeper.engine=queue."
        )
    if settings.scheduler.name in ("hyperband", "pbt", "freeze_thaw"):
        _refuse("pause or clone trials", f"scheduler {settings.scheduler.name}")
    if settings.budget_key:
        _refuse("run a trial again", "scheduler.budget_key")
    _check_declared(settings, "")
    for request in study.requests:
        more_workers = (request.max_workers or 0) > request.workers
        if more_workers or request.max_cpu not in (None, request.cpu):
            _refuse("grow a trial", "resources.max_workers or resources.max_cpu")
        if request.auto_memory:
            _refuse("resize a waiting trial", "resources.gpu_memory=auto")
        _check_declared(request, "resources.")
        if request.runner == "process" and request.workers > 1:
            _refuse("keep a trial's workers on one machine", "resources.runner")


def _check_declared(section: Section, prefix: str) -> None:
    """Refuses by each key's own `TunerCannot`, first in this section and then in those below it."""
    read = {name: value for name, value in vars(section).items() if name in section.KEYS}
    for name, value in read.items():
        key = section.KEYS[name]
        if key.tuner and key.tuner_refuses(name, value):
            _refuse(key.tuner.what, prefix + name)
    for name, value in read.items():
        for path, inner in _sections_in(prefix + name, value):
            _check_declared(inner, f"{path}.")


def _sections_in(path: str, value: Any) -> Iterator[tuple[str, Section]]:
    if isinstance(value, Section):
        yield path, value
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            if isinstance(item, Group):
                yield f"{path}.{item.name}", item
            elif isinstance(item, Section):
                yield f"{path}[{index}]", item


def check_on_cluster(
    study: Study, scheduling: Any, ledger: Ledger, nodes: Mapping[str, Any]
) -> dict[Request, Group]:
    """Makes all checks, and gives the one group in which each request runs."""
    check_settings(study, resumed=False)
    if scheduling.pauses:
        _refuse("pause or clone trials", f"scheduler {study.settings.scheduler.target}")
    for handle in nodes.values():
        if handle.driver_disk:
            _refuse(
                "copy files to a node without the driver's disk", f"the node {handle.node.name}"
            )
    groups = {}
    for request in study.requests:
        group, *others = [plan.group for plan in ledger.plans_when_empty(request)]
        if others:
            names = ", ".join(fitting.name for fitting in (group, *others))
            raise UsageError(
                f"hydra.sweeper.engine is tuner, which can't choose among groups or move trials, "
                f"but a trial may run in: {names}. Name one in resources.groups, such as "
                f"[{group.name}], or set engine to queue."
            )
        groups[request] = group
    return groups


def _refuse(what: str, setting: str) -> NoReturn:
    raise UsageError(
        f"hydra.sweeper.engine is tuner, which can't {what}, as {setting} needs. "
        "Do without that, or set engine to queue."
    )
