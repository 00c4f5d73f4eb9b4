"""What the journal's events add up to for one trial."""

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from hetero.record.events import Limited
from hetero.record.statuses import Status

FAILURES = (Status.FAILED, Status.TIMED_OUT)
# For `isinstance`, where `int | float` would be built anew at each call.
NUMBER = (int, float)
# The key of a sweep from `hetero vary`, and its value for a winner as it is.
VARIANT = "variant"
BASE = "base"
Values = tuple[float, ...]
_Entry = TypeVar("_Entry", bound=tuple[Any, ...])


@dataclass(frozen=True)
class Objective:
    """What is optimised. With no metrics, it is the task's return value."""

    metrics: tuple[str, ...] = ()
    directions: tuple[str, ...] = ("minimize",)
    # "last" or "best". With None, each trial is scored by the weights that its task delivers.
    score: str | None = None

    def takes_best(self, is_delivered: bool) -> bool:
        """Whether a trial is scored at its best step, given whether its task ends on that."""
        return is_delivered if self.score is None else self.score == "best"

    def values_in(self, metrics: dict[str, Any]) -> Values | None:
        """The objective in a report, if all of its metrics are there as numbers."""
        values = []
        for name in self.metrics:
            value = metrics.get(name)
            if not isinstance(value, NUMBER):
                return None
            values.append(float(value))
        return tuple(values) or None

    def loss(self, values: Values) -> Values:
        """`values` turned so that lower is better in every position."""
        if len(values) == len(self.directions) == 1:  # the usual case, which a view asks often
            return (-values[0] if self.directions[0] == "maximize" else values[0],)
        return tuple(
            -value if direction == "maximize" else value
            for value, direction in zip(values, self.directions, strict=True)
        )


@dataclass(frozen=True)
class Choice:
    """A point in its three forms: the sampler's, the config's, and Hydra's."""

    point: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)


class AtStep(NamedTuple):
    """The metrics of one step."""

    step: int
    metrics: dict[str, Any]


class AtBudget(NamedTuple):
    """The objective at the end of a run with that budget."""

    budget: int
    values: Values


