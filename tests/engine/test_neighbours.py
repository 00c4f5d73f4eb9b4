"""Sweeps that share a machine, in simulated time. `SharedMachines` fails any that overfills it."""

from dataclasses import replace
from functools import partial

import pytest

from hetero.config.cluster import Group, Request
from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.searches import plan_searches
from hetero.engine.options import LoopOptions
from hetero.placement.tenants.tenancy import PATIENCE_SECONDS
from hetero.search.building import build_search
from simulation.launch import AtOnce, SimulatedJobs, SimulatedLaunch
from simulation.scenario import machine
from simulation.tenants import SharedMachines
from simulation.together import run_together
from simulation.world import EPOCH, Faults, World
from tests.cards.lab import GIB, Work

ANN, BOB, CAT = 60_001, 60_002, 60_003
HALVES = [Group("A", gpu=0.5)]


class Killed(BaseException):
    pass


class Sweep:
    """Its trials take `seconds` in steps of 5, and 1 s to start."""

    def __init__(self, lab, user, at, trials, seconds, saves, groups, request, keys):
        self.at = at
        task = Work(steps=seconds // 5, step_seconds=5)
        task.saves = lambda trial, step: saves
        settings = read_settings({"n_trials": trials, "sampler": "random", **keys})
        plans = plan_searches(read_space({"x": "interval(0,1)"}, []), settings)
        self.world = World(lab.nodes, task, Faults(other_card=1))
        folder = lab.folder / str(len(lab.sweeps))
        folder.mkdir()
        self.launch = SimulatedLaunch(
            self.world,
            groups,
            [build_search(settings, plan, AtOnce()) for plan in plans],
            SimulatedJobs(folder, lambda trial: request),
            LoopOptions((request,), settings, rethink_seconds=2),
            shared=lab.shared,
            user=user,
        )
        self.events = []
        self.launch.recorder.observers.append(self.events.append)

    def run(self):
        try:
            self.launch.open().run()
        except Killed:
            return
        finally:
            self.launch.recorder.close()
            self.end = self.world.time - EPOCH
        trials = self.launch.recorder.state.trials.values()
        assert {trial.status for trial in trials} == {"completed"}
        assert len(self.found("reported")) == sum(trial.steps for trial in trials)

    def kill(self, seconds):
        def die():
            raise Killed

        def strike():
            self.launch.backend.before_poll = die
            self.launch.backend.wake()

        self.world.after(seconds, strike)

    def freeze(self, seconds, how_long):
        self.world.after(seconds, partial(self.launch.backend.suspend_driver, how_long))

    def found(self, kind):
        return [event for event in self.events if event.kind == kind]

    @property
    def starts(self):
        return [event.time - EPOCH for event in self.found("started")]

    @property
    def made_room(self):
        return [e.time - EPOCH for e in self.found("moving") if "makes room" in e.reason]

    def running_at(self, seconds):
        kinds = [event.kind for event in self.events if event.time <= EPOCH + seconds]
        return kinds.count("started") - kinds.count("stopped") - kinds.count("ended")


class Lab:
    """One machine with 8 cores, and cards of 4 GiB."""

    def __init__(self, folder, cards=4, machines=1):
        self.folder, self.shared, self.sweeps = folder, SharedMachines(), []
        self.nodes = [replace(machine(f"m{i}", "A", cards), shared=True) for i in range(machines)]

    def sweep(
        self, user, at=0, trials=40, seconds=20, saves=True, groups=None, request=None, **keys
    ):
        groups = groups or [Group("A", gpu=1)]
        request = request or Request()
        self.sweeps.append(Sweep(self, user, at, trials, seconds, saves, groups, request, keys))
        return self.sweeps[-1]

    def run(self):
        run_together([(sweep.world, sweep.at, sweep.run) for sweep in self.sweeps])


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def test_a_sweep_that_is_alone_uses_everything_and_tells_of_nobody(lab):
    alone = lab.sweep(ANN)
    lab.run()
    assert alone.end == pytest.approx(10 * 21, abs=1) and not alone.found("shared")


@pytest.mark.parametrize("cards", [1, 3, 4])
@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_two_equal_sweeps_end_together_and_no_later_than_in_turn(tmp_path, cards, sampler):
    lab = Lab(tmp_path, cards)
    sweeps = [lab.sweep(user, trials=12, sampler=sampler) for user in (ANN, BOB)]
    lab.run()
    first, last = sorted(sweep.end for sweep in sweeps)
    assert last <= 1.01 * 2 * 12 / cards * 21 and last - first <= 2 * 21
    assert not any(sweep.made_room for sweep in sweeps)


def test_a_later_sweep_gets_the_next_slots_that_free_and_the_first_gets_them_back(lab):
    first, later = lab.sweep(ANN), lab.sweep(BOB, at=30, trials=6)
    lab.run()
    assert later.starts[:2] == pytest.approx([42, 42], abs=0.5)
    assert [first.running_at(time) for time in (35, 50, 90, 120)] == [4, 2, 2, 4]
    assert [hold.outside for hold in later.found("held")] == [True]
    [ann] = later.found("shared")[0].sweeps
    assert (ann["user"], ann["cards"], ann["cores"]) == ("user 60001", dict.fromkeys("0123", 1), 4)
    assert first.found("shared")[-1].sweeps == ()


def test_users_share_first_and_then_a_users_sweeps(lab):
    sweeps = [lab.sweep(ANN), lab.sweep(ANN, at=5), lab.sweep(BOB, at=10)]
    lab.run()
    assert [sweep.running_at(100) for sweep in sweeps] == [1, 1, 2]


@pytest.mark.parametrize("keys", [{"trials": 1, "seconds": 400}, {"n_jobs": 1}])
def test_what_a_neighbour_doesnt_wait_for_is_used(lab, keys):
    many, one = lab.sweep(ANN), lab.sweep(BOB, at=5, **keys)
    lab.run()
    assert {(many.running_at(time), one.running_at(time)) for time in (50, 95, 150)} == {(3, 1)}


def test_a_sweep_of_one_trial_at_a_time_keeps_its_slot_between_them(lab):
    one, _ = lab.sweep(ANN, trials=10, n_jobs=1), lab.sweep(BOB, at=1, seconds=100, trials=12)
    lab.run()
    assert one.end == pytest.approx(10 * 21, abs=1)


@pytest.mark.parametrize("move", [True, False])
def test_if_no_slot_frees_trials_that_save_make_room_up_to_an_even_share(lab, move):
    first = lab.sweep(ANN, trials=4, seconds=600, move=move)
    later = lab.sweep(BOB, at=100, trials=4, seconds=150)
    lab.run()
    assert later.starts[:2] == pytest.approx([100 + PATIENCE_SECONDS] * 2, abs=12)
    assert len(first.made_room) == 2 and not later.made_room
    assert first.found("moving")[0].reason.startswith("it makes room for a sweep of user 60002,")


def test_a_trial_that_cant_save_runs_to_its_end(lab):
    first, later = (
        lab.sweep(ANN, trials=4, seconds=900, saves=False),
        lab.sweep(BOB, at=9, trials=1),
    )
    lab.run()
    assert later.starts == pytest.approx([901], abs=1) and len(first.starts) == 4


def test_an_uneven_split_stands(tmp_path):
    lab = Lab(tmp_path, cards=3)
    first, later = (lab.sweep(user, at, 3, 600) for user, at in ((ANN, 0), (BOB, 9)))
    lab.run()
    assert len(first.made_room) == 1 and not later.made_room


def test_on_one_card_long_trials_take_turns_at_little_cost(tmp_path):
    lab = Lab(tmp_path, cards=1)
    sweeps = [lab.sweep(user, at, 1, 1500) for user, at in ((ANN, 0), (BOB, 9))]
    for sweep in sweeps:
        sweep.world.task.start_seconds = 30
    lab.run()
    assert sweeps[1].starts[0] < 9 + PATIENCE_SECONDS + 12
    assert max(sweep.end for sweep in sweeps) < 1.1 * 2 * 1530


def test_a_users_second_sweep_gets_its_room_from_the_first_and_not_from_others(tmp_path):
    lab = Lab(tmp_path, cards=2)
    bob, ann = (lab.sweep(user, trials=1, seconds=600) for user in (BOB, ANN))
    second = lab.sweep(ANN, at=9, trials=1)
    lab.run()
    assert len(ann.made_room) == 1 and not bob.made_room and second.end < 200
    assert "another sweep of yours" in ann.found("moving")[0].reason


def test_a_grown_trial_makes_room_and_goes_on_smaller(lab):
    first = lab.sweep(ANN, trials=1, seconds=3000, request=Request(max_workers=4))
    first.world.task.seconds = lambda trial, step, placement: 5 / len(placement.slots)
    later = lab.sweep(BOB, at=100, trials=2, seconds=200)
    lab.run()
    sizes = [len(event.workers) for event in first.found("started")]
    assert sizes[:4] == [1, 2, 4, 1] and sizes[-1] == 4 and later.end < 450


def test_small_trials_dont_starve_a_neighbours_large_one(lab):
    small = lab.sweep(ANN, trials=100, saves=False)
    small.world.task.length = lambda trial: 3 + trial % 4
    large = lab.sweep(BOB, at=50, trials=1, request=Request(workers=4))
    lab.run()
    assert large.starts[0] < 50 + 32


def test_after_a_large_trial_small_ones_get_all_of_their_turn(lab):
    small = lab.sweep(ANN, trials=8, seconds=100, saves=False)
    large = lab.sweep(BOB, at=9, trials=2, request=Request(workers=4))
    lab.run()
    assert small.running_at(150) == 4 and large.end == pytest.approx(2 * (101 + 21), abs=1)


def test_a_trial_over_two_machines_gets_both(tmp_path):
    lab = Lab(tmp_path, cards=1, machines=2)
    sweeps = [lab.sweep(user, trials=5, request=Request(workers=2)) for user in (ANN, BOB)]
    lab.run()
    assert max(sweep.end for sweep in sweeps) < 10 * 21 + 30


@pytest.mark.parametrize(
    ("first", "later", "at_once"),
    [
        ({"groups": HALVES, "n_jobs": 1}, {"groups": HALVES}, 1),
        (
            {"request": Request(gpu_memory=GIB), "n_jobs": 1},
            {"request": Request(gpu_memory=GIB)},
            3,
        ),
        ({"request": Request(gpu_memory=3 * GIB)}, {"request": Request(gpu_memory=2 * GIB)}, 0),
        ({"groups": [Group("cpu", cpu=5)]}, {"groups": [Group("cpu")]}, 3),
        ({"groups": [Group("cpu", cpu=5)]}, {"groups": [Group("A", cpu=4, gpu=1)]}, 0),
        (
            {"groups": HALVES, "n_jobs": 1, "cluster": {"busy_cards": "avoid"}},
            {"groups": HALVES},
            0,
        ),
        (
            {"groups": HALVES, "n_jobs": 1},
            {"groups": HALVES, "cluster": {"busy_cards": "avoid"}},
            0,
        ),
    ],
)
def test_a_card_its_memory_and_the_cores_are_divided(tmp_path, first, later, at_once):
    lab = Lab(tmp_path, cards=1)
    lab.sweep(ANN, trials=1, seconds=60, **first)
    second = lab.sweep(BOB, at=5, trials=8, **later)
    lab.run()
    assert second.running_at(15) == at_once


def test_a_killed_sweeps_share_is_freed_at_once(lab):
    lab.sweep(ANN, seconds=1000, saves=False).kill(50)
    later = lab.sweep(BOB, at=9, trials=4)
    lab.run()
    assert later.starts == pytest.approx([50] * 4, abs=0.5)


def test_a_frozen_sweep_keeps_only_what_its_live_trials_hold(lab):
    frozen = lab.sweep(ANN, trials=8, seconds=60)
    frozen.world.task.reports = False
    frozen.world.task.length = lambda trial: 60 if trial == 0 else 6
    frozen.freeze(10, 1000)
    frozen.run = lambda: frozen.launch.open().run()
    later = lab.sweep(BOB, at=5, trials=200)
    lab.run()
    assert [later.running_at(time) for time in (20, 45, 290, 330)] == [0, 3, 3, 4]
    assert [event.sweeps[0]["frozen"] for event in later.found("shared")[:2]] == [False, True]
    assert len(frozen.found("ended")) == 8 and frozen.running_at(1040) == 2


def test_a_sweep_that_doesnt_take_its_turn_is_passed_over(lab):
    honest, idle = lab.sweep(ANN, trials=40), lab.sweep(BOB, at=5, trials=4)
    idle.launch.backend.reserve = lambda *_: None
    idle.launch.backend.release = lambda trial: None
    idle.kill(400)
    lab.run()
    assert honest.running_at(30) < 4 == honest.running_at(60) == honest.running_at(200)
