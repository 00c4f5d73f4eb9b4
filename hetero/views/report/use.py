"""How much of each group the sweep used, and how fast the groups were."""

from collections import defaultdict
from typing import Any, NamedTuple

from hetero.record.scores import finite
from hetero.views.cards import card_lines
from hetero.views.history import History
from hetero.views.report.lanes import described_groups, slots_held


class Use(NamedTuple):
    group: str
    share: str
    slots: int | None
    trials: int
    steps: int
    seconds: float
    # The part of its slots' time that trials held. None if it had no slots.
    held: float | None


def describe(history: History) -> dict[str, Any]:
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


def by_group(history: History) -> list[Use]:
    described = described_groups(history)
    offered = _slot_seconds(history)
    uses = []
    for name in dict.fromkeys([*described, *(stretch.group for stretch in history.stretches)]):
        group = described.get(name, {})
        stretches = [s for s in (*history.discarded, *history.stretches) if s.group == name]
        held = sum((s.end - s.start) * slots_held(s, group) for s in stretches)
        uses.append(
            Use(
                name,
                group.get("share") or "",
                group.get("slots"),
                len({stretch.trial for stretch in stretches}),
                sum(stretch.last_step - stretch.first_step for stretch in stretches),
                sum(stretch.end - stretch.start for stretch in stretches),
                min(1.0, held / offered[name]) if offered.get(name) else None,
            )
        )
    return uses


def _slot_seconds(history: History) -> dict[str, float]:
    """A resume, or a node that joins, describes the cluster anew."""
    offered: dict[str, float] = defaultdict(float)
    times = [time for time, _ in history.clusters[1:]]
    for start, end, (_, cluster) in zip(
        [0.0, *times], [*times, history.seconds], history.clusters, strict=False
    ):
        for group in cluster.groups:
            offered[group["name"]] += (group.get("slots") or 0) * (end - start)
    return offered
