import itertools
import random
from collections import Counter

import pytest

from hetero.config.cluster import Group, Request
from hetero.placement.policy import Start, Waiting
from tests.placement.rig import FAST, SLOW, SWAP_REASONS, Job, Rig, fast_and_slow, node

GROWS = Request(max_workers=4)
# No trial can swap with one that keeps to the fast group, so the others wait for its card.
STAYS = Request(groups=("fast",))


def scaling(job, group, workers):
    return (50 if group.name == "slow" else 10) / workers


def test_the_trial_that_would_end_last_gets_the_freed_card():
    rig = Rig([node("fast", 1), node("slow", 2)], [FAST, SLOW])
    rig.add(Job(15, STAYS), Job(8), Job(40)).run()
    first = rig.found("moving")[0]
    assert (first["trial"], first["group"]) == (2, "fast")
    assert first["reason"].startswith("a step takes about 10")
    assert rig.found("started", 2)[1]["reason"] == first["reason"]


@pytest.mark.parametrize(("counts", "path"), [((1, 3, 5, 15), [1]), ((1, 2, 3, 6), [1, 2, 3])])
def test_a_trial_grows_only_to_sizes_that_it_can_run_on(counts, path):
    rig = Rig([node("fast", 4)], [FAST], scaling).add(
        Job(200, Request(max_workers=4 if 2 in counts else 2), counts=counts)
    )
    assert rig.run().path(0, "workers") == path


def test_a_trial_moves_from_the_cpu_to_a_card():
    groups = [FAST, Group("cpu", slots=1)]
    rig = Rig([node("fast", 1)], groups, lambda job, group, _: 1 if group.gpu else 20)
    assert rig.add(Job(30), Job(30)).run().path(1) == ["cpu", "fast"]


@pytest.mark.parametrize(
    ("options", "job"),
    [({"move": False}, Job(20)), ({}, Job(20, saves_every=0)), ({"restart": 500}, Job(20))],
    ids=["move=false", "no checkpoints", "a dear restart"],
)
def test_a_trial_stays(options, job):
    rig = fast_and_slow(**options).add(Job(15, saves_every=job.saves_every), job).run()
    assert rig.path(1) == ["slow"] and not rig.found("moving")


def test_a_trial_that_saves_rarely_stays_if_no_checkpoint_comes_in_time():
    rig = fast_and_slow().add(Job(60, saves_every=10), Job(20, saves_every=10)).run()
    assert not rig.found("moving")


def test_a_waiting_trial_has_the_first_claim_on_a_freed_card():
    rig = fast_and_slow().add(Job(15, STAYS), Job(40), Job(15, STAYS)).run()
    assert rig.path(2) == ["fast"]
    assert rig.found("moving")[0]["time"] >= rig.found("ended", 2)[0]["time"]


def test_a_trial_that_waits_for_another_group_stops_no_move():
    rig = fast_and_slow().add(Job(15, STAYS), Job(40), Job(2, Request(groups=("slow",)))).run()
    assert rig.path(1) == ["slow", "fast"]
    assert rig.found("started", 2)[0]["time"] == rig.found("stopped", 1)[0]["time"]


def with_room_reserved():
    rig = fast_and_slow().add(Job(11, STAYS), Job(40)).run(until=112)
    assert [move["trial"] for move in rig.found("moving")] == [1] and not rig.found("stopped")
    return rig


def newcomer_starts(rig):
    return isinstance(
        rig.policy.decide([Waiting(9, Request(groups=("fast",)))], now=rig.world.time), Start
    )


def test_reserved_room_holds_until_its_trial_ends():
    rig = with_room_reserved()
    assert not newcomer_starts(rig)
    rig.prune(1)
    assert newcomer_starts(rig)


def test_a_trial_whose_target_is_lost_goes_on_elsewhere():
    rig = with_room_reserved()
    rig.backend.vanish("fast")
    assert rig.run().path(1) == ["slow", "slow"]


def test_reserved_room_is_dropped_if_its_trial_turns_out_not_to_save():
    rig = fast_and_slow().add(Job(30), Job(30)).run()
    rig.add(Job(2), Job(30, saves_every=0)).run(until=rig.now + 60)
    assert rig.found("moving", 3) and newcomer_starts(rig)


