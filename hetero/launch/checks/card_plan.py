"""For the plan: how many trials of a stated `gpu_memory` each real size of card gets."""

import math
from collections.abc import Sequence

from hetero.cards.cuda import CONTEXT_BYTES
from hetero.cards.nvml import Card
from hetero.config.schema import Request
from hetero.placement.capacity.groups import describe_size
from hetero.placement.capacity.ledger import Ledger
from hetero.text import count

_AUTO = (
    "gpu_memory is auto: the first trials get whole cards, and later ones share a card where the "
    "measured memory allows it and the measured speed gains by it."
)


def card_fits(ledger: Ledger, requests: Sequence[Request], here: Sequence[Card]) -> list[str]:
    """`here` has this machine's cards, whose sizes are known to the MiB."""
    lines = [_AUTO] * any(request.auto_memory for request in requests)
    for request in (request for request in requests if request.gpu_memory):
        need = request.gpu_memory or 0
        for group in (group for group in ledger.groups_for(request) if 0 < group.gpu <= 1):
            models = {n.model for n in ledger.nodes.values() if ledger.serves(n, group)}
            found = (c for c in here if c.model in models and c.memory == group.card_memory)
            sizes = {card.real_memory or 0 for card in found} or {group.card_memory or 0}
            for size in sorted(sizes):
                lines += _fit(group.name, need, math.floor(1 / group.gpu + 1e-9), size)
    return lines


def _fit(group: str, need: int, packed: int, size: int) -> list[str]:
    lines = [
        f"{group}: a card of {size >> 20:,} MiB gets {count(packed, 'worker')} of "
        f"{describe_size(need)}."
    ]
    fit = size // (need + CONTEXT_BYTES)
    if fit < packed:
        cure = (
            f"Raise gpu_memory to {(need + CONTEXT_BYTES) >> 20}MiB" if fit else "Use a larger card"
        )
        lines.append(
            f"  Warning: each also has a CUDA context of about {CONTEXT_BYTES >> 20} MiB, and with "
            f"those {fit} fit. {cure}, unless gpu_memory includes it."
        )
    return lines
