import math
import random
from collections import Counter

import pytest

from hetero.config.cluster import Group, Request
from hetero.search.interface import Pause
from tests.placement.rig import FAST, GIB, SLOW, Job, Rig, fast_and_slow, node


def opinions(*losses):
    """Trials beyond these are new."""
    return lambda trial: losses[trial] if trial < len(losses) else math.inf


def asked(rig):
    return [(move["trial"], move["group"]) for move in rig.found("moving")]


def swaps(rig):
    return [move for move in rig.found("moving") if move["reason"].startswith("it leaves its")]


def test_a_long_trial_swaps_with_a_short_one_and_the_sweep_ends_sooner():
    rig = fast_and_slow().add(Job(40), Job(200)).run()
    assert (rig.path(0), rig.path(1)) == (["fast", "slow"], ["slow", "fast"])
    # Without a swap it takes 401 s until the fast card frees, and 192 steps from there.
    assert rig.now < 2150
    assert rig.found("started", 0)[1]["reason"] == (
        "it leaves its place on fast to trial 1, which would otherwise delay the sweep's end"
    )


def test_trials_with_as_much_work_do_not_swap_while_many_are_to_come():
    rig = fast_and_slow().add(*(Job(20) for _ in range(30))).run(until=3000)
    assert not asked(rig)


def test_a_large_cluster_in_its_last_round_leaves_the_long_trial_to_move():
    rig = Rig([node("fast", 8), node("slow", 8)], [FAST, SLOW])
    rig.add(*(Job(20) for _ in range(15)), Job(200)).run(until=190)
    assert not asked(rig)


def test_the_more_promising_trial_gets_the_fast_card():
    rig = fast_and_slow(predicted_loss=opinions(2, 1)).add(Job(200), Job(40)).run(until=300)
    assert asked(rig) == [(1, "fast"), (0, "slow")]
    up, down = (rig.found("started", trial)[1]["reason"] for trial in (1, 0))
    assert up.startswith("it swaps with trial 0, which is less promising: a step takes about 1")
    assert down == "it leaves its place on fast to trial 1, which is more promising"


def test_the_slow_side_leaves_first_and_the_fast_card_never_idles():
    rig = fast_and_slow(predicted_loss=opinions(2, 1)).add(Job(200), Job(40)).run(until=300)
    assert [stop["trial"] for stop in rig.found("stopped")] == [1, 0]
    assert rig.found("started", 1)[1]["time"] == rig.found("stopped", 0)[0]["time"]
    assert rig.holds[-1].reason == "it swaps with trial 0, which has yet to leave fast"


def test_the_wait_for_a_partner_is_no_part_of_a_restart():
    rig = fast_and_slow(predicted_loss=opinions(2, 1)).add(Job(200), Job(40)).run(until=300)
    assert rig.policy.measurements()[-1]["restart_seconds"] < 1.5


def test_three_trials_end_up_on_three_cards_in_the_order_of_their_promise():
    groups = [FAST, Group("middle", gpu=1, accelerator_type="middle"), SLOW]
    seconds = {"fast": 10, "middle": 20, "slow": 50}
    nodes, predicted_loss = [node(name, 1) for name in seconds], opinions(3, 2, 1)
    rig = Rig(
        nodes, groups, lambda job, group, _: seconds[group.name], predicted_loss=predicted_loss
    )
    rig.add(Job(200), Job(200), Job(200)).run(until=1000)
    assert [rig.path(trial)[-1] for trial in (2, 1, 0)] == ["fast", "middle", "slow"]


def test_a_promising_trial_takes_a_card_that_frees_before_a_new_one_does():
    rig = fast_and_slow(predicted_loss=opinions(0, 1)).add(Job(14), Job(40), Job(40)).run(until=300)
    assert (rig.path(1), rig.path(2)) == (["slow", "fast"], ["slow"])
    assert "more promising than trial 2, which waits" in rig.found("moving")[0]["reason"]


def test_a_new_trial_uses_a_card_that_frees_long_before_the_promising_one_can_leave():
    rig = fast_and_slow(predicted_loss=opinions(0, 1)).add(Job(11), Job(40), Job(40)).run(until=300)
    assert (rig.path(1), rig.path(2)) == (["slow", "fast"], ["fast", "slow"])


