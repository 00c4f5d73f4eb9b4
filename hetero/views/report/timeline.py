"""The timeline: lanes from top to bottom, and the sweep's clock from left to right."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from hetero.text import count
from hetero.views.history import History, PastAttempt
from hetero.views.notation import duration
from hetero.views.report.axes import Axis, Tick, round_step
from hetero.views.report.lanes import Block, Lane, arrange

_LEFT, _RIGHT, _TOP = 76, 1062, 16
_CLOCK_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
# Attempts that ended like this are drawn as failures, whatever became of their trials.
MISHAPS = {
    "retry": "raised an error and was retried",
    "lost": "lost its node",
    "out_of_memory": "ran out of memory",
}


class LaneRow(NamedTuple):
    """A card or a CPU slot."""

    label: str
    y: float
    height: float
    busy: str


class Bar(NamedTuple):
    trial: int
    look: str
    x: float
    y: float
    width: float
    height: float
    note: str


class Handover(NamedTuple):
    before: PastAttempt
    after: PastAttempt

    @property
    def kind(self) -> str:
        sizes = [(len(s.workers), s.cpu) for s in (self.before, self.after)]
        stayed = self.before.group == self.after.group
        return "grew" if sizes[1][0] > sizes[0][0] or (stayed and sizes[1] > sizes[0]) else "moved"

    @property
    def way(self) -> str:
        return f"{_holding(self.before)} → {_holding(self.after)}"


class Arrow(NamedTuple):
    move: Handover
    line: str
    head: str


class Timeline(NamedTuple):
    headings: list[Tick]
    rows: list[LaneRow]
    bars: list[Bar]
    arrows: list[Arrow]
    ticks: list[Tick]
    events: list[Tick]
    bottom: float
    left: int = _LEFT
    right: int = _RIGHT
    top: int = _TOP


def moves(history: History) -> list[Handover]:
    found, last = [], dict[int, PastAttempt]()
    for stretch in history.stretches:
        if (before := last.get(stretch.trial)) and before.ending == "moved":
            found.append(Handover(before, stretch))
        last[stretch.trial] = stretch
    return found


def draw(history: History, looks: dict[int, str]) -> Timeline:
    clock = Axis(0, max(history.seconds, 0.001), _LEFT, _RIGHT)
    headings: list[Tick] = []
    rows: list[LaneRow] = []
    bars: dict[PastAttempt, list[Bar]] = defaultdict(list)
    y = float(_TOP)
    for (heading, is_cpu), lanes in itertools.groupby(
        arrange(history), lambda lane: (lane.heading, lane.card is None)
    ):
        headings.append(Tick(y + 14, heading + " (CPU slots)" * is_cpu))
        y += 20
        for lane in lanes:
            unit, new = (_slot_rows if is_cpu else _card_rows)(lane, y, clock.high)
            for piece in lane.pieces:
                bars[piece.stretch].append(_bar(piece, looks, clock, y, unit))
            rows += new
            y = new[-1].y + new[-1].height + 4
    arrows = [_arrow(m, bars[m.before], bars[m.after]) for m in moves(history)]
    drawn = sorted(itertools.chain(*bars.values()), key=lambda bar: bar.look == "best")
    return Timeline(headings, rows, drawn, arrows, _ticks(clock), _events(history, clock), y)


def _card_rows(lane: Lane, y: float, seconds: float) -> tuple[float, list[LaneRow]]:
    """The pixels for a whole card, and its row."""
    smallest = min((piece.high - piece.low for piece in lane.pieces), default=1)
    height = round(min(max(26, 17 / smallest), 72))
    room = max([1, *(piece.high for piece in lane.pieces)])
    busy = _busy(lane, 0, room, seconds / room)
    return height / room, [LaneRow(f"card {lane.card}"[:12], y, height, busy)]


def _slot_rows(lane: Lane, y: float, seconds: float) -> tuple[float, list[LaneRow]]:
    """The pixels for a slot, and the rows. Many slots share a row, and so do those never used."""
    used = math.ceil(max((piece.high for piece in lane.pieces), default=0) - 0.01)
    used = max(used, int(lane.room)) if lane.room <= 8 else used
    unit = 20 if used <= 8 else 14 if used <= 24 else 336 / used
    edges = [*range(0, used, math.ceil(14 / unit)), used]
    spans = [(low, high, unit * (high - low)) for low, high in itertools.pairwise(edges)]
    spans += [(used, int(lane.room), 20)] * (lane.room > used)
    return unit, [
        LaneRow(
            f"slot {high}" if high - low == 1 else f"{low + 1}\N{EN DASH}{high}",
            round(y + low * unit, 1),
            round(height, 1),
            _busy(lane, low, high, seconds),
        )
        for low, high, height in spans
    ]


def _busy(lane: Lane, low: float, high: float, seconds: float) -> str:
    held = sum(
        (piece.stretch.end - piece.stretch.start) * (min(piece.high, high) - max(piece.low, low))
        for piece in lane.pieces
        if piece.high > low and piece.low < high
    )
    return f"{min(1, held / (seconds * (high - low))):.0%}"


def _bar(piece: Block, looks: dict[int, str], clock: Axis, y: float, unit: float) -> Bar:
    stretch = piece.stretch
    x, height = clock.place(stretch.start), (piece.high - piece.low) * unit
    width = clock.place(stretch.end) - x
    steps = f", steps {stretch.first_step + 1} to {stretch.last_step}"
    ending = MISHAPS.get(stretch.ending or "", stretch.ending)
    note = (
        f"{duration(stretch.end - stretch.start)} on {_holding(stretch)}"
        + steps * (stretch.last_step > stretch.first_step)
        + f": {ending}" * bool(ending)
    )
    look = "failed" if stretch.ending in (*MISHAPS, "failed") else looks[stretch.trial]
    width = max(0.6, width - min(1, width / 4))
    height -= min(1, height / 4)
    top = round(y + piece.low * unit, 1)
    return Bar(stretch.trial, look, x, top, round(width, 1), round(height, 1), note)


def _holding(stretch: PastAttempt) -> str:
    share = [f"{stretch.gpu:.3g} GPU"] * bool(stretch.gpu)
    share += [count(stretch.cpu, "core")] * bool(stretch.cpu)
    workers = f"{len(stretch.workers)} workers of " * (len(stretch.workers) > 1)
    return f"{stretch.group} ({workers}{', '.join(share)})" if share else stretch.group


def _arrow(move: Handover, before: list[Bar], after: list[Bar]) -> Arrow:
    """A head on each bar that the trial went to."""
    x, y = before[0].x + before[0].width, before[0].y + before[0].height / 2
    ends = [(bar.x, round(bar.y + bar.height / 2, 1)) for bar in after]
    shape = "m0-5l5 9h-10z" if move.kind == "grew" else "m-3-4.5l8 4.5l-8 4.5z"
    return Arrow(
        move,
        "".join(f"M{x - 4:.1f} {y:.1f}H{x:.1f}L{to_x:g} {to_y:g}" for to_x, to_y in ends),
        "".join(f"M{to_x:g} {to_y:g}{shape}" for to_x, to_y in ends),
    )


def _ticks(clock: Axis) -> list[Tick]:
    least = max(clock.high / 10, 0.01)
    if least <= 10:
        step = round_step(least)
    else:
        step = next((s for s in _CLOCK_STEPS if s >= least), 86400 * round_step(least / 86400))
    times = [index * step for index in range(int(clock.high / step) + 1)]
    return [Tick(clock.place(time), duration(time)) for time in times]


def _events(history: History, clock: Axis) -> list[Tick]:
    events = [
        (launch.offset, f"resumed after {duration(launch.began - earlier.ended)}")
        for earlier, launch in itertools.pairwise(history.launches)
    ]
    events += [
        (time, f"{event.node or 'a node'} {event.kind.removeprefix('node_')}")
        for time, event in history.changes
    ]
    return [Tick(clock.place(time), label) for time, label in sorted(events)]
