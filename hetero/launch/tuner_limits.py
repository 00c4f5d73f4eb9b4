"""What `engine=tuner` can't do. A setting that asks for one of these is refused by name."""

from collections.abc import Mapping
from typing import Any, NoReturn

from hetero.config.schema import Group, Request
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.placement.capacity.ledger import Ledger


def check_settings(study: Study, resumed: bool) -> None:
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
    if settings.for_each:
        _refuse("hold several searches", "for_each")
    if settings.retries:
        _refuse("run a trial again", "retries")
    if settings.trial_timeout:
        _refuse("time a trial out", "trial_timeout")
    if settings.cluster.busy_cards == "avoid":
        _refuse("choose a trial's card", "cluster.busy_cards")
    for group in settings.cluster.groups:
        if group.gets_nodes:
            key = "slurm" if group.slurm else "autoscale"
            _refuse("use nodes that join later", f"cluster.groups.{group.name}.{key}")
    for request in study.requests:
        if (request.max_workers or 0) > request.workers or request.max_cpu not in (
            None,
            request.cpu,
        ):
            _refuse("grow a trial", "resources.max_workers or resources.max_cpu")
        if request.auto_memory:
            _refuse("resize a waiting trial", "resources.gpu_memory=auto")
        if request.runner == "ray_train":
            _refuse("leave a trial's resources to its own trainer", "resources.runner")
        if request.runner == "process" and request.workers > 1:
            _refuse("keep a trial's workers on one machine", "resources.runner")


def check_on_cluster(
    study: Study, scheduling: Any, ledger: Ledger, sites: Mapping[str, Any]
) -> dict[Request, Group]:
    """Gives the one group of each request."""
    check_settings(study, resumed=False)
    if scheduling.pauses:
        _refuse("pause or clone trials", f"scheduler {study.settings.scheduler.target}")
    for site in sites.values():
        if site.hub:
            _refuse("copy files to a node without the driver's disk", f"the node {site.node.name}")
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
