"""Reserves each trial's resources as a Ray placement group, which is made from its `ScalingConfig`.

It follows each from the request to the grant, and notices when other jobs hold a node.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import ray
from ray.train.v2.api.config import ScalingConfig
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hetero.cluster import compat
from hetero.config.cluster import Request
from hetero.engine.backend import BackendEvent, Denied, Granted, Job, Occupied
from hetero.node.attempt import Reservation
from hetero.node.backend import narrow
from hetero.node.pool import NodePool
from hetero.placement.capacity.free import resources_per_worker
from hetero.placement.capacity.ledger import Placement, Slot

# What fits is granted in milliseconds. Longer, and another job has it.
_GRANT_SECONDS = 3
# For the worker that tells a bundle's cards to start.
_CARDS_SECONDS = 120
_RECHECK_SECONDS = 1.0


@dataclass(eq=False)
class GroupReservation(Reservation):
    """A trial's placement group, and how far Ray has come in granting it."""

    # None where the task's own Ray Train trainer makes it: it would wait for ever for what the
    # trial holds.
    group: PlacementGroup | None
    asked_at: float = 0.0
    created: bool = False
    # The bundles whose cards are not known yet.
    unknown: set[int] = field(default_factory=set)
    failed: bool = False

    def learn_cards(self, bundle: int, cards: tuple[str, ...]) -> None:
        slots = list(self.placement.slots)
        slots[bundle] = Slot(slots[bundle].node, cards)
        self.placement = replace(self.placement, slots=tuple(slots))
        self.unknown.discard(bundle)

    def fail(self, error: object) -> None:
        self.failed = True


class PlacementGroups:
    """The `Reservations` of the Ray backend."""

    def __init__(self, pool: NodePool) -> None:
        self._pool = pool
        self._held: dict[int, GroupReservation] = {}
        self._pending: dict[int, GroupReservation] = {}
        # Released, but kept until the next wait, since the next trial may want the same.
        self._spares: list[GroupReservation] = []
        # By (group, node): what Ray must have free there before it is asked again.
        self._occupied: dict[tuple[str, str], dict[str, float]] = {}
        self._recheck_at = 0.0

    def trials(self) -> list[int]:
        return list(self._held)

    def nodes(self) -> set[str]:
        return {node for held in self._held.values() for node in held.placement.nodes}

    def granted(self, trial: int) -> GroupReservation:
        return self._held[trial]

    def ask(self, trial: int, job: Job, planned: Placement, now: float) -> None:
        scaling = narrow(job.scaling, planned)
        spare = next((spare for spare in self._spares if spare.placement == planned), None)
        if job.request.runner == "ray_train":
            self.give_back_spares()
            held = GroupReservation(for_ray_train(scaling), planned, None, now, created=True)
        elif spare:
            self._spares.remove(spare)
            held = replace(spare, scaling=scaling)
        else:
            self.give_back_spares()
            group = ray.util.placement_group(**bundles_of(scaling))
            held = GroupReservation(scaling, planned, group, now)
        self._held[trial] = held
        self._pending[trial] = held

    def release(self, trial: int) -> None:
        held = self._held.pop(trial)
        was_pending = self._pending.pop(trial, None) is not None
        if held.group and not was_pending and not held.failed:
            self._spares.append(held)
        elif held.group:
            ray.util.remove_placement_group(held.group)

    def give_back_spares(self) -> None:
        while self._spares:
            ray.util.remove_placement_group(self._spares.pop().group)

    def forget_occupied(self) -> None:
        self._occupied.clear()

    def patience(self, now: float) -> float:
        """The seconds until Ray should be asked again whether it has made a placement group."""
        ages = [now - held.asked_at for held in self._pending.values() if not held.created]
        return max(0.002, min(ages, default=math.inf) / 4)

    def advance(self, now: float) -> list[BackendEvent]:
        before = set(self._occupied)
        events = list[BackendEvent]()
        for trial, held in list(self._pending.items()):
            if not held.created:
                self._check_creation(held)
            limit = _CARDS_SECONDS if held.created else _GRANT_SECONDS
            settled = held.created and not held.unknown
            if held.failed or (not settled and now > held.asked_at + limit):
                held.failed = True
                self._mark_occupied(held.placement, now)
                events.append(Denied(trial))
                del self._pending[trial]
            elif settled and all(map(self._pool.is_warm, held.placement.nodes)):
                events.append(Granted(trial, held.placement))
                del self._pending[trial]
        if self._occupied and now >= self._recheck_at:
            self._recheck_at = now + _RECHECK_SECONDS
            free = compat.unclaimed()
            for (group, node), needed in list(self._occupied.items()):
                if node not in free or _covers(free[node], needed):
                    del self._occupied[group, node]
        if self._occupied.keys() != before:
            events.insert(0, Occupied(frozenset(self._occupied)))
        return events

    def _check_creation(self, held: GroupReservation) -> None:
        assert held.group
        held.created = ray.util.placement_group_table(held.group).get("state") == "CREATED"
        if held.created and held.scaling.use_gpu:
            held.unknown = set(range(len(held.placement.slots)))
            for bundle in held.unknown:
                cards = ask_for_cards(held.group, bundle, held.scaling)
                self._pool.calls.on(cards, partial(held.learn_cards, bundle), held.fail)

    def _mark_occupied(self, denied: Placement, now: float) -> None:
        """Keeps off the nodes that have denied a placement, and the others that Ray knows are full.

        Trying those too would cost seconds for each.
        """
        group = denied.group
        share = resources_per_worker(denied.group)
        workers = Counter(slot.node for slot in denied.slots)
        for node, free in compat.unclaimed().items():
            if node in self._pool.ledger.rooms(group, Request()) and not _covers(free, share):
                workers[node] = workers[node] or 1
        for node, number in workers.items():
            self._occupied[group.name, node] = {name: n * number for name, n in share.items()}
        self._recheck_at = now + _RECHECK_SECONDS


