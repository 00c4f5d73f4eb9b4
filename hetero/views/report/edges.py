"""Warns where the best points lie at the edge of a key's range, so that better may lie beyond."""

import math
from collections.abc import Iterator

from hetero.record.history import History
from hetero.record.ranking import Ranking
from hetero.record.scores import finite
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.views.wording.names import names_a_seed
from hetero.views.wording.phrases import describe_params

# Of a range's length, on the scale that it is drawn on: for the winner, and for most of the best.
_WINNER_WITHIN = 0.1
_BEST_WITHIN = 0.25
_FEWEST_POINTS = 6
# A list with more values is judged like a range.
_MOST_LISTED = 12


def describe(history: History) -> list[str]:
    if len(history.scores.objectives) != 1:
        return []
    found = []
    for search, ranking in zip(history.state.searches, history.rankings, strict=True):
        where = f"For {describe_params(search['for'])}, the" if search["for"] else "The"
        for name, key in history.keys.items():
            if ranking.ranked and name not in history.search_keys and not names_a_seed(name):
                found += [f"{where} {text}" for text in _of_key(history, ranking, name, key)]
    return found


def _of_key(history: History, ranking: Ranking, name: str, key: str) -> Iterator[str]:
    winner, _ = ranking.ranked[0]
    dimension = history.dimension(name).variant_for(winner.params)
    best = finite(winner.params.get(key))
    numbers = dimension.numbers(_MOST_LISTED + 1)
    if best is None or len(numbers) < 2 or winner.schedule:
        return
    lowest = numbers[0]
    highest = numbers[-1]
    is_listed = not dimension.is_interval and len(numbers) <= _MOST_LISTED
    leading = [finite(trial.params.get(key)) for trial in _leaders(ranking)]
    # Off a grid, the winner may owe its place to the other keys.
    is_no_chance = history.state.launch.sampler == "grid" or leading.count(best) > len(leading) / 2
    scale = math.log if dimension.is_log else float
    for side, edge, other in (("lower", lowest, highest), ("upper", highest, lowest)):
        if edge == 0:  # nothing lies beyond no dropout
            continue
        if is_listed:
            if best == edge and len(numbers) > 2 and is_no_chance and not _is_tied(ranking, key):
                yield f"best {name} is {edge:.12g}, the {side} end of its values. Try beyond it."
        elif lowest <= best <= highest:
            length = scale(other) - scale(edge)
            inside = [one for one in leading if one is not None and lowest <= one <= highest]
            away = [(scale(value) - scale(edge)) / length for value in inside]
            near = sum(part <= _BEST_WITHIN for part in away)
            if away and away[0] <= _WINNER_WITHIN and near > len(leading) / 2:
                yield (
                    f"best values of {name} lie at the {side} end of its range, {edge:.12g}: "
                    f"{near} of the best {len(leading)} are in that quarter. Try a wider range."
                )


def _is_tied(ranking: Ranking, key: str) -> bool:
    """Whether another value of the key did as well as the winner's."""
    winner, won = ranking.ranked[0]
    best = finite(winner.params.get(key))
    rivals = (values for trial, values in ranking.ranked if trial.params.get(key) != best)
    return next(rivals, None) == won


def _leaders(ranking: Ranking) -> list[TrialState]:
    """The best tenth, but 3 to 10. None while too few have ended to tell."""
    ended = sum(trial.status in (Status.COMPLETED, Status.PRUNED) for trial in ranking.trials)
    if ended < _FEWEST_POINTS or len(ranking.ranked) < 3:
        return []
    return [trial for trial, _ in ranking.ranked[: min(10, max(3, ended // 10))]]
