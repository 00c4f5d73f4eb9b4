"""What the journal says of the hardware: emulated speeds, the cards' load, and batch jobs."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from hetero.record.events import (
    Allocated,
    AttemptStopped,
    Ended,
    Event,
    Fields,
    Finished,
    Launched,
    Loaded,
    Started,
)
from hetero.record.statuses import JobState
from hetero.text import some_of

# The name of a node, and its speed.
NodeSpeed = tuple[str, float]


def speeds_of(nodes: Iterable[Fields]) -> list[NodeSpeed]:
    """The slowed nodes among those of a `cluster` event."""
    return [(node["name"], node["speed"]) for node in nodes if "speed" in node]


def stretch_notice(speeds: Iterable[NodeSpeed]) -> list[str]:
    """The sentence that every output has if speeds are emulated, or none."""
    machines: dict[float, set[str]] = {}
    for node, speed in speeds:
        machines.setdefault(speed, set()).add(node.partition("/")[0])
    if not machines:
        return []
    parts = [f"{speed:g} on {some_of(sorted(machines[speed]))}" for speed in sorted(machines)]
    return [f"Speeds are emulated: steps are stretched to speed {'; '.join(parts)}."]


@functools.lru_cache
def amount_in_share(share: str | None, unit: str) -> float:
    """The journal has a group's share as text only, such as '0.5 GPU, 4 cores'."""
    found = re.search(rf"(\d+\.?\d*) {unit}s?(,|$)", share or "")
    return float(found[1]) if found else 0.0


@dataclass
class CardUse:
    """One card's load, in seconds: under watch, held by trials, and computing while held."""

    seen: float = 0
    held: float = 0
    busy: float = 0
    # The most bytes in use, by anyone.
    memory: int = 0

    @property
    def held_part(self) -> float | None:
        return min(1, self.held / self.seen) if self.seen else None

    @property
    def busy_part(self) -> float | None:
        return self.busy / self.held if self.held else None


def add_load(uses: dict[tuple[str, str], CardUse], event: Loaded) -> None:
    """Adds a `load` event to `uses`, which is by node and card."""
    for card in event.cards:
        use = uses.setdefault((event.node, card["card"]), CardUse())
        if card["use"] is not None:
            use.seen += event.seconds
        use.held += card["held"]
        use.busy += card["busy"]
        use.memory = max(use.memory, card["memory"] or 0)


class Allocations:
    """The sweep's batch jobs, and how much of what they held the trials have used.

    Times are in seconds, of a `GPU` or, in a group without any, of a `core`.
    """

    def __init__(self) -> None:
        # The latest event of each job that hasn't ended.
        self.jobs: dict[str, Allocated] = {}
        self.count = 0
        self.allocated: defaultdict[str, float] = defaultdict(float)
        self.used: defaultdict[str, float] = defaultdict(float)
        self._units: dict[str, str] = {}
        self._began: dict[str, float] = {}
        self._attempts: dict[int, tuple[str, float, float]] = {}
        self._latest = 0.0

    def apply(self, event: Event) -> None:
        if isinstance(event, Launched | Finished):
            # After a crash, all is taken to have ended with the journal's last line.
            self._end_all(self._latest if isinstance(event, Launched) else event.time)
        elif isinstance(event, Allocated):
            self._on_allocated(event)
        elif isinstance(event, Started) and event.group in self._units:
            unit = self._units[event.group]
            amount = len(event.workers) * (event.gpu if unit == "GPU" else event.cpu)
            self._attempts[event.trial] = (unit, amount, event.time)
        elif isinstance(event, AttemptStopped | Ended):
            self._end_attempt(event.trial, event.time)
        self._latest = max(self._latest, event.time)

    def _on_allocated(self, event: Allocated) -> None:
        self._units[event.group] = "GPU" if event.cards else "core"
        if event.job not in self.jobs:
            self.count += 1
        self.jobs[event.job] = event
        if event.state == JobState.ENDED:
            self._end_job(event.job, event.time)
        elif event.state != JobState.PENDING:
            self._began[event.job] = min(event.began or event.time, event.time)

    def _end_job(self, job: str, time: float) -> None:
        event = self.jobs.pop(job)
        began = self._began.pop(job, time)
        self.allocated[self._units[event.group]] += (event.cards or event.cpus) * (time - began)

    def _end_attempt(self, trial: int, time: float) -> None:
        if trial in self._attempts:
            unit, amount, began = self._attempts.pop(trial)
            self.used[unit] += amount * (time - began)

    def _end_all(self, time: float) -> None:
        for job in list(self.jobs):
            self._end_job(job, time)
        for trial in list(self._attempts):
            self._end_attempt(trial, time)
