"""The lines that a sweep prints as its events come."""

import contextlib
import re
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from hetero.placement.groups import count
from hetero.record.files import log_file
from hetero.record.journal import Event
from hetero.record.state import FAILURES, Repeated, SweepState, TrialState, Values

DECLARED = "The GPUs are declared, not real: placement is real, the arithmetic runs on the CPU."
_HALTS = {
    "interrupted": "Interrupted",
    "out_of_time": "The time budget is spent",
    "failing": "The first five trials all failed, so the sweep stops",
    "disk_full": "The disk is full",
    "nodes_lost": "No node is left that can run the waiting trials",
    "error": "The sweep stopped on an error",
}


def say(text: str, error: bool = False) -> None:
    """A closed pipe or a lost terminal must not cost the sweep."""
    stream = sys.stderr if error else sys.stdout
    printable = text.encode(stream.encoding or "utf-8", "backslashreplace")
    with contextlib.suppress(OSError):
        print(printable.decode(stream.encoding or "utf-8"), file=stream, flush=True)


class Console:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def show(self, event: Event, state: SweepState) -> None:
        if describe := getattr(self, f"_{event['event']}", None):
            for line in describe(event, state):
                say(line)

    def _launched(self, event: Event, state: SweepState) -> list[str]:
        plan = f"{count(event['n_trials'], 'trial')}, sampler {event['sampler']}"
        ended = sum(trial.status is not None for trial in state.trials.values())
        done = f" Resuming: {ended} have ended." if state.trials else ""
        lines = [f"hetero: {plan}, scheduler {event['scheduler']}, in {self._folder}.{done}"]
        if changed := event.get("changed_files"):
            more = f" and {count(len(changed) - 1, 'other file')}" if len(changed) > 1 else ""
            which = "of the last --retry-failed" if event["code"] else "of the launch"
            which = "as it is now" if event["retrying"] else which
            lines.append(f"  {changed[0]}{more} changed since; trials use the code {which}.")
        return lines + [f"  {warning}" for warning in event.get("warnings", ())]

    def _cluster(self, event: Event, state: SweepState) -> list[str]:
        width = max(len(group["name"]) for group in event["groups"])
        lines = [
            f"  {group['name']:<{width}}  {count(group['slots'], 'slot')} of {group['share']}"
            + (f" ({group['remark']})" if group.get("remark") else "")
            for group in event["groups"]
        ]
        if event["declared"]:
            lines.append(f"  {'Emulated cluster. ' * event['emulated']}{DECLARED}")
        return lines + ["  Emulated cluster."] * (event["emulated"] and not event["declared"])

    def _ended(self, event: Event, state: SweepState) -> list[str]:
        trial = state.trials[event["trial"]]
        parts = [f"trial {trial.number:<3}", f"{trial.status:<9}"]
        if trial.values:
            parts.append(describe_values(trial.values, state))
        if trial.steps:
            parts.append(count(trial.steps, "step"))
        if trial.group:
            declared = " (declared GPU)" * trial.declared
            parts.append(f"{trial.seconds:.1f}s on {trial.group}{declared}")
        lines = ["  ".join([*parts, describe_params(trial.params)]).rstrip()]
        if trial.error:
            lines.append(f"    {first_line(trial.error)}{self._see(trial)}")
        return lines

    def _stopped(self, event: Event, state: SweepState) -> list[str]:
        trial = state.trials[event["trial"]]
        if event["why"] not in ("retry", "lost"):
            return []
        return [f"trial {trial.number:<3}  goes again  {first_line(event['error'] or '')}"]

    def _held(self, event: Event, state: SweepState) -> list[str]:
        return [f"trial {event['trial']:<3}  waits: {event['reason']}"] * event["outside"]

    def _node_lost(self, event: Event, state: SweepState) -> list[str]:
        return [f"The node {event['node']} is lost. Its trials go on elsewhere."]

    def _halting(self, event: Event, state: SweepState) -> list[str]:
        if not event["saving"] or event["why"] == "disk_full":
            return []
        again = " Ctrl-C again stops at once." * (event["why"] == "interrupted")
        return [
            f"{_HALTS[event['why']]}. Waiting up to {event['seconds']} s for "
            f"{count(event['saving'], 'trial')} to save.{again}"
        ]

    def _finished(self, event: Event, state: SweepState) -> list[str]:
        return ["", *summary(state, self._folder)]

    def _see(self, trial: TrialState) -> str:
        rank = re.match(r"rank (\d+):", trial.error or "")
        log = log_file(self._folder / trial.folder, int(rank[1]) if rank else 0)
        return f" (see {log})" if trial.attempts else ""


