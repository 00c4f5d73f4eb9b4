"""The emulated machines whose steps are stretched, and the sentence that every output has."""

from collections.abc import Iterable

from hetero.record.events import Fields
from hetero.text import some_of

# The name of a node, and its speed.
NodeSpeed = tuple[str, float]


def speeds_of(nodes: Iterable[Fields]) -> list[NodeSpeed]:
    """For the `nodes` of a `cluster` event. Those at full speed are left out."""
    return [(node["name"], node["speed"]) for node in nodes if "speed" in node]


def stretch_notice(speeds: Iterable[NodeSpeed]) -> list[str]:
    """One sentence, or none if nothing is stretched."""
    machines: dict[float, set[str]] = {}
    for node, speed in speeds:
        machines.setdefault(speed, set()).add(node.partition("/")[0])
    if not machines:
        return []
    parts = [f"{speed:g} on {some_of(sorted(machines[speed]))}" for speed in sorted(machines)]
    return [f"Speeds are emulated: steps are stretched to speed {'; '.join(parts)}."]
