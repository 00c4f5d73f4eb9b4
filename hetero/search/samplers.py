"""Where new trials come from: the points of a Tune searcher, and more seeds for earlier points."""

import contextlib
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy
from ray.tune.search import Searcher

from hetero.config.methods import build
from hetero.config.settings import Settings
from hetero.config.space.dimensions import Point, Wanted, any_value, has, locate, params_of, tries
from hetero.config.space.param_space import ParamSpace
from hetero.errors import UsageError
from hetero.record.ranking import Repeated, candidates, point_key, to_repeat
from hetero.record.statuses import Status
from hetero.record.trial import Choice, TrialState, Values
from hetero.search.interface import STATUS_KEY, STEP_KEY

# How often a searcher is asked for a point that meets `where`, before one is drawn at random.
_MOST_ASKS = 20


class ListedSearcher(Searcher):
    """Suggests points in a fixed order, so trial n is the same however many run at once.

    Tune's own generator lists a whole grid up front, in another order than Hydra's.
    """

    def __init__(self, space: ParamSpace, points: Iterator[Point]) -> None:
        super().__init__()
        self._space = space
        self._points = points
        self._taken: Counter[str] = Counter()

    def suggest(self, trial_id: str) -> Any:
        for point in self._points:
            if not self._taken[point_key(point)]:
                return self._space.config(point)
            self._taken[point_key(point)] -= 1
        return Searcher.FINISHED

    def pass_over(self, point: Point) -> None:
        """Skips a point that has a trial already, wherever it stands in the list."""
        self._taken[point_key(point)] += 1

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class ProposingSearcher(ListedSearcher):
    """Suggests points that are made when they are asked for, so none has to be passed over."""

    def pass_over(self, point: Point) -> None:
        pass


def choice_of(space: ParamSpace, point: Point) -> Choice:
    return Choice(point, params_of(space.grammar, point), space.grammar.overrides(point))


def random_points(space: ParamSpace, seed: int) -> Iterator[Point]:
    """Endless random points. In a finite space, no point comes twice until all have come."""
    generator = numpy.random.default_rng(seed)
    size = space.grammar.size()
    seen = set[str]()
    misses = 0
    while True:
        point = space.draw(lambda _, domain: domain.sample(random_state=generator))
        if not space.grammar.allows(point):
            continue
        if size is not None:
            if len(seen) >= size or misses > 100 * size:
                seen = set()
                misses = 0
            if repr(point) in seen:
                misses += 1
                continue
            seen.add(repr(point))
        yield point


