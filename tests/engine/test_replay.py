"""Cuts a journal after every event, and finishes the sweep from each cut. No cluster is needed:
one slot is played here by the same calls that the conductor makes."""

import random
import shutil

import pytest
from omegaconf import OmegaConf
from ray.tune.experiment import Trial

from hetero.engine.outcomes import conclude
from hetero.engine.roster import Roster
from hetero.record.journal import JOURNAL, read_events
from hetero.record.recorder import Recorder
from hetero.record.state import read_state
from hetero.settings.sweeper import read_settings
from hetero.space.grammar import read_space
from hetero.space.study import Study
from hetero.worker.messages import Report, Result

STEPS = 9


class Configs:
    def compose(self, overrides):
        sweep = {"dir": str(self.folder), "subdir": "${hydra.job.num}"}
        return OmegaConf.create({"hydra": {"job": {}, "sweep": sweep}})


def loss(x, step):
    noise = random.Random(f"{x} {step}").random()
    return float("nan") if x > 0.9 and step == 2 else x + noise / step


def play(folder, sampler, scheduler, n_trials):
    """Runs the sweep in `folder` to its end. Gives the (trial, step) pairs that it computed."""
    settings = read_settings({"metric": "loss", "sampler": sampler, "scheduler": scheduler})
    configs = Configs()
    configs.folder = folder
    study = Study(settings, read_space({}, ["x=interval(0,1)"]), configs, n_trials, ())
    recorder = Recorder(folder, read_state(folder))
    roster = Roster(study, recorder)
    roster.replay(read_events(folder))
    recorder.note("launched", metrics=["loss"], directions=["minimize"], score="last", keys=["x"])
    roster.close_decided()
    computed = []
    while roster.live or not roster.all_drawn:
        while roster.judge.scheduling.pauses and not roster.all_drawn:
            roster.draw()
        paused = [entry.tune for entry in roster.live.values() if entry.paused]
        back = roster.judge.wants_back(roster.controller, paused)
        ready = [e for e in roster.live.values() if not e.paused or e.tune in back]
        entry = (
            ready[0] if ready else roster.draw() if not paused else next(iter(roster.live.values()))
        )
        trial = entry.state
        first = trial.steps // 2 * 2  # as if it saved at even steps, and when it was paused
        first = trial.steps if entry.paused else first
        recorder.note(
            "started", trial=trial.number, step=first, group="g", workers=[0], declared=False
        )
        entry.tune.status, entry.paused = Trial.RUNNING, False
        for step in range(first + 1, STEPS + 1):
            computed.append((trial.number, step))
            report = Report(step, {"loss": loss(trial.point["x"], step)}, 0.0, True)
            roster.obey(entry, roster.report(entry, report))
            if entry.tune.status != Trial.RUNNING or roster.diverged(trial):
                break
        else:
            roster.end(entry, conclude(trial, Result("returned"), None, settings))
        roster.close_decided()
    recorder.close()
    return computed


def outcome(folder):
    trials = read_state(folder).trials.values()
    return [(t.number, t.point, t.status, t.steps, repr(t.values)) for t in trials]


@pytest.mark.parametrize(
    "sampler, scheduler, n_trials",
    [
        ("random", {"name": "asha", "max_t": STEPS}, 12),
        ({"name": "tpe", "n_startup_trials": 3}, {"name": "asha", "max_t": STEPS}, 8),
        ("random", {"name": "median", "max_t": STEPS, "min_samples_required": 2}, 8),
        ("random", {"name": "hyperband", "max_t": STEPS}, 12),
    ],
)
def test_from_every_cut_a_sweep_ends_as_the_whole_one_did(tmp_path, sampler, scheduler, n_trials):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    whole.mkdir()
    play(whole, sampler, scheduler, n_trials)
    expected = outcome(whole)
    assert {"completed", "pruned"} <= {status for _, _, status, _, _ in expected}
    lines = (whole / JOURNAL).read_bytes().splitlines(keepends=True)
    torn = random.Random(0)
    for count in range(len(lines)):
        cut.mkdir()
        half = lines[count][: torn.randrange(len(lines[count]))]
        (cut / JOURNAL).write_bytes(b"".join(lines[:count]) + half)
        finished = {t.number for t in read_state(cut).trials.values() if t.status}
        computed = play(cut, sampler, scheduler, n_trials)
        assert not finished & {trial for trial, _ in computed}, count
        assert outcome(cut) == expected, count
        shutil.rmtree(cut)
