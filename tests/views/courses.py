"""Synthetic sweeps in which much happens to the trials, for the Timeline, Curves and a phone."""

import itertools
import random

from tests.views.journals import LAB, Journal, on

SWAP = (
    "it swaps with trial 0, which is less promising: a step takes about 11.3 s on fast, "
    "against 50 s on slow, and it has about 38 steps left"
)
CALLED_OFF = "the swap that it stopped for is off; slow is its fastest group with room"
_ADA = "ada/RTX-4090"
_BOB = "bob/GTX-1080"


def _start(journal, trial, group, *workers, reason=None):
    step = journal.steps.setdefault(trial, 0)
    place = {"group": group, "workers": workers, "cpu": 2, "gpu": 1, "declared": False}
    journal.note("started", trial=trial, step=step, reason=reason, **place)


def _ask_to_swap(journal, trial):
    journal.note("moving", trial=trial, group="fast", workers=1, cpu=2, reason=SWAP)


def swaps(folder):
    """Each trial is asked to swap. 0 ends first, 1 stays, 2 changes its card, 3 swaps, 4 waits."""
    journal = Journal(folder).launch(["x"], cluster=LAB)
    for card, back in (("1", None), ("0", "0"), ("0", "1"), ("0", "fast"), ("0", "never")):
        trial = journal.create({"x": journal.trials})
        _start(journal, trial, "slow", on(_BOB, card))
        _ask_to_swap(journal, trial)
        journal.report(trial, {"loss": 2.0}, seconds=10)
        if back:
            journal.stop(trial, "moved")
        if back == "never":
            break
        if back == "fast":
            _start(journal, trial, "fast", on(_ADA, "0"), reason="it swaps with trial 2")
        elif back:
            _start(journal, trial, "slow", on(_BOB, back), reason=CALLED_OFF)
        journal.report(trial, {"loss": 1.0}, seconds=10)
        journal.end(trial, 1.0)
    return journal.finish("interrupted")


def mishaps(folder):
    """Trial 0 is retried and fails, at once each time. 1 has two workers, and loses a node.

    2 is cloned from 1, and its driver is killed twice.
    """
    plan = {"keys": ["lr"], "cluster": LAB, "scheduler": "pbt"}
    journal = Journal(folder).launch(**plan)
    failing, wide, clone = (journal.create({"lr": rate}) for rate in (0.3, 0.1, 0.5))
    _start(journal, wide, "fast", on(_ADA, "0"), on(_BOB, "0"))
    _start(journal, clone, "fast", on(_ADA, "1"))
    journal.report(wide, {"loss": 2.0}, seconds=20)
    _start(journal, failing, "slow", on(_BOB, "1"))
    journal.now += 0.01
    journal.stop(failing, "retry", "OSError: no data\nin load()")
    journal.now = 30
    _start(journal, failing, "slow", on(_BOB, "1"))
    journal.end(failing, status="failed", error="ValueError: a bad width")
    journal.report(clone, {"loss": 9.0}, seconds=10)
    params = {"point": {}, "params": {"lr": 0.12}, "overrides": ["lr=0.12"]}
    journal.note("cloned", trial=clone, donor=wide, step=1, **params)
    journal.stop(clone, "cloned")
    journal.now = 50
    journal.note("node_lost", node=_BOB)
    journal.stop(wide, "lost", "its node or the node's agent was lost")
    _start(journal, wide, "fast", on(_ADA, "0"), on(_ADA, "1"))
    journal.report(wide, {"loss": 1.0}, seconds=20)
    journal.end(wide, 1.0)
    _start(journal, clone, "fast", on(_ADA, "1"))
    journal.report(clone, {"loss": 1.5}, seconds=10)
    journal.now = 1000
    journal.launch(**{**plan, "cluster": {**LAB, "nodes": LAB["nodes"][:1]}})
    _start(journal, clone, "fast", on(_ADA, "1"))
    journal.report(clone, {"loss": 1.25}, seconds=20)
    return folder


def searches(folder):
    """Four searches under asha, of 15 trials each, whose best are then run with three seeds."""
    outer = [
        {"data": data, "optimizer": optimizer}
        for data, optimizer in itertools.product(("mnist", "cifar"), ("sgd", "adam"))
    ]
    journal = Journal(folder).launch(
        ["data", "optimizer", "lr", "weight_decay"],
        ["accuracy"],
        directions=["maximize"],
        scheduler="asha",
        searches=[{"for": values, "n_trials": 15} for values in outer],
        n_trials=72,
        repeats=3,
        repeat_top=1,
    )
    rng = random.Random(0)

    def run(search, level, steps, **fields):
        params = {**outer[search], "lr": level / 100, "weight_decay": 0.0005}
        trial = journal.create(params, search=search, **fields)
        journal.start(trial)
        top = level + search / 10 + (rng.gauss(0, 0.03) if fields else 0)
        for step in range(1, steps + 1):
            journal.report(trial, {"accuracy": top * (1 - 0.5**step)}, seconds=0.5)
        status = "completed" if steps == 6 else "pruned"
        journal.end(trial, top * (1 - 0.5**steps), status=status)

    # In each search the first is the best, and the third the worst.
    for search, index in itertools.product(range(4), range(15)):
        level = {0: 0.6, 2: 0.2}.get(index, 0.3 + index / 60)
        run(search, level, 2 if index % 3 == 2 else 6)
    for search, seed in itertools.product(range(4), (1, 2, 3)):
        run(search, 0.6, 6, repeat_of=15 * search, seed=seed)
    return journal.finish()