def _covers(free: dict[str, float], needed: dict[str, float]) -> bool:
    return all(free.get(name, 0) >= amount for name, amount in needed.items())


def for_ray_train(scaling: Any) -> ScalingConfig:
    """The `ScalingConfig` of a task whose own trainer makes the placement group.

    Each worker leaves one of its cores unclaimed. Ray Data's tasks need free cores, and the sweep
    gives all the others away.
    """
    share = dict(scaling.resources_per_worker)
    share["CPU"] = max(0, share["CPU"] - 1)
    # Ray takes no empty bundle, so a worker with nothing else asks for a byte.
    if not any(share.values()):
        share["memory"] = 1
    smaller: ScalingConfig = replace(scaling, resources_per_worker=share)
    return smaller


def bundles_of(scaling: Any) -> dict[str, Any]:
    """The arguments of a placement group.

    `as_placement_group_factory()` would drop the label selector, and add an empty bundle.
    """
    workers = scaling.num_workers
    selectors = scaling.label_selector
    return {
        "bundles": [scaling.resources_per_worker] * workers,
        "strategy": scaling.placement_strategy,
        "bundle_label_selector": [selectors] * workers if type(selectors) is dict else selectors,
    }


def ask_for_cards(group: PlacementGroup, bundle: int, scaling: Any) -> Any:
    """A future of the bundle's cards. Ray picks them, and tells only a task that runs there."""
    strategy = PlacementGroupSchedulingStrategy(group, bundle)
    share = scaling.resources_per_worker["GPU"]
    return _cards_of_bundle.options(num_gpus=share, scheduling_strategy=strategy).remote()


def _define_probe() -> Any:
    # Nested, so that it is pickled by value and its worker needn't import Ray Train.
    def cards() -> tuple[str, ...]:
        return tuple(sorted(map(str, ray.get_gpu_ids())))

    # Without max_calls=0, Ray ends a worker after each task that had a GPU.
    return ray.remote(num_cpus=0, max_calls=0, max_retries=0)(cards)


_cards_of_bundle = _define_probe()
