"""The lines that a sweep prints as its events come."""

import contextlib
import re
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from hetero.record.events import (
    AttemptStopped,
    ClusterDescribed,
    Ended,
    Event,
    Finished,
    Halting,
    Held,
    Launched,
    Measured,
    Moving,
    NodeJoined,
    NodeLost,
    Warned,
)
from hetero.record.files import log_file
from hetero.record.state import FAILURES, Repeated, SweepState, TrialState, Values
from hetero.text import count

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
    with contextlib.suppress(OSError):
        print(encodable(text, stream.encoding), file=stream, flush=True)


def encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


class Console:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._measured: set[str] = set()

    def show(self, event: Event, state: SweepState) -> None:
        for line in self.lines(event, state):
            say(line)

    def lines(self, event: Event, state: SweepState) -> list[str]:
        """`state` has had the event already."""
        describe = getattr(self, f"_on_{event.kind}", None)
        return describe(event, state) if describe else []

    def _on_launched(self, event: Launched, state: SweepState) -> list[str]:
        plan = [count(event.n_trials, "trial")] if event.n_trials is not None else []
        plan += describe_methods(event)
        ended = sum(trial.status is not None for trial in state.trials.values())
        done = f" Resuming: {ended} have ended." if state.trials else ""
        lines = [f"hetero: {', '.join([*plan, f'in {self._folder}'])}.{done}"]
        repeats, top = event.repeats, event.repeat_top
        if repeats > 1 and top:
            best = "point is" if top == 1 else f"{top} points are"
            lines.append(f"  After the search, the best {best} run with {repeats} fresh seeds.")
        elif repeats > 1:
            lines.append(f"  Each point is run with {repeats} seeds.")
        if changed := event.changed_files:
            more = f" and {count(len(changed) - 1, 'other file')}" if len(changed) > 1 else ""
            which = "of the last --retry-failed" if event.code else "of the launch"
            which = "as it is now" if event.retrying else which
            lines.append(f"  {changed[0]}{more} changed since; trials use the code {which}.")
        return lines + [f"  {warning}" for warning in event.warnings]

    def _on_cluster(self, event: ClusterDescribed, state: SweepState) -> list[str]:
        groups, emulated = event.groups, bool(event.emulated)
        width = max((len(group["name"]) for group in groups), default=0)
        lines = [
            f"  {group['name']:<{width}}  {count(group.get('slots', 0), 'slot')}"
            + (f" of {group['share']}" if group.get("share") else "")
            + (f" ({group['remark']})" if group.get("remark") else "")
            for group in groups
        ]
        if event.declared:
            return [*lines, f"  {'Emulated cluster. ' * emulated}{DECLARED}"]
        return lines + ["  Emulated cluster."] * emulated

    def _on_ended(self, event: Ended, state: SweepState) -> list[str]:
        trial = state.trials[event.trial]
        parts = [f"trial {trial.number:<3}", f"{trial.status:<9}"]
        if trial.values:
            parts.append(describe_values(trial.values, state))
        if trial.steps:
            parts.append(count(trial.steps, "step"))
        if trial.group:
            declared = " (declared GPU)" * trial.declared
            parts.append(f"{trial.seconds:.1f}s on {trial.group}{declared}")
        if trial.params:
            parts.append(describe_params(trial.params))
        if trial.repeat_of is not None:
            of = f", repeat of trial {trial.repeat_of}" * (trial.repeat_of != trial.number)
            parts.append(f"(seed {trial.seed}{of})")
        lines = ["  ".join(parts).rstrip()]
        if trial.error:
            lines.append(f"    {first_line(trial.error)}{self._see(trial)}")
        return lines

    def _on_moving(self, event: Moving, state: SweepState) -> list[str]:
        trial = state.trials.get(event.trial)
        return [describe_move(event, trial)] if trial else []

    def _on_stopped(self, event: AttemptStopped, state: SweepState) -> list[str]:
        if event.why == "out_of_memory":
            reason = first_line(event.reason or event.error or "")
            said = "out of memory" in reason.lower()
            cause = reason if said else f"out of memory{': ' * bool(reason)}{reason}"
        elif event.why in ("retry", "lost", "move_undone") or event.error:
            cause = first_line(event.error or "")
        else:
            return []
        start = f" from step {event.step}" if event.step is not None else ""
        return [f"trial {event.trial:<3}  goes again{start}  {cause}"]

    def _on_warned(self, event: Warned, state: SweepState) -> list[str]:
        return [first_line(event.text, 1000)]

    def _on_measured(self, event: Measured, state: SweepState) -> list[str]:
        """Only the first figure of each kind, since they are refined all through the sweep."""
        figures = {}
        for row in event.speeds:
            if row.get("seconds_per_step") is not None and row.get("group"):
                where = f"{row['group']}{_describe_size(row.get('workers'), row.get('cpu'))}"
                figures[where] = f"{row['seconds_per_step']:.3g}s a step on {where}"
            elif row.get("restart_seconds") is not None:
                figures[""] = f"{row['restart_seconds']:.3g}s for a restart"
        new = [figure for kind, figure in figures.items() if kind not in self._measured]
        self._measured.update(figures)
        return [f"Measured: {', '.join(new)}."] * bool(new)

    def _on_held(self, event: Held, state: SweepState) -> list[str]:
        if not event.outside:
            return []
        return [f"trial {event.trial:<3}  waits: {event.reason}"]

    def _on_node_joined(self, event: NodeJoined, state: SweepState) -> list[str]:
        return [f"{_describe_node(event)} has joined."]

    def _on_node_lost(self, event: NodeLost, state: SweepState) -> list[str]:
        return [f"{_describe_node(event)} is lost. Its trials go on elsewhere."]

    def _on_halting(self, event: Halting, state: SweepState) -> list[str]:
        why = event.why
        if not event.saving or why == "disk_full":
            return []
        limit = f" up to {event.seconds} s" if event.seconds else ""
        again = " Ctrl-C again stops at once." * (why == "interrupted")
        return [
            f"{_HALTS.get(why, 'The sweep stops')}. Waiting{limit} for "
            f"{count(event.saving, 'trial')} to save.{again}"
        ]

    def _on_finished(self, event: Finished, state: SweepState) -> list[str]:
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
        engine = " hydra.sweeper.engine=queue" * (state.launch.engine != "queue")
        retry = " --retry-failed" * (state.outcome == "failing")
        fix = {"failing": "Fix the error, then run", "disk_full": "Free some space, then run"}
        lines.append(
            f"{_HALTS[state.outcome]}. {fix.get(state.outcome, 'To carry on')}:\n"
            f"  hetero resume{retry} {shlex.quote(str(folder))}{engine}"
        )
    return lines


