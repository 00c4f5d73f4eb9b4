"""The lines with which a launch ends: the tally, the winner, the warnings and the errors."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from hetero.record.hardware import Allocations, stretch_notice
from hetero.record.ranking import Ranking, by_search, has_started
from hetero.record.scores import Scores
from hetero.record.state import SweepState
from hetero.record.statuses import Outcome, Status
from hetero.record.trial import BASE, FAILURES, VARIANT
from hetero.text import count, first_line, printable, some_of
from hetero.views.cards import card_lines
from hetero.views.terminal.winners import MOST_METRICS, WinnerLines
from hetero.views.warnings import result_warnings
from hetero.views.wording.names import names_a_data_set
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import DECLARED, HALTS, describe_launches, how_to_resume
from hetero.views.wording.searches import describe_all_searches, how_to_finish
from hetero.views.wording.shortening import shortened

_MOST_ERRORS = 5
_MOST_TRIALS = 5
_WIDTH = 300

_REMEDIES: dict[str, str] = {
    Outcome.FAILING: "Fix the error, then run",
    Outcome.DISK_FULL: "Free some space, then run",
}
_END_OF_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z])")
_NUMBER = re.compile(r"\d+")


def summary(state: SweepState, folder: Path, digits: Digits | None = None) -> list[str]:
    """The closing lines. `digits` has written the lines before these, if there were any."""
    trials = state.trials.values()
    rankings = by_search(state)
    scores = Scores(state)
    winners = WinnerLines(state, folder, scores, digits or Digits())
    has_winner = any(ranking.winners for ranking in rankings)
    lines = [_tally(state)]
    if trials and not has_winner:
        lines.append(_no_winner(state, rankings))
    if state.launch.searches:
        lines += winners.of_searches(rankings)
    else:
        lines += winners.of_sweep(rankings[0])
    lines += search_lines(state, folder, rankings)
    doubts = result_warnings(state)
    lines += map(printable, doubts)
    lines += _earlier_warnings(state, doubts)
    lines += error_lines(state, folder)
    lines += card_lines(state) + hours_lines(state.allocations)
    if any(trial.declared for trial in trials):
        lines.append(DECLARED)
    lines += stretch_notice(state.all_emulated_speeds)
    lines += describe_launches(state)
    lines.append(f"Results: {folder / 'results.csv'}")
    if state.launch.searches and has_winner:
        lines.append(f"Table: {_table_command(state, folder, scores)}")
    return lines + _way_on(state, folder, rankings)


def _tally(state: SweepState) -> str:
    statuses = Counter(
        trial.status or (Status.INTERRUPTED if has_started(trial) else "not started")
        for trial in state.trials.values()
    )
    tally = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
    return f"{count(len(state.trials), 'trial')}: {tally}." if statuses else "0 trials."


def search_lines(state: SweepState, folder: Path, rankings: list[Ranking]) -> list[str]:
    """Any prior, what ran to the end, and how well early steps predicted it."""
    lines = describe_all_searches(state, rankings)
    if advice := how_to_finish(folder, state, rankings):
        lead, command = advice
        lines += [lead, f"  {command}"]
    return lines


def _way_on(state: SweepState, folder: Path, rankings: list[Ranking]) -> list[str]:
    """Why the sweep is unfinished, and how to carry on. A refusal has words of its own."""
    if state.outcome in HALTS:
        cause = HALTS[state.outcome]
    elif state.outcome == Outcome.DONE and any(ranking.owes_repeats for ranking in rankings):
        cause = "The next point has yet to be repeated"
    else:
        return []
    engine = "hydra.sweeper.engine=queue" if state.launch.engine != "queue" else ""
    retry = "--retry-failed" if state.outcome == Outcome.FAILING else ""
    remedy = _REMEDIES.get(state.outcome, "To carry on")
    return [f"{cause}. {remedy}:\n  {how_to_resume(folder, state, retry, engine)}"]


def _earlier_warnings(state: SweepState, shown: list[str]) -> list[str]:
    """The first sentence of each warning from the launches and the run, which scroll away.

    Those that differ only in numbers, as of a trial, a node or a job, share a line.
    """
    at_launch = [text for launch in reversed(state.all_launches) for text in launch.warnings]
    texts = [text for text in (*at_launch, *state.warnings) if text not in shown]
    kinds = defaultdict[str, list[str]](list)
    for brief in dict.fromkeys(_END_OF_SENTENCE.split(first_line(text))[0] for text in texts):
        kinds[_NUMBER.sub("", brief)].append(brief)
    lines = ["Earlier warnings:"] if kinds else []
    for first, *alike in kinds.values():
        lines.append(f"  {first} ({len(alike)} more like it)" if alike else f"  {first}")
    return lines


def _table_command(state: SweepState, folder: Path, scores: Scores) -> str:
    keys = sorted((key.lstrip("+~") for key in state.searches[0]["for"]), key=names_a_data_set)
    axes = ["--rows", *keys[:-1], "--columns", keys[-1]] if len(keys) > 1 else ["--rows", *keys]
    metric = ["--metric", *(scores.closing or scores.objectives)[:MOST_METRICS]]
    against = (
        ["--against", f"{VARIANT}={BASE}"]
        if state.launch.varies and state.launch.repeats > 1
        else []
    )
    return printable(shlex.join(["hetero", "table", str(folder), *axes, *metric, *against]))


def _no_winner(state: SweepState, rankings: list[Ranking]) -> str:
    trials = state.trials.values()
    if not all(trial.status for trial in trials):
        return "No winner so far: no trial has completed with a value."
    if any(ranking.ruled_out for ranking in rankings):
        return "No winner: no point has a value on the seeds that it was repeated with."
    if state.objective.metrics or any(trial.status != Status.COMPLETED for trial in trials):
        return "No winner: no trial finished with a value."
    text = "No winner, since no task returned a number"
    if any(trial.metrics for trial in trials):
        text += "; set hydra.sweeper.metric to rank them by a reported one"
    return f"{text}."


def error_lines(state: SweepState, folder: Path) -> list[str]:
    """The failed trials' errors. Only those that are the same in whole share a line."""
    trials = defaultdict[str, list[str]](list)
    for trial in state.trials.values():
        if trial.status in FAILURES and trial.error:
            trials[trial.error].append(str(trial.number))
    errors = sorted(trials, key=lambda error: -len(trials[error]))
    shown = errors[:_MOST_ERRORS]
    rest = errors[_MOST_ERRORS:]
    lines = []
    for error in shown:
        numbers = trials[error]
        noun = "trials" if len(numbers) > 1 else "trial"
        which = f"{noun} {some_of(numbers, _MOST_TRIALS)}"
        lines.append(f"{len(numbers)} failed with: {first_line(error)} ({which})")
        alike = [other for other in errors if first_line(other) == first_line(error)]
        lines += [f"    {printable(line)}" for line in _own_lines(error, alike)]
    if rest:
        failed = sum(len(trials[error]) for error in rest)
        lines.append(
            f"{failed} failed with {count(len(rest), 'other error')}, which results.csv has. "
            f"For a traceback: hetero logs {shlex.quote(str(folder))} {trials[rest[0]][0]}"
        )
    return lines


def _own_lines(error: str, alike: Sequence[str]) -> list[str]:
    """The lines that tell an error from those that begin like it."""
    own = error.split("\n")
    others = [other.split("\n") for other in alike if other != error]
    lines = []
    for index, line in enumerate(own):
        theirs = [other[index] if index < len(other) else None for other in others]
        if differing := [their or "" for their in theirs if their != line]:
            lines.append(shortened([line, *differing], _WIDTH)[0].strip())
        others = [other for other, their in zip(others, theirs, strict=True) if their == line]
    return lines


def hours_lines(allocations: Allocations) -> list[str]:
    """What the sweep's jobs were allocated, and how much of it trials used."""
    parts = [
        f"{seconds / 3600:.3g} {unit} hours allocated, {allocations.used[unit] / 3600:.3g} used "
        f"({allocations.used[unit] / seconds:.0%})"
        for unit, seconds in allocations.allocated.items()
        if seconds > 0
    ]
    return [f"SLURM: {count(allocations.count, 'job')}, {'; '.join(parts)}."] if parts else []
