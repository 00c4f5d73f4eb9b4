"""What the loop decides, in simulated time."""

import math
from dataclasses import replace
from itertools import pairwise

import pytest

from hetero.engine.backend import Messages, NodeDown
from hetero.worker.messages import Recorded, StepReport
from simulation.world import EPOCH, Faults
from tests.engine.rig import Descent, Sweep

BOHB = "ray.tune.schedulers.HyperBandForBOHB"
PBT = {"name": "pbt", "max_t": 20, "perturbation_interval": 4, "quantile_fraction": 0.5}


def test_a_hung_save_under_pbt_times_its_own_trial_out_and_delays_no_other(tmp_path):
    class Hanging(Descent):
        def metrics(self, trial, point, step):
            self.save_seconds = math.inf if trial == 0 and step >= 8 else 0
            return {"loss": trial + 1 / step}

        def seconds(self, trial, step, placement):
            return 1 + trial / 10

    keys = {"scheduler": PBT, "trial_timeout": 100, "keep_checkpoints": 0}
    sweep = Sweep(tmp_path, Hanging(), 4, cards=(4,), **keys).run()
    assert sweep.statuses == ["timed_out"] + ["completed"] * 3
    *others, hung = sweep.found("ended")
    assert hung.time - EPOCH == pytest.approx(102) and others[-1].time - EPOCH < 50


def test_waiting_for_a_suspended_driver_is_not_running_time(tmp_path):
    sweep = Sweep(tmp_path, Descent(), 4, trial_timeout=60)
    sweep.world.after(5, lambda: sweep.backend.suspend_driver(70))
    assert sweep.run().statuses == ["completed"] * 4
    assert [trial.seconds for trial in sweep.trials] == pytest.approx([21] * 4)


def test_a_trial_that_ends_while_the_driver_is_suspended_keeps_its_own_time(tmp_path):
    sweep = Sweep(tmp_path, Descent(saves=False), 1, trial_timeout=60)
    sweep.world.after(5, lambda: sweep.backend.suspend_driver(700))
    assert sweep.run().statuses == ["completed"] and sweep.trials[0].seconds == pytest.approx(21)


# With the latency, a clone can come between the end of a wait and the next report.
@pytest.mark.parametrize(("save", "faults"), [(2.5, Faults()), (0.5, Faults(latency=0.3))])
@pytest.mark.parametrize("moment", range(4, 13))
def test_a_wait_in_a_report_that_a_clone_makes_void_is_not_running_time(
    tmp_path, moment, save, faults
):
    class Slow(Descent):
        save_seconds = save

    sweep = Sweep(tmp_path, Slow(), 4, cards=(4,), faults=faults, scheduler=PBT, trial_timeout=400)
    sweep.world.after(moment, lambda: sweep.backend.suspend_driver(500))
    assert sweep.run().statuses == ["completed"] * 4 and sweep.found("cloned")
    assert max(trial.seconds for trial in sweep.trials) < 200


def test_a_wait_that_a_lost_rank_never_tells_of_is_not_running_time(tmp_path):
    sweep = Sweep(tmp_path, Descent(), 1, cards=(1, 1), trial_timeout=60)
    sweep.world.after(5, lambda: sweep.backend.suspend_driver(500))
    sweep.world.after(400, lambda: sweep.backend.vanish("m0"))
    assert sweep.run().statuses == ["completed"] and sweep.trials[0].seconds < 30
    assert [event.why for event in sweep.found("stopped")] == ["lost"]


def test_a_frozen_node_times_its_trial_out_and_the_others_go_on_elsewhere(tmp_path):
    sweep = Sweep(tmp_path, Descent(), 4, cards=(1, 1), trial_timeout=30)
    sweep.world.after(5, lambda: sweep.backend.freeze("m0", 10_000))
    assert sweep.run().statuses == ["timed_out"] + ["completed"] * 3
    assert sweep.world.time - EPOCH == pytest.approx(63)


