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

    def total(self, trial: int) -> int | None:
        return self.length(trial) if self.gives_total else None

    def seconds(self, trial: int, step: int, placement: Placement) -> float:
        return 1.0

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        return {}

    def returns(self, trial: int, point: dict[str, Any], steps: int) -> tuple[float, ...] | None:
        return None

    def saves(self, trial: int, step: int) -> bool:
        return True

    def memory(self, trial: int, point: dict[str, Any]) -> int | None:
        """The bytes that it takes on a card."""
        return None

    def worker_counts(self, trial: int) -> tuple[int, ...] | None:
        """The only numbers of workers that it can go on with."""
        return None

    def error(self, trial: int, step: int, placement: Placement) -> str | None:
        """What the task raises in this step."""
        return None


@dataclass(frozen=True)
class Faults:
    """What goes wrong in a simulation. Each is a chance: for a step, a save or a reservation."""

    crash: float = 0
    hung_step: float = 0
    slow_save: float = 0
    hung_save: float = 0
    failing_save: float = 0
    # A checkpoint is damaged by the time that an attempt is to go on from it.
    damage: float = 0
    # A restarted task ignores its checkpoint, and begins again.
    ignored_checkpoint: float = 0
    # A task says at a step that it can't be restarted, or finds that out as it is restored.
    forbidden_restart: float = 0
    bad_restore: float = 0
    denial: float = 0
    # The backend picks another card than the ledger expects.
    other_card: float = 0
    # A SLURM job is ended before its limit.
    preemption: float = 0
    # A job's node takes 20 minutes to boot. Slurm's controller doesn't answer an sbatch.
    slow_boot: float = 0
    unanswered: float = 0
    # Not a chance: the most jobs that Slurm holds for the user at once.
    submit_limit: float = math.inf
    # The most seconds that a message or a grant takes.
    latency: float = 0


class World:
    """The clock and the cluster, with what the checks need to know of each trial."""

    def __init__(
        self, nodes: Iterable[Node], task: Task, faults: Faults | None = None, seed: int = 0
    ) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.task = task
        self.faults = faults or Faults()
        self.chance = random.Random(seed)
        self.time = EPOCH
        # The time at which each frozen node thaws.
        self.frozen: dict[str, float] = {}
        # By trial: the seconds that its ranks have worked, and its latest whole checkpoint.
        self.worked: dict[int, float] = {}
        self.saved: dict[int, int] = {}
        # The trials that have found a checkpoint of theirs damaged.
        self.damaged: set[int] = set()
        # The trials whose task has said that it can't go on from its checkpoints.
        self.unrestartable: set[int] = set()
        # The trials whose task has returned.
        self.returned: set[int] = set()
        # The trials that have been cloned since their last start.
        self.void: set[int] = set()
        self.job_ids = itertools.count(1)
        # How long a job of the group is pending.
        self.queue_seconds: Callable[[str], float] = lambda _: self.chance.choice((1, 1, 30, 300))
        self.due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def forget(self, trial: int) -> None:
        """It is to run again, from nothing."""
        self.worked.pop(trial, None)
        self.saved.pop(trial, None)
        self.returned.discard(trial)

    def strikes(self, chance: float) -> bool:
        return chance > 0 and self.chance.random() < chance

    def delay(self) -> float:
        return self.chance.uniform(0, self.faults.latency) if self.faults.latency else 0

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        if seconds < math.inf:
            heapq.heappush(self.due, (self.time + seconds, next(self._order), action))

    def thaws_in(self, nodes: Iterable[str]) -> float:
        if not self.frozen:
            return 0
        return max(0, *(self.frozen.get(node, 0) - self.time for node in nodes))

    def advance(self, seconds: float, until: Callable[[], object] = bool) -> None:
        """For so long, or to the end of the first moment at which `until` holds."""
        end = self.time + seconds
        while self.due and self.due[0][0] <= (self.time if until() else end):
            self.time, _, action = heapq.heappop(self.due)
            action()
        if not until():
            self.time = end
