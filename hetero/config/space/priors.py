"""What is known before a search begins: the config's own values, and what earlier sweeps found."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from hetero.config.settings import Settings
from hetero.config.space.dimensions import Wanted, plain
from hetero.record.events import Event, Reported, Scored
from hetero.record.ranking import counts, mean_of
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import FAILURES, Objective, TrialState, Values, up_to_step

# They bound a source's size in the folder, and the time that it takes to fit a model to it.
MOST_TRIALS = 200
MOST_STEPS = 16
_BAD_ENDS = (*FAILURES, Status.DIVERGED)

Losses = Sequence[tuple[int, float]]


@dataclass(frozen=True)
class EarlierTrial:
    """A trial of an earlier sweep, as far as a model needs it."""

    params: Wanted
    # A `Status`. One that had yet to end counts as pruned.
    status: str
    # The steps of its whole run.
    length: int
    # Steps with their values, turned so that lower is better. A task that only returns has one.
    losses: Losses


@dataclass(frozen=True)
class Source:
    """One search of an earlier sweep."""

    trials: Sequence[EarlierTrial]
    # Whether a trial's best value counted there, and not its last.
    by_best: bool
    # Its folder's, without the path.
    name: str = ""


@dataclass(frozen=True)
class Prior:
    """Says where one search looks first."""

    # Of the swept keys that have a value of their own. It may lie outside the space.
    defaults: Wanted = field(default_factory=dict)
    sources: Sequence[Source] = ()


def takes_priors(settings: Settings) -> bool:
    """Only freeze_thaw's own proposals do. Another sampler keeps its points and their order."""
    return settings.scheduler.name == "freeze_thaw" and settings.sampler.name == "random"


class EarlierSweep:
    """A sweep's state, with the curves that the state itself drops when a trial ends."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        state = SweepState()
        state.on_rewind = self._rewind
        self.state = state
        self._reports = defaultdict[int, list[tuple[int, Values]]](list)
        # Under `budget_key`: the values of a trial's whole runs, by their budgets.
        self._runs = defaultdict[int, list[tuple[int, Values]]](list)
        # The place of the objective that counts, among the sweep's own.
        self._objective = 0
        for event in events:
            self.apply(event)

    def apply(self, event: Event) -> None:
        state = self.state
        state.apply(event)
        if isinstance(event, Reported) and (values := state.objective.values_in(event.metrics)):
            self._reports[event.trial].append((event.step, values))
        elif isinstance(event, Scored):
            shorter = up_to_step(self._runs[event.trial], event.budget - 1)
            self._runs[event.trial] = [*shorter, (event.budget, tuple(event.values))]

    def aim_at(self, new: Objective) -> None:
        """Once all is read: a metric that the new sweep optimises too counts, in its direction."""
        own = self.state.objective
        shared = [name for name in new.metrics if name in own.metrics]
        if shared:
            self._objective = own.metrics.index(shared[0])
            directions = dict(zip(own.metrics, own.directions, strict=True))
            directions.update(zip(new.metrics, new.directions, strict=True))
            turned = tuple(directions[name] for name in own.metrics)
            self.state.objective = replace(own, directions=turned)

    def source(self, trials: Iterable[TrialState] | None = None, name: str = "") -> Source:
        """What those of its trials have found, or all. A repeated point counts once, as a mean."""
        runs = list(self.state.trials.values() if trials is None else trials)
        by_best = any(run.takes_best for run in runs)
        longest = max((run.reached for run in runs), default=0)
        points = defaultdict[int, list[TrialState]](list)
        for run in runs:
            points[run.number if run.repeat_of is None else run.repeat_of].append(run)
        found = (self._trial(seeds, longest, by_best) for seeds in points.values())
        known = [trial for trial in found if trial.losses or trial.status in _BAD_ENDS]
        return Source(_most_telling(known, by_best), by_best, name)

    def _rewind(self, trial: int, source: int, step: int) -> None:
        self._reports[trial] = up_to_step(self._reports[source], step)

    def _trial(self, seeds: list[TrialState], longest: int, by_best: bool) -> EarlierTrial:
        runs = list(filter(counts, seeds)) or seeds[:1]
        first = runs[0]
        length = self._length(first, longest)
        curves = [dict(self._losses(run, length)) for run in runs]
        losses = [
            (step, mean_of([curve[step] for curve in curves if step in curve]))
            for step in curves[0]
        ]
        if losses:  # the runs may have stopped early, each at a step of its own
            ends = [curve[max(curve)] for curve in curves if curve]
            losses[-1] = (losses[-1][0], mean_of(ends))
        status = str(first.status or Status.PRUNED)
        return EarlierTrial(plain(first.params), status, length, _thinned(losses, by_best))

    def _length(self, run: TrialState, longest: int) -> int:
        launch = self.state.launch
        if launch.budget_key:
            return max(1, longest)
        known = [length for length in (run.total, launch.max_t) if length]
        return max(1, run.steps, min(known, default=run.steps if counts(run) else longest))

    def _losses(self, run: TrialState, length: int) -> Losses:
        """A completed run's last is the value that counted."""
        if self.state.launch.budget_key:
            curve = up_to_step(self._runs[run.number], run.scored.budget if run.scored else 0)
            end = length
        else:
            curve = up_to_step(self._reports[run.number], run.steps)
            end = curve[-1][0] if curve else length
        if counts(run) and run.values:
            curve = [*up_to_step(curve, end - 1), (end, run.values)]
        turn = self.state.objective.loss
        losses = ((step, turn(values)[self._objective]) for step, values in curve)
        return [(step, loss) for step, loss in losses if math.isfinite(loss)]


def _thinned(losses: Losses, by_best: bool) -> Losses:
    """The steps that lie nearest to a geometric series, the first and the last among them."""
    if len(losses) <= MOST_STEPS:
        return losses
    if by_best:
        steps, values = zip(*losses, strict=True)
        losses = list(zip(steps, accumulate(values, min), strict=True))
    kept = [0]
    for left in range(MOST_STEPS - 1, 0, -1):
        count = kept[-1] + 1
        kept.append(max(count, round(count * (len(losses) / count) ** (1 / left)) - 1))
    return [losses[index] for index in kept]


def _most_telling(trials: list[EarlierTrial], by_best: bool) -> list[EarlierTrial]:
    """Half are those that got furthest and did best, and half an even spread of the rest."""
    if len(trials) <= MOST_TRIALS:
        return trials

    def standing(index: int) -> tuple[float, float]:
        trial = trials[index]
        if trial.status in _BAD_ENDS:
            return 0, math.inf
        step, last = trial.losses[-1]
        share = 1 if trial.status == Status.COMPLETED else step / trial.length
        return -share, min(loss for _, loss in trial.losses) if by_best else last

    ranked = sorted(range(len(trials)), key=standing)
    half = MOST_TRIALS // 2
    rest = ranked[half:]
    spread = [rest[place * (len(rest) - 1) // (half - 1)] for place in range(half)]
    return [trials[index] for index in sorted(ranked[:half] + spread)]
