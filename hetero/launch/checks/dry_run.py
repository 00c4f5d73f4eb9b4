"""`dry_run`: every check and the plan, but no trial. It starts no Ray of its own."""

import contextlib
import math
import re
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray.tune.search.sample import Categorical, Domain, Integer

from hetero.cards.cuda import CONTEXT_BYTES
from hetero.cards.nvml import Card, detect_cards
from hetero.cluster.session import all_nodes, check_cluster, describe_providers, ray_backend
from hetero.config.cluster import Group, Request
from hetero.config.space import lightning
from hetero.config.space.param_space import SCALING, ParamSpace, is_log
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.launch.jobs import scaling_config
from hetero.launch.trackers.callbacks import build_trackers
from hetero.launch.trackers.optuna_mirror import check_optuna
from hetero.launch.tuner_limits import check_on_cluster
from hetero.node.backend import BackendSpec
from hetero.node.environments import describe_ranks
from hetero.placement.capacity.groups import (
    checked_ledger,
    describe_share,
    describe_size,
    node_fields,
)
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.estimates.forecasts import estimate_makespan
from hetero.record.events import Fields, Launched, Measured
from hetero.record.hardware import speeds_of, stretch_notice
from hetero.record.journal import read_events
from hetero.record.manifest import read_manifest
from hetero.record.state import read_state
from hetero.record.statuses import Status
from hetero.search.building import build_search
from hetero.search.schedulers import build_scheduling
from hetero.text import count, say
from hetero.views.terminal.plan import Estimate, PlannedSearch, estimate_lines, plan_lines
from hetero.views.wording.phrases import DECLARED, describe_methods
from hetero.worker.context import Context
from hetero.worker.script.script_state import Program

_AUTO_MEMORY = (
    "gpu_memory is auto: the first trials get whole cards, and later ones share a card where the "
    "measured memory allows it and the measured speed gains by it."
)
_LIGHTNING_IMPORT = re.compile(rb"^\s*(from|import)\s.*\b(pytorch_)?lightning\b", re.MULTILINE)


def show_plan(study: Study, folder: Path, program: Program, warnings: list[str]) -> None:
    """Builds all that a launch would, so that it refuses the same, and prints the plan."""
    settings = study.settings
    cluster = study.settings.cluster
    param_space = ParamSpace(study.space)
    for search in study.searches:
        build_search(settings, search)
    build_trackers(settings.trackers)
    if settings.storage:
        check_optuna()
    speeds = _earlier_speeds(Path(settings.speeds_from)) if settings.speeds_from else None
    if cluster.address:
        with ray_backend(BackendSpec(cluster, folder, study.requests, program)) as backend:
            ledger = backend.pool.ledger
            warnings = warnings + backend.pool.warnings
    else:
        check_cluster(cluster, study.requests)
        ledger = checked_ledger(all_nodes(cluster, study.requests), cluster.groups, study.requests)
    if settings.engine == "tuner":
        check_on_cluster(study, build_scheduling(settings, param_space), ledger, {})
    launch = Launched(
        sampler=settings.sampler.target or settings.sampler.name,
        scheduler=settings.scheduler.target or settings.scheduler.name,
        budget_key=settings.budget_key,
    )
    methods = ", ".join([count(study.n_trials, "trial"), *describe_methods(launch)])
    heading = f"hetero: {methods}. A dry run: nothing is started."
    space = _spell_all(param_space)
    space[SCALING] = "sample_from(each trial's resources)"
    offers = [
        _offer(ledger, group, request)
        for request in study.requests
        for group in ledger.groups_for(request)
    ]
    searches = [
        PlannedSearch(
            search.given,
            search.n_trials(settings),
            _spell_all(ParamSpace(search.space)),
            [*search.enqueued, *search.warm],
            search.prior.defaults,
            Counter(source.name for source in search.prior.sources for _ in source.trials),
        )
        for search in study.searches
    ]
    lines = plan_lines(heading, space, searches, offers)
    runs_elsewhere = cluster.emulate or cluster.has_provided_nodes
    lines += _card_fits(ledger, study.requests, [] if runs_elsewhere else detect_cards())
    lines += describe_providers(cluster, folder, program)
    warnings = warnings + lightning_warnings(study, ledger, program.script)
    lines += [f"Warning: {text}" for text in warnings]
    if speeds:
        rows, steps = speeds
        lines += estimate_lines(_estimates(ledger, study, rows, steps), steps, study.n_trials)
    if settings.speeds_from and read_state(Path(settings.speeds_from)).all_emulated_speeds:
        lines.append("The estimate comes from a sweep whose speeds were emulated.")
    if any(node.declared for node in ledger.nodes.values()):
        lines.append(DECLARED)
    lines += stretch_notice(speeds_of(map(node_fields, ledger.nodes.values())))
    say("\n".join(lines))


