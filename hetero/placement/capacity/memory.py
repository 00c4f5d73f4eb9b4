"""What a trial asks for after it has run out of GPU memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hetero.config.cluster import Request
from hetero.placement.capacity.ledger import Ledger

MAX_MEMORY_RETRIES = 3


@dataclass(frozen=True)
class HeldShare:
    """The share of a card that an attempt had, and the name of its first node."""

    group: str
    gpu: float
    node: str
    # Processes outside hetero had some of the card's memory.
    crowded: bool = False


def enlarged(ledger: Ledger, request: Request, too_small: Sequence[HeldShare]) -> Request | None:
    """The request for a retry, after the shares in `too_small`. None if there is nothing larger.

    That is twice the share, or the next size of card after a whole one. The last retry gets the
    most.
    """
    held = too_small[-1]
    is_last = len(too_small) == MAX_MEMORY_RETRIES
    if not held.gpu or len(too_small) > MAX_MEMORY_RETRIES:
        return None
    share = min(held.gpu, 1)
    size = _card_size(ledger, held)
    if size is None:
        if share == 1:
            return None
        least = 1 if is_last or share > 1 / 3 else 2 * share
        return replace(request, least_share=max(least, request.least_share))
    had = round(share * size)
    allowed = [g for g in ledger.groups if g.gpu and g.name in (request.groups or [g.name])]
    sizes = {found for group in allowed for found in ledger.card_sizes(group)}
    needs = [found for found in sizes if found > had * 1.001]
    if share <= 1 / 2:
        needs.append(2 * had)
    if held.crowded and share == 1 and (request.gpu_memory or 0) < size:
        needs.append(size)
    if share < 1:
        needs = [need for need in needs if need >= min(2 * had, size)]
    for need in sorted(needs, reverse=is_last):
        larger = replace(request, gpu_memory=max(need, request.gpu_memory or 0))
        if any(plan.group.gpu for plan in ledger.plans_when_empty(larger)):
            return larger
    return None


def _card_size(ledger: Ledger, held: HeldShare) -> int | None:
    for group in ledger.groups:
        if group.name == held.group and group.card_memory:
            return group.card_memory
    return next((n.card_memory for n in ledger.nodes.values() if n.name == held.node), None)