def test_a_promising_trial_that_is_about_to_start_on_a_slow_card_swaps_at_once():
    rig = (
        fast_and_slow(predicted_loss=opinions(1, 2, 0))
        .add(Job(200), Job(3), Job(40))
        .run(until=300)
    )
    assert rig.path(2) == ["fast"] and rig.path(0) == ["fast", "slow"]


def test_the_most_promising_trial_gets_a_card_that_no_trial_waits_for():
    rig = Rig([node("fast", 1), node("slow", 2)], [FAST, SLOW], predicted_loss=opinions(0, 1, 2))
    assert asked(rig.add(Job(15), Job(20), Job(40)).run())[0] == (1, "fast")


@pytest.mark.parametrize(
    ("options", "jobs"),
    [
        ({"move": False}, [Job(200), Job(40)]),
        ({"restart": 500}, [Job(200), Job(40)]),
        ({}, [Job(200, saves_every=0), Job(40)]),
        ({}, [Job(200), Job(40, saves_every=0)]),
        ({}, [Job(200, Request(groups=("fast",))), Job(40)]),
        ({}, [Job(200), Job(40, Request(groups=("slow",)))]),
        ({}, [Job(200), Job(2)]),
        ({"predicted_loss": opinions(1, 1)}, [Job(200), Job(40)]),
        ({"predicted_loss": opinions()}, [Job(200), Job(40)]),
        ({"predicted_loss": opinions(None, 1)}, [Job(200), Job(40)]),
        ({"seconds": lambda *_: 10}, [Job(200), Job(200)]),
    ],
    ids=[
        "move=false",
        "a dear restart",
        "the fast side can't save",
        "the slow side can't save",
        "the fast side keeps to its group",
        "the slow side keeps to its group",
        "too few steps left",
        "equal promise",
        "both are new",
        "no opinion of one",
        "equal speeds",
    ],
)
def test_trials_do_not_swap(options, jobs):
    assert not asked(
        fast_and_slow(**{"predicted_loss": opinions(2, 1), **options}).add(*jobs).run(1900)
    )


def test_like_cards_are_never_swapped_whatever_is_measured():
    groups = [Group(name, gpu=1, accelerator_type="a", slots=1) for name in ("fast", "slow")]
    rig = Rig([node("a", 2)], groups, predicted_loss=opinions(2, 1))
    assert not asked(rig.add(Job(200), Job(40)).run(until=1900))


@pytest.mark.parametrize(("need", "swapped"), [(3, True), (8, False)])
def test_a_trial_is_sent_down_only_to_a_card_that_holds_it(need, swapped):
    nodes = [node("fast", 1, card_memory=8 * GIB), node("slow", 1, card_memory=4 * GIB)]
    rig = Rig(
        nodes,
        [Group("fast", gpu=1, accelerator_type="fast", slots=1), SLOW],
        predicted_loss=opinions(2, 1),
    )
    rig.add(Job(200, Request(gpu_memory=need * GIB)), Job(40, Request(gpu_memory=4 * GIB)))
    assert bool(asked(rig.run(until=500))) == swapped


def test_distributed_trials_swap_whole():
    rig = fast_and_slow(2, predicted_loss=opinions(2, 1))
    rig.add(Job(200, Request(2)), Job(40, Request(2))).run(until=300)
    assert (rig.path(1), rig.path(1, "workers")) == (["slow", "fast"], [2, 2])
    assert (rig.path(0), rig.path(0, "workers")) == (["fast", "slow"], [2, 2])


def test_under_n_jobs_no_third_trial_starts_during_a_swap():
    rig = Rig(
        [node("fast", 1), node("slow", 2)], [FAST, SLOW], n_jobs=2, predicted_loss=opinions(2, 1)
    )
    rig.add(Job(200), Job(40), Job(40)).run(until=300)
    assert rig.path(1) == ["slow", "fast"] and not rig.path(2)


