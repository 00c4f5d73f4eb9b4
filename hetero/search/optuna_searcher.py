"""An Optuna sampler as a Tune searcher.

Tune's `OptunaSearch` has no conditions in a `param_space`, scores a pruned trial as a finished one,
and needs an Optuna that Hydra's Optuna sweeper can't be installed beside.
"""

from typing import Any

import optuna
from optuna.trial import TrialState
from ray.tune.search import Searcher
from ray.tune.search.sample import Categorical, Integer

from hetero.config.space.dimensions import Point
from hetero.config.space.param_space import Ordered, ParamSpace, Steps, is_log
from hetero.record.statuses import Status
from hetero.search.interface import STATUS_KEY, STEP_KEY


class OptunaSearcher(Searcher):
    """Answers Tune's `Searcher` calls from an Optuna study in memory."""

    def __init__(
        self, sampler: Any, space: ParamSpace, names: tuple[str, ...], directions: tuple[Any, ...]
    ) -> None:
        super().__init__()
        self._space = space
        self._names = names
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=sampler, directions=list(directions))
        optuna.logging.set_verbosity(verbosity)
        self._trials: dict[str, optuna.Trial] = {}

    def suggest(self, trial_id: str) -> Point:
        trial = self._trials[trial_id] = self._study.ask()
        point = self._space.draw(lambda name, domain: _suggest(trial, name, domain))
        return self._space.config(point)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self._trials.pop(trial_id)
        if error:
            self._study.tell(trial, state=TrialState.FAIL)
        elif result[STATUS_KEY] == Status.PRUNED:
            if len(self._names) == 1:  # Optuna keeps no curves of several objectives
                trial.report(result[self._names[0]], result[STEP_KEY])
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, [result[name] for name in self._names])

    def add_evaluated_point(self, parameters: Point, value: Any, *_: Any, **__: Any) -> None:
        domains = self._space.domains
        self._study.enqueue_trial({n: _to_optuna(domains[n], v) for n, v in parameters.items()})
        self.suggest("known")
        self._study.tell(self._trials.pop("known"), value)


def _suggest(trial: optuna.Trial, name: str, domain: Any) -> Any:
    if isinstance(domain, Steps | Ordered):
        return domain.categories[trial.suggest_int(name, 0, len(domain.categories) - 1)]
    if isinstance(domain, Categorical):
        return domain.categories[trial.suggest_categorical(name, range(len(domain.categories)))]
    if isinstance(domain, Integer):
        return trial.suggest_int(name, domain.lower, domain.upper - 1, log=is_log(domain))
    return trial.suggest_float(name, domain.lower, domain.upper, log=is_log(domain))


def _to_optuna(domain: Any, value: Any) -> Any:
    return domain.categories.index(value) if isinstance(domain, Steps | Categorical) else value
