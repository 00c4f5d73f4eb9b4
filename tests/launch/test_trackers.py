import json
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
from ray.tune.logger import LoggerCallback

from hetero.config.methods import read_trackers
from hetero.engine.shutdown import Shutdown
from hetero.errors import UsageError
from hetero.launch.trackers import feed
from hetero.launch.trackers.callbacks import Trackers, build_trackers
from hetero.launch.trackers.names import WANDB, renamed
from hetero.record.journal import read_events
from hetero.record.state import SweepState, read_state
from tests.events import SpellingRecorder
from tests.harness import alive, wait_until
from tests.rigs.tracking_server import TrackingServer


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
    trackers = Trackers(methods, tmp_path, recorder.state, Shutdown())
    with trackers.attached(recorder):
        recorder.append("created", trial=0, point={}, params={}, overrides=[], folder="0", seed=0)
        recorder.append(
            "started", trial=0, step=0, group="g", workers=[{"node": "n"}], declared=False
        )
        for step in (1, 2):
            recorder.append("reported", trial=0, step=step, metrics={"done": step})
        recorder.append("ended", trial=0, status="completed", values=[0.5])
    trackers.finish(recorder)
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
    feeding = Trackers(read_trackers(trackers), folder, recorder.state, Shutdown())
    recorder.append("launched", metrics=[], directions=["minimize"], score="last", **fields)
    with feeding.attached(recorder):
        yield recorder.append
    feeding.finish(recorder)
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


class Held(LoggerCallback):
    """Its setup or its reports wait until the test lets them go."""

    def __init__(self, where):
        self.where = where

    def setup(self):
        self.hold("setup")

    def log_trial_result(self, iteration, trial, result):
        self.hold("result")
        self.got.append(result["loss"])

    def hold(self, where):
        if where == self.where:
            self.gate.wait()


@pytest.fixture
def held(monkeypatch):
    monkeypatch.setattr("ray.tune.logger.Held", Held, raising=False)
    monkeypatch.setattr(Held, "gate", threading.Event(), raising=False)
    monkeypatch.setattr(Held, "got", [], raising=False)
    yield lambda where: {"held": {"_target_": "ray.tune.logger.Held", "where": where}}
    Held.gate.set()


def run_trial(append, *losses):
    start(append)
    for step, loss in enumerate(losses, start=1):
        append("reported", trial=0, step=step, metrics={"loss": loss})
    append("ended", trial=0, status="completed")


def warnings_in(folder):
    return "\n".join(read_state(folder).warnings)


def test_a_tracker_that_hangs_is_given_up_on_and_holds_up_no_other(tmp_path, held, monkeypatch):
    trackers = {**held("result"), "csv": {"_target_": "ray.tune.logger.CSVLoggerCallback"}}
    table = tmp_path / "0/progress.csv"
    monkeypatch.setattr(feed.Feed, "is_stuck", property(lambda it: it.name == "Held"))
    with launch(tmp_path, trackers, warnings=1) as append:
        run_trial(append, 3, 2)
        wait_until(lambda: table.exists() and len(table.read_text().split()) == 3)
    assert "Held lacks results, since it doesn't answer" in warnings_in(tmp_path)


def test_a_tracker_that_is_down_at_the_launch_gets_all_once_it_is_back(tmp_path, held, monkeypatch):
    monkeypatch.setattr(feed, "PATIENCE_SECONDS", 0)
    with launch(tmp_path, held("setup"), warnings=1) as append:
        monkeypatch.setattr(feed, "PATIENCE_SECONDS", 600)
        run_trial(append, 3, 2)
        Held.gate.set()
    assert Held.got == [3, 2] and "doesn't answer" in warnings_in(tmp_path)


