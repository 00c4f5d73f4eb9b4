"""What the summary, the page and captions say of how searches came to their results.

These are facts, and no test of the winner: a few noisy trials can give any correlation.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hetero.record.ranking import Ranking
from hetero.record.search_summary import Prediction, SearchSummary, pruned_near_winner, summarize
from hetero.record.state import SweepState
from hetero.text import capital, count, printable, some_of
from hetero.views.wording.phrases import describe_params, describe_step, how_to_resume

# Below this correlation, a step isn't said to agree with the end.
_AGREES = 0.5
_MOST_NAMED = 4
_MOST_TO_FINISH = 3
_RHO = "\N{GREEK SMALL LETTER RHO}"


class NamedSearch(NamedTuple):
    """A search, with the words that tell it from the others that are described with it."""

    name: str
    summary: SearchSummary


def named(summary: SearchSummary, folder: Path | None = None) -> NamedSearch:
    """`folder` is for one among the searches of several sweeps."""
    parts = [describe_params(summary.given), printable(str(folder or ""))]
    return NamedSearch(" in ".join(filter(None, parts)), summary)


def describe_searches(searches: Sequence[NamedSearch]) -> list[str]:
    """A paragraph on priors, and one on what ran to the end. Each only if there is any to tell."""
    paragraphs = [_priors(searches), _pruning(searches)]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def describe_all_searches(state: SweepState, rankings: Sequence[Ranking]) -> list[str]:
    return describe_searches(list(map(named, _summaries(state, rankings))))


def how_to_finish(
    folder: Path, state: SweepState, rankings: Sequence[Ranking]
) -> tuple[str, str] | None:
    """For the search whose early steps predict worst: a lead-in, and how to overrule it."""
    worst = _worst(_summaries(state, rankings))
    # The command can't take a sweep that runs, or one that was called from Python.
    can_resume = (state.outcome or state.driver_died) and state.launch.rerun
    if worst is None or not can_resume:
        return None
    trials = pruned_near_winner(rankings[worst[0]])
    if not trials:
        return None
    numbers = " ".join(str(trial.number) for trial in trials[:_MOST_TO_FINISH])
    lead = "To train dropped trials to their end, such as those nearest to the winner:"
    return lead, how_to_resume(folder, state, override=f"--finish {numbers}")


def _summaries(state: SweepState, rankings: Sequence[Ranking]) -> list[SearchSummary]:
    return [summarize(state, search, ranking) for search, ranking in enumerate(rankings)]


def _pruning(searches: Sequence[NamedSearch]) -> list[str]:
    summaries = [search.summary for search in searches]
    if not any(summary.tally.stopped or summary.checks_itself for summary in summaries):
        return []
    sentences = [_ran_to_the_end(summaries)]
    worst = _worst(summaries)
    if worst:
        index, prediction = worst
        name, summary = searches[index]
        agreement = _agreement(prediction, summary.budget_key)
        if len(searches) == 1:
            sentences.append(f"Their {agreement}.")
        else:
            sentences.append(
                f"{capital(_early(summaries))} predicted the end least well for {name}."
            )
            sentences.append(f"There, the trials' {agreement}.")
    return sentences + _unmeasured(summaries)


def _ran_to_the_end(summaries: Sequence[SearchSummary]) -> str:
    noun = "point" if any(summary.has_repeats for summary in summaries) else "trial"
    points = sum(summary.tally.points for summary in summaries)
    completed = sum(summary.tally.completed for summary in summaries)
    audits = sum(summary.tally.audits for summary in summaries)
    sentence = f"{completed} of {count(points, noun)} ran to the end"
    if len(summaries) > 1:
        sentence = f"In {len(summaries)} searches, {sentence}"
    if not all(summary.finished for summary in summaries):
        sentence += " so far"
    if audits:
        sentence += f", {audits} of them as {'a check' if audits == 1 else 'checks'}"
    if requested := sum(summary.tally.requested for summary in summaries):
        sentence += f" and {requested}" if audits else f", {requested} of them"
        sentence += " by request"
    return f"{sentence}."


def _worst(summaries: Sequence[SearchSummary]) -> tuple[int, Prediction] | None:
    """Of the searches that have stopped trials early: the one whose steps have predicted worst."""
    measured = [
        (index, summary.prediction)
        for index, summary in enumerate(summaries)
        if summary.tally.stopped and summary.prediction
    ]
    return min(measured, key=lambda found: found[1].correlation, default=None)


def _agreement(prediction: Prediction, budget_key: str | None) -> str:
    steps = prediction.steps
    where = describe_step(prediction.worst_step, budget_key)
    # Rounded down, so that "at least" is true.
    correlation = math.floor(round(100 * prediction.correlation, 6)) / 100
    sign = "="
    if correlation < 0:
        verb = "disagreed with"
    elif correlation < _AGREES:
        verb = "said little about"
    else:
        verb = "agreed with"
        if len(steps) > 1:
            listed = f"{', '.join(map(str, steps[:-1]))} and {steps[-1]}"
            where = f"{budget_key}={listed}" if budget_key else f"steps {listed}"
            sign = "≥" if correlation < 1 else "="
    number = f"{correlation:g}".replace("-", "\N{MINUS SIGN}")
    text = f"order at {where} {verb} their final order ({_RHO} {sign} {number})"
    if prediction.trusted_from is None:
        return f"{text}, and no {'small budget' if budget_key else 'early step'} was trusted"
    untrusted = [step for step in steps if step < prediction.trusted_from]
    if not untrusted:
        return text
    link = "so" if untrusted[-1] == prediction.worst_step else "and"
    first = describe_step(prediction.trusted_from, budget_key)
    text = f"{text}, {link} trials were judged from {first}"
    before = prediction.stopped_before
    return f"{text}, but for {before} that had been stopped earlier" if before else text


def _unmeasured(summaries: Sequence[SearchSummary]) -> list[str]:
    """On the searches that have stopped trials early, and have no correlation to show."""
    lacking = [summary for summary in summaries if summary.tally.stopped and not summary.prediction]
    too_few = sum(summary.has_too_few for summary in lacking)
    question = f"how well {_early(lacking)} predict the end"
    sentences = []
    for amount, text in (
        (too_few, f"too few ran to the end to tell {question}"),
        (len(lacking) - too_few, f"{question} was not checked"),
    ):
        if amount == len(summaries):
            sentences.append(f"{capital(text)}.")
        elif amount:
            sentences.append(f"In {count(amount, 'search', 'searches')}, {text}.")
    return sentences


def _early(summaries: Sequence[SearchSummary]) -> str:
    return "small budgets" if all(summary.budget_key for summary in summaries) else "early steps"


def _priors(searches: Sequence[NamedSearch]) -> list[str]:
    """A sentence for each prior. Where many differ, the config's values are left out."""
    groups = _by_prior(searches, with_values=True)
    if len(groups) > _MOST_NAMED:
        groups = _by_prior(searches, with_values=False)
    sentences = []
    for prior, names in groups.items():
        if len(searches) == 1:
            which = "The search"
        elif len(names) == len(searches):
            which = "Each search"
        else:
            noun = "search" if len(names) == 1 else "searches"
            which = f"The {noun} for {some_of(names, _MOST_NAMED)}"
        sentences.append(f"{which} had a prior on where to look first: {prior}.")
    return sentences


def _by_prior(searches: Sequence[NamedSearch], with_values: bool) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, summary in searches:
        parts = []
        if defaults := summary.prior.get("defaults"):
            values = [describe_params({key: value}) for key, value in defaults.items()]
            listed = f" ({some_of(values, _MOST_NAMED)})" if with_values else ""
            parts.append(f"the config's own values{listed}")
        if sweeps := summary.prior.get("warm_start"):
            noun = "sweep" if len(sweeps) == 1 else "sweeps"
            parts.append(printable(f"the earlier {noun} {some_of(sweeps, _MOST_NAMED)}"))
        if parts:
            groups[" and ".join(parts)].append(name)
    return groups
