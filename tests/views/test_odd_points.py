"""Generated values, names, numbers and errors go through the record and every view of it."""

import contextlib
import csv
import io
import math
import os
import random
from dataclasses import replace

import pytest
import yaml

import hetero
from hetero.engine.options import PLAIN_RUN, LoopOptions
from hetero.engine.outcomes import End, conclude, ended_by
from hetero.engine.trials import Trials
from hetero.errors import UsageError
from hetero.record.events import ClusterDescribed, Finished, Launched, Started
from hetero.record.manifest import write_manifest
from hetero.record.overrides import value_of
from hetero.record.ranking import by_search
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState, read_state
from hetero.record.trial import Choice, Objective
from hetero.search.interface import FixedSearch, NewTrial, TrialSchedule
from hetero.views.report import write_report
from hetero.views.table import FORMATS, make_table
from hetero.views.terminal.activity import Activity
from hetero.views.terminal.console import Console
from hetero.views.terminal.frame import Canvas, live_frame, plain
from hetero.views.terminal.status import show_status
from hetero.worker import reporting
from hetero.worker.messages import StepReport
from hetero.worker.results import failure, of_return
from tests import odd
from tests.engine.rig import Descent, Sweep
from tests.views.journals import LAPTOP
from tests.views.pages import inside

OBJECTIVES = [
    Objective(),
    Objective(("loss",)),
    Objective(("loss",), ("maximize",), "best"),
    Objective(("loss", "cost"), ("minimize", "maximize")),
]
# The first point is an ordinary one, whose result must come through whatever the others do.
PLAIN = 0.25


class OddSweep:
    """The driver's own bookkeeping, with generated tasks in place of ranks."""

    def __init__(self, folder, seed, repeats):
        self._chance, self._repeats = random.Random(seed), repeats
        self.objective = self._chance.choice(OBJECTIVES)
        self._options = LoopOptions((), replace(PLAIN_RUN, objective=self.objective))
        self._search = FixedSearch([])
        self.recorder = Recorder(folder, SweepState())
        self.state, self._trials = (
            self.recorder.state,
            Trials([self._search], self.recorder, self._options),
        )
        self._console, self._activity = Console(folder), Activity(self.state)
        self.recorder.observers.append(self._show)
        write_manifest(folder, {"command": None, "identity": {}, "code": []})

    def run(self):
        plan = {"n_trials": 6 * self._repeats, "repeats": self._repeats, "keys": ["x", "+y"]}
        sampler = self._chance.choice(["grid", "random"])
        self.recorder.append(Launched(**vars(self.objective), **plan, sampler=sampler))
        self.recorder.append(ClusterDescribed(**LAPTOP))
        for index in range(6):
            point = {key: odd.option(self._chance) if index else "1" for key in ("x", "+y")}
            params = {key: value_of(option) for key, option in point.items()}
            choice = Choice(point, params, [f"{key}={option}" for key, option in point.items()])
            first = self._trials.next_number if self._repeats > 1 else None
            for seed in range(self._repeats):
                new = NewTrial(self._trials.next_number, choice, seed, first)
                folder = self.recorder.folder / (point["x"].replace("/", "") + "_")
                self._run_trial(self._trials.create(0, new, folder), is_odd=index > 0)
        self.recorder.append(Finished(outcome="done"))
        self.recorder.close()
        return self

    def _run_trial(self, trial, is_odd):
        workers = [{"node": "laptop", "cards": []}]
        self._trials.record(
            Started(trial=trial.number, step=0, group="cpu", workers=workers, declared=False)
        )
        self._trial = trial
        try:
            result = of_return(self._odd_task() if is_odd else self._plain_task())
        except Exception as error:
            result = failure(error)
        except hetero.Stopped:
            self._trials.end(trial, ended_by(End("diverged"), trial.state, self.objective))
            return
        self._trials.end(trial, conclude(trial.state, result, None, self._options, TrialSchedule()))

    def _plain_task(self):
        hetero.report({"loss": PLAIN, "cost": 1})
        return PLAIN

    def _odd_task(self):
        chance = self._chance
        for _ in range(chance.randrange(4)):
            metrics = {chance.choice(odd.TEXTS): odd.value(chance) for _ in range(2)}
            draw = odd.number if chance.random() < 0.9 else odd.value
            total = chance.choice([None, None, 1, 3, 10**18, 10**400])
            hetero.report(
                {**metrics, "loss": draw(chance), "cost": draw(chance)},
                total=total if chance.random() < 0.3 else None,
            )
        if chance.random() < 0.2:
            raise odd.error(chance)
        return chance.choice([odd.number, odd.number, odd.number, odd.value, odd.error])(chance)

    def report(self, metrics, save, total, collective):
        step, now = self._trial.state.steps + 1, self.recorder.clock()
        self._trials.report(self._trial, StepReport(step, metrics, now, False, total))
        if self._trials.diverged(self._trial):
            raise hetero.Stopped

    def _show(self, event):
        self._console.show(event, self.state)
        self._activity.apply(event)
        assert list(map(plain, live_frame(self._activity, event.time, Canvas())))


