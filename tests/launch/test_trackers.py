from contextlib import contextmanager

import pytest
from ray.tune.logger import LoggerCallback

from hetero.config.methods import read_trackers
from hetero.errors import UsageError
from hetero.launch.trackers.callbacks import Trackers, build_trackers
from hetero.launch.trackers.names import WANDB, renamed
from hetero.record.journal import read_events
from hetero.record.state import SweepState, read_state
from tests.events import SpellingRecorder


class Broken(LoggerCallback):
    def log_trial_result(self, iteration, trial, result):
        raise ConnectionError("the server is down")


@pytest.mark.parametrize(
    "spelling",
    [
        "tensorboard",
        ["TensorBoard"],
        {"tensorboard": {}, "mlflow": None},
        {"a": {"name": "tensorboard"}},
        {"_target_": "ray.tune.logger.TBXLoggerCallback"},
    ],
)
def test_a_tracker_is_named_in_any_of_these_ways(spelling):
    [tracker] = build_trackers(read_trackers(spelling))
    assert type(tracker).__name__ == "TBXLoggerCallback"


@pytest.mark.parametrize(
    ("spelling", "words"),
    [("tensorbored", "Did you mean"), ("fractions.Fraction", "not a Tune Callback")],
)
def test_a_tracker_that_is_none_is_refused(spelling, words):
    with pytest.raises(UsageError, match=words):
        build_trackers(read_trackers(spelling))


def test_a_tracker_that_fails_is_named_once_and_costs_the_others_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.logger.Broken", Broken, raising=False)
    recorder = SpellingRecorder(tmp_path, SweepState())
    methods = read_trackers(["ray.tune.logger.Broken", "ray.tune.logger.CSVLoggerCallback"])
    recorder.append("launched", metrics=[], directions=["minimize"], score="last")
    with Trackers(methods, tmp_path, recorder.state).attached(recorder):
        recorder.append("created", trial=0, point={}, params={}, overrides=[], folder="0", seed=0)
        recorder.append(
            "started", trial=0, step=0, group="g", workers=[{"node": "n"}], declared=False
        )
        for step in (1, 2):
            recorder.append("reported", trial=0, step=step, metrics={"done": step})
        recorder.append("ended", trial=0, status="completed", values=[0.5])
    [warning] = [event.text for event in read_events(tmp_path) if event.kind == "warned"]
    assert "Broken failed" in warning and "the server is down" in warning
    assert (tmp_path / "0/progress.csv").read_text().split()[:3] == [
        "done,training_iteration",
        "1,1",
        "2,2",
    ]


ODD_NAMES = (
    "recall@10",
    "recall#10",
    "recall_at_10",
    "recall_10",
    "f1 (macro)",
    "a//b",
    "../up",
    "",
)
RESERVED = ("training_iteration", "timesteps_total", "config", "pid", "done", "value")
METRICS = dict(
    zip((*ODD_NAMES, *RESERVED, "x" * 300, "loss", "loss/train"), range(100, 200), strict=False)
)
WORKER = {"group": "g", "workers": [{"node": "n"}], "declared": False}


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """The tracker's settings, and a function that gives the runs, oldest first."""
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    uri = (tmp_path / "mlruns").as_uri()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)

    def runs():
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name("hetero").experiment_id
        return client.search_runs([experiment], order_by=["start_time"])

    return {"mlflow": {"tracking_uri": uri, "tags": {"team@lab": 7}}}, runs


@contextmanager
def launch(folder, trackers, warnings=0, **fields):
    recorder = SpellingRecorder(folder, read_state(folder))
    attached = Trackers(read_trackers(trackers), folder, recorder.state).attached(recorder)
    recorder.append("launched", metrics=[], directions=["minimize"], score="last", **fields)
    with attached:
        yield recorder.append
    assert len(recorder.state.warnings) == warnings, recorder.state.warnings


def start(append, trial=0, **params):
    append("created", trial=trial, point={}, params=params, overrides=[], folder=str(trial), seed=0)
    append("started", trial=trial, step=0, **WORKER)


