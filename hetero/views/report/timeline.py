"""What the timeline shows: each attempt in its lanes, the measured load, and the sweep's events."""

import functools
import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

from hetero.text import count
from hetero.views.history import History, PastAttempt
from hetero.views.report.lanes import Lane
from hetero.views.wording.notation import duration

# Attempts that ended like this are drawn as failures, whatever became of their trials.
_MISHAPS = {
    "retry": "raised an error and was retried",
    "lost": "lost its node",
    "preempted": "lost its SLURM job",
    "expired": "reached its job's time limit before it had saved",
    "out_of_memory": "ran out of memory",
    "in_doubt": "failed where others did too, and was tried again",
    "bad_card": "failed on a card or node that is left out",
}
_MOST_LOADS = 400


class Attempt(NamedTuple):
    start: float
    end: float
    group: str
    # Such as 'A (2 workers of 1 GPU, 4 cores)'.
    holding: str
    first_step: int
    last_step: int
    budget: int | None
    # As in `PastAttempt`, but `grew` for a move that gave it more.
    ending: str | None
    reason: str | None
    error: str | None
    # Each is a lane's index, and the part of its room from and to.
    blocks: list[tuple[int, float, float]]


def describe(history: History, lanes: list[Lane]) -> dict[str, Any]:
    loads = defaultdict(list)
    discarded = set(history.discarded)
    for time, event in history.loads:
        for card in event.cards:
            if card["use"] is not None:
                loads[event.node, str(card["card"])].append((time, event.seconds, card["use"]))
    return {
        "lanes": [
            {
                "heading": lane.heading,
                "card": lane.card,
                "room": max([lane.room, *(piece.high for piece in lane.pieces)]),
                "used": max([0, *(piece.high for piece in lane.pieces)]),
                "load": _fewer(loads.get((lane.heading, lane.card or ""), [])),
            }
            for lane in lanes
        ],
        "discarded": [
            (piece.stretch.start, piece.stretch.end, index, piece.low, piece.high)
            for index, lane in enumerate(lanes)
            for piece in lane.pieces
            if piece.stretch in discarded
        ],
        "events": _events(history),
        "mishaps": _MISHAPS,
    }


def attempts(history: History, lanes: list[Lane]) -> dict[int, list[Attempt]]:
    """By trial."""
    blocks = defaultdict(list)
    for index, lane in enumerate(lanes):
        for piece in lane.pieces:
            blocks[piece.stretch].append((index, round(piece.low, 3), round(piece.high, 3)))
    found = defaultdict[int, list[Attempt]](list)
    last = dict[int, PastAttempt]()
    for past in history.stretches:
        own = found[past.trial]
        before = last.get(past.trial)
        if before and before.ending == "moved" and _grew(before, past):
            own[-1] = own[-1]._replace(ending="grew")
        own.append(
            Attempt(
                round(past.start, 3),
                round(past.end, 3),
                past.group,
                _holding(past.group, len(past.workers), past.gpu, past.cpu),
                past.first_step,
                past.last_step,
                past.budget,
                past.ending,
                past.reason,
                # The trial's own row has the error that ended it.
                past.error if past.error != history.state.trials[past.trial].error else None,
                blocks[past],
            )
        )
        last[past.trial] = past
    return found


def _grew(before: PastAttempt, after: PastAttempt) -> bool:
    old, new = ((len(past.workers), past.cpu) for past in (before, after))
    return new[0] > old[0] or (before.group == after.group and new > old)


@functools.lru_cache
def _holding(group: str, workers: int, gpu: float, cpu: float) -> str:
    share = [f"{gpu:.3g} GPU"] * bool(gpu) + [count(cpu, "core")] * bool(cpu)
    several = f"{workers} workers of " * (workers > 1)
    return f"{group} ({several}{', '.join(share)})" if share else group


def _fewer(loads: list[tuple[float, float, float]]) -> list[tuple[float, float, float]]:
    """From ends, lengths and uses to starts, ends and uses, averaged if there are many."""
    size = math.ceil(len(loads) / _MOST_LOADS) or 1
    spans = []
    for first in range(0, len(loads), size):
        some = loads[first : first + size]
        seconds = sum(length for _, length, _ in some)
        use = sum(length * use for _, length, use in some) / seconds if seconds else some[0][2]
        start = max(0, some[0][0] - some[0][1])
        spans.append((round(start, 2), round(some[-1][0], 2), round(use, 3)))
    return spans


def _events(history: History) -> list[tuple[float, str]]:
    events = [
        (launch.offset, f"resumed after {duration(launch.began - earlier.ended)}")
        for earlier, launch in itertools.pairwise(history.launches)
    ]
    events += [
        (time, f"{event.node or 'a node'} {event.kind.removeprefix('node_')}")
        for time, event in history.changes
    ]
    return sorted(events)
