"""What the summary and the report say of the cards: their load, the bad ones, and the shares."""

import json
import math

from hetero.record.events import LeftOut, Packed
from hetero.record.state import SweepState
from hetero.text import capital, first_line

_MOSTLY_IDLE = 0.4
# In shorter sweeps the starts are most of the time.
_LEAST_HELD_SECONDS = 20


def describe_left_out(event: LeftOut) -> str:
    return first_line(f"{capital(event.place)} is left out: {event.reason}.", 800)


def card_lines(state: SweepState) -> list[str]:
    lines = [describe_left_out(event) for event in state.left_out]
    return lines + _load(state) + (describe_packing(state.packed) if state.packed else [])


def _load(state: SweepState) -> list[str]:
    uses = state.card_use.values()
    seen = sum(use.seen for use in uses)
    held = sum(use.held for use in uses)
    if not (seen and held):
        return []
    busy = sum(use.busy for use in uses) / held
    part = min(1, held / seen)
    lines = [f"Cards: held by trials {part:.0%} of the time, and busy for {busy:.0%} of that."]
    if busy < _MOSTLY_IDLE and held >= _LEAST_HELD_SECONDS:
        share = "" if state.packed else " share them with resources.gpu_memory=auto, or"
        lines.append(
            f"  Trials leave their cards mostly idle:{share} give data loading more cores."
        )
    return lines


def describe_packing(packed: Packed) -> list[str]:
    if not packed.peak:
        return ["gpu_memory: auto measured no memory on a card, so no card was shared."]
    size = math.ceil(packed.peak / 2**20)
    lines = [
        f"gpu_memory: auto measured at most {size:,} MiB in a rank 0. To paste under hydra.sweeper:"
    ]
    lines += ["  resources: {gpu_memory: null}", "  cluster:", "    groups:"]
    for group in packed.groups:
        keys = ", ".join(f"{key}: {json.dumps(value)}" for key, value in group["keys"].items())
        lines.append(f"      {json.dumps(group['name'])}: {{{keys}}}  # {group['why']}")
    return lines