def _earlier_speeds(folder: Path) -> tuple[Sequence[Fields], float]:
    """The last speeds that the sweep measured, and the mean number of steps of its trials."""
    read_manifest(folder)
    measured = [event.speeds for event in read_events(folder) if isinstance(event, Measured)]
    trials = read_state(folder).trials.values()
    finished = (trial for trial in trials if trial.status in (Status.COMPLETED, Status.PRUNED))
    steps = [max(1, trial.steps) for trial in finished]
    if not measured or not steps:
        raise UsageError(f"speeds_from is {folder}, but that sweep has no finished trial to go by.")
    return measured[-1], statistics.fmean(steps)


def _estimates(
    ledger: Ledger, study: Study, speeds: Sequence[Fields], steps: float
) -> list[Estimate]:
    """How long the sweep would take with 1, 2 and 4 workers a trial, and with those asked for.

    Where a number of workers wasn't measured in a group, its best case stands in.
    """
    estimates = []
    for workers in sorted({1, 2, 4, study.requests[0].workers}):
        request = replace(study.requests[0], workers=workers, max_workers=None)
        rows = list(speeds)
        scaled = []
        for name in dict.fromkeys(plan.group.name for plan in ledger.plans_when_empty(request)):
            own = [row for row in speeds if row.get("group") == name]
            near = min(own, key=lambda row: abs(row["workers"] - workers), default=None)
            if near and near["workers"] != workers:
                seconds = near["seconds_per_step"] * near["workers"] / workers
                rows.append({**near, "workers": workers, "seconds_per_step": seconds})
                scaled.append(name)
        makespan = estimate_makespan(ledger, request, study.n_trials, steps, rows)
        estimates.append(
            Estimate(workers, bool(ledger.plans_when_empty(request)), makespan, scaled)
        )
    return estimates


def _offer(ledger: Ledger, group: Group, request: Request) -> dict[str, Any]:
    """How many trials of the request the group runs at once, and how many cards stay idle."""
    filled = ledger.emptied()
    backend = None
    while placement := filled.plan(group, request):
        backend = backend or describe_ranks(Context(), placement, ledger.nodes, "")[0][0].backend
        filled.take(placement)
    cards_only = replace(group, cpu=0)
    short = group.gpu and filled.plan(cards_only, request)
    idle = filled.capacity(cards_only, request) * group.gpu if short else 0
    return {
        "group": group.name,
        "workers": request.workers,
        "at_once": len(filled.placements),
        "share": describe_share(group),
        "backend": backend,
        "scaling": _spell_scaling(scaling_config(request, [group])),
        "idle_cards": idle and count(idle, "card"),
    }


def _spell_scaling(scaling: Any) -> str:
    """As Python would build it. Ray's own repr leaves out some of these fields."""
    names = ("num_workers", "use_gpu", "resources_per_worker", "label_selector")
    given = [f"{name}={getattr(scaling, name)!r}" for name in names if getattr(scaling, name)]
    return f"ScalingConfig({', '.join(given)})"


def _spell_all(space: ParamSpace) -> dict[str, str]:
    return {name: _spell(domain) for name, domain in space.domains.items()}


