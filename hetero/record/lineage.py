"""How a trial came to its result: the stretches that count, and what it reported in them."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hetero.record.events import (
    BeganAgain,
    Cloned,
    Fields,
    Inherited,
    Launched,
    NodeJoined,
    Reported,
    Started,
)
from hetero.record.journal import read_events
from hetero.record.state import SweepState
from hetero.record.trial import TrialState


@dataclass(frozen=True)
class Stretch:
    """An attempt, from the step that it started at to the start of the next that counts."""

    step: int
    # Before PBT cloned it, a trial's stretches were another's.
    trial: int
    overrides: tuple[str, ...]
    code: int
    group: str
    workers: int
    cpu: float
    on_real_gpus: bool


@dataclass
class Lineage:
    stretches: list[Stretch] = field(default_factory=list)
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)
    nodes: set[str] = field(default_factory=set)
    # What the manifest lacks: nodes that came later, and the packages of a later launch.
    hardware: list[Fields] = field(default_factory=list)
    packages: dict[str, str] | None = None


def read_lineage(folder: Path, number: int) -> Lineage:
    state = SweepState()
    stretches = dict[int, list[Stretch]]()
    found = Lineage()
    reports = defaultdict[int, dict[int, dict[str, Any]]](dict)

    def go_on(trial: int, source: int, step: int) -> None:
        stretches[trial] = [made for made in stretches.get(source, []) if made.step < step]
        reports[trial] = {at: metrics for at, metrics in reports[source].items() if at <= step}

    for event in read_events(folder):
        state.apply(event)
        if isinstance(event, Launched):
            found.hardware += event.hardware or ()
            for trial in event.rerunning:
                go_on(trial, trial, 0)
        elif isinstance(event, NodeJoined) and event.hardware:
            found.hardware.append(event.hardware)
        elif isinstance(event, Reported):
            reports[event.trial][event.step] = event.metrics
        elif isinstance(event, Inherited):
            reports[event.trial].update(event.reports)
        elif isinstance(event, Cloned):
            go_on(event.trial, event.donor, event.step)
        elif isinstance(event, BeganAgain):
            running = replace(stretches[event.trial][-1], step=0)
            go_on(event.trial, event.trial, 0)
            stretches[event.trial].append(running)
        elif isinstance(event, Started):
            go_on(event.trial, event.trial, event.step)
            stretches[event.trial].append(_stretch(event, state.trials[event.trial]))
            if event.trial == number:
                found.nodes.update(worker["node"] for worker in event.workers)
                found.packages = state.launch.packages
    found.stretches = stretches.get(number, [])
    found.reports = reports[number]
    return found


def _stretch(event: Started, trial: TrialState) -> Stretch:
    size = (event.group, len(event.workers), event.cpu)
    real = bool(event.gpu) and not event.declared
    return Stretch(event.step, trial.number, tuple(trial.overrides), trial.code, *size, real)