@pytest.mark.parametrize(("signals", "seconds"), [(1, 25), (2, 2)])
def test_ctrl_c_is_answered_although_a_node_is_frozen(tmp_path, signals, seconds):
    sweep = Sweep(tmp_path, Descent(), 2, cards=(1, 1))
    sweep.world.after(5, lambda: sweep.backend.freeze("m0", 10_000))
    for _ in range(signals):
        sweep.world.after(6, sweep.interrupt)
    assert sweep.run().statuses == [None, None] and not sweep.backend.holdings
    assert sweep.world.time - EPOCH == pytest.approx(6 + seconds)


@pytest.mark.parametrize(
    "scheduler",
    ["median", {"_target_": "ray.tune.schedulers.MedianStoppingRule", "grace_period": 1}],
)
def test_the_median_rule_needs_no_checkpoints(tmp_path, scheduler):
    keys = {"sampler": "grid", "scheduler": scheduler, "x": "range(6)"}
    sweep = Sweep(tmp_path, Descent(6, saves=False), 6, **keys).run()
    assert sweep.statuses == ["completed"] * 3 + ["pruned"] * 3 and not sweep.found("stopped")


def test_a_resource_changing_scheduler_runs_its_trials_at_the_size_that_they_have(tmp_path):
    scheduler = {"_target_": "ray.tune.schedulers.ResourceChangingScheduler"}
    sweep = Sweep(tmp_path, Descent(3), 3, scheduler=scheduler).run()
    assert sweep.statuses == ["completed"] * 3 and not sweep.found("stopped")


def test_pbt_follows_the_sweeps_seed(tmp_path):
    def clones(name, seed):
        keys = {"sampler": {"name": "random", "seed": 0}, "seed": seed, "scheduler": PBT}
        sweep = Sweep(tmp_path / name, Descent(), 4, **keys).run()
        return [(event.trial, event.donor, event.point) for event in sweep.found("cloned")]

    assert clones("one", 0) == clones("two", 0) != clones("three", 1) != []


def test_a_clone_waits_for_its_donors_slow_save(tmp_path):
    class Slow(Descent):
        save_seconds = 2.5

    sweep = Sweep(tmp_path, Slow(), 4, cards=(4,), scheduler=PBT, keep_checkpoints=0).run()
    saved = {(event.trial, event.step): event.time for event in sweep.found("saved")}
    assert sweep.found("cloned") and sweep.statuses == ["completed"] * 4
    assert all(clone.time >= saved[clone.donor, clone.step] for clone in sweep.found("cloned"))


def test_bohb_halves_its_bracket_and_tells_its_searcher_of_pauses(tmp_path, monkeypatch):
    told = []
    for hook in ("on_pause", "on_unpause"):
        note = lambda searcher, trial, hook=hook: told.append((hook, trial))  # noqa: E731
        monkeypatch.setattr(f"hetero.search.samplers.ListedSearcher.{hook}", note, raising=False)
    keys = {"sampler": "grid", "x": "range(9)", "scheduler": {"_target_": BOHB, "max_t": 9}}
    sweep = Sweep(tmp_path, Descent(9), 9, **keys).run()
    assert [trial.steps for trial in sweep.trials] == [9, 3, 3] + [1] * 6
    assert sweep.statuses == ["completed"] + ["pruned"] * 8
    assert {("on_pause", "0"), ("on_unpause", "0")} <= set(told)


def test_a_hyperband_round_that_ends_with_a_failure_is_still_halved(tmp_path):
    class Failing(Descent):
        def seconds(self, trial, step, placement):
            return 30 if (trial, step) == (10, 3) else 1

        def error(self, trial, step, placement):
            return "ValueError" if (trial, step) == (10, 3) else None

    keys = {"sampler": "grid", "x": "range(17)", "scheduler": {"name": "hyperband", "max_t": 9}}
    sweep = Sweep(tmp_path, Failing(9), 17, **keys).run()
    assert sweep.statuses[8:11] == ["completed", "pruned", "failed"]