def check_views(folder, sweep, repeats):
    state, size = sweep.state, 6 * repeats
    replayed = read_state(folder)
    assert [(t.status, repr(t.values), t.error) for t in replayed.trials.values()] == [
        (t.status, repr(t.values), t.error) for t in state.trials.values()
    ]
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == [trial.status for trial in state.trials.values()]
    assert str(PLAIN) in rows[0]["value"]
    best = yaml.safe_load((folder / "optimization_results.yaml").read_text(encoding="utf-8"))
    winners = [trial.number for trial, _ in by_search(state)[0].winners]
    assert [found["trial"] for found in best.get("solutions", [])] == winners or [
        best["best_trial"]
    ] == winners
    assert all(
        math.isfinite(value) for _, values in by_search(state)[0].winners for value in values
    )
    loaded = hetero.load(folder)
    assert len(loaded.results) == size and loaded.history["loss"][0] == PLAIN
    assert loaded.best is not None and repr(loaded.results) and repr(loaded.searches)
    assert len(loaded.scores) == size
    show_status(folder)
    report = write_report(folder)
    assert report.read_bytes().count(b"<script>") == 1 and len(inside(report)["rows"]) == size
    names = {name for trial in state.trials.values() for name in trial.metrics}
    for format in FORMATS:
        assert make_table(folder, ["x"], ["y"], "loss", format).encode()
    latest = [item for trial in state.trials.values() for item in trial.metrics.items()]
    numbers = {name for name, value in latest if type(value) is float}
    for metric in sorted(names):
        try:
            assert make_table(folder, ["y"], [], metric).encode()
        except UsageError as refusal:
            assert metric not in numbers and "no trial reported that as a number" in str(refusal)
    if len(sweep.objective.metrics) > 1:
        with pytest.raises(UsageError, match="several objectives"):
            make_table(folder, ["y"])
    else:
        assert make_table(folder, ["y"]).encode()


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (25, 50, 75))]
)
def test_no_point_can_stop_the_record_or_a_view_of_it(tmp_path, monkeypatch, first, repeats):
    monkeypatch.setattr("os.fsync", lambda file: None)
    for seed in range(first, first + 25):
        (folder := tmp_path / f"seed{seed}").mkdir()
        sweep = OddSweep(folder, seed, repeats)
        monkeypatch.setattr(reporting, "_listeners", {os.getpid(): sweep})
        output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
        with contextlib.redirect_stdout(output):
            check_views(folder, sweep.run(), repeats)
        assert output.buffer.getvalue().count(f"{6 * repeats} trials: ".encode()) == 2
        assert b"\x1b" not in output.buffer.getvalue()


@pytest.mark.parametrize(
    "keys",
    [
        {"sampler": "tpe", "scheduler": "asha"},
        {"sampler": "tpe", "repeats": 2},
        {"scheduler": "median"},
        {"scheduler": {"name": "hyperband", "max_t": 4}},
        {"scheduler": {"name": "pbt", "max_t": 4, "perturbation_interval": 1}},
    ],
    ids=["tpe", "repeats", "median", "hyperband", "pbt"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_number_or_name_can_stop_a_sampler_or_a_scheduler(tmp_path, keys):
    class Odd(Descent):
        def metrics(self, trial, point, step):
            named = {chance.choice(odd.TEXTS): odd.value(chance), "loss": odd.number(chance)}
            return reporting._flatten(named, "")

    for seed in range(4):
        chance = random.Random(seed)
        sweep = Sweep(tmp_path / str(seed), Odd(4), 14, **keys).run()
        assert len(sweep.statuses) >= 14 and set(sweep.statuses) <= {
            "completed",
            "pruned",
            "diverged",
        }