def summary(state: SweepState, folder: Path) -> list[str]:
    trials = state.trials.values()
    statuses = Counter(trial.status or "interrupted" for trial in trials)
    tally = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
    lines = [f"{count(len(trials), 'trial')}{': ' * bool(trials)}{tally}."]
    winners = state.winners()
    several = len(state.objective.directions) > 1
    if winners and several:
        lines.append(f"Pareto front, {count(len(winners), 'trial')}:")
    repeated = state.repeated()
    for trial, score in winners[:20]:
        point = repeated.get(trial.number)
        pruned = ", pruned (none completed)" * (trial.status == "pruned" and not point)
        values = describe_mean(point, state) if point else describe_values(score, state)
        lines.append(f"{'  ' if several else 'Best: '}trial {trial.number}{pruned}, {values}")
        for stretch in trial.schedule:
            lines.append(f"  from step {stretch['step']}: {describe_params(stretch['params'])}")
        if not trial.schedule:
            lines.append(f"  {'  ' * several}{rerun_command(trial, state)}")
    lines += _runners_up(state)
    if not winners and trials:
        lines.append(_no_winner(state))
    errors = Counter(first_line(t.error) for t in trials if t.status in FAILURES and t.error)
    lines += [f"{number} failed with: {error}" for error, number in errors.most_common(3)]
    if any(trial.declared for trial in trials):
        lines.append(DECLARED)
    lines.append(f"Results: {folder / 'results.csv'}")
    if state.outcome in _HALTS:
        retry = " --retry-failed" * (state.outcome == "failing")
        fix = {"failing": "Fix the error, then run", "disk_full": "Free some space, then run"}
        lines.append(
            f"{_HALTS[state.outcome]}. {fix.get(state.outcome, 'To carry on')}:\n"
            f"  hetero resume{retry} {shlex.quote(str(folder))}"
        )
    return lines


def rerun_command(trial: TrialState, state: SweepState) -> str:
    return shlex.join([*state.launch["rerun"], *trial.overrides])


def describe_values(values: Values, state: SweepState) -> str:
    names = state.objective.metrics or ("value",) * len(values)
    return " ".join(f"{name}={value:.6g}" for name, value in zip(names, values, strict=True))


def describe_mean(point: Repeated, state: SweepState) -> str:
    spread = f" ± {', '.join(f'{std:.2g}' for std in point.std)}" if point.std else ""
    runs = count(len(point.values), "seed")
    of = f" of {point.expected}" * (len(point.values) < point.expected)
    return f"{describe_values(point.mean, state)}{spread} (mean of {runs}{of})"


def describe_params(params: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in params.items()
    )


def first_line(error: str) -> str:
    return "".join(c if c.isprintable() else " " for c in error.partition("\n")[0][:300])


def _runners_up(state: SweepState) -> list[str]:
    points, won = list(state.repeated().values()), {trial.number for trial, _ in state.winners()}
    lines = [
        f"  then trial {p.first.number}, {describe_mean(p, state)}: {describe_params(p.first.params)}"
        for p in points[:5]
        if p.first.number not in won
    ]
    spreads = [point.std for point in points if point.std]
    if spreads and not any(map(any, spreads)):
        lines.append(
            "All repeats of each point gave the same number, so the app seems to ignore "
            "${hetero:seed}. Seed it from that, or the spread means nothing."
        )
    return lines


def _no_winner(state: SweepState) -> str:
    trials = state.trials.values()
    if state.objective.metrics or any(trial.status != "completed" for trial in trials):
        return "No winner: no trial finished with a value."
    hint = "; set hydra.sweeper.metric to rank them by a reported one"
    return f"No winner, since no task returned a number{hint * any(t.metrics for t in trials)}."