def describe_methods(launch: Launched) -> list[str]:
    named = {"sampler": launch.sampler, "scheduler": launch.scheduler}
    engine = [f"engine {launch.engine}"] * (launch.engine != "queue")
    return [f"{kind} {name}" for kind, name in named.items() if name] + engine


def rerun_command(trial: TrialState, state: SweepState) -> str:
    return shlex.join([*state.launch.rerun, *trial.overrides])


def describe_values(values: Values, state: SweepState) -> str:
    names = state.objective.metrics or ("value",) * len(values)
    return " ".join(f"{name}={value:.6g}" for name, value in zip(names, values, strict=True))


def describe_mean(point: Repeated, state: SweepState) -> str:
    spread = f" ± {', '.join(f'{std:.2g}' for std in point.std)}" if point.std else ""
    runs = count(len(point.values), "seed")
    of = f" of {point.expected}" * (len(point.values) < point.expected)
    return f"{describe_values(point.mean, state)}{spread} (mean of {runs}{of})"


def describe_params(params: dict[str, Any]) -> str:
    return printable(
        " ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in params.items()
        )
    )


def describe_move(event: Moving, trial: TrialState) -> str:
    """For a `moving` event, while `trial` is still in its old place."""
    group = event.group
    if group and group == trial.group:
        change = f"grows on {group}"
    else:
        change = f"moves from {trial.group}" + f" to {group}" * bool(group)
    reason = f": {first_line(event.reason)}" if event.reason else ""
    return f"trial {trial.number:<3}  {change}{_describe_size(event.workers, event.cpu)}{reason}"


def first_line(error: str, most: int = 300) -> str:
    return printable(error.partition("\n")[0][:most])


def printable(text: str) -> str:
    """Users' text must not move the cursor or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _describe_size(workers: int | None, cpu: float | None) -> str:
    sizes = ((workers, "worker"), (cpu, "core"))
    size = " of ".join(count(amount, noun) for amount, noun in sizes if amount)
    return f" ({size})" if size else ""


def _describe_node(event: NodeJoined | NodeLost) -> str:
    return f"The node {event.node}" if event.node else "A node"


def _runners_up(state: SweepState) -> list[str]:
    points, won = list(state.repeated().values()), {trial.number for trial, _ in state.winners()}
    lines = [
        f"  then trial {p.first.number}, {describe_mean(p, state)}: "
        + describe_params(p.first.params)
        for p in points[:5]
        if p.first.number not in won
    ]
    return lines + seed_warnings(state)


def seed_warnings(state: SweepState) -> list[str]:
    spreads = [point.std for point in state.repeated().values() if point.std]
    if not spreads or any(map(any, spreads)):
        return []
    return [
        "All repeats of each point gave the same number, so the app seems to ignore "
        "${hetero:seed}. Seed it from that, or the spread means nothing."
    ]


def _no_winner(state: SweepState) -> str:
    trials = state.trials.values()
    if state.objective.metrics or any(trial.status != "completed" for trial in trials):
        return "No winner: no trial finished with a value."
    hint = "; set hydra.sweeper.metric to rank them by a reported one"
    return f"No winner, since no task returned a number{hint * any(t.metrics for t in trials)}."
