"""`dry_run`: every check and the plan, but no trial. Only a cluster with an address is contacted."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ray.tune.search.sample import Categorical, Domain

from hetero.engine.embedded import planned_nodes
from hetero.engine.environments import ranks
from hetero.engine.samplers import Sampler
from hetero.engine.schedulers import build_scheduling
from hetero.engine.session import Session
from hetero.placement.groups import checked_ledger, count, describe_share
from hetero.placement.ledger import Ledger
from hetero.settings.schema import Group, Request
from hetero.space.param_space import SCALING, domain, scaling_config
from hetero.space.study import Study
from hetero.views.console import DECLARED, say
from hetero.views.plan import plan_lines
from hetero.worker.context import Context
from hetero.worker.messages import Program


def show_plan(study: Study, folder: Path, program: Program) -> None:
    settings, cluster = study.settings, study.settings.cluster
    Sampler(settings, study.space)
    build_scheduling(settings, study.space)
    if cluster.address:
        with (
            Session(cluster, folder) as session,
            session.fleet(study.requests, program, ()) as fleet,
        ):
            ledger = fleet.ledger
    else:
        ledger = checked_ledger(planned_nodes(cluster), cluster.groups, study.requests)
    heading = (
        f"hetero: {count(study.n_trials, 'trial')}, sampler "
        f"{settings.sampler.target or settings.sampler.name}, scheduler "
        f"{settings.scheduler.target or settings.scheduler.name}. A dry run: nothing is started."
    )
    space = {dimension.name: _spell(domain(dimension)) for dimension in study.space.dimensions}
    space[SCALING] = "sample_from(each trial's resources)"
    offers = [
        _offer(ledger, group, request)
        for request in study.requests
        for group in ledger.groups_for(request)
    ]
    lines = plan_lines(heading, space, offers)
    say("\n".join(lines + [DECLARED] * any(node.declared for node in ledger.nodes.values())))


def _offer(ledger: Ledger, group: Group, request: Request) -> dict[str, Any]:
    filled, backend = ledger.emptied(), None
    while placement := filled.plan(group, request):
        backend = backend or ranks(Context(), placement, ledger.nodes, "")[0][0].backend
        filled.take(placement)
    cards_only = replace(group, cpu=0.0001)
    short = group.gpu and filled.plan(cards_only, request)
    idle = filled.capacity(cards_only, request) * group.gpu if short else 0
    return {
        "group": group.name,
        "workers": request.workers,
        "at_once": len(filled.placements),
        "share": describe_share(group),
        "backend": backend,
        "scaling": scaling_config(request, [group]),
        "idle_cards": idle and count(idle, "card"),
    }


def _spell(found: Domain) -> str:
    if isinstance(found, Categorical):
        more = ", ..." * (len(found.categories) > 10)
        return f"choice({', '.join(map(str, found.categories[:10]))}{more})"
    kind = {"Float": "uniform", "Integer": "randint"}[type(found).__name__]
    return f"{'log' * ('Log' in str(found.get_sampler()))}{kind}{found.domain_str}"