def _spell(found: Domain) -> str:
    if isinstance(found, Categorical):
        more = ", ..." if len(found.categories) > 10 else ""
        return f"choice({', '.join(map(str, found.categories[:10]))}{more})"
    kind = "randint" if isinstance(found, Integer) else "uniform"
    scale = "log" if is_log(found) else ""
    return f"{scale}{kind}{found.domain_str}"


def _card_fits(ledger: Ledger, requests: Sequence[Request], here: Sequence[Card]) -> list[str]:
    """Says how many workers of a stated `gpu_memory` each real size of card gets.

    `here` has this machine's cards, whose sizes are known to the MiB.
    """
    lines = []
    if any(request.auto_memory for request in requests):
        lines.append(_AUTO_MEMORY)
    for request in requests:
        if not request.gpu_memory:
            continue
        for group in ledger.groups_for(request):
            if 0 < group.gpu <= 1:
                packed = math.floor(1 / group.gpu + 1e-9)
                for size in _card_sizes(ledger, group, here):
                    lines += _fit(group.name, request.gpu_memory, packed, size)
    return lines


def _card_sizes(ledger: Ledger, group: Group, here: Sequence[Card]) -> list[int]:
    models = {node.model for node in ledger.nodes.values() if ledger.serves(node, group)}
    cards = [card for card in here if card.model in models and card.memory == group.card_memory]
    if not cards:
        return [group.card_memory or 0]
    return sorted({card.real_memory or 0 for card in cards})


def _fit(group: str, need: int, packed: int, size: int) -> list[str]:
    lines = [
        f"{group}: a card of {size >> 20:,} MiB gets {count(packed, 'worker')} of "
        f"{describe_size(need)}."
    ]
    fit = size // (need + CONTEXT_BYTES)
    if fit < packed:
        cure = (
            f"Raise gpu_memory to {(need + CONTEXT_BYTES) >> 20}MiB" if fit else "Use a larger card"
        )
        lines.append(
            f"  Warning: each also has a CUDA context of about {CONTEXT_BYTES >> 20} MiB, and with "
            f"those {fit} fit. {cure}, unless gpu_memory includes it."
        )
    return lines


def lightning_warnings(study: Study, ledger: Ledger, script: str | None) -> list[str]:
    """Warns of the placements that Lightning will refuse, if the app uses it."""
    gangs = [each for each in study.requests if each.workers > 1 and each.runner == "ranks"]
    if not gangs or not _uses_lightning(study, script):
        return []
    found = (
        _lightning_fault(ledger, placement)
        for request in gangs
        for placement in _placements(ledger, request)
    )
    return list(dict.fromkeys(filter(None, found)))


def _uses_lightning(study: Study, script: str | None) -> bool:
    with contextlib.suppress(OSError):
        if script and _LIGHTNING_IMPORT.search(Path(script).read_bytes()):
            return True
    is_imported = not sys.modules.keys().isdisjoint(("lightning", "pytorch_lightning"))
    return is_imported or bool(lightning.trainers(study.compose(study.space.example({}))))


def _placements(ledger: Ledger, request: Request) -> list[Placement]:
    """Those that the request's trials get as each group fills up."""
    found = []
    for group in ledger.groups_for(request):
        filled = ledger.emptied()
        while placement := filled.plan(group, request):
            filled.take(placement)
            found.append(placement)
    return found


def _lightning_fault(ledger: Ledger, placement: Placement) -> str | None:
    machines = Counter(ledger.nodes[slot.node].machine for slot in placement.slots)
    cards = [(slot.node, card) for slot in placement.slots for card in slot.cards]
    where = f"In the group {placement.group.name}, a trial's {len(placement.slots)} workers can"
    if len(set(cards)) < len(cards):
        return (
            f"{where} share a card, which Lightning refuses. Give the group gpu: 1, or set "
            "resources.workers to 1."
        )
    if len(set(machines.values())) > 1:
        split = " + ".join(map(str, machines.values()))
        return (
            f"{where} be split {split} over machines, but Lightning needs the same number on "
            "each. Choose resources.workers so that they fit one machine, or several evenly."
        )
    return None
