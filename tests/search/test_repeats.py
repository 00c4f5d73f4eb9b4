import pytest

from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.param_space import ParamSpace
from hetero.config.space.searches import SearchPlan
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.search.samplers import Draws, Sampler


class Sweep:
    def __init__(self, space="x=1,2,3", points=3, **keys):
        settings = read_settings({"sampler": "grid", **keys})
        self.plan = SearchPlan(read_space({}, [space]), points)
        self.study = Study(settings, self.plan.space, None, (self.plan,), ())
        self.state = SweepState()
        self.draws = self._new_draws()

    def _new_draws(self):
        settings = self.study.settings
        return Draws(settings, Sampler(settings, ParamSpace(self.study.space)), self.plan.n_points)

    def draw_all(self):
        drawn = []
        while draw := self.draws.next(number := len(self.state.trials), idle=False):
            trial = TrialState(number, draw.point, {}, [], "", draw.seed, draw.repeat_of)
            self.state.trials[number] = trial
            self.draws.created(trial)
            drawn.append((int(float(draw.point["x"])), draw.seed, draw.repeat_of))
        return drawn

    def end(self, number, value, status="completed", steps=9):
        trial = self.state.trials[number]
        trial.status, trial.values, trial.steps = status, (value,), steps
        self.draws.ended(trial)

    def resumed(self):
        self.draws = self._new_draws()
        for trial in self.state.trials.values():
            self.draws.created(trial)
            if trial.status:
                self.draws.ended(trial)
        return self


def test_each_point_runs_with_the_same_seeds():
    sweep = Sweep(repeats=2, seed=7)
    assert sweep.draws.left == sweep.study.n_trials == 6
    assert sweep.draw_all() == [(1, 7, 0), (1, 8, 0), (2, 7, 2), (2, 8, 2), (3, 7, 4), (3, 8, 4)]
    assert sweep.draws.all_drawn and sweep.resumed().draws.all_drawn


def test_a_resume_in_the_middle_of_a_point_goes_on_with_its_next_seed():
    sweep = Sweep(repeats=3)
    whole = sweep.draw_all()
    sweep.state.trials = dict(list(sweep.state.trials.items())[:4])
    assert sweep.resumed().draw_all() == whole[4:]


def test_the_sampler_hears_a_points_mean_once_and_a_failure_if_a_seed_diverged(monkeypatch):
    sweep, told = Sweep(repeats=2), []
    monkeypatch.setattr(sweep.draws.sampler, "tell", lambda *said: told.append(said))
    sweep.draw_all()
    for end in ((0, 1.0), (2, 5.0), (1, 2.0), (3, 1e999, "diverged")):
        sweep.end(*end)
    assert [said[:2] for said in told] == [(0, "completed"), (2, "failed")]
    assert told[0][3] == (1.5,)


def test_the_top_points_wait_for_the_search_and_pruned_ones_only_fill_up():
    sweep = Sweep(repeats=2, repeat_top=2)
    assert sweep.draw_all() == [(1, 0, None), (2, 0, None), (3, 0, None)]
    sweep.end(0, 0.1, "pruned", steps=1)
    sweep.end(1, 0.5, "pruned", steps=3)
    assert not sweep.draw_all() and not sweep.draws.all_drawn
    sweep.end(2, 0.9)
    assert sweep.resumed().draw_all() == [(3, 1, 2), (3, 2, 2), (2, 1, 1), (2, 2, 1)]
    assert sweep.resumed().draws.all_drawn and len(sweep.state.trials) == sweep.study.n_trials


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"repeat_top": 3}, "repeats is 1"),
        ({"repeats": 2, "scheduler": "pbt", "metric": "loss"}, "population-based"),
        ({"repeats": 0}, "at least 1"),
    ],
)
def test_repeats_that_would_mean_nothing_are_refused(keys, words):
    with pytest.raises(UsageError, match=words):
        read_settings(keys)
