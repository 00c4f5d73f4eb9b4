"""Synthetic sweeps with several searches."""

import itertools
import random

from tests.views.journals import Journal

NINE = [
    {"model": model, "data": data}
    for model, data in itertools.product(("linear", "mlp", "resnet"), ("wine", "digits", "cancer"))
]


def sharing_points(folder, points, loss_of, searches=NINE, **launch):
    """Each search runs the same points. `loss_of` takes a search's index and a point."""
    planned = [{"for": search, "n_trials": 10} for search in searches]
    journal = Journal(folder).launch([*searches[0], *points[0]], searches=planned, **launch)
    for point, (index, search) in itertools.product(points, enumerate(searches)):
        journal.run({**search, **point}, loss_of(index, point), search=index)
    return journal


def drawn(seed, size=10):
    rng = random.Random(seed)
    return [{"lr": rng.random(), "decay": rng.random()} for _ in range(size)]
