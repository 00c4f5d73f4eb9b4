"""Who wins among the trials of a search, or among any others that can be compared.

Every view also asks here whether a run counts, whether it is whole, and whether a search is over.
"""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from hetero.record.state import SweepState
from hetero.record.statuses import FinishReason, Outcome, Status
from hetero.record.trial import Objective, TrialState, Values

_Item = TypeVar("_Item")


def counts(run: TrialState) -> bool:
    """Whether the run's numbers may go into a mean or a cell. One that `max_t` ended counts."""
    return run.status == Status.COMPLETED


def is_drawn(run: TrialState) -> bool:
    """Whether it is the first run of its point."""
    return run.repeat_of in (None, run.number)


def has_started(run: TrialState) -> bool:
    return bool(run.attempts or run.steps)


def is_cut_by_max_t(run: TrialState, state: SweepState) -> bool:
    """Whether it has completed only in that `max_t` ended it, below the total that it reported."""
    return counts(run) and run.steps == state.launch.max_t and run.steps < (run.total or 0)


def cut_short(run: TrialState, state: SweepState) -> str | None:
    """None for a whole run. For any other, how far it got: "pruned at step 3 of 200"."""
    if is_cut_by_max_t(run, state):
        how = "ended by max_t"
    elif counts(run):
        return None
    elif not has_started(run) and not run.status:
        return "not started"
    else:
        how = state.status_of(run).replace("_", " ")
    if run.budget:
        return f"{how} at {state.launch.budget_key}={run.budget}"
    if not run.steps:
        return how
    length = run.total or state.launch.max_t
    return f"{how} at step {run.steps}" + (f" of {length}" if length else "")


@dataclass(frozen=True)
class Repeated:
    """A point that is run with several seeds."""

    first: TrialState
    runs: list[TrialState]
    expected: int

    @property
    def values(self) -> list[Values]:
        return [run.values for run in self.runs if counts(run) and run.values]

    @property
    def lacks_runs(self) -> bool:
        return len(self.values) < self.expected

    @property
    def is_ruled_out(self) -> bool:
        """Whether all its seeds have ended, and none with a value. Then it can't win."""
        return not self.values and sum(bool(run.status) for run in self.runs) >= self.expected

    @property
    def mean(self) -> Values:
        return tuple(map(mean_of, zip(*self.values, strict=True)))

    @property
    def std(self) -> Values | None:
        """The sample standard deviation, which takes two runs."""
        columns = zip(*self.values, strict=True)
        return tuple(map(std_of, columns)) if len(self.values) > 1 else None


@dataclass(frozen=True)
class Tally:
    """What has become of a search's points. The seeds that repeat a point aren't counted."""

    points: int
    # Those that have started.
    tried: int
    completed: int
    # Of the completed: those that ran to their end as checks of the search.
    audits: int
    # And those that the user had named, in `enqueue` or to `--finish`.
    requested: int
    # Pruned, or paused.
    stopped: int


