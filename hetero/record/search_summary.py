"""How a search came to its result: its prior, what ran to the end, and what its checks found."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hetero.record.events import Checked, Fields
from hetero.record.ranking import Ranking, Tally
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import NUMBER, TrialState

# The rank correlation of two trials is 1 or -1, whatever their curves.
_FEWEST_TO_CORRELATE = 3


@dataclass(frozen=True)
class Prediction:
    """How well the steps at which a search compares trials have predicted their final order."""

    # Under `budget_key` all of its steps are budgets.
    steps: Sequence[int]
    # Spearman's, at the step that has predicted worst.
    correlation: float
    worst_step: int
    # The first step at which trials are judged. None if no step is trusted.
    trusted_from: int | None
    # The trials that are pruned or paused at a step before that.
    stopped_before: int


@dataclass(frozen=True)
class SearchSummary:
    """All that the views say of one search, beside its winner."""

    # Its values of the `for_each` keys.
    given: Fields
    # As in `Launched.priors`.
    prior: Fields
    budget_key: str | None
    has_repeats: bool
    finished: bool
    tally: Tally
    checks_itself: bool
    prediction: Prediction | None

    @property
    def has_too_few(self) -> bool:
        """Whether too few points have completed for a correlation to say anything."""
        return self.tally.completed < _FEWEST_TO_CORRELATE


def summarize(state: SweepState, search: int, ranking: Ranking) -> SearchSummary:
    """`ranking` is the search's own, from `by_search`."""
    check = state.checks.get(search)
    return SearchSummary(
        given=state.searches[search]["for"],
        prior=_prior(state, search),
        budget_key=state.launch.budget_key,
        has_repeats=state.launch.repeats > 1,
        finished=ranking.finished,
        tally=ranking.tally,
        checks_itself=bool(check or ranking.tally.audits),
        prediction=_prediction(check, ranking),
    )


def _prior(state: SweepState, search: int) -> Fields:
    """Of all launches, since a prior that was turned off has still chosen points."""
    prior: dict[str, Any] = {}
    for launch in state.all_launches:
        if search < len(launch.priors):
            prior.update(launch.priors[search])
    return prior


def _prediction(check: Checked | None, ranking: Ranking) -> Prediction | None:
    if not check or not check.steps or ranking.tally.completed < _FEWEST_TO_CORRELATE:
        return None
    lowest = min(check.correlations)
    pairs = zip(check.steps, check.correlations, strict=True)
    worst_step = max(step for step, correlation in pairs if correlation == lowest)
    trusted_from = check.trusted_from if check.trusted_from <= check.steps[-1] else None
    stopped = (trial for trial in ranking.trials if trial.is_set_aside)
    before = sum(trial.reached < (trusted_from or 0) for trial in stopped)
    return Prediction(check.steps, lowest, worst_step, trusted_from, before)


def pruned_near_winner(ranking: Ranking) -> list[TrialState]:
    """A search's pruned trials, the nearest to its winner first.

    Where early values mislead, a good neighbour is the only sign that a pruned point is good.
    """
    pruned = [trial for trial in ranking.trials if trial.status == Status.PRUNED]
    if not ranking.winners:
        return pruned
    winner = ranking.winners[0][0]
    distances = defaultdict[int, float](float)
    for key, best in winner.params.items():
        values = [trial.params.get(key) for trial in ranking.trials]
        # Numbers go by rank, so that no scale is needed. Other values are equal, or far apart.
        numbers = sorted({value for value in values if isinstance(value, NUMBER)})
        places = {number: rank / len(numbers) for rank, number in enumerate(numbers)}
        for trial in pruned:
            value = trial.params.get(key)
            if isinstance(value, NUMBER) and isinstance(best, NUMBER):
                distances[trial.number] += abs(places[value] - places[best])
            elif value != best:
                distances[trial.number] += 1
    return sorted(pruned, key=lambda trial: distances[trial.number])
