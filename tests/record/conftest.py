import pytest

from hetero.record.state import SweepState
from tests.events import SpellingRecorder


class Sweep(SpellingRecorder):
    """Writes the events of a sweep as the driver does."""

    def launch(self, metrics=("loss",), directions=("minimize",), score="last", keys=()):
        self.append("launched", metrics=metrics, directions=directions, score=score, keys=keys)

    def create(self, params=None):
        number = len(self.state.trials)
        fields = {"point": {}, "overrides": [], "folder": str(number), "seed": 0}
        self.append("created", trial=number, params=params or {}, **fields)
        return self.state.trials[number]

    def start(self, trial, step=0, declared=False, **more):
        fields = {"group": "A", "workers": [{}], "declared": declared, **more}
        self.append("started", trial=trial.number, step=step, **fields)

    def report(self, trial, **metrics):
        self.append("reported", trial=trial.number, step=trial.steps + 1, metrics=metrics)

    def whole_trial(self, status, *values, params=None, metrics=None, error=None, declared=False):
        trial = self.create(params)
        self.start(trial, declared=declared)
        self.report(trial, **metrics or {})
        self.append("ended", trial=trial.number, status=status, values=values, error=error)
        return trial


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda file: None)
    recorder = Sweep(tmp_path, SweepState())
    yield recorder
    recorder.close()