def test_opinions_that_flicker_cause_few_swaps():
    def predicted_loss(trial):
        return (len(rig.events) // 3 + trial) % 2

    rig = fast_and_slow(predicted_loss=predicted_loss)
    rig.add(Job(2000), Job(2000)).run(until=8000)
    assert 2 <= len(swaps(rig)) <= 14


def test_a_trial_returns_to_the_fast_card_whenever_it_is_the_more_promising_again():
    rig = fast_and_slow(predicted_loss=lambda trial: (rig.now // 1000 + trial) % 2)
    rig.add(Job(2000), Job(2000)).run(until=6900)
    assert rig.path(0) == ["fast", "slow"] * 3 + ["fast"]


def midway(stage, partner=None):
    """Trial 1 has been asked to leave; or it has left, and waits for trial 0."""
    rig = fast_and_slow(predicted_loss=opinions(2, 1), restart=2)
    rig.add(partner or Job(200, saves_every=3), Job(40), Job(5))
    while len(asked(rig)) < stage:
        rig.run(until=rig.now + 0.5)
    assert len(rig.found("stopped")) == stage - 1
    return rig


def pause(rig, trial):
    rig.loop.trials.decisions.append(Pause(trial))
    rig.run(until=rig.now + 200).prune(trial)


def fail(rig, trial):
    rig.jobs[trial].too_large = math.inf


def stop_saving(rig, trial):
    rig.jobs[trial].saves_every = 0


def lose_node(rig, trial):
    rig.backend.vanish(("fast", "slow")[trial])


@pytest.mark.parametrize("mishap", [Rig.prune, pause, fail, stop_saving, lose_node])
@pytest.mark.parametrize("trial", [0, 1], ids=["fast side", "slow side"])
@pytest.mark.parametrize("stage", [1, 2], ids=["asked", "waiting"])
def test_a_swap_that_is_cut_short_leaves_nothing_behind(stage, trial, mishap):
    rig = midway(stage)
    mishap(rig, trial)
    ended = {event["trial"]: event["status"] for event in rig.run(20_000).found("ended")}
    assert ended[1 - trial] == ended[2] == "completed" and trial in ended
    assert not rig.policy.swapping and not rig.ledger.reserved_rooms


def test_a_trial_whose_partner_never_leaves_goes_on_where_it_was():
    rig = midway(2)
    stop_saving(rig, 0)
    assert rig.run(until=rig.now + 200).path(1) == ["slow", "slow"]
    assert rig.found("started", 1)[1]["reason"].startswith("the swap that it stopped for is off")


def test_a_partner_keeps_its_card_if_the_other_side_is_pruned():
    rig = midway(2)
    rig.prune(1)
    assert rig.run(until=rig.now + 100).path(0) == ["fast", "fast"]


@pytest.mark.parametrize("seed", range(15))
def test_any_sweep_with_opinions_ends_with_nothing_overbooked(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{i}", rng.randint(1, 3), "ab"[i % 2], rng.randint(3, 6)) for i in range(3)]
    groups = [
        Group("a", gpu=rng.choice((0.5, 1)), accelerator_type="a", slots=rng.choice((None, 3))),
        Group("b", gpu=rng.choice((1 / 3, 1)), accelerator_type="b"),
        Group("cpu", slots=2),
    ]
    slowness = dict(zip(("a", "b", "cpu"), rng.sample((1, 3, 9), 3), strict=True))
    n_jobs, losses = rng.choice((None, None, 5)), {}

    def seconds(job, group, workers):
        for name in rig.ledger.nodes:
            books = rig.ledger.free(name)
            assert min(*books.free.values(), *books.cards.values()) >= 0
        used = Counter(p.group.name for p in rig.ledger.placements for _ in p.slots)
        assert used[group.name] <= (group.slots or 99)
        assert len(rig.ledger.placements) <= (n_jobs or 99)
        losses[rng.randrange(len(rig.jobs))] = rng.random()
        return slowness[group.name] * rng.lognormvariate(0, 0.2) / workers**0.5

    def predicted_loss(trial):
        return losses.get(trial, math.inf)

    rig = Rig(nodes, groups, seconds, restart=0.2, n_jobs=n_jobs, predicted_loss=predicted_loss)
    requests = [Request(), Request(), Request(max_workers=4), Request(2), Request(max_cpu=2)]
    rig.add(*(Job(rng.randint(2, 40), rng.choice(requests)) for _ in range(16))).run()
    for number, job in enumerate(rig.jobs):
        assert [e["step"] for e in rig.found("reported", number)] == list(range(1, job.steps + 1))
