"""`hetero steer` in simulated time, under all checks of the simulation. The seeds add faults."""

import pytest

from hetero.config.cluster import Group, Request
from hetero.record.journal import read_events
from hetero.record.requests import SteerRequest
from hetero.record.state import read_state
from hetero.views.wording.steering import steered_notice
from simulation.scenario import Scenario, SeededTask, machine
from simulation.study import SimulatedStudy
from simulation.sweep import SeededSweep
from simulation.world import EPOCH, Faults

ASHA = {"name": "asha", "max_t": 9}
FREEZE_THAW = {"name": "freeze_thaw", "max_t": 9}
GRID = "range(0.05,1,0.05)"


class Steered(SeededSweep):
    """Three cards. Each request is made once so many trials have ended. A number adds trials."""

    def __init__(self, folder, requests, x="interval(0.01,1)", kill=None, changes=(), **keys):
        scenario = Scenario(
            study=SimulatedStudy({"metric": "loss", "sampler": "random", **keys}, x),
            nodes=[machine("m", "A", 3)],
            groups=[Group("A", gpu=1)],
            requests=[Request()],
            task=SeededTask(0, 9, {"A": 1}, saves_every=1, scores_every=1, oddness=0),
            faults=Faults(),
            blows=[],
            changes=list(changes),
        )
        super().__init__(scenario, 0, folder)
        self.world.strikes = lambda chance: False
        self._requests, self._kill, self.refusals = dict(requests), kill, []
        self.run()
        self.events, self.state = list(read_events(folder)), read_state(folder)
        self.trials = list(self.state.trials.values())

    def _observe(self, event):
        super()._observe(event)
        if event.kind == self._kill:
            self._kill = None
            self._strike("kill")
        words = self._requests.pop(len(self._ended), None)
        if isinstance(words, int):
            self._launch.shutdown.steering.append((SteerRequest(more=words), self.refusals.append))
        elif words:
            finish = [word for word in words if word.isdecimal()]
            overrides = [f"hydra.sweeper.{word}" for word in words if word not in finish]
            request = SteerRequest(overrides, finish, by="ada@lab")
            self._launch.shutdown.steering.append((request, self.refusals.append))

    def found(self, kind):
        return [event for event in self.events if event.kind == kind]

    def drawn_after(self, steering=0):
        return self.trials[self.state.steerings[steering].after :]

    def started_after(self):
        at = self.events.index(self.state.steerings[0])
        numbers = {e.trial for e in self.events[at:] if e.kind == "started"}
        numbers -= {e.trial for e in self.events[:at] if e.kind == "started"}
        return [self.state.trials[number] for number in numbers]


@pytest.mark.parametrize("kill", [None, "steered"])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"sampler": {"name": "tpe", "n_startup_trials": 3}, "scheduler": ASHA},
        {"sampler": "grid", "x": GRID},
        {"scheduler": FREEZE_THAW},
    ],
    ids=["random", "tpe", "grid", "freeze_thaw"],
)
def test_a_search_grows_and_narrows_and_its_earlier_trials_count(tmp_path, keys, kill):
    change = ["n_trials=14", "where=model == 'b' or x > 0.72"]
    sweep = Steered(tmp_path, {2: change}, n_trials=8, kill=kill, **keys)
    assert len(sweep.trials) == 14 and len(sweep.drawn_after()) >= 6
    outside = [t for t in sweep.trials if t.params["model"] == "a" and t.params["x"] <= 0.72]
    assert outside and not any(trial in outside for trial in sweep.started_after())
    assert {trial.status for trial in sweep.trials} <= {"completed", "pruned"}
    if not kill:
        assert {event.why for event in sweep.found("stopped")} <= {"paused"}


@pytest.mark.parametrize("sampler", ["random", {"name": "tpe", "n_startup_trials": 24}])
def test_no_point_comes_twice_after_a_condition_is_lifted(tmp_path, sampler):
    requests = {1: ["where=model == 'a'"], 8: ["where=[]"]}
    sweep = Steered(tmp_path, requests, n_trials=24, sampler=sampler)
    assert len({trial.params["x"] for trial in sweep.trials}) == 24
    assert {trial.params["model"] for trial in sweep.drawn_after(1)} == {"a", "b"}
    assert "had to meet model == 'a', until that was lifted)" in steered_notice(sweep.state)[0]


def test_a_narrowed_grid_ends_with_its_last_point_and_says_so(tmp_path):
    change = ["where=0.32 < x < 0.42", "n_trials=30"]
    sweep = Steered(tmp_path, {1: change}, x=GRID, sampler="grid")
    later = [trial.params["x"] for trial in sweep.drawn_after()]
    assert later == pytest.approx([0.35, 0.35, 0.4, 0.4])
    [event] = sweep.state.steerings
    assert event.n_trials == len(sweep.trials) and "no more points" in event.notes[0]


def test_a_sampler_that_repeats_points_keeps_its_budget_in_a_narrowed_grid(tmp_path):
    keys = {"x": GRID, "sampler": {"name": "tpe", "n_startup_trials": 3}, "n_trials": 16}
    sweep = Steered(tmp_path, {1: ["where=0.32 < x < 0.42"], 9: ["n_jobs=1"]}, **keys)
    assert (
        [event.n_trials for event in sweep.state.steerings] == [len(sweep.trials)] * 2 == [16] * 2
    )


def test_the_page_adds_to_the_budget_and_never_lowers_it(tmp_path):
    requests = {1: 5, 2: ["where=0.32 < x < 0.42"], 3: 2, 4: ["where=[]"]}
    sweep = Steered(tmp_path, requests, x=GRID, sampler="grid", n_trials=15)
    assert "no more points" in sweep.refusals[0] and len(sweep.trials) == 20


