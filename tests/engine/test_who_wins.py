"""A point whose fresh seeds give no value, in the real loop."""

import math

import pytest

from hetero.record.ranking import by_search
from tests.engine.searching import Bowl, Searching

GRID = {"params": {"x": "0.7,0.6,0.1"}, "sampler": "grid", "n_trials": 3}


class Unstable(Bowl):
    """These values of x diverge in every trial but the search's own."""

    def __init__(self, *unstable, searched=3):
        super().__init__(steps=9)
        self._unstable = unstable
        self._searched = searched

    def loss(self, point, step):
        return abs(float(point["x"]) - 0.7) + 1 / step

    def metrics(self, trial, point, step):
        if trial >= self._searched and float(point["x"]) in self._unstable:
            return {"loss": math.nan}
        return super().metrics(trial, point, step)


def repeated(sweep):
    return [trial.repeat_of for trial in sweep.trials[3:]]


@pytest.mark.parametrize("name", ["fifo", "asha", "median", "hyperband", "freeze_thaw"])
def test_the_next_point_is_repeated_and_wins(tmp_path, name):
    scheduler = {"name": name} if name == "fifo" else {"name": name, "max_t": 9}
    sweep = Searching(tmp_path, Unstable(0.7), scheduler=scheduler, repeats=2, repeat_top=1, **GRID)
    [ranking] = by_search(sweep.run().state)
    assert repeated(sweep) == [0, 0, 1, 1]
    assert ranking.finished and [trial.number for trial, _ in ranking.winners] == [1]
    assert ranking.winners[0][1] == pytest.approx((0.1 + 1 / 9,))


def test_nobody_wins_once_no_point_is_left(tmp_path):
    sweep = Searching(tmp_path, Unstable(0.7, 0.6, 0.1), repeats=2, repeat_top=1, **GRID).run()
    [ranking] = by_search(sweep.state)
    assert repeated(sweep) == [0, 0, 1, 1, 2, 2]
    assert ranking.finished and not ranking.winners


def test_a_resume_after_the_last_diverged_seed_repeats_the_next_point(tmp_path):
    keys = {"repeats": 2, "repeat_top": 1, **GRID}
    whole = Searching(tmp_path / "whole", Unstable(0.7), **keys).run()
    line = whole.events.index(whole.found("ended", status="diverged")[-1]) + 1
    sweep = Searching(tmp_path / "killed", Unstable(0.7), **keys).run(kill_at=line)
    assert repeated(sweep) == [0, 0] and not by_search(sweep.state)[0].finished
    assert repeated(sweep.run()) == [0, 0, 1, 1]