class Ranking:
    """Ranks a search's trials, as they are when first asked."""

    def __init__(
        self, state: SweepState, trials: Iterable[TrialState], n_trials: int | None = None
    ) -> None:
        """`n_trials` is what the search plans. Without it, only the sweep's end finishes it."""
        self._state = state
        self.trials = list(trials)
        self._n_trials = n_trials

    @cached_property
    def finished(self) -> bool:
        """Whether the search has nothing left to run. If it has, `winners` are the best so far."""
        if not all(trial.status for trial in self.trials) or self.owes_repeats:
            return False
        return self._state.outcome == Outcome.DONE or self._has_drawn_all()

    @property
    def owes_repeats(self) -> bool:
        """Whether points are ruled out, and the next best has no seed with a value yet."""
        return bool(self.ruled_out and self.ranked and not self.repeated)

    @cached_property
    def tally(self) -> Tally:
        points = list(filter(is_drawn, self.trials))
        completed = list(filter(counts, points))
        reasons = Counter(trial.finishing for trial in completed)
        return Tally(
            points=len(points),
            tried=sum(map(has_started, points)),
            completed=len(completed),
            audits=reasons[FinishReason.AUDIT],
            requested=reasons[FinishReason.ASKED] + reasons[FinishReason.ENQUEUED],
            stopped=sum(trial.is_set_aside for trial in points),
        )

    @cached_property
    def points(self) -> dict[int, Repeated]:
        """All repeated points, by their first trial."""
        state = self._state
        points = dict[int, Repeated]()
        for trial in self.trials:
            first = trial.repeat_of
            if first is not None:
                if first not in points:
                    points[first] = Repeated(state.trials[first], [], state.launch.repeats)
                points[first].runs.append(trial)
        return points

    @cached_property
    def repeated(self) -> dict[int, Repeated]:
        """Those that have a value, best mean first.

        One that lacks runs comes after all others: a lucky seed mustn't hide four that diverged.
        """
        loss = self._state.objective.loss
        valued = [_named_by_a_run_that_counts(one) for one in self.points.values() if one.values]
        valued.sort(key=lambda point: (point.lacks_runs, loss(point.mean)))
        return {point.first.number: point for point in valued}

    @cached_property
    def ruled_out(self) -> list[Repeated]:
        """The points none of whose seeds gave a value."""
        return [point for point in self.points.values() if point.is_ruled_out]

    @cached_property
    def ranked(self) -> list[tuple[TrialState, Values]]:
        """The trials that can win, best first, each with the value that ranks it.

        Those are the repeated points' first trials with their means; else the completed trials;
        else the pruned ones, once no trial that they may have lost to is under way.
        """
        if self.repeated:
            points = list(self.repeated.values())
            whole = [point for point in points if not point.lacks_runs]
            return [(point.first, point.mean) for point in whole or points]
        found = [trial for trial in self._candidates if counts(trial)]
        if not found and not self._under_way:
            found = self._candidates
        return [(trial, trial.values) for trial in found if trial.values]

    @cached_property
    def winners(self) -> list[tuple[TrialState, Values]]:
        """The best of `ranked`; with several objectives, the Pareto front. See `finished`."""
        objective = self._state.objective
        if len(objective.directions) == 1:
            return self.ranked[:1]
        in_order = sorted(self.ranked, key=lambda found: objective.loss(found[1]))
        return pareto_front((found, objective.loss(found[1])) for found in in_order)

    @cached_property
    def leader(self) -> tuple[TrialState, Values] | None:
        """The best unfinished trial with its value so far, unless an ended one is as good.

        It is no winner, since its value may change. With several objectives there is none.
        """
        objective = self._state.objective
        if len(objective.directions) > 1 or not self._unfinished:
            return None
        trial, values = self._unfinished[0]
        for winner, won in self.winners:
            if trial.repeat_of == winner.number or objective.loss(won) <= objective.loss(values):
                return None
        return trial, values

    @property
    def most_promising(self) -> list[TrialState]:
        """Where another search may begin: the ranked trials, or else any that have a value.

        Under `repeat_top`, the completed points that weren't repeated come after those that were.
        """
        ranked = [trial for trial, _ in self.ranked]
        if not self.repeated:
            return ranked or [trial for trial, _ in self._unfinished] + self._candidates
        searched = (trial for trial in self._candidates if trial.repeat_of is None)
        return ranked + [one for one in searched if counts(one) and one.number not in self.points]

    def passed_over(self, loss: Values) -> list[Repeated]:
        """The points that lack runs, and whose mean so far beats that loss."""
        short = (point for point in self.repeated.values() if point.lacks_runs)
        return [point for point in short if self._state.objective.loss(point.mean) < loss]

    def runs_of(self, trial: TrialState) -> list[TrialState]:
        """The runs that stand for a ranked trial's point.

        Under `repeat_top` the search's own run isn't among them: it was picked for being good.
        """
        point = self.repeated.get(trial.number)
        return point.runs if point else [trial]

    def cut_short(self, trial: TrialState) -> str | None:
        """How far a ranked trial got, or the first of the runs in its mean that isn't whole."""
        point = self.repeated.get(trial.number)
        runs = filter(counts, point.runs) if point else [trial]
        return next(filter(None, (cut_short(run, self._state) for run in runs)), None)

    @cached_property
    def _searched(self) -> list[TrialState]:
        return [trial for trial in self.trials if trial.repeat_of is None]

    @cached_property
    def _candidates(self) -> list[TrialState]:
        ruled_out = [point.first for point in self.ruled_out]
        return candidates(self._searched, ruled_out, self._state.objective)

    @cached_property
    def _under_way(self) -> list[TrialState]:
        """The trials that have started and not ended, but for the fresh seeds of `repeat_top`."""
        trials = self._searched if self._state.launch.repeat_top else self.trials
        return [trial for trial in trials if has_started(trial) and not trial.status]

    @cached_property
    def _unfinished(self) -> list[tuple[TrialState, Values]]:
        """Those of them that have a finite value so far, best first."""
        objective = self._state.objective
        found = []
        for trial in self._under_way:
            values = trial.score(objective) or (trial.scored.values if trial.scored else None)
            if values and all(map(math.isfinite, values)):
                found.append((trial, values))
        return sorted(found, key=lambda one: objective.loss(one[1]))

    def _has_drawn_all(self) -> bool:
        launch = self._state.launch
        if self._n_trials is None:
            return False
        if not launch.repeat_top:
            return len(self.trials) >= self._n_trials
        points = len(self._searched)
        if points + launch.repeats * min(points, launch.repeat_top) < self._n_trials:
            return False
        owed = {*to_repeat(self._candidates, launch.repeat_top), *self.points}
        return all(n in self.points and len(self.points[n].runs) >= launch.repeats for n in owed)


