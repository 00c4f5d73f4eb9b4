import json
import math
import random

import pytest

from hetero.config.cluster import Request
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.estimates.forecasts import estimate_makespan
from hetero.placement.estimates.lengths import Curve, Lengths, Standings
from hetero.placement.estimates.speeds import FeatureEncoder, Shape, Speeds, Timings
from hetero.placement.policy import Policy, Waiting
from hetero.record.events import Launched
from hetero.record.trial import Objective
from tests.placement.rig import FAST, SLOW, Job, fast_and_slow, node


def speeds(policy):
    return {
        row["group"]: row["seconds_per_step"] for row in policy.measurements() if "group" in row
    }


def test_step_times_and_the_restart_are_told_apart():
    rig = fast_and_slow(restart=7).add(Job(6), Job(30)).run()
    assert json.loads(json.dumps(rig.policy.measurements())) == [
        {"group": "fast", "workers": 1, "cpu": 1, "seconds_per_step": 10, "samples": 32},
        {
            "group": "slow",
            "workers": 1,
            "cpu": 1,
            "seconds_per_step": pytest.approx(50, 0.02),
            "samples": 1,
        },
        {"restart_seconds": 7},
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "params",
    [lambda cost: {"model": f"m{cost}"}, lambda cost: {"width": 64 * cost}],
    ids=["named", "numbered"],
)
def test_a_slow_model_is_not_mistaken_for_a_slow_group(params, seed):
    rng = random.Random(seed)

    def seconds(job, group, workers):
        cost = 10 if job.params == params(10) else 1
        return cost * (2 if group.name == "slow" else 1) * rng.lognormvariate(0, 0.2)

    # The fast cards get nearly all of the heavy trials, so that their steps take longer.
    rig = fast_and_slow(2, seconds=seconds, restart=0.1)
    for cost, group in [(10, "fast")] * 6 + [(1, "slow")] * 6 + [(1, "fast")] * 2:
        rig.add(Job(12, Request(groups=(group,)), params(cost)))
    measured = speeds(rig.run().policy)
    assert measured["slow"] / measured["fast"] == pytest.approx(2, rel=0.25)
    assert rig.add(Job(12, params=params(10))).run().path(14) == ["fast"]


def test_a_cost_that_no_parameter_tells_sends_no_trial_to_the_slower_group():
    rng = random.Random(0)

    def seconds(job, group, workers):
        cost = 10 if job.steps == 21 else 1
        return cost * (3 if group.name == "slow" else 1) * rng.lognormvariate(0, 0.2)

    rig = fast_and_slow(2, seconds=seconds, restart=0.1)
    rig.add(*(Job(rng.choice((20, 21))) for _ in range(24))).run()
    # Only the fast side of a swap goes there, to make room.
    groups = {(m["group"], m["reason"].startswith("it leaves its")) for m in rig.found("moving")}
    assert groups == {("fast", False), ("slow", True)}


def test_a_replayed_journal_brings_the_speeds_back():
    rig = fast_and_slow(groups=(SLOW, FAST)).add(Job(5), Job(5)).run()
    resumed = Policy(rig.ledger.emptied())
    for event in [*rig.events, Launched(time=2e6)]:
        resumed.observe(event)
    assert speeds(resumed) == pytest.approx(speeds(rig.policy), rel=0.02)
    assert resumed.decide([Waiting(2, Request())], now=2e6).placement.group.name == "fast"


def test_a_journal_may_name_groups_and_nodes_that_are_gone():
    rig = fast_and_slow().add(Job(5), Job(9)).run()
    resumed = Policy(Ledger([node("slow", 1)], [SLOW]))
    for event in rig.events:
        resumed.observe(event)
    assert resumed.decide([Waiting(2, Request())], now=2e6).placement.group.name == "slow"


def test_odd_parameters_and_steps_without_duration_do_no_harm():
    odd = [0, -3, float("nan"), float("inf"), 10**400, None, True, [1], {"a": 1}, "x"]
    rig = fast_and_slow(seconds=lambda *_: 0, restart=0)
    rig.add(*(Job(3, params={"p": value}) for value in odd)).run()
    assert not rig.found("moving")
    assert json.dumps(rig.policy.measurements(), allow_nan=False)


