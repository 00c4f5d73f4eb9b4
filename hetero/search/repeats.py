"""What the next trial is: a new point from the sampler, or another seed for an earlier one."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from hetero.config.schema import Settings
from hetero.config.space.dimensions import Point
from hetero.record.ranking import mean_of
from hetero.record.trial import TrialState, Values
from hetero.search.samplers import Sampler


class Draw(NamedTuple):
    point: Point
    seed: int
    repeat_of: int | None = None


class Draws:
    """The sampler sees each point once, under the number of its first trial, and never a seed."""

    def __init__(self, settings: Settings, sampler: Sampler, n_points: int) -> None:
        self._settings = settings
        self.sampler = sampler
        self._n_points = n_points
        # The first trial of each point, where points are repeated.
        self._firsts: dict[int, TrialState] = {}
        # The number under which the sampler was last asked. Any other new trial is a replayed one.
        self._asked: int | None = None
        self._points = 0
        self._runs: Counter[int] = Counter()
        self._searching: set[int] = set()
        self._ends: defaultdict[int, dict[int, Values | None]] = defaultdict(dict)
        # The points that lack repeats, by their first trial. None: to be chosen after the search.
        self._lacking: list[int] | None = None if settings.repeat_top else []

    @property
    def all_points_drawn(self) -> bool:
        return self.sampler.exhausted or self._points >= self._n_points

    @property
    def all_drawn(self) -> bool:
        return self.all_points_drawn and not self._searching and not self._owed()

    @property
    def left(self) -> int:
        """The trials that can be drawn without waiting for the search to end."""
        repeats = self._settings.repeats
        points = 0 if self.all_points_drawn else self._n_points - self._points
        owed = sum(repeats - self._runs[first] for first in self._owed())
        return owed + points * (1 if self._settings.repeat_top else repeats)

    def next(self, number: int, idle: bool) -> Draw | None:
        """None if more results are needed first. `idle`: no trial is left that could give one."""
        seed = self._settings.seed
        fresh_seeds = bool(self._settings.repeat_top)
        for first in self._owed():
            point = self._firsts[first].point
            return Draw(point, seed + self._runs[first] + fresh_seeds, first)
        if self.all_points_drawn:
            return None
        if (asked := self.sampler.ask(number)) is None:
            self.sampler.exhausted |= idle
            return None
        self._asked = number
        return Draw(asked, seed, number if self._settings.repeats > 1 and not fresh_seeds else None)

    def created(self, trial: TrialState) -> None:
        if trial.repeat_of is not None:
            self._runs[trial.repeat_of] += 1
        if trial.repeat_of in (None, trial.number):
            self._points += 1
            if self._settings.repeats > 1:
                self._firsts[trial.number] = trial
            if trial.number != self._asked:
                self.sampler.recall(trial.number, trial.point)
        if trial.repeat_of == trial.number:
            self._lacking = [*self._owed(), trial.number]
        self._begin(trial)

    def ended(self, trial: TrialState) -> None:
        self._searching.discard(trial.number)
        if trial.number in self._firsts:
            self._firsts[trial.number] = trial  # a replay had given it a state of its own
        if trial.repeat_of is None:
            self.sampler.tell(trial.number, str(trial.status), trial.reached, trial.values)
        elif not self._settings.repeat_top:
            ends = self._ends[trial.repeat_of]
            ends[trial.number] = trial.values if trial.status == "completed" else None
            if len(ends) == self._settings.repeats:
                found = list(filter(None, ends.values()))
                mean = tuple(map(mean_of, zip(*found, strict=True)))
                status = "completed" if len(found) == len(ends) else "failed"
                self.sampler.tell(trial.repeat_of, status, trial.reached, mean or None)

    def reopened(self, trial: TrialState) -> None:
        first = trial.number if trial.repeat_of is None else trial.repeat_of
        if trial.repeat_of is None or len(self._ends[first]) == self._settings.repeats:
            self.sampler.reopen(first, trial.point)
        self._ends[first].pop(trial.number, None)
        self._begin(trial)

    def _begin(self, trial: TrialState) -> None:
        if self._settings.repeat_top and trial.repeat_of is None:
            self._searching.add(trial.number)
            self._lacking = None

    def _owed(self) -> list[int]:
        if self._lacking is None and self.all_points_drawn and not self._searching:
            # A point that was among the best before the sweep grew gets all its runs too.
            self._lacking = list(dict.fromkeys([*self._best(), *self._runs]))
        return [n for n in self._lacking or () if self._runs[n] < self._settings.repeats]

    def _best(self) -> list[int]:
        """Completed points first. If they are too few, the pruned ones that got furthest."""
        loss = self._settings.objective.loss
        scored = [
            trial
            for trial in self._firsts.values()
            if trial.status in ("completed", "pruned") and trial.values
        ]
        scored.sort(key=lambda trial: loss(trial.values or ()))
        scored.sort(key=lambda trial: -trial.reached if trial.status == "pruned" else -math.inf)
        best: dict[str, int] = {}
        for trial in scored:
            best.setdefault(repr(sorted(trial.point.items())), trial.number)
        return list(best.values())[: self._settings.repeat_top]
