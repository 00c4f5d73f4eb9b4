"""An Optuna sampler as a Tune searcher.

Tune's `OptunaSearch` has no conditions in a `param_space`, scores a pruned trial as a finished one,
and needs an Optuna that Hydra's Optuna sweeper can't be installed beside.
"""

from typing import Any

import optuna
from optuna.trial import TrialState
from ray.tune.search import Searcher

from hetero.search.samplers import STATUS, STEP
from hetero.space.dimensions import Dimension, Interval, Point, Space


class OptunaSearcher(Searcher):
    def __init__(
        self, sampler: Any, space: Space, names: tuple[str, ...], directions: tuple[Any, ...]
    ) -> None:
        super().__init__()
        self._space, self._names = space, names
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=sampler, directions=list(directions))
        optuna.logging.set_verbosity(verbosity)
        self._trials: dict[str, optuna.Trial] = {}

    def suggest(self, trial_id: str) -> Point:
        trial = self._trials[trial_id] = self._study.ask()
        return self._space.build(lambda dimension: _suggest(trial, dimension))

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self._trials.pop(trial_id)
        if error:
            self._study.tell(trial, state=TrialState.FAIL)
        elif result[STATUS] == "pruned":
            trial.report(result[self._names[0]], result[STEP])
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, [result[name] for name in self._names])

    def add_evaluated_point(self, parameters: Point, value: Any, *_: Any, **__: Any) -> None:
        self._study.enqueue_trial(
            {
                d.name: _to_optuna(d, parameters[d.name])
                for d in self._space.dimensions
                if d.name in parameters
            }
        )
        self.suggest("known")
        self._study.tell(self._trials.pop("known"), value)


def _suggest(trial: optuna.Trial, dimension: Dimension) -> Any:
    name, values = dimension.name, dimension.values
    if isinstance(values, Interval):
        if values.integer:
            return trial.suggest_int(name, int(values.low), int(values.high), log=values.log)
        return trial.suggest_float(name, values.low, values.high, log=values.log)
    if dimension.ordered:
        return values[trial.suggest_int(name, 0, len(values) - 1)]
    return values[trial.suggest_categorical(name, range(len(values)))]


def _to_optuna(dimension: Dimension, value: Any) -> Any:
    values = dimension.values
    return value if isinstance(values, Interval) else values.index(value)
