import math

import pandas
import pytest

import hetero
from hetero.errors import UsageError
from hetero.record.results import write_results
from hetero.record.state import read_state
from tests.views import journals
from tests.views.journals import Journal


def test_results_are_those_of_results_csv(tmp_path):
    folder = journals.search(tmp_path, 12, repeat_top=1)
    write_results(folder, read_state(folder))
    written = pandas.read_csv(folder / "results.csv", dtype={"repeat_of": "Int64"})
    results = hetero.load(str(folder)).results
    assert list(results) == list(written) and results.value.dtype == float
    columns = [name for name in results if name != "error"]
    pandas.testing.assert_frame_equal(results[columns], written[columns], check_dtype=False)


def test_history_has_each_step_once_with_where_it_ran(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create(), "slow")
    for loss in (3.0, 99.0, 98.0):
        journal.report(0, {"loss": loss})
    journal.stop(0, "lost")
    journal.start(0, "fast", step=1)
    journal.report(0, {"loss": 2.0})
    assert hetero.load(tmp_path).history.to_dict("records") == [
        {"trial": 0, "step": 1, "seconds": 1.0, "group": "slow", "workers": 1, "loss": 3.0},
        {"trial": 0, "step": 2, "seconds": 4.0, "group": "fast", "workers": 1, "loss": 2.0},
    ]


def test_a_step_that_a_resume_recovers_belongs_to_the_attempt_before(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create(), "slow")
    journal.launch().report(0, {"loss": 1.0})
    assert hetero.load(tmp_path).history[["step", "group"]].values.tolist() == [[1, "slow"]]


def test_a_clone_has_its_donors_steps_and_a_reopened_trial_none(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.run({}, 1.0)
    journal.run({}, 9.0, status="failed")
    journal.start(journal.create())
    journal.report(2, {"loss": 5.0})
    journal.note("cloned", trial=2, donor=0, step=1, point={}, params={}, overrides=[])
    journal.note("reopened", trial=1, code=1)
    assert hetero.load(tmp_path).history[["trial", "loss"]].values.tolist() == [[0, 1], [2, 1]]


def test_a_metric_keeps_its_non_finite_values_and_gives_way_to_a_column(tmp_path):
    Journal(tmp_path).launch().run({}, 1.0, metrics={"step": 500, "norm": math.inf})
    [row] = hetero.load(tmp_path).history.to_dict("records")
    assert (row["step"], row["metric.step"], row["norm"]) == (1, 500, math.inf)


def test_best_is_the_winner_with_its_command(tmp_path):
    journal = Journal(tmp_path).launch(["lr"])
    for lr, value in ((0.1, 2.0), (0.2, 1.0)):
        journal.run({"lr": lr}, value)
    assert hetero.load(journal.finish()).best.to_dict() == {
        "trial": 1,
        "value": 1.0,
        "value_std": None,
        "runs": 1,
        "params": {"lr": 0.2},
        "command": "python train.py lr=0.2",
        "folder": tmp_path / "1",
        "checkpoints": [],
        "finished": True,
        "cut_short": None,
    }


def test_under_repeats_best_is_the_best_mean_and_not_the_luckiest_run(tmp_path):
    journal = Journal(tmp_path).launch(repeats=3)
    for number, value in enumerate((0.0, 9.0, 9.0, 1.0, 2.0, 3.0)):
        journal.run({}, value, repeat_of=number // 3 * 3)
    best = hetero.load(journal.finish()).best
    assert (best.trial, best.value, best.value_std, best.runs) == (3, 2.0, 1.0, 3)


def test_with_several_objectives_best_is_the_pareto_front(tmp_path):
    best = hetero.load(journals.eventful(tmp_path)).best
    assert best[["trial", "value"]].values.tolist() == [
        [0, [0.25, 1]],
        [2, [0.5, 5]],
        [1, [0.75, 9]],
    ]


def test_a_sweep_without_trials_has_empty_frames_and_no_best(tmp_path):
    Journal(tmp_path).launch(["lr"])
    sweep = hetero.load(tmp_path)
    assert sweep.best is None and sweep.results.empty and sweep.history.empty
    assert "lr" in sweep.results and "step" in sweep.history


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="is not a sweep's folder"):
        hetero.load(tmp_path / "nothing")
