"""Whether a trial may take free room, or has to leave it to an older and larger one."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.free import units
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.decisions import Blocked, Hold, OutsideHold, Waiting


def find_room(
    ledger: Ledger,
    trial: int,
    request: Request,
    group: Group,
    passed: Sequence[Waiting],
    blocked: Blocked,
    too_short: Collection[str] = (),
) -> Placement | Hold | None:
    """A placement in the group, the reason for holding one back, or None if nothing is free.

    `passed` has the older trials that found no room. The nodes `too_short` end too soon for it.
    """
    placement = ledger.plan(group, request)
    if placement is None:
        if not group.gpu and ledger.plan(group, request, spare_gpu_cores=False):
            return Hold(trial, "the free cores are kept for GPU slots")
        return None
    avoid = blocked_nodes(blocked, group)
    if avoid:
        placement = ledger.plan(group, request, avoid=avoid)
    if placement is None:
        return OutsideHold(trial, f"other Ray jobs hold the capacity of group {group.name}")
    avoid.update(too_short)
    if placement.nodes & avoid:
        placement = ledger.plan(group, request, avoid=avoid)
    if placement is None:
        return Hold(trial, f"the jobs with room in {group.name} end too soon for it")
    for older in passed:
        avoid |= _gathering_on(ledger, older.request, group, request)
        if placement.nodes & avoid:
            placement = ledger.plan(group, request, avoid=avoid)
        if placement is None:
            why = f"free slots in {group.name} are kept for trial {older.trial}, a larger one"
            return Hold(trial, why)
    return placement


def blocked_nodes(blocked: Blocked, group: Group) -> set[str]:
    return {node for name, node in blocked if name == group.name}


def _gathering_on(ledger: Ledger, older: Request, group: Group, younger: Request) -> set[str]:
    """The nodes that an older trial needs to drain, where smaller ones would starve it."""
    if ledger.cordons and not ledger.has_room_once_idle(older):
        return set()  # it waits for others than this sweep
    plans = ledger.plans_when_empty(older)
    if not plans:
        return set()
    placement = plans[0]
    wanted = placement.group
    if wanted.name == group.name and group.slots and older.workers > younger.workers:
        return set(ledger.nodes)  # the cap on slots counts workers on every node
    if wanted.gpu and not group.gpu:
        return _short_of_cores(ledger, wanted, older)
    if group.gpu and not wanted.gpu:
        return set()
    is_larger = (
        wanted.gpu * older.workers > group.gpu * younger.workers
        or wanted.cpu * older.workers > group.cpu * younger.workers
    )
    if is_larger and not _fits_beside(ledger, placement, group, younger):
        return placement.nodes
    return set()


def _fits_beside(ledger: Ledger, wanted: Placement, group: Group, younger: Request) -> bool:
    """Whether a share leaves alone the one card that is drained, so the node's others stay in use.

    Ray puts a share on the fullest card that it fits, and the emptiest is the one to drain.
    """
    if len(wanted.slots) > 1 or younger.workers > 1 or not 0 < group.gpu < wanted.group.gpu <= 1:
        return False
    free = ledger.free(wanted.slots[0].node).copy()
    if sum(left >= units(group.gpu) for left in free.open_cards()) < 2:
        return False
    if not free.room(group):
        return False
    free.book(group, (), -1)
    return free.room(replace(wanted.group, gpu=0)) > 0


def _short_of_cores(ledger: Ledger, group: Group, request: Request) -> set[str]:
    """The nodes where a GPU trial has its cards, and lacks only cores that CPU trials hold."""
    cards_only = ledger.plan(replace(group, cpu=0), request)
    if cards_only is None or ledger.plan(group, request):
        return set()
    return cards_only.nodes
