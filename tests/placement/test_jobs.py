"""Groups whose nodes are SLURM jobs, in simulated time."""

import math
from unittest.mock import Mock

import pytest

from hetero.config.cluster import Group, Request
from hetero.config.slurm import Slurm
from hetero.record.trial import Objective
from simulation.world import EPOCH, Faults
from tests.placement.rig import Job, Rig


def jobs_of(name, jobs=2, cards=1, time=10_000):
    return Group(
        name, gpu=1, slurm=Slurm(partition=name, cpus=8, cards=cards, jobs=jobs, time=time)
    )


def on_slurm(*groups, waits=None, faults=None, **options):
    rig = Rig([], groups, **options)
    rig.world.faults = faults or Faults()
    rig.world.queue_seconds = lambda group: (waits or {}).get(group, 1)
    return rig


def states(rig, group=None):
    found = [event for event in rig.events if event.kind == "job" and group in (None, event.group)]
    return [(event.state, event.reason) for event in found]


def submitted(rig, group=None):
    return states(rig, group).count(("pending", ""))


@pytest.mark.parametrize(("trials", "jobs"), [(1, 1), (3, 2), (40, 3)])
def test_no_more_jobs_are_asked_for_than_the_trials_fill(trials, jobs):
    rig = on_slurm(jobs_of("fast", jobs=3, cards=2)).add(*[Job(10)] * trials).run()
    assert submitted(rig) == jobs and len(rig.found("ended")) == trials


def test_n_jobs_caps_the_jobs_too():
    assert submitted(on_slurm(jobs_of("fast", jobs=3), n_jobs=1).add(*[Job(5)] * 4).run()) == 1


def test_a_trial_starts_on_the_first_job_and_moves_when_a_faster_one_comes():
    groups, objective = (jobs_of("fast"), jobs_of("slow")), Objective(("loss",))
    rig = on_slurm(*groups, waits={"fast": 200}, objective=objective).add(Job(60)).run()
    assert rig.path(0) == ["slow", "fast"]
    assert states(rig, "slow")[-1] == ("ended", "given back") and submitted(rig) == 2


def test_a_pending_job_that_no_trial_could_use_is_cancelled():
    rig = on_slurm(jobs_of("fast"), jobs_of("slow"), waits={"fast": math.inf})
    rig.add(Job(5, saves_every=0)).run()
    assert states(rig, "fast") == [("pending", ""), ("ended", "no longer needed")]


def test_an_idle_job_is_given_back_within_seconds():
    rig = on_slurm(jobs_of("fast")).add(Job(2), Job(50)).run()
    [back] = [event.time for event in rig.events if event.kind == "job" and event.state == "ended"]
    assert 10 <= back - next(e.time for e in rig.events if e.kind == "ended") <= 15


def test_a_gang_keeps_its_first_job_while_it_waits_for_the_second():
    rig, waits = on_slurm(jobs_of("fast")), iter((1, 500))
    rig.world.queue_seconds = lambda group: next(waits)
    assert rig.add(Job(3, Request(workers=2))).run().path(0, "workers") == [2]


@pytest.mark.parametrize("every", [1, 4])
def test_a_trial_saves_before_each_limit_and_makes_every_step_once(every):
    rig = (
        on_slurm(jobs_of("fast", jobs=1, time=200), move=False)
        .add(Job(60, saves_every=every))
        .run()
    )
    assert [event["step"] for event in rig.found("reported")] == list(range(1, 61))
    assert {event["why"] for event in rig.found("stopped")} == {"moved"} and 4 <= submitted(
        rig
    ) <= 6


def test_a_wait_in_slurms_queue_is_no_part_of_a_restart():
    rig = on_slurm(jobs_of("fast", jobs=1), waits={"fast": 3600}).add(Job(30)).run(until=3700)
    rig.world.strikes = lambda chance: False  # only the job's own process is signalled
    rig.backend.slurm.preempt(next(iter(rig.backend.slurm.jobs)))
    rig.run()
    rows = [row for event in rig.events if event.kind == "measured" for row in event.speeds]
    restarts = [row.get("restart_seconds") for row in rows]
    assert [event["why"] for event in rig.found("stopped")] == ["moved"]
    assert max(filter(None, restarts)) == pytest.approx(1, abs=0.5)


def test_a_trial_that_cannot_save_waits_for_a_new_job_if_the_old_one_ends_too_soon():
    rig = on_slurm(jobs_of("fast", jobs=1, time=200)).add(*[Job(12, saves_every=0)] * 3).run()
    assert not rig.found("stopped") and submitted(rig) == 3


