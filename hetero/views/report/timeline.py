"""Where and when each attempt ran: the lanes of the page's timeline, and each group's use."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hetero.record.events import Fields, NodeLost
from hetero.record.hardware import amount_in_share
from hetero.record.history import History, PastAttempt
from hetero.record.scores import finite
from hetero.text import count
from hetero.views.cards import card_lines
from hetero.views.report import reasons
from hetero.views.wording.notation import duration

_SLIVER = 1e-3
_MOST_LOADS = 400


class Block(NamedTuple):
    """The part of a lane's room that an attempt held."""

    attempt: PastAttempt
    low: float
    high: float


@dataclass
class Lane:
    """A card, which has room for 1, or the slots of a CPU group, each of which is 1."""

    heading: str
    # None for CPU slots.
    card: str | None
    room: float = 1
    pieces: list[Block] = field(default_factory=list)
    _held: list[Block] = field(default_factory=list)

    def add(self, attempt: PastAttempt, size: float) -> None:
        """Attempts must come in the order of their starts."""
        start = attempt.start
        self._held = [one for one in self._held if one.attempt.is_open or one.attempt.end > start]
        gaps = self._gaps()
        # It takes the first gap that holds it whole, and is split only if there is none.
        for low, high in gaps:
            if high - low > size - _SLIVER:
                gaps = [(low, high)]
                break
        for low, high in gaps:
            size -= self._take(attempt, low, min(high, low + size))
            if size < _SLIVER:
                return
        # Workers smaller than the group's own, or a cluster that has grown since it was described.
        top = max([self.room, *(piece.high for piece in self._held)])
        self._take(attempt, top, top + size)

    def _take(self, attempt: PastAttempt, low: float, high: float) -> float:
        self.pieces.append(Block(attempt, low, high))
        self._held.append(self.pieces[-1])
        return high - low

    def _gaps(self) -> list[tuple[float, float]]:
        gaps = []
        edge = 0.0
        taken = sorted([(piece.low, piece.high) for piece in self._held])
        for low, high in [*taken, (self.room, self.room)]:
            if low - edge > _SLIVER:
                gaps.append((edge, low))
            edge = max(edge, high)
        return gaps


def arrange(history: History) -> list[Lane]:
    """Lays the attempts into lanes. Unused cards get lanes too, since idle time is what matters."""
    lanes: dict[tuple[str, str | None], Lane] = {}

    def lane(heading: str, card: Any = None) -> Lane:
        name = None if card is None else str(card)
        if (heading, name) not in lanes:
            lanes[heading, name] = Lane(heading, name)
        return lanes[heading, name]

    for _, cluster in history.clusters:
        for node in cluster.nodes:
            for card in node.get("cards") or ():
                lane(node["name"], card)
        for group in cluster.groups:
            if group.get("slots") and not amount_in_share(group.get("share"), "GPU"):
                slots = lane(group["name"])
                slots.room = max(slots.room, group["slots"])
    groups = described_groups(history)
    for attempt in sorted([*history.discarded, *history.attempts], key=lambda past: past.start):
        has_cards = False
        for worker in attempt.workers:
            for card in worker.get("cards") or ():
                has_cards = True
                lane(worker.get("node", ""), card).add(attempt, min(attempt.gpu, 1) or 1)
        if not has_cards:
            lane(attempt.group).add(attempt, slots_held(attempt, groups.get(attempt.group, {})))
    return sorted(lanes.values(), key=lambda lane: lane.card is None)


def described_groups(history: History) -> dict[str, Fields]:
    return {group["name"]: group for _, cluster in history.clusters for group in cluster.groups}


def slots_held(attempt: PastAttempt, group: Fields) -> float:
    """How many of the group's slots the attempt held.

    A worker that has grown, or whose share was set by its memory, is not exactly one slot.
    """
    held = attempt.gpu or attempt.cpu
    size = amount_in_share(group.get("share"), "GPU" if attempt.gpu else "core")
    return len(attempt.workers) * (round(held / size, 3) if held and size else 1)


class AttemptRow(NamedTuple):
    """An attempt on the page."""

    start: float
    end: float
    group: str
    # Such as 'A (2 workers of 1 GPU, 4 cores)'.
    holding: str
    # Such as 'ada cards 0, 1; bob card 0'.
    place: str
    first_step: int
    last_step: int
    budget: int | None
    # As in `PastAttempt`, but a move is `moved`, `grew`, `stayed` or `left`, by what came of it.
    ending: str | None
    reason: str | None
    error: str | None
    # Each is a lane's index, and the part of its room from and to.
    blocks: list[tuple[int, float, float]]


def describe(history: History, lanes: list[Lane]) -> dict[str, Any]:
    """The lanes with their measured load, and the sweep's events."""
    loads = defaultdict(list)
    discarded = set(history.discarded)
    absences = _absences(history)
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
                "absences": absences.get(lane.heading, []) if lane.card else [],
            }
            for lane in lanes
        ],
        "discarded": [
            (piece.attempt.start, piece.attempt.end, index, piece.low, piece.high)
            for index, lane in enumerate(lanes)
            for piece in lane.pieces
            if piece.attempt in discarded
        ],
        "events": _events(history),
        "mishaps": {str(ending): text for ending, text in reasons.MISHAPS.items()},
        "endings": {str(ending): text for ending, text in reasons.ENDINGS.items()},
    }