def test_an_enqueued_point_that_a_condition_rules_out_is_named(tmp_path):
    requests = {1: ["enqueue=[{x:0.8},{x:0.85},{x:0.9},{x:0.95}]"], 2: ["where=x < 0.52"]}
    sweep = Steered(tmp_path, requests, n_trials=30, n_jobs=1)
    assert "won't run: " in sweep.state.steerings[1].notes[-1]
    assert "x=0.95" in sweep.state.steerings[1].notes[-1]


def test_a_search_with_no_point_left_ends_and_the_others_go_on(tmp_path):
    sweep = Steered(tmp_path, {1: ["where=model == 'a'"]}, for_each=["model"], n_trials=8)
    models = [trial.params["model"] for trial in sweep.trials]
    assert models.count("a") == 8 and 0 < models.count("b") < 4
    assert "end early, with fewer points than planned: model=b" in sweep.state.steerings[0].notes[0]


@pytest.mark.parametrize("kill", [None, "steered"])
def test_a_lower_n_trials_withdraws_the_points_that_were_drawn_early(tmp_path, kill):
    sweep = Steered(tmp_path, {1: ["n_trials=3"]}, for_each=["model"], n_trials=8, kill=kill)
    assert len(sweep.found("created")) == 16
    assert sorted(trial.params["model"] for trial in sweep.trials) == list("aaabbb")


def test_fewer_jobs_interrupt_no_trial_and_more_start_at_once(tmp_path):
    sweep = Steered(tmp_path, {1: ["n_jobs=1"], 6: ["n_jobs=null"]}, n_trials=12)
    assert not sweep.found("stopped")
    lowered, raised = sweep.state.steerings
    running, seen = 0, {}
    for event in sweep.events:
        running += {"started": 1, "ended": -1}.get(event.kind, 0)
        if event.kind == "started":
            seen[event.time] = running
    assert {n for time, n in seen.items() if lowered.time + 1 < time < raised.time} == {1}
    assert max(n for time, n in seen.items() if raised.time <= time < raised.time + 1) == 3


def test_a_time_budget_counts_from_the_launch_and_one_that_is_spent_is_refused(tmp_path):
    requests = {1: ["time_budget=2"], 2: ["time_budget=40"]}
    sweep = Steered(tmp_path, requests, n_trials=20, time_budget=20)
    assert "counts from the start of this launch" in sweep.refusals[0]
    assert sweep.found("halting")[0].time - EPOCH == pytest.approx(40, abs=0.5)


def test_an_enqueued_point_is_the_next_also_where_the_budget_is_spent(tmp_path):
    sweep = Steered(tmp_path, {1: ["enqueue=[{x:0.4}]"]}, n_trials=4)
    assert [trial.params["x"] for trial in sweep.drawn_after()] == [0.4]
    assert len(sweep.trials) == 5


def test_the_best_of_all_points_is_repeated_although_the_repeats_had_begun(tmp_path):
    keys = {"n_trials": 3, "repeats": 4, "repeat_top": 1, "n_jobs": 1}
    sweep = Steered(tmp_path, {4: ["n_trials=12"]}, **keys)
    searched = [trial for trial in sweep.trials if trial.repeat_of is None]
    best = min(searched, key=lambda trial: trial.values)
    assert len(searched) == 12 and best.number > 3
    assert sum(trial.repeat_of == best.number for trial in sweep.trials) == 4


@pytest.mark.parametrize("kill", [None, "steered"])
def test_a_pruned_trial_is_finished(tmp_path, kill):
    (tmp_path / "plain").mkdir()
    plain = Steered(tmp_path / "plain", {}, n_trials=12, scheduler=ASHA)
    pruned = next(event.trial for event in plain.found("ended") if event.status == "pruned")
    sweep = Steered(tmp_path, {8: [str(pruned)]}, n_trials=12, scheduler=ASHA, kill=kill)
    assert (sweep.trials[pruned].status, sweep.trials[pruned].steps) == ("completed", 9)


def test_an_extension_keeps_the_condition(tmp_path):
    keys = {"for_each": ["model"], "n_trials": 6, "changes": ["extend models"]}
    sweep = Steered(tmp_path, {1: ["where=x < 0.52"]}, **keys)
    added = [trial.params["x"] for trial in sweep.trials if trial.params["model"] == "c"]
    assert len(added) == 6 and max(added) < 0.52


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["n_trials=0"], "n_trials is 0"),
        (["n_trials=3,4"], "several values"),
        (["n_trials=${oc.env:HOME}"], "'${oc.env:HOME}'"),
        (["time_budget=soon"], "time_budget is 'soon'"),
        (["repeats=3"], "can't be steered"),
        (["where=x > 2"], "No point was found"),
        (["where=[x > 0.5]"], "always true"),
        (["where=x > 0.5, x < 0.9"], "always true"),
        (["where=x"], "compares nothing"),
        (["where=model != 'aa'"], "model is never 'aa'"),
        (["n_trials=+10"], "the new total"),
        (["where=z < 1"], "no key 'z'"),
        (["where=model < 1"], "can't be computed"),
        (["enqueue=[{x:7}]"], "outside the values"),
        (["enqueue=[{y:1}]"], "not swept"),
        (["where=x < 0.5", "enqueue=[{x:0.9}]"], "meets each when and where"),
        (["n_trials=9", "77"], "no trial '77'"),
    ],
)
def test_a_bad_change_is_refused_whole(tmp_path, words, why):
    sweep = Steered(tmp_path, {1: words}, n_trials=5)
    assert why in sweep.refusals[0]
    assert not sweep.state.steerings and len(sweep.trials) == 5
