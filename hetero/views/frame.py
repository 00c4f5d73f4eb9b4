"""The progress view as lines of styled text, laid out for a given size."""

import heapq
import math
import sys
from dataclasses import dataclass

from hetero.record.state import FAILURES
from hetero.text import count
from hetero.views.activity import Activity, GroupUse, RunningTrial
from hetero.views.console import (
    DECLARED,
    describe_mean,
    describe_params,
    describe_values,
    printable,
)

# Pieces of text, each with its Rich style. Being no markup, they are safe for users' text.
Line = list[tuple[str, str]]


@dataclass(frozen=True)
class Canvas:
    width: int = 80
    height: int = sys.maxsize
    # The done and the open part of a bar.
    blocks: tuple[str, str] = ("#", "-")


def live_frame(activity: Activity, now: float, canvas: Canvas) -> list[Line]:
    """Never higher than the canvas. The caller cuts off lines that are too long."""
    outlook = activity.outlook(now)
    if activity.halting:
        left = "stopping"
    elif outlook.seconds_left is None:
        left = "time left unknown"
    else:
        left = f"about {duration(outlook.seconds_left)} left"
    words = f"{left}, {duration(now - activity.began)} so far"
    head = [_heading(activity, outlook.fraction, words, canvas), _tally(activity, live=True)]
    best = _best(activity)
    notice: list[Line] = [[(DECLARED, "yellow")]] * activity.declared
    room = canvas.height - len(head) - len(best) - len(notice)
    if room < 2:
        return [head[0], *best, *notice, head[1]][: canvas.height]
    groups = _groups(activity, canvas, live=True)
    most = max(1, room // 2, room - len(activity.running))
    if len(groups) > most:
        groups[most - 1 :] = [_more(len(groups) - most + 1, "group", some=most > 1)]
    room -= len(groups)
    spare = max(room // 3, room - len(activity.running))
    moves: list[Line] = [[(move, "magenta")] for move in activity.moves][-spare:] if spare else []
    return [*head, *groups, *_running(activity, room - len(moves)), *moves, *best, *notice]


def closing_frame(activity: Activity, canvas: Canvas, with_results: bool) -> list[Line]:
    """For a sweep that no longer runs."""
    fraction = activity.ended / activity.total if activity.total else 0.0
    words = f"ran for {duration(activity.latest - activity.began)}"
    lines = [_heading(activity, fraction, words, canvas), *_groups(activity, canvas, live=False)]
    if with_results:
        lines += [_tally(activity, live=False), *_best(activity, live=False)]
        lines += [[(DECLARED, "yellow")]] * activity.declared
    return [line for line in lines if line]


def plain(line: Line) -> str:
    return printable("".join(text for text, _ in line)).rstrip()


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def _heading(activity: Activity, fraction: float, words: str, canvas: Canvas) -> Line:
    bar = _bar(fraction, min(30, canvas.width - 56), "green", canvas)
    return [*bar, (f"{activity.ended}/{activity.total} trials", "bold"), (f"  {words}", "")]


def _bar(fraction: float, width: int, style: str, canvas: Canvas) -> Line:
    width = max(width, 8 if canvas.width >= 40 else 0)
    full = int(min(1.0, fraction) * width)
    done, rest = canvas.blocks
    return [(done * full, style), (rest * (width - full), "dim"), ("  " * (width > 0), "")]


def _tally(activity: Activity, live: bool) -> Line:
    running = len(activity.running) * live
    counts = [
        ("running", running),
        ("waiting" if live else "unfinished", activity.total - activity.ended - running),
        *activity.statuses().most_common(),
    ]
    line: Line = []
    for status, number in counts:
        if number:
            line += [(", ", ""), (f"{number} {status}", "red" * (status in FAILURES))]
    return line[1:]


def _groups(activity: Activity, canvas: Canvas, live: bool) -> list[Line]:
    width = min(20, max(map(len, activity.groups), default=0))
    return [
        [(f"  {name:<{width}}  ", "cyan"), *_use(use, canvas, live)]
        for name, use in activity.groups.items()
    ]


def _use(use: GroupUse, canvas: Canvas, live: bool) -> Line:
    if live:
        fraction = use.workers / max(use.slots, use.workers, 1)
        words = [f"{use.workers}/{use.slots} slots"]
    else:
        fraction = use.busy_seconds / use.offered_seconds if use.offered_seconds else 0.0
        words = [f"{count(use.slots, 'slot')}, {fraction:.0%} busy"]
    if use.ended:
        words.append(f"{use.ended} ended")
    if use.seconds_per_step is not None:
        words.append(f"{use.seconds_per_step:.3g}s a step")
    return [*_bar(fraction, 0, "cyan", canvas), (", ".join(words), "")]


def _running(activity: Activity, room: int) -> list[Line]:
    """Those that are about to move come first, so that a crowd doesn't hide them."""
    runs = activity.running.values()
    shown = heapq.nsmallest(
        len(runs) if len(runs) <= room else room - 1,
        runs,
        key=lambda run: (not run.moving_to, run.trial.number),
    )
    rows = [_cells(run, activity) for run in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines: list[Line] = []
    for run, row in zip(shown, rows, strict=True):
        styles = ("", "magenta" if run.moving_to else "cyan", "", "bold", "dim")
        cells = zip(row, widths, styles, strict=True)
        lines.append([(f"  {cell:<{width}}", style) for cell, width, style in cells if width])
    if len(shown) < len(runs):
        lines.append(_more(len(runs) - len(shown), "running trial", some=bool(shown)))
    return lines


def _cells(run: RunningTrial, activity: Activity) -> tuple[str, ...]:
    trial, length = run.trial, activity.length_of(run.trial.number)
    place = run.group + f" x{run.workers}" * (run.workers > 1)
    if run.moving_to:
        place += " grows" if run.moving_to == run.group else f" -> {run.moving_to}"
    of = f"/{length:.0f}" if length and trial.steps <= length else ""
    numbers = [name for name, value in trial.metrics.items() if isinstance(value, int | float)]
    names = [name for name in activity.state.objective.metrics if name in numbers] or numbers[:2]
    return (
        f"trial {trial.number}",
        place,
        f"step {trial.steps}{of}" * bool(trial.steps or of),
        describe_params({name: trial.metrics[name] for name in names}),
        describe_params(trial.params)[:300],
    )


def _more(number: int, noun: str, some: bool) -> Line:
    return [(f"  {'and ' * some}{count(number, 'more ' * some + noun)}", "dim")]


def _best(activity: Activity, live: bool = True) -> list[Line]:
    state, winners = activity.state, activity.winners()
    several = len(state.objective.directions) > 1
    if winners and several:
        numbers = ", ".join(str(trial.number) for trial, _ in winners[:20])
        label = f"Pareto front so far, {count(len(winners), 'trial')}: "
        return [[(label, "bold green"), (numbers + ", ..." * (len(winners) > 20), "")]]
    if winners:
        trial, values = winners[0]
        point = state.repeated().get(trial.number) if trial.repeat_of is not None else None
        remark = ", pruned" * (trial.status == "pruned" and not point)
        score = describe_mean(point, state) if point else describe_values(values, state)
    else:
        latest = [
            (r.trial, r.trial.scores[-1][1]) for r in activity.running.values() if r.trial.scores
        ]
        finite = [found for found in latest if all(map(math.isfinite, found[1]))]
        if several or not finite or not live:
            return []
        trial, values = min(finite, key=lambda found: state.objective.loss(found[1]))
        remark, score = ", still running", describe_values(values, state)
    text = f"trial {trial.number}{remark}, {score}"
    return [
        [("Best so far: ", "bold green"), (text, ""), (f"  {describe_params(trial.params)}", "dim")]
    ]
