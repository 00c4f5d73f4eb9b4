"""Keeps the last trials of a sweep from sharing a card while another idles."""

import math
from collections.abc import Collection
from dataclasses import replace

from hetero.config.schema import Request
from hetero.placement.capacity.ledger import Placement, units
from hetero.placement.rules.outlook import SchedulingSnapshot


def spread(
    outlook: SchedulingSnapshot, request: Request, placement: Placement, avoid: Collection[str]
) -> Placement:
    """The largest share that leaves one like it for every worker to come.

    Ray puts a share on the fullest card that it fits, so asking for more is the only way to steer.
    """
    ledger = outlook.ledger
    group = placement.group
    if not 0 < group.gpu < 1:
        return placement
    trials = min(outlook.to_start + len(outlook.tracker.paused), max(1, outlook.jobs_left))
    workers = trials * max(request.workers, *(other.request.workers for other in outlook.waiting))
    rooms = {node: room for node, room in ledger.rooms(group, request).items() if node not in avoid}
    if workers >= sum(rooms.values()):
        return placement
    cards = {node: ledger.free(node).open_cards() for node in rooms}
    if sum(left >= units(group.gpu) for free in cards.values() for left in free) < 2:
        return placement
    # Trials that need more than this one must find room in what it leaves.
    requests = {other.request for other in outlook.waiting}
    if outlook.more:
        requests |= {running.request for running in outlook.running.values()}
    shares = [g.gpu for r in requests for g in ledger.groups_for(r) if g.name == group.name]
    largest = max(shares, default=group.gpu)
    for parts in range(1, math.floor(1 / largest + 1e-9) + 1):
        share = units(1 / parts)
        if share <= units(group.gpu):
            break
        fit = sum(min(rooms[n], sum(left // share for left in free)) for n, free in cards.items())
        if fit >= workers:
            wider = ledger.plan(replace(group, gpu=1 / parts), request, avoid=avoid)
            if wider and len(wider.nodes) <= len(placement.nodes):
                return wider
    return placement