def attempts_by_trial(history: History, lanes: list[Lane]) -> dict[int, list[AttemptRow]]:
    """Each trial's attempts, with their places in the lanes."""
    blocks = defaultdict(list)
    for index, lane in enumerate(lanes):
        for piece in lane.pieces:
            blocks[piece.attempt].append((index, round(piece.low, 3), round(piece.high, 3)))
    following = dict[PastAttempt, PastAttempt]()
    last = dict[int, PastAttempt]()
    for past in history.attempts:
        if past.trial in last:
            following[last[past.trial]] = past
        last[past.trial] = past
    found = defaultdict[int, list[AttemptRow]](list)
    for past in history.attempts:
        found[past.trial].append(
            AttemptRow(
                round(past.start, 3),
                round(past.end, 3),
                past.group,
                _holding(past.group, len(past.workers), past.gpu, past.cpu),
                _place(past),
                past.first_step,
                past.last_step,
                past.budget,
                *reasons.ending_of(past, following.get(past)),
                # The trial's own row has the error that ended it.
                past.error if past.error != history.state.trials[past.trial].error else None,
                blocks[past],
            )
        )
    return found


def _place(attempt: PastAttempt) -> str:
    workers = [(one.get("node", ""), *(one.get("cards") or ())) for one in attempt.workers]
    return _describe_place(*workers)


@functools.lru_cache
def _describe_place(*workers: tuple[str, ...]) -> str:
    """Each worker is its node, followed by its cards."""
    by_node: dict[str, dict[str, None]] = {}
    for node, *cards in workers:
        by_node.setdefault(node, {}).update(dict.fromkeys(map(str, cards)))
    parts = []
    for node, names in by_node.items():
        noun = "cards" if len(names) > 1 else "card"
        parts.append(f"{node} {noun} {', '.join(names)}" if names else node)
    return "; ".join(parts)


@functools.lru_cache
def _holding(group: str, workers: int, gpu: float, cpu: float) -> str:
    share = []
    if gpu:
        share.append(f"{gpu:.3g} GPU")
    if cpu:
        share.append(count(cpu, "core"))
    several = f"{workers} workers of " if workers > 1 else ""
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


def _absences(history: History) -> dict[str, list[tuple[float, float | None]]]:
    """By node: from when to when the sweep didn't have it. The last may have no end."""
    names = {node["name"] for _, cluster in history.clusters for node in cluster.nodes}
    signs = defaultdict[str, list[tuple[float, bool]]](list)
    for time, change in history.changes:
        signs[change.node or ""].append((time, not isinstance(change, NodeLost)))
    for index, (time, cluster) in enumerate(history.clusters):
        listed = {node["name"] for node in cluster.nodes}
        for name in names:
            signs[name].append((time if index else 0.0, name in listed))
    doubtful = {name: own for name, own in signs.items() if not all(there for _, there in own)}
    if not doubtful:
        return {}
    # A node may come back with no event of its own.
    for attempt in history.attempts:
        for worker in attempt.workers:
            if worker.get("node") in doubtful:
                doubtful[worker["node"]].append((attempt.start, True))
    return {name: list(_gaps_in(own)) for name, own in doubtful.items()}


def _gaps_in(signs: list[tuple[float, bool]]) -> Iterator[tuple[float, float | None]]:
    """From the times at which a node was there or not."""
    since = None
    for time, is_there in sorted(signs, key=lambda sign: sign[0]):
        if since is None and not is_there:
            since = time
        elif since is not None and is_there:
            yield round(since, 3), round(time, 3)
            since = None
    if since is not None:
        yield round(since, 3), None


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


class GroupUsage(NamedTuple):
    """How much of one group the sweep used."""

    group: str
    share: str
    slots: int | None
    trials: int
    steps: int
    seconds: float
    # The part of its slots' time that trials held. None if it had no slots.
    held: float | None


def describe_use(history: History) -> dict[str, Any]:
    """How much of each group and card the sweep used, and how fast the groups were."""
    speeds = [row for row in history.speeds if (finite(row.get("seconds_per_step")) or 0) > 0]
    restarts = [row["restart_seconds"] for row in history.speeds if "restart_seconds" in row]
    return {
        "groups": [use._asdict() for use in by_group(history)],
        "cards": [
            (node, card, use.memory, use.held_part, use.busy_part)
            for (node, card), use in sorted(history.state.card_use.items())
        ],
        "notes": card_lines(history.state),
        "speeds": sorted(speeds, key=lambda row: row["seconds_per_step"]),
        "restart_seconds": finite(restarts[0]) if restarts else None,
    }


def by_group(history: History) -> list[GroupUsage]:
    described = described_groups(history)
    offered = _slot_seconds(history)
    names = dict.fromkeys([*described, *(attempt.group for attempt in history.attempts)])
    members = defaultdict(list)
    for attempt in (*history.discarded, *history.attempts):
        members[attempt.group].append(attempt)
    uses = []
    for name in names:
        group = described.get(name, {})
        attempts = members[name]
        held = sum((past.end - past.start) * slots_held(past, group) for past in attempts)
        uses.append(
            GroupUsage(
                group=name,
                share=group.get("share") or "",
                slots=group.get("slots"),
                trials=len({past.trial for past in attempts}),
                steps=sum(past.last_step - past.first_step for past in attempts),
                seconds=sum(past.end - past.start for past in attempts),
                held=min(1.0, held / offered[name]) if offered.get(name) else None,
            )
        )
    return uses


def _slot_seconds(history: History) -> dict[str, float]:
    """What each group offered. A resume, or a node that joins, describes the cluster anew."""
    offered: dict[str, float] = defaultdict(float)
    times = [time for time, _ in history.clusters[1:]]
    for start, end, (_, cluster) in zip(
        [0.0, *times], [*times, history.seconds], history.clusters, strict=False
    ):
        for group in cluster.groups:
            offered[group["name"]] += (group.get("slots") or 0) * (end - start)
    return offered
