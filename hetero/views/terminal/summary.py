"""The lines with which a launch ends: the tally, the winner, the warnings and the errors."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from hetero.record.hardware import Allocations, stretch_notice
from hetero.record.ranking import Ranking, by_search
from hetero.record.scores import Scores
from hetero.record.state import SweepState
from hetero.record.statuses import Outcome, Status
from hetero.record.trial import FAILURES, TrialState
from hetero.text import count, first_line, printable, some_of
from hetero.views.cards import card_lines
from hetero.views.warnings import result_warnings
from hetero.views.wording.names import names_a_data_set
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import (
    DECLARED,
    HALTS,
    describe_launches,
    describe_mean,
    describe_params,
    describe_winner,
    how_to_resume,
    rerun_command,
)
from hetero.views.wording.shortening import shortened

_MOST_ERRORS = 5
_MOST_TRIALS = 5
_WIDTH = 300

_MOST_SEARCHES = 30
_MOST_METRICS = 6
_REMEDIES: dict[str, str] = {
    Outcome.FAILING: "Fix the error, then run",
    Outcome.DISK_FULL: "Free some space, then run",
}


def summary(state: SweepState, folder: Path, digits: Digits | None = None) -> list[str]:
    """The closing lines. `digits` has written the lines before these, if there were any."""
    trials = state.trials.values()
    digits = digits or Digits()
    statuses = Counter(trial.status or Status.INTERRUPTED for trial in trials)
    tally = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
    lines = [f"{count(len(trials), 'trial')}: {tally}." if trials else "0 trials."]
    rankings = by_search(state)
    scores = Scores(state)
    if state.launch.searches:
        lines += _searches(state, rankings, scores, digits)
    else:
        lines += _winners(state, rankings[0], scores, digits, label="Best: ")
        lines += _runners_up(state, rankings[0], digits)
    lines += [printable(text) for text in result_warnings(state) if text not in state.warnings]
    has_winner = any(ranking.winners for ranking in rankings)
    if trials and not has_winner:
        lines.append(_no_winner(state))
    lines += error_lines(state, folder)
    lines += card_lines(state) + hours_lines(state.allocations)
    if any(trial.declared for trial in trials):
        lines.append(DECLARED)
    lines += stretch_notice(state.all_emulated_speeds)
    lines += describe_launches(state)
    lines.append(f"Results: {folder / 'results.csv'}")
    if state.launch.searches and has_winner:
        lines.append(f"Table: {_table_command(state, folder, scores)}")
    if state.outcome in HALTS:
        engine = "hydra.sweeper.engine=queue" if state.launch.engine != "queue" else ""
        retry = "--retry-failed" if state.outcome == Outcome.FAILING else ""
        lines.append(
            f"{HALTS[state.outcome]}. {_REMEDIES.get(state.outcome, 'To carry on')}:\n"
            f"  {how_to_resume(folder, state, retry, engine)}"
        )
    return lines


def _winners(
    state: SweepState, ranking: Ranking, scores: Scores, digits: Digits, label: str = ""
) -> list[str]:
    """The winner, after the `label`, or else the Pareto front."""
    winners = ranking.winners
    several = len(state.objective.directions) > 1
    lines = [f"Pareto front, {count(len(winners), 'trial')}:"] if winners and several else []
    indent = "    " if several else "  "
    for trial, values in winners[:20]:
        won = describe_winner(ranking, (trial, values), state, " (none completed)", digits)
        lines.append(f"{'  ' if several else label}{won}")
        if closing := _closing(ranking.runs_of(trial), scores, digits):
            lines.append(f"{indent}{closing}")
        for stretch in trial.schedule:
            params = describe_params(stretch["params"], digits)
            lines.append(f"  from step {stretch['step']}: {params}")
        if not trial.schedule:
            command = rerun_command(trial, state) or describe_params(trial.params, digits)
            lines.append(f"{indent}{command}")
    return lines


def _closing(runs: list[TrialState], scores: Scores, digits: Digits) -> str:
    parts = []
    for name in [name for name in scores.closing if name not in scores.objectives][:_MOST_METRICS]:
        sample = scores.sample(runs, name)
        if sample.mean is not None:
            spread = "" if sample.std is None else f" ± {sample.std:.2g}"
            of = f" ({len(sample.values)} of {sample.expected} runs)" if sample.missing else ""
            parts.append(printable(f"{name}={digits.write(name, sample.mean, 6)}{spread}{of}"))
    return ", ".join(parts)


def _searches(
    state: SweepState, rankings: list[Ranking], scores: Scores, digits: Digits
) -> list[str]:
    lines = []
    for search, ranking in zip(state.searches, rankings[:_MOST_SEARCHES], strict=False):
        first, *others = _winners(state, ranking, scores, digits) or ["no winner"]
        name = describe_params(search["for"], digits)
        lines += [f"{name}: {first}", *others]
    if len(rankings) > _MOST_SEARCHES:
        rest = rankings[_MOST_SEARCHES:]
        lacking = sum(not ranking.winners for ranking in rest)
        without = f", {lacking} of them without a winner" if lacking else ""
        lines.append(f"and {len(rest)} more{without}, which optimization_results.yaml lists.")
    return ["The best of each search:", *(f"  {line}" for line in lines)]


def _table_command(state: SweepState, folder: Path, scores: Scores) -> str:
    keys = sorted((key.lstrip("+~") for key in state.searches[0]["for"]), key=names_a_data_set)
    axes = ["--rows", *keys[:-1], "--columns", keys[-1]] if len(keys) > 1 else ["--rows", *keys]
    metric = ["--metric", *(scores.closing or scores.objectives)[:_MOST_METRICS]]
    return printable(shlex.join(["hetero", "table", str(folder), *axes, *metric]))


def _runners_up(state: SweepState, ranking: Ranking, digits: Digits) -> list[str]:
    won = {trial.number for trial, _ in ranking.winners}
    return [
        f"  then trial {p.first.number}, {describe_mean(p, state, digits)}: "
        + describe_params(p.first.params, digits)
        for p in list(ranking.repeated.values())[:5]
        if p.first.number not in won
    ]


def _no_winner(state: SweepState) -> str:
    trials = state.trials.values()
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
