"""How a trial came to its result: the stretches that count, and what it reported in them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetero.record.journal import read_events
from hetero.record.state import SweepState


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
    hardware: list[dict[str, Any]] = field(default_factory=list)
    packages: dict[str, str] | None = None


def read_lineage(folder: Path, number: int) -> Lineage:
    state, stretches = SweepState(), dict[int, list[Stretch]]()
    found = Lineage()
    for event in read_events(folder):
        state.apply(event)
        kind, trial = event["event"], state.trials.get(event.get("trial", -1))
        if hardware := event.get("hardware"):
            found.hardware += [hardware] if kind == "node_joined" else hardware
        if trial and kind in ("started", "cloned"):
            earlier = stretches.get(event.get("donor", trial.number), [])
            stretches[trial.number] = [s for s in earlier if s.step < event["step"]]
        if trial and kind == "started":
            stretches[trial.number].append(
                Stretch(
                    event["step"],
                    trial.number,
                    tuple(trial.overrides),
                    trial.code,
                    event["group"],
                    len(event["workers"]),
                    event["cpu"],
                    on_real_gpus=bool(event["gpu"]) and not event["declared"],
                )
            )
        if trial and trial.number == number:
            if kind == "reported":
                found.reports[event["step"]] = event["metrics"]
            elif kind in ("started", "cloned"):
                own = event["step"] if kind == "started" else 0
                found.reports = {step: m for step, m in found.reports.items() if step <= own}
                found.nodes.update(worker["node"] for worker in event.get("workers", ()))
                found.packages = state.launch.get("packages")
    found.stretches = stretches.get(number, [])
    return found
