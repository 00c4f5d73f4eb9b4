"""`gpu_memory: auto`, through the real loop in simulated time."""

import pytest
import yaml

from hetero.config.cluster import Request, read_cluster
from hetero.views.cards import card_lines
from tests.cards.lab import GIB, Lab, Work


class Packed(Work):
    """A card runs out of memory if its trials need over 4 GiB, and serves `room` at full speed."""

    def __init__(self, gib, room, reports=True):
        super().__init__(reports=reports)
        self._gib, self._room = gib, room

    def memory(self, trial, point):
        return int(GIB * self._gib(trial, point["x"]))

    def _company(self, placement):
        holdings = self.lab.backend.holdings.values()
        return [held.trial for held in holdings if held.placement.slots == placement.slots]

    def seconds(self, trial, step, placement):
        company = len(self._company(placement))
        return 10 * max(1, company / self._room) if company > 1 else 10

    def error(self, trial, step, placement):
        trials = self.lab.launch.recorder.state.trials
        need = sum(self.memory(n, trials[n].point) for n in self._company(placement))
        return "CUDA out of memory" if step == 1 and need > 4 * GIB else None


def sweep(folder, task, auto=True, **keys):
    folder.mkdir(exist_ok=True)
    keys = {"cards": (2,), "n_trials": 48, "request": Request(auto_memory=auto), **keys}
    task.lab = Lab(folder, task, **keys)
    return task.lab.run()


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize(
    ("gib", "room", "share", "least_gain"),
    [(0.9, 3, 0.333, 1.7), (1.5, 8, 0.5, 1.6), (3, 8, 1, 1), (0.9, 1, 1, 0.97), (0.9, 0.6, 1, 0.9)],
)
def test_it_shares_as_far_as_memory_and_speed_allow(
    tmp_path, gib, room, share, least_gain, reports
):
    done = sweep(tmp_path / "auto", Packed(lambda *_: gib, room, reports))
    whole = sweep(tmp_path / "whole", Packed(lambda *_: gib, room, reports), auto=False)
    assert whole.seconds / done.seconds >= least_gain and len(done.having("completed")) == 48
    assert not done.found("stopped", why="out_of_memory") and not done.repeated_steps
    pasted = yaml.safe_load("\n".join(card_lines(done.state)[1:]))
    assert [group.gpu for group in read_cluster(pasted["cluster"]).groups] == [share]


def test_memory_is_predicted_from_the_swept_values(tmp_path):
    done = sweep(tmp_path, Packed(lambda trial, x: x / 20, 8), x="tag(log,interval(4,64))")
    late = [(done.state.trials[e.trial].point["x"], e.gpu) for e in done.found("started")[16:40]]
    assert all(gpu == 1 for x, gpu in late if x > 40) and any(x > 40 for x, _ in late)
    assert min(gpu for x, gpu in late if x < 15) <= 1 / 3


def test_a_wrong_guess_costs_a_retry_and_no_result(tmp_path):
    done = sweep(tmp_path, Packed(lambda trial, x: 3.8 if trial == 30 else 0.5, 8))
    assert done.found("stopped", why="out_of_memory") and len(done.having("completed")) == 48
    assert not any(trial.retries for trial in done.trials)


def test_with_nothing_measured_each_trial_has_a_card_and_the_summary_says_so(tmp_path):
    done = Lab(tmp_path, Work(), request=Request(auto_memory=True)).run()
    assert {event.gpu for event in done.found("started")} == {1}
    assert "measured no memory" in card_lines(done.state)[0]
