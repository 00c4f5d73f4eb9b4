"""One odd point costs one point, and no result or error is lost on the way. In simulated time."""

import pytest

from hetero.record.checkpoints import Checkpoints
from hetero.record.result_file import ResultFile, write_result_file
from simulation.world import Faults
from tests.engine.rig import Descent, Sweep

GRID = {"sampler": "grid", "x": "range(9)"}


class Failing(Descent):
    def __init__(self, trials):
        super().__init__(2)
        self._trials = trials

    def error(self, trial, step, placement):
        return "ValueError" if trial in self._trials else None


def test_the_seeds_of_one_bad_point_do_not_stop_the_sweep(tmp_path):
    sweep = Sweep(tmp_path, Failing(range(5)), 3, cards=(1,), repeats=5, **GRID).run()
    assert sweep.statuses == ["failed"] * 5 + ["completed"] * 10


def test_five_bad_points_at_the_start_stop_it_however_many_seeds_they_have(tmp_path):
    sweep = Sweep(tmp_path, Failing(range(99)), 9, cards=(1,), repeats=2, **GRID).run()
    assert sweep.launch.shutdown.reason == "failing" and sweep.statuses.count("failed") == 9


@pytest.mark.parametrize("retries", [0, 1])
def test_an_error_in_the_save_for_a_pause_counts_like_any_other(tmp_path, retries):
    keys = {"scheduler": {"name": "hyperband", "max_t": 9}, "keep_checkpoints": 0, **GRID}
    sweep = Sweep(tmp_path, Descent(9), 9, faults=Faults(failing_save=1), retries=retries, **keys)
    errors = [event for event in sweep.run().events if getattr(event, "error", None)]
    assert {event.error for event in errors} == {"OSError: the save failed"}
    assert "paused" not in {event.why for event in sweep.found("stopped")}
    assert max(trial.retries for trial in sweep.trials) == retries
    assert retries or "failed" in sweep.statuses


def test_an_error_in_the_save_for_an_interruption_fails_the_trial(tmp_path):
    sweep = Sweep(tmp_path, Descent(), 1, faults=Faults(failing_save=1), keep_checkpoints=0)
    sweep.world.after(5, sweep.interrupt)
    assert (sweep.run().statuses, sweep.trials[0].error) == (["failed"], "OSError: the save failed")


def test_a_damaged_checkpoint_gives_way_to_the_best_one_and_uses_no_retry(tmp_path):
    class Dipping(Descent):
        def metrics(self, trial, point, step):
            return {"loss": abs(step - 3)}

        def error(self, trial, step, placement):
            if step == 9 and not sweep.found("stopped"):
                (Checkpoints(tmp_path / "0", 0).path(8) / "weights").write_text("")
                return "ValueError"
            return None

    sweep = Sweep(tmp_path, Dipping(10), 1, retries=1, checkpoint_every=0)
    stops = [(event.why, event.step) for event in sweep.run().found("stopped")]
    assert stops == [("retry", 8), ("damaged", 3)] and sweep.statuses == ["completed"]
    assert "weights has 0 of its" in sweep.found("stopped")[1].error


def test_a_task_that_has_returned_keeps_its_result_though_its_exit_hangs(tmp_path):
    class Hanging(Descent):
        def seconds(self, trial, step, placement):
            if step == 4:
                write_result_file(tmp_path / "0", 0, ResultFile(None, "None", []))
            return 1000 if step == 4 else 1

    sweep = Sweep(tmp_path, Hanging(4), 1, trial_timeout=60).run()
    assert (sweep.statuses, sweep.trials[0].steps) == (["completed"], 3)


def test_a_task_that_returns_as_it_times_out_keeps_its_last_report(tmp_path):
    class Late(Descent):
        def seconds(self, trial, step, placement):
            return 58.5 if step == 2 else 1

    sweep = Sweep(
        tmp_path, Late(2, saves=False), 1, faults=Faults(latency=1), trial_timeout=60, **GRID
    )
    sweep.world.delay = lambda: 1  # so that the order to stop comes after the return
    assert (sweep.run().statuses, sweep.trials[0].values) == (["completed"], (0.5,))


class Noisy(Descent):
    """The first point is steady. Each other has one seed that is far off, and a lucky one.

    The last point has the best step of all, and so keeps its checkpoints too.
    """

    def metrics(self, trial, point, step):
        return {
            "loss": 1 if point["x"] == 0 else [0.9 - point["x"] / 100, 2 + point["x"]][trial % 2]
        }


@pytest.mark.parametrize(("keep", "kept"), [(0, []), (1, [0, 1, 6, 7]), (2, [0, 1, 2, 3, 6, 7])])
def test_checkpoints_are_kept_by_the_mean_and_for_every_seed(tmp_path, keep, kept):
    sweep = Sweep(tmp_path, Noisy(1), 4, repeats=2, keep_checkpoints=keep, **GRID).run()
    assert sweep.with_checkpoints() == kept


def test_under_repeat_top_the_winner_by_its_repeats_keeps_all_of_them(tmp_path):
    class Turning(Descent):
        def metrics(self, trial, point, step):
            return {"loss": point["x"] if trial < 4 else -point["x"]}

    keys = {"repeats": 3, "repeat_top": 2, "keep_checkpoints": 1, **GRID}
    assert Sweep(tmp_path, Turning(1), 4, **keys).run().with_checkpoints() == [7, 8, 9]


def test_the_whole_pareto_front_keeps_its_checkpoints_and_no_beaten_trial_comes_before(tmp_path):
    class Two(Descent):
        def metrics(self, trial, point, step):
            return dict(zip("ab", [(1, 5), (1, 6), (2, 7), (3, 1), (4, 0)][trial], strict=True))

    keys = {"metric": ["a", "b"], "direction": ["minimize"] * 2, "keep_checkpoints": 2, **GRID}
    assert Sweep(tmp_path, Two(1), 5, **keys).run().with_checkpoints() == [0, 3, 4]
