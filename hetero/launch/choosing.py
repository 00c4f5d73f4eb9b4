"""The trial and the new folder that `hetero reproduce` and `hetero continue` are to use."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from hetero.config.space.overrides import bare, value_of
from hetero.config.space.points import has, plain
from hetero.errors import UsageError
from hetero.record.ranking import Ranking, by_search
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.text import some_of
from hetero.views.wording.phrases import describe_params


def chosen_trial(
    state: SweepState, name: str | None, overrides: Sequence[str]
) -> tuple[TrialState, list[str]]:
    """With no `name`, the winner. Overrides of `for_each` keys say whose, and are then used up."""
    if name is not None:
        if not name.isdecimal() or int(name) not in state.trials:
            there = f"{min(state.trials)} to {max(state.trials)}" if state.trials else "none"
            raise UsageError(f"The sweep has no trial '{name}'. Its trials are: {there}.")
        return state.trials[int(name)], list(overrides)
    outer = {key for search in state.searches for key in plain(search["for"])}
    pairs = {line: line.partition("=") for line in overrides}
    wanted = {bare(key): value_of(text) for key, _, text in pairs.values() if bare(key) in outer}
    searches = list(zip(state.searches, by_search(state), strict=True))
    found = [ranking for search, ranking in searches if has(search["for"], wanted)]
    if len(found) != 1:
        winners = [
            f"\n  {describe_params(search['for'])}: trial {_first_run(ranking).number}"
            for search, ranking in searches
            if ranking.winners
        ]
        raise UsageError(
            "Each search has a winner of its own. Name a trial, or one search by its values:"
            + some_of(winners, 30).replace(", \n", "\n")
        )
    if not found[0].winners:
        raise UsageError("The sweep has no winner. Name a trial by its number, after the folder.")
    return _first_run(found[0]), [line for line in overrides if bare(pairs[line][0]) not in outer]


def _first_run(ranking: Ranking) -> TrialState:
    runs = ranking.runs_of(ranking.winners[0][0])
    return next(run for run in runs if run.status != "cancelled")


def new_folder(given: Path | None, stem: str) -> Path:
    if given is None:
        names = (Path(f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        return next(name for name in names if not name.exists())
    if given.exists() and (not given.is_dir() or any(given.iterdir())):
        raise UsageError(f"{given.absolute()} exists already. Give --to a new or an empty folder.")
    return given.absolute()
