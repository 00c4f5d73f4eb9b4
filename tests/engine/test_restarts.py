"""What the loop does with a task that can't go on exactly from its checkpoints."""

from simulation.world import Faults
from tests.engine.rig import Descent, Sweep


def test_a_trial_that_forbids_restarts_begins_again_after_a_fault(tmp_path):
    class FailsOnce(Descent):
        failed = False

        def error(self, trial, step, placement):
            if step == 9 and not self.failed:
                self.failed = True
                return "once"

    keys = {"faults": Faults(forbidden_restart=1), "retries": 1, "checkpoint_every": 0}
    sweep = Sweep(tmp_path, FailsOnce(), 1, **keys).run()
    assert [event.step for event in sweep.found("started")] == [0, 0]
    assert sweep.statuses == ["completed"] and sweep.with_checkpoints() == [0]


def test_a_restore_that_goes_wrong_uses_no_retry_under_a_scheduler_that_pauses(tmp_path):
    scheduler = {"name": "hyperband", "max_t": 9}
    sweep = Sweep(tmp_path, Descent(9), 9, faults=Faults(bad_restore=1), scheduler=scheduler).run()
    assert set(sweep.statuses) == {"completed", "pruned"}
    assert {event.why for event in sweep.found("stopped")} == {"paused", "not_restored"}
    assert all(trial.steps == 9 for trial in sweep.trials if trial.status == "completed")
    assert all(trial.first_step == 0 for trial in sweep.trials)


def test_no_trial_is_cloned_if_the_task_forbids_restarts(tmp_path):
    scheduler = {"name": "pbt", "max_t": 20, "perturbation_interval": 4, "quantile_fraction": 0.5}
    keys = {"faults": Faults(forbidden_restart=1), "scheduler": scheduler}
    sweep = Sweep(tmp_path, Descent(), 4, cards=(4,), **keys).run()
    assert sweep.statuses == ["completed"] * 4 and not sweep.found("cloned")
