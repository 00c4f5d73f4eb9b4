"""What outlasts a launch: the virtual clock, the nodes, the task and the faults."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node

# An event with the time 0 would count as one without a time.
EPOCH = 1_000_000.0


class Violation(AssertionError):
    """The loop has done what it must never do."""


class Task:
    """What the simulated trials compute. `trial` is a number, and `point` has its values."""

    start_seconds = 1.0
    save_seconds = 0.0
    reports = True
    gives_total = False

    def length(self, trial: int) -> int:
        raise NotImplementedError

    def seconds(self, trial: int, step: int, placement: Placement) -> float:
        return 1.0

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        return {}

    def saves(self, trial: int, step: int) -> bool:
        return True

    def error(self, trial: int, step: int, placement: Placement) -> str | None:
        """What the task raises in this step."""
        return None


@dataclass(frozen=True)
class Faults:
    """Each is a chance: for a step, a save or a reservation."""

    crash: float = 0
    hung_step: float = 0
    slow_save: float = 0
    hung_save: float = 0
    failing_save: float = 0
    denial: float = 0
    # The backend picks another card than the ledger expects.
    other_card: float = 0
    # The most seconds that a message or a grant takes.
    latency: float = 0


class World:
    def __init__(
        self, nodes: Iterable[Node], task: Task, faults: Faults | None = None, seed: int = 0
    ) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.task, self.faults, self.chance = task, faults or Faults(), random.Random(seed)
        self.time = EPOCH
        # The time at which each frozen node thaws.
        self.frozen: dict[str, float] = {}
        # By trial: the seconds that its ranks have worked, and its latest whole checkpoint.
        self.worked: dict[int, float] = {}
        self.saved: dict[int, int] = {}
        # The trials whose task has returned.
        self.returned: set[int] = set()
        # The trials that have been cloned since their last start.
        self.void: set[int] = set()
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def strikes(self, chance: float) -> bool:
        return chance > 0 and self.chance.random() < chance

    def delay(self) -> float:
        return self.chance.uniform(0, self.faults.latency) if self.faults.latency else 0

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        if seconds < math.inf:
            heapq.heappush(self._due, (self.time + seconds, next(self._order), action))

    def thaws_in(self, nodes: Iterable[str]) -> float:
        if not self.frozen:
            return 0
        return max(0, *(self.frozen.get(node, 0) - self.time for node in nodes))

    def advance(self, seconds: float, until: Callable[[], object] = bool) -> None:
        """For so long, or to the end of the first moment at which `until` holds."""
        end = self.time + seconds
        while self._due and self._due[0][0] <= (self.time if until() else end):
            self.time, _, action = heapq.heappop(self._due)
            action()
        if not until():
            self.time = end
