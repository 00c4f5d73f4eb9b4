"""Which waiting trial starts next, and where."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from hetero.placement.ledger import WHOLE, Ledger, Placement
from hetero.settings.schema import Group, Request

_OTHER_JOBS = "other Ray jobs"


@dataclass(frozen=True)
class Waiting:
    trial: int
    request: Request


@dataclass(frozen=True)
class Start:
    trial: int
    placement: Placement
    reason: str


@dataclass(frozen=True)
class Hold:
    """Capacity that a trial fits is left free on purpose."""

    trial: int
    reason: str

    @property
    def outside(self) -> bool:
        """The sweep can't end this wait itself, so its user should hear of it."""
        return self.reason.startswith(_OTHER_JOBS)


def decide(
    ledger: Ledger,
    waiting: Sequence[Waiting],
    *,
    n_jobs: int | None = None,
    blocked: Collection[tuple[str, str]] = (),
) -> Start | list[Hold]:
    """The next start, or the reasons why there is none although something is free.

    `waiting` is in the queue's order. `blocked` has the (group, node) pairs that other Ray jobs
    have filled. One start is decided at a time, because Ray picks its card.
    """
    holds: list[Hold] = []
    passed: list[Waiting] = []
    for trial in waiting:
        for group in ledger.groups_for(trial.request):
            outcome = _try(ledger, trial, group, passed, blocked)
            if isinstance(outcome, Placement):
                if n_jobs is not None and len(ledger.placements) >= n_jobs:
                    return [Hold(trial.trial, f"n_jobs lets {n_jobs} run at once")]
                return Start(trial.trial, outcome, f"{group.name} is its first group with room")
            if outcome:
                holds.append(Hold(trial.trial, outcome))
        passed.append(trial)
    return holds


def _try(
    ledger: Ledger,
    trial: Waiting,
    group: Group,
    passed: Sequence[Waiting],
    blocked: Collection[tuple[str, str]],
) -> Placement | str | None:
    """A placement in the group, the reason for holding one back, or None if nothing is free."""
    request = trial.request
    placement = ledger.plan(group, request)
    if placement is None:
        if not group.gpu and ledger.plan(group, request, spare_gpu_cores=False):
            return "the free cores are kept for GPU slots"
        return None
    avoid = {node for name, node in blocked if name == group.name}
    if avoid and not (placement := ledger.plan(group, request, avoid=avoid)):
        return f"{_OTHER_JOBS} hold the capacity of group {group.name}"
    for older in passed:
        if nodes := _gathering_on(ledger, older.request, group, request):
            avoid |= nodes
            if not (placement := ledger.plan(group, request, avoid=avoid)):
                return f"free slots in {group.name} are kept for trial {older.trial}, a larger one"
    return placement


def _gathering_on(ledger: Ledger, older: Request, group: Group, younger: Request) -> set[str]:
    """The nodes that an older trial needs to drain, where smaller ones would starve it."""
    empty = ledger.emptied()
    for wanted in ledger.groups_for(older):
        if placement := empty.plan(wanted, older):
            if wanted.name == group.name and group.slots and older.workers > younger.workers:
                return set(ledger.nodes)  # the cap on slots counts workers on every node
            if wanted.gpu and not group.gpu:
                return _short_of_cores(ledger, wanted, older)
            larger = bool(wanted.gpu) == bool(group.gpu) and (
                wanted.gpu * older.workers > group.gpu * younger.workers
                or wanted.cpu * older.workers > group.cpu * younger.workers
            )
            return {slot.node for slot in placement.slots} if larger else set()
    return set()


def _short_of_cores(ledger: Ledger, group: Group, request: Request) -> set[str]:
    """The nodes where a GPU trial has its cards, and lacks only cores that CPU trials hold."""
    cards_only = ledger.plan(replace(group, cpu=1 / WHOLE), request)
    if cards_only is None or ledger.plan(group, request):
        return set()
    return {slot.node for slot in cards_only.slots}