def test_a_trial_that_cannot_save_keeps_off_a_group_whose_jobs_are_too_short():
    groups = (jobs_of("short", jobs=1, time=100), jobs_of("long", jobs=1))
    rig = on_slurm(*groups).add(*[Job(30, saves_every=0)] * 4).run()
    assert [event["why"] for event in rig.found("stopped")] == ["expired"]
    assert [event["status"] for event in rig.found("ended")] == ["completed"] * 4
    assert submitted(rig, "short") == 1


def test_a_trial_that_outlasts_every_job_fails_with_the_key_to_change():
    rig = on_slurm(jobs_of("fast", time=100)).add(Job(30, saves_every=0)).run()
    [ended] = rig.found("ended")
    assert "cluster.groups.fast.slurm.time" in ended["error"] and rig.path(0) == ["fast"]


def test_any_number_of_preemptions_costs_no_retry():
    rig = on_slurm(jobs_of("fast", jobs=1)).add(Job(30, saves_every=0))
    for _ in range(8):
        rig.run(until=rig.now + 100)
        rig.backend.slurm.preempt(next(iter(rig.backend.slurm.jobs)))
    rig.run()
    assert [event["why"] for event in rig.found("stopped")] == ["preempted"] * 8
    assert ("ended", "cancelled or preempted") in states(rig)
    assert rig.found("ended")[0]["status"] == "completed"


def test_a_group_that_the_policy_has_no_use_for_is_not_asked_again_and_again():
    rig = on_slurm(jobs_of("fast", jobs=1), jobs_of("slow", jobs=1), waits={"slow": 50})
    rig.add(Job(300)).run()
    assert rig.path(0)[-1] == "fast" and submitted(rig, "slow") <= 2


def warnings(rig):
    return [event.text for event in rig.events if event.kind == "warned"]


def times_of(rig, state):
    return [e.time - EPOCH for e in rig.events if e.kind == "job" and e.state == state]


@pytest.mark.parametrize("faults", [Faults(submit_limit=0), Faults(unanswered=1)])
def test_a_group_outlasts_an_hour_in_which_slurm_takes_no_job(faults, monkeypatch):
    rig = on_slurm(jobs_of("fast"), faults=faults).add(Job(3))
    submit = Mock(wraps=rig.backend.slurm.submit)
    monkeypatch.setattr(rig.backend.slurm, "submit", submit)
    rig.run(until=3600)
    assert 30 <= submit.call_count <= 35 and len(warnings(rig)) == 1
    rig.world.faults = Faults()
    assert [event["status"] for event in rig.run().found("ended")] == ["completed"]
    assert times_of(rig, "pending")[0] <= 3600 + 121


def test_a_group_gets_the_place_under_a_submit_limit_as_soon_as_another_frees_it():
    rig = on_slurm(jobs_of("fast"), jobs_of("slow"), faults=Faults(submit_limit=1))
    rig.add(Job(50, Request(groups=("fast",))), Job(2, Request(groups=("slow",)))).run()
    assert [event["status"] for event in rig.found("ended")] == ["completed"] * 2
    assert times_of(rig, "pending")[1] - times_of(rig, "ended")[0] <= 2


def test_jobs_that_never_start_do_not_come_to_hold_every_place_under_a_submit_limit():
    groups = (jobs_of("drained", jobs=4), jobs_of("fast", jobs=4, time=200))
    rig = on_slurm(*groups, waits={"drained": math.inf}, faults=Faults(submit_limit=2))
    rig.add(*[Job(20)] * 6).run(until=3000)
    assert len(rig.found("ended")) == 6


def test_two_groups_do_not_each_hold_half_of_a_gang_under_a_submit_limit():
    rig = on_slurm(jobs_of("fast"), jobs_of("slow"), faults=Faults(submit_limit=2))
    rig.add(Job(3, Request(workers=2))).run(until=600)
    assert rig.path(0) == ["fast"] and rig.found("ended")


def test_a_node_may_take_longer_to_boot_than_a_job_may_take_to_join():
    rig = on_slurm(jobs_of("fast"), faults=Faults(slow_boot=1)).add(Job(3)).run()
    assert states(rig)[:3] == [("pending", ""), ("pending", "Configuring"), ("starting", "")]
    assert times_of(rig, "running")[0] > 15 * 60
    assert submitted(rig) == 1 and not warnings(rig)
