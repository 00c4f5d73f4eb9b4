"""Where points come from: a Tune searcher behind trial numbers."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy
from ray.tune.search import Searcher

from hetero.errors import Refusal
from hetero.record.state import Values
from hetero.settings.schema import Settings
from hetero.settings.targets import build
from hetero.space.dimensions import Point
from hetero.space.param_space import ParamSpace

STEP = "training_iteration"
STATUS = "hetero_status"


class ListedSearcher(Searcher):
    """Suggests points in a fixed order, so trial n is the same however many run at once.

    Tune's own generator lists a whole grid up front, in another order than Hydra's.
    """

    def __init__(self, points: Iterator[Point]) -> None:
        super().__init__()
        self._points = points

    def suggest(self, trial_id: str) -> Any:
        return next(self._points, Searcher.FINISHED)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


def random_points(space: ParamSpace, seed: int) -> Iterator[Point]:
    """In a finite space, no point comes twice until all have come."""
    generator = numpy.random.default_rng(seed)
    size, seen, misses = space.grammar.size(), set[str](), 0
    while True:
        point = space.draw(lambda _, domain: domain.sample(random_state=generator))
        if size is not None:
            if len(seen) >= size or misses > 100 * size:
                seen, misses = set(), 0
            if repr(point) in seen:
                misses += 1
                continue
            seen.add(repr(point))
        yield point


class Sampler:
    def __init__(self, settings: Settings, space: ParamSpace) -> None:
        objective = settings.objective
        self._space = space
        self._names = objective.metrics or tuple(
            f"value_{index}" for index in range(len(objective.directions))
        )
        self.searcher = _searcher(settings, space, self._names)
        # It learns from results.
        self.adaptive = not isinstance(self.searcher, ListedSearcher)
        self.exhausted = False
        self._foreign: dict[int, Point] = {}

    def ask(self, trial: int) -> Point | None:
        """None if the searcher wants more results first, or is `exhausted`."""
        suggested: Any = self.searcher.suggest(str(trial))
        self.exhausted = suggested == Searcher.FINISHED
        if suggested is None or self.exhausted:
            return None
        return self._space.point(suggested)

    def recall(self, trial: int, point: Point) -> None:
        """Replay a draw. A seeded searcher repeats it, and so regains its exact state."""
        if self.ask(trial) != point:
            with contextlib.suppress(KeyError):
                self.searcher.on_trial_complete(str(trial), error=True)
            self._foreign[trial] = point

    def reopen(self, trial: int, point: Point) -> None:
        """The searcher has closed this trial, and hears of its rerun as of an outside result."""
        self._foreign[trial] = point

    def observe(self, trial: int, step: int, values: Values, more: dict[str, Any]) -> None:
        if trial not in self._foreign:
            self.searcher.on_trial_result(str(trial), {**self._result(step, values), **more})

    def tell(self, trial: int, status: str, step: int, values: Values | None) -> None:
        scored = values is not None and status in ("completed", "pruned")
        if (point := self._foreign.pop(trial, None)) is not None:
            if scored and status == "completed" and values:
                with contextlib.suppress(NotImplementedError, TypeError):
                    value: Any = values[0] if len(values) == 1 else list(values)
                    self.searcher.add_evaluated_point(point, value)
            return
        result = {**self._result(step, values or ()), STATUS: status} if scored else None
        self.searcher.on_trial_complete(str(trial), result, error=not scored)

    def _result(self, step: int, values: Values) -> dict[str, Any]:
        return {STEP: max(step, 1), **dict(zip(self._names, values, strict=True))}


def _searcher(settings: Settings, space: ParamSpace, names: tuple[str, ...]) -> Searcher:
    method = settings.sampler
    if method.name == "grid":
        return ListedSearcher(space.grid())
    if method.name == "random":
        return ListedSearcher(random_points(space, method.options.get("seed", settings.seed)))
    target = method.target or "optuna.samplers.TPESampler"
    seeds = dict.fromkeys(("seed", "random_state", "random_state_seed"), settings.seed)
    built = build("sampler", target, method.options, **seeds)
    if isinstance(built, Searcher):
        _give_space(built, target, settings, space, names)
        return built
    if not hasattr(built, "sample_independent"):
        raise Refusal(f"sampler {target} is neither a Tune Searcher nor an Optuna sampler.")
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
        raise Refusal(f"sampler {target} can't search this space: {error}") from None
    if not accepted:
        raise Refusal(
            f"sampler {target} doesn't take the sweep's search space. Remove any space, metric "
            "and mode from its options: they come from params, metric and direction."
        )