def test_a_node_that_joins_is_moved_to():
    rig = fast_and_slow().add(Job(50), Job(50)).run(until=200)
    rig.backend.join(node("late", 1, "fast"))
    assert rig.run().found("started", 1)[1]["workers"][0]["node"] == "late"


@pytest.mark.parametrize("seed", range(4))
def test_nothing_moves_on_a_uniform_cluster(seed):
    rng = random.Random(seed)
    groups = [Group(name, gpu=0.5, accelerator_type="a", slots=2) for name in ("one", "two")]
    rig = Rig(
        [node("a", 2)], groups, lambda job, *_: job.params["cost"] * rng.lognormvariate(0, 0.2), 0.1
    )
    rig.add(*(Job(rng.randint(5, 60), params={"cost": rng.choice((1, 10))}) for _ in range(9)))
    assert not rig.run().found("moving")


@pytest.mark.parametrize(("order", "path"), [((SLOW, FAST), 2), ((FAST, SLOW), 3)])
def test_a_long_trial_tries_an_unmeasured_group_once(order, path):
    visited = fast_and_slow(groups=order).add(Job(1000)).run().path(0)
    assert (len(visited), visited[-1]) == (path, "fast")


def test_a_short_trial_keeps_to_the_configs_order():
    assert fast_and_slow().add(Job(50)).run().path(0) == ["fast"]


def test_a_survivor_grows_to_two_and_four_workers_on_cards_of_their_own():
    rig = Rig([node("a", 4)], [Group("a", gpu=0.5)], scaling)
    rig.add(Job(100, GROWS), *(Job(4, GROWS) for _ in range(7))).run()
    assert rig.path(0, "workers") == [1, 2, 4]
    assert len({worker["cards"] for worker in rig.found("started", 0)[-1]["workers"]}) == 4


def test_a_trial_that_uses_threads_grows_in_cores():
    rig = Rig([node("a", cpu=8)], [Group("cpu")], lambda job, group, _: 10 / group.cpu)
    assert rig.add(Job(100, Request(max_cpu=6))).run().path(0, "cpu") == [1, 2, 4, 6]


@pytest.mark.parametrize("slower", [1, 1.5, 8])
def test_growth_that_does_not_pay_is_undone_and_not_tried_again(slower):
    rig = Rig([node("fast", 4)], [FAST], lambda job, _, workers: 10 * slower ** (workers > 1))
    rig.add(Job(60, GROWS)).run()
    assert rig.path(0, "workers") == [1, 2, 1]
    assert rig.found("moving")[-1]["reason"].startswith("growth didn't pay")
    assert rig.add(Job(60, GROWS)).run().path(1, "workers") == [1]


def test_growth_is_undone_before_the_first_report_if_that_is_long_overdue():
    rig = Rig([node("fast", 2)], [FAST], lambda job, _, workers: 10 if workers == 1 else 900)
    rig.add(Job(60, GROWS)).run(until=100)
    assert [move["workers"] for move in rig.run(until=200).found("moving")] == [2, 1]
    assert rig.found("reported")[-1]["time"] < rig.found("started")[1]["time"] + 0.001


def test_a_card_goes_to_a_trial_on_a_slow_one_before_another_grows():
    rig = Rig([node("fast", 2), node("slow", 1)], [FAST, SLOW], scaling)
    rig.add(Job(100, GROWS), Job(15, STAYS), Job(19, GROWS)).run()
    assert [(move["trial"], move["workers"]) for move in rig.found("moving")] == [(2, 1), (0, 2)]


def test_a_grown_trial_shrinks_for_one_that_waits():
    rig = Rig([node("fast", 2)], [FAST], scaling).add(Job(200, GROWS)).run(until=100)
    rig.add(Job(5)).run()
    assert rig.path(0, "workers") == [1, 2, 1]
    assert rig.found("started", 1)[0]["time"] < 115


def test_a_grown_trial_hands_a_card_to_one_that_ends_much_later():
    rig = Rig([node("fast", 2), node("slow", 1)], [FAST, SLOW], scaling)
    rig.add(Job(100, GROWS)).run(until=100).add(Job(100)).run()
    assert rig.path(1) == ["slow", "fast"]
    assert "trial 1 ends last" in rig.found("moving", 0)[1]["reason"]


