"""How a trial came to its result: the stretches that count, and what it reported in them."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetero.record.events import Cloned, Fields, Launched, NodeJoined, Reported, Started
from hetero.record.journal import read_events
from hetero.record.state import SweepState, TrialState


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
    state, stretches = SweepState(), dict[int, list[Stretch]]()
    found, reports = Lineage(), defaultdict[int, dict[int, dict[str, Any]]](dict)
    for event in read_events(folder):
        state.apply(event)
        if isinstance(event, Launched):
            found.hardware += event.hardware or ()
        elif isinstance(event, NodeJoined) and event.hardware:
            found.hardware.append(event.hardware)
        elif isinstance(event, Reported):
            reports[event.trial][event.step] = event.metrics
        elif isinstance(event, Cloned):
            earlier = stretches.get(event.donor, [])
            stretches[event.trial] = [s for s in earlier if s.step < event.step]
            reports[event.trial] = {
                s: m for s, m in reports[event.donor].items() if s <= event.step
            }
        elif isinstance(event, Started):
            earlier = [s for s in stretches.get(event.trial, []) if s.step < event.step]
            stretches[event.trial] = [*earlier, _stretch(event, state.trials[event.trial])]
            reports[event.trial] = {
                s: m for s, m in reports[event.trial].items() if s <= event.step
            }
            if event.trial == number:
                found.nodes.update(worker["node"] for worker in event.workers)
                found.packages = state.launch.packages
    found.stretches, found.reports = stretches.get(number, []), reports[number]
    return found


def _stretch(event: Started, trial: TrialState) -> Stretch:
    size = (event.group, len(event.workers), event.cpu)
    real = bool(event.gpu) and not event.declared
    return Stretch(event.step, trial.number, tuple(trial.overrides), trial.code, *size, real)
