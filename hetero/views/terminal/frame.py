"""The progress view as lines of styled text, laid out for a given size."""

import heapq
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from hetero.record.hardware import Allocations, NodeSpeed, stretch_notice
from hetero.record.ranking import Ranking, cut_short
from hetero.record.statuses import JobState, Status
from hetero.record.trial import FAILURES
from hetero.text import count, printable
from hetero.views.terminal.activity import Activity, GroupUse, RunningTrial
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import (
    DECLARED,
    describe_neighbours,
    describe_params,
    describe_values,
    describe_winner,
)
from hetero.views.wording.shortening import shortened

# Pieces of text, each with its Rich style. Being no markup, they are safe for users' text.
Line = list[tuple[str, str]]
_WIDEST_LABEL = 300


@dataclass(frozen=True)
class Canvas:
    """The room that a frame has."""

    width: int = 80
    height: int = sys.maxsize
    # The done and the open part of a bar.
    blocks: tuple[str, str] = ("#", "-")
    # Whether what goes beyond the width is lost.
    crops: bool = False


def live_frame(activity: Activity, now: float, canvas: Canvas) -> list[Line]:
    """The view of a running sweep, no higher than the canvas. The caller cuts long lines."""
    remaining = activity.remaining(now)
    digits = Digits()
    if activity.halting:
        left = "stopping"
    elif remaining.seconds_left is None:
        left = "time left unknown"
    else:
        left = f"about {duration(remaining.seconds_left)} left"
    words = f"{left}, {duration(activity.state.seconds_until(now))} so far{_in_all(activity)}"
    head = [_heading(activity, remaining.fraction, words, canvas), _tally(activity, live=True)]
    best = _results(activity, max(1, canvas.height // 2 - 2), canvas, digits)
    notice = _notices(activity, activity.state.emulated_speeds.items())
    others = [text for event in activity.shared.values() for text in describe_neighbours(event)]
    notice += [[(text, "cyan")] for text in others[: canvas.height // 4]]
    room = canvas.height - len(head) - len(best) - len(notice)
    if room < 2:
        return [head[0], *best, *notice, head[1]][: canvas.height]
    groups = _groups(activity, canvas, live=True)
    most = max(1, room // 2, room - len(activity.running))
    if len(groups) > most:
        groups[most - 1 :] = [_more(len(groups) - most + 1, "group", some=most > 1)]
    room -= len(groups)
    spare = max(room // 3, room - len(activity.running))
    latest_moves = list(activity.moves)[-spare:] if spare else []
    moves: list[Line] = [[(move, "magenta")] for move in latest_moves]
    running = _running(activity, room - len(moves), canvas, digits)
    return [*head, *groups, *running, *moves, *best, *notice]


def closing_frame(activity: Activity, canvas: Canvas, with_results: bool) -> list[Line]:
    """The view of a sweep that no longer runs."""
    fraction = activity.ended / activity.total if activity.total else 0.0
    words = f"ran for {duration(activity.state.seconds_until(activity.latest))}{_in_all(activity)}"
    lines = [_heading(activity, fraction, words, canvas), *_groups(activity, canvas, live=False)]
    if with_results:
        lines.append(_tally(activity, live=False))
        lines += _results(activity, canvas.height, canvas, Digits(), live=False)
        lines += _notices(activity, activity.state.all_emulated_speeds)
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


def _in_all(activity: Activity) -> str:
    launches = activity.state.launches
    return f" in {launches} launches" if launches > 1 else ""


def _in_launch(activity: Activity) -> str:
    """For a figure that leaves the earlier launches out, beside those of the whole sweep."""
    launches = activity.state.launches
    return f" in launch {launches}" if launches > 1 else ""


def _notices(activity: Activity, speeds: Iterable[NodeSpeed]) -> list[Line]:
    texts = [DECLARED] if activity.declared else []
    return [[(text, "yellow")] for text in texts + stretch_notice(speeds)]


def _heading(activity: Activity, fraction: float, words: str, canvas: Canvas) -> Line:
    bar = _bar(fraction, min(30, canvas.width - 56), "green", canvas)
    return [*bar, (f"{activity.ended}/{activity.total} trials", "bold"), (f"  {words}", "")]


def _bar(fraction: float, width: int, style: str, canvas: Canvas) -> Line:
    width = max(width, 8 if canvas.width >= 40 else 0)
    full = int(min(1.0, fraction) * width)
    done, rest = canvas.blocks
    return [(done * full, style), (rest * (width - full), "dim"), ("  " if width else "", "")]


def _tally(activity: Activity, live: bool) -> Line:
    running = len(activity.running) if live else 0
    paused = activity.paused if live else 0
    unfinished = activity.total - activity.ended - running - paused
    counts = [
        (Status.RUNNING, running),
        (Status.PAUSED, paused),
        (Status.WAITING if live else "unfinished", unfinished),
        *activity.statuses().most_common(),
    ]
    line: Line = []
    for status, number in counts:
        if number:
            line += [(", ", ""), (f"{number} {status}", "red" if status in FAILURES else "")]
    return line[1:]


def _groups(activity: Activity, canvas: Canvas, live: bool) -> list[Line]:
    width = min(20, max(map(len, activity.groups), default=0))
    lines = []
    for name, use in activity.groups.items():
        words = _use(use, canvas, live, _in_launch(activity))
        lines.append([(f"  {name:<{width}}  ", "cyan"), *words, *_jobs(activity, name, live)])
    return lines


def _jobs(activity: Activity, group: str, live: bool) -> Line:
    coming = coming_jobs(activity.state.allocations, group) if live else []
    return [(f", {text}", "yellow") for text in coming]


def _use(use: GroupUse, canvas: Canvas, live: bool, when: str) -> Line:
    if live:
        fraction = use.workers / max(use.slots, use.workers, 1)
        words = [f"{use.workers}/{use.slots} slots"]
    else:
        fraction = use.busy_seconds / use.offered_seconds if use.offered_seconds else 0.0
        words = [f"{count(use.slots, 'slot')}, {fraction:.0%} held"]
    if use.ended:
        words.append(f"{use.ended} ended")
    if use.ended or not live:
        words[-1] += when
    if use.seconds_per_step is not None:
        words.append(f"{use.seconds_per_step:.3g}s a step")
    return [*_bar(fraction, 0, "cyan", canvas), (", ".join(words), "")]


def _running(activity: Activity, room: int, canvas: Canvas, digits: Digits) -> list[Line]:
    """Those that are about to move come first, so that a crowd doesn't hide them."""
    runs = activity.running.values()
    shown = heapq.nsmallest(
        len(runs) if len(runs) <= room else room - 1,
        runs,
        key=lambda run: (not run.moving_to, run.trial.number),
    )
    rows = [_cells(run, activity, digits) for run in shown]
    taken = sum(2 + max(map(len, column)) for column in zip(*rows, strict=True) if any(column))
    params = [describe_params(run.trial.params, digits) for run in shown]
    rows = [(*row, own) for row, own in zip(rows, _fitted(params, canvas, taken + 2), strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines: list[Line] = []
    for run, row in zip(shown, rows, strict=True):
        styles = ("", "magenta" if run.moving_to else "cyan", "", "bold", "dim")
        cells = zip(row, widths, styles, strict=True)
        lines.append([(f"  {cell:<{width}}", style) for cell, width, style in cells if width])
    if len(shown) < len(runs):
        lines.append(_more(len(runs) - len(shown), "running trial", some=bool(shown)))
    return lines


def _fitted(labels: list[str], canvas: Canvas, taken: int) -> list[str]:
    """For the rest of a line, of which so many columns are `taken`."""
    return shortened(labels, canvas.width - taken if canvas.crops else _WIDEST_LABEL)


def _cells(run: RunningTrial, activity: Activity, digits: Digits) -> tuple[str, ...]:
    trial = run.trial
    length = activity.length_of(run.trial.number)
    place = f"{run.group} x{run.workers}" if run.workers > 1 else run.group
    if run.moving_to:
        place += " grows" if run.moving_to == run.group else f" -> {run.moving_to}"
    of = f"/{length:.0f}" if length and trial.steps <= length else ""
    numbers = [name for name, value in trial.metrics.items() if isinstance(value, int | float)]
    names = [name for name in activity.state.objective.metrics if name in numbers] or numbers[:2]
    return (
        f"trial {trial.number}",
        place,
        f"step {trial.steps}{of}" if trial.steps or of else "",
        describe_params({name: trial.metrics[name] for name in names}, digits),
    )


def _more(number: int, noun: str, some: bool) -> Line:
    """Stands for the rows that don't fit, of which `some` may have been shown."""
    text = f"and {count(number, f'more {noun}')}" if some else count(number, noun)
    return [(f"  {text}", "dim")]


def _results(
    activity: Activity, room: int, canvas: Canvas, digits: Digits, live: bool = True
) -> list[Line]:
    """The best so far; under `for_each`, a line for each search, as far as there is room."""
    state = activity.state
    rankings = activity.rankings()
    if not state.launch.searches:
        best = _best(activity, 0, canvas, digits, live)
        return [best] if best else []
    ended = [sum(bool(trial.status) for trial in ranking.trials) for ranking in rankings]
    busy = {run.trial.search for run in activity.running.values()}
    shown = list(range(len(rankings)))
    if len(shown) > room:
        busy_first = sorted(shown, key=lambda index: index not in busy)
        shown = sorted(busy_first[: max(0, room - 1)])
    labels = [describe_params(state.searches[index]["for"], digits) for index in shown]
    names = dict(zip(shown, _fitted(labels, canvas, canvas.width // 2), strict=True))
    width = max(map(len, names.values()), default=0)
    lines = list[Line]()
    for index, name in names.items():
        total = max(state.searches[index]["n_trials"] or 0, len(rankings[index].trials))
        done = f"{ended[index]}/{total}"
        line = [(f"  {name:<{width}}  ", "green"), (f"{done:<7}  ", "bold")]
        if best := _best(activity, index, canvas, digits, live):
            line.append(best[1])  # without the label and the parameters
            if not rankings[index].finished:
                line.append((" so far", "dim"))
        lines.append(line)
    if len(shown) < len(rankings):
        rest = count(len(rankings) - len(shown), "more search", "more searches")
        lines.append([(f"  and {rest}" if shown else f"  {len(rankings)} searches", "dim")])
    return lines


def _best(activity: Activity, search: int, canvas: Canvas, digits: Digits, live: bool) -> Line:
    state = activity.state
    ranking = activity.rankings()[search]
    several = len(state.objective.directions) > 1
    winners = ranking.winners
    if winners and several:
        numbers = ", ".join(str(trial.number) for trial, _ in winners[:20])
        if len(winners) > 20:
            numbers += ", ..."
        label = f"Pareto front so far, {count(len(winners), 'trial')}: "
        return [(label, "bold green"), (numbers, "")]
    if winners:
        trial = winners[0][0]
        text = describe_winner(ranking, winners[0], state, digits=digits)
    else:
        if live:  # the rankings are as old as the last trial's end
            running = (run.trial for run in activity.running.values())
            ranking = Ranking(state, (trial for trial in running if trial.search == search))
        if not ranking.leader:
            return []
        trial, values = ranking.leader
        how = "still running" if live else cut_short(trial, state)
        text = f"trial {trial.number}, {how}, {describe_values(values, state, digits)}"
    label = "Best so far: "
    (params,) = _fitted([describe_params(trial.params, digits)], canvas, len(label + text) + 2)
    return [(label, "bold green"), (text, ""), (f"  {params}", "dim")]


def coming_jobs(allocations: Allocations, group: str) -> list[str]:
    """The group's jobs that don't run yet, such as "2 jobs pending (Priority)"."""
    jobs = (job for job in allocations.jobs.values() if job.group == group)
    kinds = Counter((job.state, job.reason) for job in jobs if job.state != JobState.RUNNING)
    return [
        f"{count(number, 'job')} {state}" + (f" ({reason})" if reason else "")
        for (state, reason), number in kinds.items()
    ]
