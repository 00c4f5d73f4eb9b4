"""The study that a journal gives, in a real SQLite storage."""

import math
from types import SimpleNamespace

import optuna
import pytest

from hetero.config.settings import read_settings
from hetero.config.space.dimensions import Dimension, Interval, Space
from hetero.errors import UsageError
from hetero.launch.trackers.optuna_mirror import OptunaMirror
from hetero.record.held_folder import HeldFolder
from hetero.record.state import SweepState
from tests.events import SpellingRecorder
from tests.harness import wait_until

DIMENSIONS = (
    Dimension("+lr", Interval(1e-4, 1, log=True)),
    Dimension("model/size", ["small", "8", "[1,2]"]),
    Dimension("depth", range(8, 0, -2)),
)
POINT = {"+lr": 0.1, "model|size": "8", "depth": 4}


class Sweep:
    def __init__(self, folder, url, **keys):
        folder.mkdir(exist_ok=True)
        self.folder, self.url, self.warnings = folder, url, []
        self.settings = read_settings({"storage": url, "metric": "loss", "study_name": "s", **keys})
        self.note = SpellingRecorder(folder, SweepState()).append

    def launch(self, **fields):
        study = SimpleNamespace(settings=self.settings, space=Space(DIMENSIONS, DIMENSIONS))
        following = OptunaMirror(study, HeldFolder(self.folder)).following(self.warnings.append)
        self.note("launched", metrics=["loss"], **fields)
        return following

    def trial(self, number, losses, status=None, search=0, step=0, new=True):
        if new:
            drawn = {"point": POINT, "params": {}, "overrides": [], "folder": "0", "seed": 0}
            self.note("created", trial=number, search=search, **drawn)
        self.note("started", trial=number, step=step, group="g", workers=[{}], declared=False)
        for made, loss in enumerate(losses, step + 1):
            self.note("reported", trial=number, step=made, metrics={"loss": loss, "acc": 0.5})
        if status:
            self.note("ended", trial=number, status=status, values=losses[-1:])

    def trials(self, name="s"):
        known = name in optuna.get_all_study_names(self.url)
        return optuna.load_study(study_name=name, storage=self.url).trials if known else []

    def shown(self, name="s"):
        return [(t.state.name, t.value, t.intermediate_values) for t in self.trials(name)]


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path, f"sqlite:///{tmp_path}/optuna.db")


def test_the_study_follows_the_running_sweep_and_a_resume_adds_no_duplicates(sweep):
    with sweep.launch():
        sweep.trial(0, [3.0, 2.0], "completed")
        sweep.trial(1, [9.0], "pruned")
        sweep.trial(2, [math.inf], "diverged")
        sweep.trial(3, [5.0, 4.0])
        wait_until(lambda: sweep.shown()[3:] == [("RUNNING", None, {1: 5, 2: 4})])
        sweep.note("finished", outcome="interrupted")
    assert sweep.shown()[3][0] == "WAITING"
    with sweep.launch():
        sweep.trial(3, [1.5, 1.0], "completed", step=1, new=False)
    assert sweep.shown() == [
        ("COMPLETE", 2, {1: 3, 2: 2}),
        ("PRUNED", 9, {1: 9}),
        ("FAIL", None, {1: math.inf}),
        ("COMPLETE", 1, {1: 5, 2: 1.5, 3: 1}),
    ]
    first = sweep.trials()[0]
    assert first.params == {"lr": 0.1, "model/size": 8, "depth": 4}
    assert first.distributions["lr"].log and first.user_attrs["acc"] == 0.5
    assert all(trial.duration is not None for trial in sweep.trials()) and not sweep.warnings


def test_a_result_that_a_rerun_has_replaced_leaves_the_study(sweep):
    with sweep.launch():
        sweep.trial(0, [0.0], "completed")
    optuna.load_study(study_name="s", storage=sweep.url).set_user_attr("note", "kept")
    with sweep.launch(rerunning=[0]):
        sweep.trial(0, [7.0], "completed", new=False)
    assert sweep.shown() == [("COMPLETE", 7, {1: 7})]
    assert optuna.load_study(study_name="s", storage=sweep.url).user_attrs == {"note": "kept"}


