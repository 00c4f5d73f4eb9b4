"""Tables in which no method is better, made in memory, to count how many get a mark."""

import itertools
from pathlib import Path

from hetero.record.events import Created, Ended, Launched
from hetero.record.history import History
from hetero.record.state import SweepState
from hetero.secrets import Secrets
from hetero.views.runs.sweeps import Sweeps
from hetero.views.t_tests import t_tests
from hetero.views.table.against import Against
from hetero.views.table.cells import tabulate

METHODS = ("base", "a", "b")
# The options of `has_a_mark`.
KINDS = {
    "shared seeds": {},
    "three seeds": {"seeds": 3},
    "other seeds, unlike spreads": {"shares_seeds": False},
    "data sets in one cell": {"columns": ()},
    "the best of eight points": {"points": 8},
}


def has_a_mark(rng, seeds=5, shares_seeds=True, columns=("data",), points=1, gain=0):
    """A run's loss is the luck of its seed, of its method with that seed, and its own.

    Each method but the base is the best of so many equal `points`, and better by the `gain`.
    """
    state = SweepState()
    searches = [{"for": {"method": m, "data": d}} for m, d in itertools.product(METHODS, "xy")]
    keys = ["method", "data", "lr"]
    state.apply(Launched(metrics=["loss"], keys=keys, repeats=seeds, searches=searches))
    of_seed = rng.normal(size=len(METHODS) * seeds)
    of_method = rng.normal(size=(len(METHODS), seeds))
    for search, given in enumerate(search["for"] for search in searches):
        method = METHODS.index(given["method"])
        for lr in range(points if method else 1):
            params = {**given, "lr": lr}
            first = state.next_number
            for run in range(seeds):
                seed = run if shares_seeds else run + method * seeds
                spread = 1 if shares_seeds else 1 + method
                loss = of_seed[seed] + of_method[method, run] + spread * rng.normal()
                drawn = {"point": params, "params": params, "overrides": [], "folder": ""}
                trial = first + run
                state.apply(
                    Created(trial=trial, seed=seed, repeat_of=first, search=search, **drawn)
                )
                state.apply(
                    Ended(trial=trial, status="completed", values=[loss - gain * bool(method)])
                )
    history = History(Path(), state, Secrets())
    history.manifest = {}
    table = tabulate(Sweeps([history]), ["method"], columns, ["loss"], "auto")
    against = Against(table, "method=base", t_tests)
    return any(against.holds("loss", cell) for cell in table.cells)