@dataclass(slots=True)
class TrialState:
    """Where one trial stands: its point, its progress, and its result once it has ended."""

    number: int
    point: dict[str, Any]
    params: dict[str, Any]
    overrides: list[str]
    folder: str
    seed: int
    # Under `repeats`, the first trial of the point whose mean this run counts towards.
    repeat_of: int | None = None
    search: int = 0
    # A `Status`. None until it has ended for good.
    status: str | None = None
    values: Values | None = None
    error: str | None = None
    steps: int = 0
    total: int | None = None
    # The step that its latest attempt went on from.
    first_step: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    group: str | None = None
    workers: int | None = None
    declared: bool = False
    # The lowest that any of its attempts was slowed to.
    emulated_speed: float = 1
    seconds: float = 0.0
    running_since: float | None = None
    attempts: int = 0
    retries: int = 0
    losses: int = 0
    # The step that it was to go on from when it last met a full disk.
    full_disk_at: int | None = None
    # The launches in a row whose time budget ran out before it had saved a new step.
    launches_in_vain: int = 0
    code: int = 0
    clones: int = 0
    # The step of its donor's checkpoint, from a clone until its next start.
    inherited_step: int | None = None
    # The objective at each step that had it. Dropped at the end, to keep memory small, unless
    # the trial is pruned and so may yet go on.
    scores: list[tuple[int, Values]] = field(default_factory=list)
    # Each step that was the best so far. Once `scores` is dropped, only the last is kept.
    bests: list[AtStep] = field(default_factory=list)
    # Whether the task has marked those by a rule of its own.
    marks_best: bool = False
    # Whether the task ends on the weights of its best step, and whether that step scores it.
    delivers_best: bool = False
    takes_best: bool = False
    # Why it can't go on from its checkpoints, if its task has said so.
    cannot_restart: str | None = None
    # Its closing metrics, each with the step after which it came.
    closings: tuple[AtStep, ...] = ()
    # The params from each step on, once population-based training has changed them.
    schedule: list[dict[str, Any]] = field(default_factory=list)
    # As it was drawn, if a clone has changed that.
    drawn: Choice | None = None
    # The launch, counted from 1, whose `--rerun` made all its earlier events void.
    rerun_in: int = 0
    # For `hetero continue`: the steps up to this one were made in another sweep.
    taken_over_at: int = 0
    # For `hetero vary`, as in the events `created`, `started` and `inherited`.
    seeded_as: int | None = None
    is_copy: bool = False
    weights: str | None = None
    # Whether it has completed in that `max_t` stopped its task.
    at_max_t: bool = False
    # From a `judged` event that pauses it until the next.
    paused: bool = False
    # A `FinishReason`, from a `finishing` event on. No search judges such a trial.
    finishing: str | None = None
    # From a `cancelling` event until its end.
    cancelling: bool = False
    # Under `budget_key`: the key's value in its latest run, and the last run that has ended.
    budget: int | None = None
    scored: AtBudget | None = None
    limit: Limited | None = None
    # When it was drawn, or when `--rerun` made it anew.
    made_at: float = 0

    @property
    def run_id(self) -> str:
        """It names the trial in a tracker, whichever launch asks, and wherever the folder is."""
        origin = f"{self.made_at!r} {self.number} {self.seed}"
        return hashlib.sha256(origin.encode()).hexdigest()[:32]

    def has_origins_value(self, objective: Objective) -> bool:
        """Whether it has only tested weights, and is ranked by what those scored in training."""
        return self.eval_only and bool(objective.values_in(self.metrics))

    @property
    def eval_only(self) -> bool:
        """Whether it tests another run's weights. Its one step is that run's, and no new one."""
        return self.weights is not None

    @property
    def rng_number(self) -> int:
        """The trial number that seeds its global generators."""
        return self.number if self.seeded_as is None else self.seeded_as

    @property
    def failed_rank(self) -> int:
        """The journal has it only at the start of the error, and only if there were several."""
        named = re.match(r"rank (\d+):", self.error or "")
        return int(named[1]) if named else 0

    @property
    def is_set_aside(self) -> bool:
        return self.status == Status.PRUNED or self.paused

    @property
    def reached(self) -> int:
        """How far it has got, in the scheduler's units."""
        return self.budget or self.steps

    @property
    def has_spent_budget(self) -> bool:
        return self.scored is not None and self.scored.budget == self.budget

    @property
    def closing(self) -> dict[str, Any]:
        """Its closing metrics. None takes the place of one that a step has reported."""
        found = {}
        for _, metrics in self.closings:
            for name, value in metrics.items():
                while name in self.metrics:
                    name = f"final/{name}"
                found[name] = value
        return found

    @property
    def scored_at_best(self) -> bool:
        """Whether its best step stands for it, and not its last."""
        return self.takes_best and bool(self.bests) and self.status != Status.DIVERGED

    def best_score(self, objective: Objective) -> Values | None:
        """The objective at its best step, whichever step scores it."""
        return objective.values_in(self.bests[-1].metrics) if self.bests else None

    def best_step_until(self, step: int) -> int | None:
        bests = up_to_step(self.bests, step)
        return bests[-1].step if bests else None

    def score(self, objective: Objective) -> Values | None:
        """Its objective so far, at the step that `objective.score` chooses."""
        if self.scored and self.has_spent_budget:
            return self.scored.values
        if self.scores:
            best = self.best_score(objective) if self.takes_best else None
            return best or self.scores[-1][1]
        closing = self.closing
        if any(name in closing for name in objective.metrics):
            return objective.values_in({**self.metrics, **closing})
        return None

    def add_step(
        self, step: int, metrics: dict[str, Any], objective: Objective, is_best: bool | None = None
    ) -> None:
        """`is_best` is the task's own mark, which counts unless `score` is set."""
        self.steps = step
        self.metrics.update(metrics)
        values = objective.values_in(metrics)
        if values:
            self.scores.append((step, values))
        if is_best is not None and objective.score is None:
            self.marks_best = True
        elif values and len(values) == 1:
            is_best = self._improves(values[0], objective)
        else:
            return
        if is_best:
            self.bests.append(AtStep(step, metrics))

    def _improves(self, value: float, objective: Objective) -> bool:
        if not math.isfinite(value):
            return False
        best = self.bests[-1].metrics.get(objective.metrics[0]) if self.bests else None
        if not isinstance(best, NUMBER):
            return True
        return value > best if objective.directions[0] == "maximize" else value < best

    def deliver(self, best: bool, objective: Objective) -> None:
        self.delivers_best = best
        self.takes_best = objective.takes_best(best)

    def go_on_from(self, source: "TrialState", step: int) -> None:
        """Takes the course of `source`, which may be itself, as far as that step."""
        self.steps = step
        self.taken_over_at = min(step, source.taken_over_at)
        self.scores = up_to_step(source.scores, step)
        self.bests = up_to_step(source.bests, step)
        # The task makes again whatever it made after the report that saved the checkpoint.
        self.closings = tuple(up_to_step(source.closings, step - 1))

    def reopen(self, code: int) -> None:
        """Takes its end back, and keeps its course so far."""
        self.status = self.error = self.values = self.inherited_step = self.full_disk_at = None
        self.retries = self.losses = 0
        self.code = code

    def forget_run(self) -> None:
        self.budget = self.scored = self.cannot_restart = None
        self.seconds = 0.0
        self.metrics = {}


def up_to_step(entries: Iterable[_Entry], step: int) -> list[_Entry]:
    """What a rewind to that step leaves of a trial's entries. Each begins with its own step."""
    return [entry for entry in entries if entry[0] <= step]