def test_the_steps_left_allow_for_pruning():
    lengths = Lengths(max_t=30, rungs=(10,))
    for _ in range(5):
        lengths.stopped(10)
    lengths.passed(10)
    assert lengths.left(4, 30) == 6 + 20 / 4
    assert lengths.left(10, 30) == 20


def test_a_trial_that_will_probably_be_pruned_is_likely_to_reach_only_the_rung():
    lengths = Lengths(max_t=30, rungs=(10,))
    assert lengths.left(4, 30, ((10, 0.25),)) == 6 + 20 / 4
    assert lengths.likely_left(4, 30, ((10, 0.25),)) == 6
    assert lengths.likely_left(4, 30, ((10, 0.75),)) == 26


def chances_after(standings, loss, steps, **curve):
    curve = Curve(**curve)
    for step in steps:
        standings.add(curve, step, {"loss": loss})
    return dict(standings.chances(curve, steps[-1]))


def nine_pruned_at_the_first_rung():
    standings = Standings((3, 9, 27), Objective(("loss",)))
    for loss in range(1, 10):
        chances_after(standings, loss, (1, 2, 3))
    return standings


def test_the_chance_at_a_rung_goes_by_the_rank_among_those_that_reach_it():
    best, third, worst = (
        chances_after(nine_pruned_at_the_first_rung(), loss, (1, 2)) for loss in (0, 3.5, 10)
    )
    assert worst[3] < 0.01 < 0.3 < third[3] < 0.7 < 0.99 < best[3]
    assert best[9] == 1


def test_other_searches_are_no_rivals_and_a_repeat_is_never_pruned():
    standings = nine_pruned_at_the_first_rung()
    assert chances_after(standings, 10, (1, 2), search=1)[3] == 1
    assert chances_after(standings, 10, (1, 2), is_judged=False)[3] == 1


@pytest.mark.parametrize("loss", [math.nan, math.inf, None, "low"])
def test_a_report_without_a_finite_loss_gives_no_rank(loss):
    assert chances_after(nine_pruned_at_the_first_rung(), loss, (1, 2)) == {}


def test_trials_are_ranked_that_report_rarely_and_go_back():
    standings = Standings((3, 9, 27), Objective(("loss",)))
    for loss in range(5):
        chances_after(standings, loss, (5, 10))
    assert chances_after(standings, 9, (5, 1))[3] < 0.1


@pytest.mark.parametrize("ratio", [0.5, 0.9])
def test_a_doubling_is_expected_to_pay_as_the_one_before_it_did(ratio):
    one, two, four = (Shape("fast", workers, 1) for workers in (1, 2, 4))
    speeds = Speeds(FeatureEncoder(Ledger([node("fast", 4)], [FAST])))
    trial = Timings()
    for _ in range(8):
        speeds.add(trial, one, 1)
        speeds.add(trial, two, ratio)
    assert math.exp(speeds.ratio(trial, four, two).mean) == pytest.approx(ratio, rel=0.04)


def test_a_length_is_the_total_else_max_t_else_that_of_completed_trials():
    assert Lengths(81, ()).full(5, total=20) == 20
    assert Lengths(81, ()).full(5, total=None) == 81
    lengths = Lengths(None, ())
    assert lengths.full(0, total=None) is None
    for steps in (8, 12, 90):
        lengths.completed(steps)
    assert lengths.full(5, total=None) == 12


def test_a_makespan_is_estimated_from_an_earlier_sweeps_rows():
    ledger = Ledger([node("fast", 2), node("slow", 2)], [SLOW, FAST])
    rows = [
        {"group": "fast", "workers": 1, "cpu": 1, "seconds_per_step": 1, "samples": 9},
        {"group": "fast", "workers": 2, "cpu": 1, "seconds_per_step": 0.6, "samples": 9},
        {"group": "slow", "workers": 1, "cpu": 1, "seconds_per_step": 3, "samples": 9},
        {"restart_seconds": 2},
    ]
    assert estimate_makespan(ledger, Request(), 8, 10, rows) == 36
    assert estimate_makespan(ledger, Request(), 2, 10, rows) == 12
    assert estimate_makespan(ledger, Request(2), 8, 10, rows) == 64
    assert estimate_makespan(ledger, Request(4), 8, 10, rows) is None
    assert estimate_makespan(ledger, Request(), 8, 10, []) is None