def test_several_searches_take_turns_and_are_each_judged_alone(tmp_path):
    class Unlike(Descent):
        def metrics(self, trial, point, step):
            return {"loss": point["x"] + 100 * (trial % 2)}

    keys = {"sampler": "grid", "x": "range(3)", "scheduler": {"name": "asha", "max_t": 9}}
    sweep = Sweep(tmp_path, Unlike(9), [3, 3], **keys).run()
    assert all(one.search != two.search for one, two in pairwise(sweep.trials))
    assert sweep.statuses == ["completed"] * 2 + ["pruned"] * 4


def test_a_sampler_that_learns_does_not_wait_for_ever_when_every_node_is_gone(tmp_path):
    class Last(Descent):
        def metrics(self, trial, point, step):
            if step == 20:
                sweep.backend.announce((None, NodeDown(sweep.world.nodes["m0"])))
            return super().metrics(trial, point, step)

    sweep = Sweep(tmp_path, Last(), 3, cards=(1,), sampler="tpe")
    assert sweep.run().launch.shutdown.reason == "nodes_lost"
    assert sweep.statuses == ["completed", None]


def test_a_trial_that_is_interrupted_before_its_first_report_saves_there(tmp_path):
    class Slow(Descent):
        save_seconds = 10

    sweep = Sweep(tmp_path, Slow(), 1, keep_checkpoints=0)
    sweep.world.after(1.5, sweep.interrupt)
    assert [(event.why, event.step) for event in sweep.run().found("stopped")] == [
        ("interrupted", 1)
    ]


def test_the_loop_never_waits_with_a_decision_left_to_obey(tmp_path):
    keys = {"sampler": "grid", "x": "range(9)", "scheduler": {"name": "hyperband", "max_t": 9}}
    sweep = Sweep(tmp_path, Descent(9), 9, **keys)
    pending = []
    sweep.backend.before_poll = lambda: pending.extend(sweep.launch.loop.trials.decisions)
    assert "pruned" in sweep.run().statuses and not pending


def test_a_prune_is_obeyed_before_the_next_report_of_the_same_batch(tmp_path):
    keys = {"sampler": "grid", "x": "range(3)", "scheduler": {"name": "asha", "max_t": 9}}
    sweep = Sweep(tmp_path, Descent(9), 3, cards=(1,), **keys)
    poll = sweep.backend.poll

    def with_one_more_report(seconds):
        events = poll(seconds)
        for at, event in enumerate(events):
            if isinstance(event, Messages) and event.trial == 2:
                reports = [each for each in event.messages if isinstance(each, StepReport)]
                more = [replace(report, step=report.step + 1) for report in reports]
                events[at] = Messages(2, [*event.messages, *more])
        return events

    sweep.backend.poll = with_one_more_report
    last = sweep.run().trials[2]
    assert (last.status, last.steps) == ("pruned", 1)


def test_a_task_that_begins_again_is_not_told_that_its_old_steps_are_recorded(tmp_path):
    class Restarted(Descent):
        def worker_counts(self, trial):
            return (1,)  # a message before the first report

        def error(self, trial, step, placement):
            return "OSError" if step == 6 and len(sweep.found("started")) == 1 else None

    faults = Faults(ignored_checkpoint=1)
    sweep = Sweep(tmp_path, Restarted(8), 1, faults=faults, retries=1, checkpoint_every=0)
    told, tell = [], sweep.backend.tell
    sweep.backend.tell = lambda trial, order: told.append(order) or tell(trial, order)
    assert [event.ignored for event in sweep.run().found("began_again")] == [5]
    steps = [order.step for order in told if isinstance(order, Recorded)]
    assert steps == [*range(1, 6), *range(1, 9)]