class Sampler:
    """Asks a Tune searcher for points, and tells it their results, by trial number."""

    def __init__(
        self,
        settings: Settings,
        space: ParamSpace,
        first: Sequence[Wanted] = (),
        proposals: Iterator[Point] | None = None,
    ) -> None:
        """The points with the values in `first` come before all others.

        `proposals` take the place of the sampler in the settings. They know what has been tried.
        """
        objective = settings.objective
        self._space = space
        self._first = list(first)
        self._seed = settings.seed
        self._names = objective.metrics or tuple(
            f"value_{index}" for index in range(len(objective.directions))
        )
        searcher: Searcher
        if proposals:
            searcher = ProposingSearcher(space, proposals)
        else:
            searcher = _searcher(settings, space, self._names)
        self.searcher = searcher
        # It learns from results.
        self.adaptive = not isinstance(searcher, ListedSearcher)
        is_finite = space.grammar.size() is not None
        # The searcher, if a replay can pass over points and needn't draw them again.
        self._list: ListedSearcher | None = None
        if isinstance(searcher, ListedSearcher) and (is_finite or proposals):
            self._list = searcher
        self.exhausted = False
        # The trials whose points the searcher didn't choose. It hears only of their results.
        self._foreign: dict[int, Point] = {}
        self._drawn = 0
        # The points of earlier trials that a replay didn't draw. Under a wider `where` than they
        # were drawn with, a seeded searcher has yet to come to them.
        self._ahead: set[str] = set()
        # The trials that have the points in `first`.
        self.given: set[int] = set()

    def ask(self, trial: int) -> Point | None:
        """The trial's point. None if the searcher wants more results first, or is `exhausted`."""
        if self._list and self._first:
            point = self._at_random(self._first[0])
            self.replay(trial, point)
            return point
        drawn = self._draw(trial, self._first[0] if self._first else {})
        if drawn is not None:
            self._count(trial, drawn)
        return drawn

    def replay(self, trial: int, point: Point) -> None:
        """Takes in an earlier draw. A seeded searcher repeats it, and so regains its state."""
        if self._list:
            self._list.pass_over(point)
        else:
            met = self._met_by(point)
            drawn = self._draw(trial, met[0] if met else {}, point)
            if drawn != point:
                self._ahead.add(point_key(point))
                if trial not in self._foreign:
                    self._withdraw(trial)
                self._foreign[trial] = point
        self._count(trial, point)

    def _draw(self, trial: int, wanted: Wanted, known: Point | None = None) -> Point | None:
        """A point that meets `where`, and has the `wanted` values.

        The point that a replayed trial is `known` to have needn't meet today's `where`.
        """
        grammar = self._space.grammar
        for _ in range(_MOST_ASKS):
            config: Any = self.searcher.suggest(str(trial))
            if config is None or config == Searcher.FINISHED:
                if wanted:
                    break
                self.exhausted = config is not None
                return None
            own = self._space.point(config)
            is_new = point_key(own) not in self._ahead
            if not wanted and (own == known or (is_new and grammar.allows(own))):
                return own
            self._withdraw(trial)
            point = self._filled(wanted, own) if wanted else None
            if point is not None:
                self._foreign[trial] = point
                return point
        self._foreign[trial] = self._at_random(wanted)
        return self._foreign[trial]

    def _filled(self, wanted: Wanted, own: Point) -> Point | None:
        """The wanted values, with the searcher's own for the other keys, where it chose any."""
        generator = random.Random(f"{self._seed} {self._drawn}")
        return locate(
            self._space.grammar,
            wanted,
            lambda entry: own[entry.name] if entry.active(own) else any_value(entry, generator),
        )

    def _at_random(self, wanted: Wanted) -> Point:
        """A random point with the wanted values. The launch has checked that there is one."""
        found = tries(self._space.grammar, wanted, (self._seed, self._drawn))
        return next(point for point in found if point is not None)

    def _withdraw(self, trial: int) -> None:
        with contextlib.suppress(KeyError):
            self.searcher.on_trial_complete(str(trial), error=True)

    def _met_by(self, point: Point) -> list[Wanted]:
        params = params_of(self._space.grammar, point) if self._first else {}
        return [wanted for wanted in self._first if has(params, wanted)]

    def _count(self, trial: int, point: Point) -> None:
        self._drawn += 1
        for wanted in self._met_by(point):
            self._first.remove(wanted)
            self.given.add(trial)

    def reopen(self, trial: int, point: Point) -> None:
        """The searcher has closed this trial, and hears of its rerun as of an outside result."""
        self._foreign[trial] = point

    def observe(self, trial: int, step: int, values: Values, more: dict[str, Any]) -> None:
        """Shows the searcher a report of a running trial."""
        if trial not in self._foreign:
            self.searcher.on_trial_result(str(trial), {**self._result(step, values), **more})

    def tell(self, trial: int, status: str, step: int, values: Values | None) -> None:
        """Shows the searcher how a trial has ended."""
        point = self._foreign.pop(trial, None)
        if point is not None:
            if status == Status.COMPLETED and values:
                with contextlib.suppress(NotImplementedError, TypeError):
                    value: Any = values[0] if len(values) == 1 else list(values)
                    self.searcher.add_evaluated_point(self._space.config(point), value)
        elif values is not None and status in (Status.COMPLETED, Status.PRUNED):
            result = {**self._result(step, values), STATUS_KEY: str(status)}
            self.searcher.on_trial_complete(str(trial), result, error=False)
        else:
            self.searcher.on_trial_complete(str(trial), None, error=True)

    def _result(self, step: int, values: Values) -> dict[str, Any]:
        return {STEP_KEY: max(step, 1), **dict(zip(self._names, values, strict=True))}


def _searcher(settings: Settings, space: ParamSpace, names: tuple[str, ...]) -> Searcher:
    method = settings.sampler
    if method.name == "grid":
        return ListedSearcher(space, space.grid())
    if method.name == "random" or (space.grammar.pinned and not space.domains):
        seed = method.options.get("seed", settings.seed)
        return ListedSearcher(space, random_points(space, seed))
    target = method.target or "optuna.samplers.TPESampler"
    seeds = dict.fromkeys(("seed", "random_state", "random_state_seed"), settings.seed)
    built = build("sampler", target, method.options, **seeds)
    if isinstance(built, Searcher):
        _give_space(built, target, settings, space, names)
        return built
    if not hasattr(built, "sample_independent"):
        raise UsageError(f"sampler {target} is neither a Tune Searcher nor an Optuna sampler.")
    from hetero.search.optuna_searcher import OptunaSearcher

    return OptunaSearcher(built, space, names, settings.objective.directions)