def two_on_fast_cards_beside_an_idle_one(steps):
    def seconds(job, group, workers):
        return (15 if group.name == "slow" else 10) / workers

    rig = Rig([node("fast", 2), node("slow", 1)], [FAST, SLOW], seconds)
    return rig.add(Job(200, GROWS), Job(steps), Job(3)).run()


def test_a_trial_steps_aside_so_that_the_last_one_can_grow():
    rig = two_on_fast_cards_beside_an_idle_one(steps=60)
    assert (rig.path(0, "workers"), rig.path(1)) == ([1, 2], ["fast", "slow"])
    assert "makes room for trial 0" in rig.found("moving", 1)[0]["reason"]
    # Had it waited for the other's end, it would have taken 600 + 700 s.
    assert rig.now < 1100


def test_a_trial_doesnt_step_aside_if_it_would_then_end_later():
    assert two_on_fast_cards_beside_an_idle_one(steps=200).path(1) == ["fast"]


def test_under_n_jobs_a_trial_grows_although_others_wait():
    rig = Rig([node("fast", 2)], [FAST], scaling, n_jobs=1).add(Job(40, GROWS), Job(40, GROWS))
    assert rig.run().path(0, "workers") == [1, 2]
    assert rig.found("started", 1)[0]["time"] == rig.found("ended", 0)[0]["time"]


@pytest.mark.parametrize("seed", range(25))
def test_any_sweep_ends_with_nothing_overbooked_and_no_trial_bouncing(seed):
    rng = random.Random(seed)
    slowness = {name: rng.choice((1, 1.1, 3, 9)) for name in ("a", "b", "cpu")}
    gain = rng.choice((-0.5, 0, 0.3, 1))
    nodes = [node(f"n{i}", rng.randint(1, 4), "ab"[i % 2], rng.randint(4, 8)) for i in range(3)]
    groups = [
        Group("a", gpu=rng.choice((0.5, 1)), accelerator_type="a", slots=rng.choice((None, 3))),
        Group("b", gpu=rng.choice((1 / 3, 1)), accelerator_type="b"),
        Group("cpu", slots=3),
    ]
    rng.shuffle(groups)

    def seconds(job, group, workers):
        for name in rig.ledger.nodes:
            books = rig.ledger.free(name)
            assert min(*books.free.values(), *books.cards.values()) >= 0
        used = Counter(p.group.name for p in rig.ledger.placements for _ in p.slots)
        assert used[group.name] <= (group.slots or 99)
        return slowness[group.name] * rng.lognormvariate(0, 0.2) / (workers * group.cpu) ** gain

    rig = Rig(nodes, groups, seconds, restart=0.2, n_jobs=rng.choice((None, None, 3)))
    requests = [Request(), GROWS, Request(2, max_workers=4), Request(max_cpu=4)]
    rig.add(*(Job(rng.randint(2, 50), rng.choice(requests)) for _ in range(rng.randint(2, 14))))
    rig.run()
    for number, job in enumerate(rig.jobs):
        assert [e["step"] for e in rig.found("reported", number)] == list(range(1, job.steps + 1))
        paths = (rig.path(number, key) for key in ("group", "workers", "cpu"))
        been = list(zip(*paths, strict=True))
        reasons = [e["reason"] for e in rig.found("started", number)[1:]]
        swapped = [reason.startswith(SWAP_REASONS) for reason in reasons]
        assert sum(swapped) <= 4
        # A swap says nothing against the shape that is left, so the limits begin anew after each.
        cuts = [0, *(i for i, swap in enumerate(swapped, 1) if swap), len(been)]
        for part in (been[first:last] for first, last in itertools.pairwise(cuts)):
            assert len(part) - len(set(part)) <= 3
            assert len(set(itertools.pairwise(part))) == len(part) - 1, "it made one move twice"
        targets = [e["reason"] for e in rig.found("moving", number)]
        assert all(reason in targets or reason.startswith(SWAP_REASONS) for reason in reasons)