def test_a_study_with_other_trials_is_added_to_and_never_deleted(sweep):
    optuna.create_study(study_name="s", storage=sweep.url).optimize(lambda trial: 1.0, n_trials=1)
    with sweep.launch():
        sweep.trial(0, [0.0], "completed")
    with sweep.launch(rerunning=[0]):
        sweep.trial(0, [7.0], "completed", new=False)
    assert [trial.value for trial in sweep.trials()] == [1, 0, 7]
    assert "has since replaced" in sweep.warnings[0]


@pytest.mark.parametrize(("is_shared", "left"), [(False, []), (True, ["COMPLETE", "PRUNED"])])
def test_a_trial_that_steering_has_withdrawn_no_longer_waits(sweep, is_shared, left):
    if is_shared:
        optuna.create_study(study_name="s", storage=sweep.url).optimize(lambda _: 1.0, n_trials=1)
    with sweep.launch():
        sweep.note("created", trial=0, point=POINT, params={}, overrides=[], folder="0", seed=0)
        wait_until(lambda: any(state == "WAITING" for state, *_ in sweep.shown()))
        sweep.note("steered", request="", by="", steering={}, withdrawn=[0])
    assert [state for state, *_ in sweep.shown()] == left and not sweep.warnings


def test_a_clone_ends_with_the_values_that_it_had_last(sweep):
    with sweep.launch():
        sweep.trial(0, [1.0])
        sweep.trial(1, [9.0])
        wait_until(lambda: len(sweep.trials()) == 2)
        changed = {"point": {**POINT, "+lr": 0.5}, "params": {}, "overrides": []}
        sweep.note("cloned", trial=1, donor=0, step=1, **changed)
        sweep.trial(1, [0.5], "completed", step=1, new=False)
    clone = sweep.trials()[1]
    assert (clone.params["lr"], clone.intermediate_values) == (0.5, {1: 1, 2: 0.5})


def test_each_search_is_a_study(sweep):
    with sweep.launch(searches=[{"for": {"data": name}, "n_trials": 1} for name in "ab"]):
        sweep.trial(0, [1.0], "completed")
        sweep.trial(1, [2.0], "completed", search=1)
    assert [sweep.trials(f"s/data={name}")[0].value for name in "ab"] == [1, 2]


def test_a_storage_that_fails_costs_a_warning_and_the_next_launch_fills_it(sweep, monkeypatch):
    with monkeypatch.context() as patch, sweep.launch():
        patch.setattr(optuna.storages.RDBStorage, "create_new_study", lambda *_, **__: 1 / 0)
        sweep.trial(0, [1.0], "completed")
    assert "lacks results (ZeroDivisionError" in sweep.warnings[0]
    with sweep.launch():
        pass
    assert sweep.shown() == [("COMPLETE", 1, {1: 1})]


def test_a_line_that_is_damaged_during_the_launch_is_named_and_not_passed_over(sweep):
    with sweep.launch():
        sweep.trial(0, [1.0], "completed")
        wait_until(lambda: sweep.shown() == [("COMPLETE", 1, {1: 1})])
        with (sweep.folder / "journal.jsonl").open("a") as journal:
            journal.write("torn\n")
        sweep.trial(1, [2.0], "completed")
    [warning] = sweep.warnings
    assert "lacks results" in warning and "is damaged at line 6" in warning
    assert sweep.shown() == [("COMPLETE", 1, {1: 1})]


@pytest.mark.parametrize("url", ["optuna.db", "sqlite:////no/such/folder/x.db"])
def test_a_storage_that_cannot_be_opened_is_refused(tmp_path, url):
    with pytest.raises(UsageError, match="storage can't be opened"):
        Sweep(tmp_path, url).launch()


def test_a_study_with_another_direction_is_refused(sweep):
    optuna.create_study(study_name="s", storage=sweep.url, direction="maximize")
    with pytest.raises(UsageError, match="Choose another study_name"):
        sweep.launch()