def test_mlflow_gets_each_metric_param_and_tag_whatever_its_name(tmp_path, mlflow):
    trackers, runs = mlflow
    params = {"net@a": "x" * 7000 + "1", "net@b": "x" * 7000 + "2", "net": {}, "net/head": None}
    with launch(tmp_path, trackers) as append:
        start(append, **params)
        append("reported", trial=0, step=1, metrics={**METRICS, "phase": "007", "big": 10**30})
        append("ended", trial=0, status="completed", values=[0.5])
    [run] = runs()
    metrics = run.data.metrics
    assert sorted(metrics.values()) == [0.5, 1, *METRICS.values(), 1e30]
    assert metrics["recall_at_10"] == 102 and metrics[renamed("recall@10")] == 100
    assert (metrics["training_iteration"], metrics["final/value"]) == (1, 0.5)
    assert len(set(run.data.params.values())) == 4
    assert (run.data.tags["metric.phase"], run.data.tags[renamed("team@lab")]) == ("007", "7")
    assert run.info.status == "FINISHED"


def test_tensorboard_gets_each_metric_apart_and_at_its_step(tmp_path, monkeypatch):
    from tensorboardX import SummaryWriter, summary

    scalars = {}
    tables = []
    hparams = summary.hparams

    def add_scalar(writer, tag, value, global_step):
        scalars[summary._clean_tag(tag)] = (value, global_step)

    monkeypatch.setattr(SummaryWriter, "add_scalar", add_scalar)
    monkeypatch.setattr(summary, "hparams", lambda **both: tables.append(both) or hparams(**both))
    with launch(tmp_path, "tensorboard") as append:
        start(append, sizes=[1, 2], norm=None)
        append("reported", trial=0, step=1, metrics={**METRICS, "big": 10**30})
        append("closed", trial=0, metrics={"test": 3})
        append("ended", trial=0, status="completed")
    assert sorted(scalars.values()) == [(value, 1) for value in (3, *METRICS.values(), 1e30)]
    assert tables[0]["hparam_dict"] == {"sizes": "[1, 2]", "norm": "None"}
    assert {"ray/tune/loss", "ray/tune/test"} <= tables[0]["metric_dict"].keys()


def test_wandb_keeps_the_names_that_tune_would_drop_or_take_for_config():
    from ray.air.integrations.wandb import WandbLoggerCallback

    taken = [*WandbLoggerCallback._exclude_results, *WandbLoggerCallback.AUTO_CONFIG_KEYS, "config"]
    fitted = {WANDB.fit(name + end) for name in taken for end in ("", "/mean")}
    assert len(fitted) == 2 * len(taken) and not {name.split("/")[0] for name in fitted} & {*taken}
    assert WANDB.fit("recall@10") == "recall@10"


def test_a_run_ends_on_its_trials_numbers_after_a_restart_a_resume_and_a_clone(tmp_path, mlflow):
    trackers, runs = mlflow
    with launch(tmp_path, trackers) as append:
        start(append, lr=1)
        append("reported", trial=0, step=5, metrics={"loss": 9})
        append("cloned", trial=0, donor=0, step=1, point={}, params={"lr": 2}, overrides=[])
        append("started", trial=0, step=1, **WORKER)
    with launch(tmp_path, trackers) as append:  # which takes in what the task had returned
        append("reported", trial=0, step=2, metrics={"loss": 4})
        append("ended", trial=0, status="completed")
    [run] = runs()
    assert (run.info.status, run.data.metrics["loss"]) == ("FINISHED", 4)
    assert (run.data.params["lr"], run.data.tags["final.lr"]) == ("1", "2")
    with launch(tmp_path, trackers, rerunning=[0]) as append:
        append("started", trial=0, step=0, **WORKER)
        append("ended", trial=0, status="completed", values=[1])
    marks = [(run.info.status, "hetero_void" in run.data.tags) for run in runs()]
    assert marks == [("KILLED", True), ("FINISHED", False)]


def test_what_mlflow_failed_to_take_is_sent_with_the_next_report(tmp_path, mlflow, monkeypatch):
    from mlflow import MlflowClient

    trackers, runs = mlflow
    log_metric = MlflowClient.log_metric

    def fail_once(*arguments, **options):
        monkeypatch.setattr(MlflowClient, "log_metric", log_metric)
        raise ConnectionError("the server is down")

    monkeypatch.setattr(MlflowClient, "log_metric", fail_once)
    with launch(tmp_path, trackers, warnings=1) as append:
        start(append)
        append("reported", trial=0, step=1, metrics={"early": 1})
        append("ended", trial=0, status="completed")
    assert runs()[0].data.metrics["early"] == 1