def test_a_tracker_whose_setup_fails_refuses_the_launch(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_PROJECT", raising=False)
    with pytest.raises(UsageError, match=r"can't be set up: .*project name"):
        Trackers(read_trackers("wandb"), tmp_path, SweepState(), Shutdown())
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("fails", [False, True])
def test_only_the_time_in_which_a_tracker_gets_nothing_done_uses_up_the_patience(
    monkeypatch, fails
):
    now = [0]
    gate = threading.Event()

    class Slow(LoggerCallback):
        def log_trial_start(self, trial):
            gate.wait()
            now[0] += 20
            if fails:
                raise ConnectionError

    monkeypatch.setattr(feed, "time", SimpleNamespace(monotonic=lambda: now[0]))
    slow = feed.Feed(Slow(), lambda text: None)
    for number in range(3):
        slow.start(number, None)
        slow.end(number, None, True, False)  # which succeeds, and takes no time
    slow.close()
    gate.set()
    wait_until(lambda: not slow.is_working)
    assert slow.is_stuck == fails


@pytest.fixture
def server(tmp_path, monkeypatch):
    """W&B is online, with a mock as its server."""
    with closing(TrackingServer()) as mock:
        own = {"BASE_URL": mock.url, "MODE": "online", "API_KEY": "a" * 40, "ENTITY": "lab"}
        own.update({f"{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")})
        for name, value in {**own, "ERROR_REPORTING": "false"}.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        yield mock


ON_WANDB = {"wandb": {"project": "p", "excludes": ["hidden"]}}


def wandbs_processes():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "wandb" in " ".join(process.cmdline()):
                found.append(process.pid)
    return found


@pytest.mark.slow
def test_wandb_gets_the_shells_settings_and_each_step_that_is_made_again(tmp_path, server):
    with launch(tmp_path, ON_WANDB) as append:
        for trial in range(3):
            start(append, trial, lr=trial, hidden=1)
        for step, loss in [(1, 9), (2, 8), (3, 7), (2, 6), (3, 5), (4, 4)]:
            append("reported", trial=0, step=step, metrics={"loss": loss, "hidden/a": 1})
        append("ended", trial=1, status="failed")
        wait_until(lambda: server.exit_codes)
        assert len(wandbs_processes()) == 2, "hetero's and W&B's service, for any number of runs"
    with launch(tmp_path, ON_WANDB) as append:
        append("started", trial=0, step=2, **WORKER)
        append("reported", trial=0, step=3, metrics={"loss": 3})
        append("ended", trial=0, status="completed")
    first, second, _ = sorted(server.runs, key=lambda run: run[-1])
    rows = server.rows[first]
    steps = [(row["training_iteration"], row["loss"]) for row in rows]
    assert steps == [(1, 9), (2, 8), (3, 7), (2, 6), (3, 5), (4, 4), (3, 3), (3, 3)]
    assert [row["_step"] for row in rows] == [*range(1, 9)]
    assert (server.exit_codes[first], server.exit_codes[second]) == (0, 1)
    assert server.runs[second]["entity"] == "lab"
    assert json.loads(server.runs[second]["config"])["lr"] == {"value": 1}
    assert "hidden" not in str([rows, server.runs]) and not wandbs_processes()


@pytest.mark.slow
def test_a_key_that_wandb_refuses_is_named_once(tmp_path, server):
    server.status = 401
    with launch(tmp_path, ON_WANDB, warnings=1) as append:
        run_trial(append, 3, 2)
    assert "WandbTracker failed" in warnings_in(tmp_path)


@pytest.mark.slow
def test_wandb_offline_sends_nothing(tmp_path, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    server.status = 401
    with launch(tmp_path, ON_WANDB) as append:
        run_trial(append, 3, 2)
    assert len(list(tmp_path.glob("0/wandb/offline-run-*/*.wandb"))) == 1 and not server.refused


@pytest.mark.slow
def test_a_wandb_server_that_goes_down_is_given_up_on_and_leaves_no_process(
    tmp_path, server, monkeypatch
):
    with launch(tmp_path, ON_WANDB, warnings=1) as append:
        start(append)
        append("reported", trial=0, step=1, metrics={"loss": 1})
        start(append, 1)
        wait_until(lambda: len(server.runs) == 2)
        server.status = 503
        append("ended", trial=0, status="completed")
        wait_until(lambda: server.refused)
        processes = wandbs_processes()
        monkeypatch.setattr(feed, "PATIENCE_SECONDS", 0.2)
    assert "WandbTracker lacks results" in warnings_in(tmp_path)
    wait_until(lambda: not any(map(alive, processes)))
