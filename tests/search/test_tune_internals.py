"""What hetero assumes of Tune's private parts. After an upgrade, the test that fails says what."""

import pytest
from ray.tune.experiment import Trial
from ray.tune.schedulers import (
    HyperBandScheduler,
    PopulationBasedTraining,
    ResourceChangingScheduler,
)

from hetero.errors import UsageError
from hetero.search import tune_internals
from hetero.search.tune_internals import Controller, TuneTrial


def running(scheduler, count):
    controller = Controller(searcher=None)
    for number in range(count):
        controller.trials.append(trial := TuneTrial(number, number, {"x": number}))
        scheduler.on_trial_add(controller, trial)
        trial.status = Trial.RUNNING
    return controller


def report(scheduler, controller, number, step):
    result = {"training_iteration": step, "loss": number}
    return scheduler.on_trial_result(controller, controller.trials[number], result)


def test_pbt_asks_the_best_for_a_checkpoint_and_gives_it_to_the_worst_with_a_new_config():
    options = {"perturbation_interval": 1, "hyperparam_mutations": {"x": [7]}}
    scheduler = PopulationBasedTraining("training_iteration", "loss", "min", **options)
    controller = running(scheduler, 2)
    best, worst = controller.trials
    for number, step in ((1, 1), (0, 1), (1, 2)):
        report(scheduler, controller, number, step)
    assert (controller.to_save, controller.to_pause) == ([best], [worst])
    assert (worst.take_proposal(), worst.config) == ((0, {"x": 7}), {"x": 1})
    assert worst.take_proposal() is best.take_proposal() is None


def test_hyperband_fills_one_bracket_at_a_time():
    scheduler = HyperBandScheduler(metric="loss", mode="min", max_t=9)
    filling = []
    for number in range(6):
        scheduler.on_trial_add(None, TuneTrial(number, number, {}))
        filling.append(tune_internals.is_filling_a_bracket(scheduler))
    assert filling == [False, True, True, False, True, True]


def test_a_resource_changing_scheduler_gives_up_the_scheduler_that_it_wraps():
    base = HyperBandScheduler(metric="loss", mode="min", max_t=9)
    assert tune_internals.base_of(ResourceChangingScheduler(base)) is base


def test_a_scheduler_without_the_parts_that_are_used_is_refused_in_one_message():
    scheduler = HyperBandScheduler(metric="loss", mode="min", max_t=9)
    tune_internals.check(scheduler)
    del scheduler._state
    with pytest.raises(UsageError, match=r"Ray [\d.]+ lacks what hetero needs: .*HyperBand"):
        tune_internals.check(scheduler)