def _give_space(
    searcher: Searcher, target: str, settings: Settings, space: ParamSpace, names: tuple[str, ...]
) -> None:
    modes = [direction[:3] for direction in settings.objective.directions]
    metric, mode = (names[0], modes[0]) if len(names) == 1 else (list(names), modes)
    try:
        accepted = searcher.set_search_properties(metric, mode, dict(space.domains))  # type: ignore[arg-type]
    except Exception as error:
        raise UsageError(f"sampler {target} can't search this space: {error}") from None
    if not accepted:
        raise UsageError(
            f"sampler {target} doesn't take the sweep's search space. Remove any space, metric "
            "and mode from its options: they come from params, metric and direction."
        )


class Draw(NamedTuple):
    """The point and the seed of a new trial."""

    point: Point
    seed: int
    repeat_of: int | None = None


class Draws:
    """Decides whether the next trial is a new point, or another seed for an earlier one.

    The sampler sees each point once, under the number of its first trial, and never a seed.
    """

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
        # By a point's first trial: its seeds that have ended.
        self._ends: defaultdict[int, dict[int, TrialState]] = defaultdict(dict)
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
        """Draws the next trial, or None if that needs more results.

        `idle` says that no trial is left that could give one.
        """
        settings = self._settings
        owed = self._owed()
        if owed:
            first = owed[0]
            seed = settings.seed + self._runs[first]
            if settings.repeat_top:
                seed += 1  # the search's own seed isn't used again
            return Draw(self._firsts[first].point, seed, first)
        if self.all_points_drawn:
            return None
        point = self.sampler.ask(number)
        if point is None:
            if idle:
                self.sampler.exhausted = True
            return None
        self._asked = number
        is_a_repeat = settings.repeats > 1 and not settings.repeat_top
        return Draw(point, settings.seed, number if is_a_repeat else None)

    def created(self, trial: TrialState) -> None:
        if trial.repeat_of is not None:
            self._runs[trial.repeat_of] += 1
        if trial.repeat_of in (None, trial.number):
            self._points += 1
            if self._settings.repeats > 1:
                self._firsts[trial.number] = trial
            if trial.number != self._asked:
                self.sampler.replay(trial.number, trial.point)
        if trial.repeat_of == trial.number:
            self._lacking = [*self._owed(), trial.number]
        self._begin(trial)

    def ended(self, trial: TrialState) -> None:
        self._searching.discard(trial.number)
        if trial.number in self._firsts:
            self._firsts[trial.number] = trial  # a replay had given it a state of its own
        if trial.repeat_of is None:
            self.sampler.tell(trial.number, str(trial.status), trial.reached, trial.values)
            return
        self._ends[trial.repeat_of][trial.number] = trial
        point = self._repeated(trial.repeat_of)
        if self._settings.repeat_top:
            if point.is_ruled_out:
                self._lacking = None  # the next best takes its place
        elif len(point.runs) == point.expected:
            status = Status.FAILED if point.lacks_runs else Status.COMPLETED
            self.sampler.tell(trial.repeat_of, status, trial.reached, point.mean or None)

    def reopened(self, trial: TrialState) -> None:
        first = trial.number if trial.repeat_of is None else trial.repeat_of
        has_mean = len(self._ends[first]) == self._settings.repeats
        if trial.repeat_of is None or (has_mean and not self._settings.repeat_top):
            self.sampler.reopen(first, trial.point)
        self._ends[first].pop(trial.number, None)
        self._begin(trial)

    def _begin(self, trial: TrialState) -> None:
        if self._settings.repeat_top and trial.repeat_of is None:
            self._searching.add(trial.number)
            self._lacking = None

    def _repeated(self, first: int) -> Repeated:
        """The point with those of its seeds that have ended."""
        runs = list(self._ends[first].values())
        return Repeated(self._firsts[first], runs, self._settings.repeats)

    def _owed(self) -> list[int]:
        """The first trial of each point that lacks repeats."""
        if self._lacking is None and self.all_points_drawn and not self._searching:
            # A point that was among the best before the sweep grew gets all its runs too.
            self._lacking = list(dict.fromkeys([*self._best(), *self._runs]))
        return [n for n in self._lacking or () if self._runs[n] < self._settings.repeats]

    def _best(self) -> list[int]:
        """The points to repeat."""
        points = map(self._repeated, self._runs)
        ruled_out = [point.first for point in points if point.is_ruled_out]
        in_order = candidates(self._firsts.values(), ruled_out, self._settings.objective)
        return to_repeat(in_order, self._settings.repeat_top or 0)
