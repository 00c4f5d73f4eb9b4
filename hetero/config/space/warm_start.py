"""`warm_start`: the best points of earlier sweeps."""

from collections import defaultdict
from pathlib import Path

from hetero.config.settings import Settings
from hetero.config.space.points import Wanted, plain
from hetero.errors import UsageError
from hetero.record.manifest import read_manifest
from hetero.record.ranking import Ranking
from hetero.record.state import read_state

POINTS_PER_FOLDER = 3


def best_points(settings: Settings) -> list[Wanted]:
    """The best of each earlier search first, then the second best of each, and so on.

    An earlier search is split by this sweep's `for_each`, so that each new search finds its own.
    """
    found: list[tuple[int, Wanted]] = []
    for name in settings.warm_start:
        folder = Path(name).expanduser()
        try:
            read_manifest(folder)
        except UsageError as refusal:
            raise UsageError(f"hydra.sweeper.warm_start: {refusal}") from None
        state = read_state(folder)
        members = defaultdict(list)
        for trial in state.trials.values():
            members[
                trial.search, repr(list(map(plain(trial.params).get, settings.for_each)))
            ].append(trial)
        best = [
            (rank, plain(trial.params))
            for trials in members.values()
            for rank, (trial, _) in enumerate(Ranking(state, trials).ranked[:POINTS_PER_FOLDER])
        ]
        if not best:
            raise UsageError(f"hydra.sweeper.warm_start: no trial in {folder} has a value yet.")
        found += best
    return [point for _, point in sorted(found, key=lambda ranked: ranked[0])]