def _named_by_a_run_that_counts(point: Repeated) -> Repeated:
    """A point may win without one of its seeds, but a cancelled trial is never the winner."""
    if point.first.status != Status.CANCELLED:
        return point
    return replace(point, first=next(filter(counts, point.runs)))


def by_search(state: SweepState) -> list[Ranking]:
    """In the order of `state.searches`. Trials of different searches are never compared."""
    members: list[list[TrialState]] = [[] for _ in state.searches]
    for trial in state.trials.values():
        members[trial.search].append(trial)
    pairs = zip(state.searches, members, strict=True)
    return [Ranking(state, trials, search.get("n_trials")) for search, trials in pairs]


def is_finished(state: SweepState) -> bool:
    """Whether all of the sweep's searches are."""
    return all(ranking.finished for ranking in by_search(state))


def point_key(point: dict[str, Any]) -> str:
    """Equal for equal points, and hashable."""
    return repr(sorted(point.items()))


def candidates(
    searched: Iterable[TrialState], ruled_out: Collection[TrialState], objective: Objective
) -> list[TrialState]:
    """A search's own runs that have a result, best first, without the points of `ruled_out`.

    Pruned ones come last, and the furthest of them first, since the others may have lost to it.
    """
    found = [t for t in searched if t.values and t.status in (Status.COMPLETED, Status.PRUNED)]
    if ruled_out:
        keys = {point_key(trial.point) for trial in ruled_out}
        found = [trial for trial in found if point_key(trial.point) not in keys]
    return sorted(found, key=lambda trial: (standing(trial, objective), trial.number))


def standing(trial: TrialState, objective: Objective) -> tuple[float, ...]:
    """Orders single runs that have completed or were pruned, with a value. Lower is better."""
    reached = math.inf if counts(trial) else trial.reached
    return (-reached, *objective.loss(trial.values or ()))


def to_repeat(in_order: Iterable[TrialState], top: int) -> list[int]:
    """Of `candidates`: the first trial of each of the `top` best points."""
    best: dict[str, int] = {}
    for trial in in_order:
        if len(best) == top:
            break
        best.setdefault(point_key(trial.point), trial.number)
    return list(best.values())


def best_so_far(ranked: Iterable[tuple[_Item, Any]]) -> list[_Item]:
    """Of items that come in turn, each with its loss: those that beat all before them.

    A loss is anything that `<` orders, or None for an item that can't lead.
    """
    leaders = []
    least = None
    for item, loss in ranked:
        if loss is not None and (least is None or loss < least):
            leaders.append(item)
            least = loss
    return leaders


def pareto_front(ranked: Iterable[tuple[_Item, Values]]) -> list[_Item]:
    """Of items that come in the order of their losses: those that no other beats in all."""
    front: list[tuple[_Item, Values]] = []
    for item, loss in ranked:
        beaten = any(
            other != loss and all(a <= b for a, b in zip(other, loss, strict=True))
            for _, other in front
        )
        if not beaten:
            front.append((item, loss))
    return [item for item, _ in front]


def mean_of(values: Sequence[float]) -> float:
    try:
        return statistics.fmean(values)
    except OverflowError:  # in the sum
        return statistics.mean(values)


def std_of(values: Sequence[float]) -> float:
    try:
        return statistics.stdev(values)
    except OverflowError:
        return math.inf
