"""What the next trial is: a new point from the sampler, or another seed for an earlier one."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from hetero.record.state import SweepState, TrialState, Values
from hetero.search.samplers import Sampler
from hetero.space.dimensions import Point
from hetero.space.study import Study


@dataclass(frozen=True)
class Draw:
    point: Point
    seed: int
    repeat_of: int | None = None


class Draws:
    """The sampler sees each point once, under the number of its first trial, and never a seed."""

    def __init__(self, study: Study, state: SweepState) -> None:
        self._settings, self._n_points, self._state = study.settings, study.n_points, state
        self.sampler = Sampler(study.settings, study.space)
        self._points = 0
        self._runs: Counter[int] = Counter()
        self._searching: set[int] = set()
        self._ends: defaultdict[int, dict[int, Values | None]] = defaultdict(dict)
        # The points that get repeats, by their first trial. None: to be chosen after the search.
        self._repeated: list[int] | None = None if study.settings.repeat_top else []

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
        seed, fresh_seeds = self._settings.seed, bool(self._settings.repeat_top)
        for first in self._owed():
            point = self._state.trials[first].point
            return Draw(point, seed + self._runs[first] + fresh_seeds, first)
        if self.all_points_drawn:
            return None
        if (asked := self.sampler.ask(number)) is None:
            self.sampler.exhausted |= idle
            return None
        return Draw(asked, seed, number if self._settings.repeats > 1 and not fresh_seeds else None)

    def created(self, trial: TrialState, point: Point, replayed: bool) -> None:
        if trial.repeat_of is not None:
            self._runs[trial.repeat_of] += 1
        if trial.repeat_of in (None, trial.number):
            self._points += 1
            if replayed:
                self.sampler.recall(trial.number, point)
        if trial.repeat_of == trial.number:
            self._repeated = [trial.number]
        self._begin(trial)

    def observe(self, trial: TrialState, step: int, values: Values) -> None:
        if trial.repeat_of is None:
            self.sampler.observe(trial.number, step, values)

    def ended(self, trial: TrialState) -> None:
        self._searching.discard(trial.number)
        if trial.repeat_of is None:
            self.sampler.tell(trial.number, str(trial.status), trial.steps, trial.values)
        elif not self._settings.repeat_top:
            ends = self._ends[trial.repeat_of]
            ends[trial.number] = trial.values if trial.status == "completed" else None
            if len(ends) == self._settings.repeats:
                found = list(filter(None, ends.values()))
                mean = tuple(map(statistics.fmean, zip(*found, strict=True)))
                status = "completed" if len(found) == len(ends) else "failed"
                self.sampler.tell(trial.repeat_of, status, trial.steps, mean or None)

    def reopened(self, trial: TrialState) -> None:
        first = trial.number if trial.repeat_of is None else trial.repeat_of
        if trial.repeat_of is None or len(self._ends[first]) == self._settings.repeats:
            self.sampler.reopen(first, trial.point)
        self._ends[first].pop(trial.number, None)
        self._begin(trial)

    def _begin(self, trial: TrialState) -> None:
        if self._settings.repeat_top and trial.repeat_of is None:
            self._searching.add(trial.number)
            self._repeated = None

    def _owed(self) -> list[int]:
        if self._repeated is None and self.all_points_drawn and not self._searching:
            self._repeated = self._best()
        return [n for n in self._repeated or () if self._runs[n] < self._settings.repeats]

    def _best(self) -> list[int]:
        """Completed points first. If they are too few, the pruned ones that got furthest."""
        loss = self._settings.objective.loss
        scored = [
            trial
            for trial in self._state.trials.values()
            if trial.repeat_of is None and trial.status in ("completed", "pruned") and trial.values
        ]
        scored.sort(key=lambda trial: loss(trial.values or ()))
        scored.sort(key=lambda trial: -trial.steps if trial.status == "pruned" else -math.inf)
        best: dict[str, int] = {}
        for trial in scored:
            best.setdefault(repr(trial.point), trial.number)
        return list(best.values())[: self._settings.repeat_top]
