"""What hetero assumes of Ray's private parts. After an upgrade, the test that fails says what."""

import inspect
import pickle

import pytest
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.air.execution._internal.event_manager import RayEventManager
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial
from ray.tune.schedulers import HyperBandScheduler, PopulationBasedTraining

from hetero.cluster.agent import _Pointer
from hetero.engine import tune_internals


def source(thing):
    return inspect.getsource(thing)


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("_cleanup_trials", []),
        ("_update_trial_queue", ["blocking"]),
        ("_set_trial_status", ["trial", "status"]),
        ("pause_trial", ["trial", "should_checkpoint"]),
        ("stop_trial", ["trial"]),
        ("checkpoint", ["force", "wait"]),
    ],
)
def test_the_controller_has_the_methods_that_are_called_or_replaced(method, parameters):
    found = list(inspect.signature(getattr(TuneController, method)).parameters)[1:]
    assert found[: len(parameters)] == parameters


def test_tune_gets_every_actor_from_its_resource_manager_so_a_relay_can_stand_in():
    assert "self._actor_manager = RayActorManager(" in source(TuneController)
    assert "self._resource_manager.acquire_resources(" in source(RayActorManager)
    assert ".annotate_remote_entities(" in source(RayActorManager)
    assert "trial.set_ray_actor(" in source(TuneController)


def test_a_tracked_future_ends_the_wait_between_steps():
    assert "self._actor_task_events.get_futures()" in source(RayActorManager.next)
    assert {"on_result", "on_error"} <= set(
        inspect.signature(RayEventManager.track_future).parameters
    )


def test_pbt_asks_for_checkpoints_through_the_method_that_the_replay_has():
    assert "tune_controller._schedule_trial_save(" in source(PopulationBasedTraining)
    assert tune_internals.Replay(list, print)._schedule_trial_save(None) is None


def test_hyperband_fills_one_bracket_at_a_time():
    scheduler = HyperBandScheduler(metric="loss", mode="min", max_t=9)
    filling = []
    for _ in range(6):
        scheduler.on_trial_add(None, Trial("task", stub=True))
        filling.append(tune_internals.is_filling_a_bracket(scheduler))
    assert filling == [False, True, True, False, True, True]


def test_an_agents_pointer_arrives_as_a_checkpoint_that_names_its_trial_and_step():
    trial = Trial("task", stub=True)
    arrived = pickle.loads(pickle.dumps(_Pointer(3, 12)))
    trial.run_metadata.checkpoint_manager._latest_checkpoint_result = arrived
    assert tune_internals.pointer_of(trial) == (3, 12)
