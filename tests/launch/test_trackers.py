import pytest
from ray.tune.logger import LoggerCallback

from hetero.config.methods import read_trackers
from hetero.errors import UsageError
from hetero.launch.trackers.callbacks import Trackers, build_trackers
from hetero.record.journal import read_events
from hetero.record.state import SweepState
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
