"""A bound trial's `ScalingConfig`, and the Ray placement group that is made from it alone."""

from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.train.v2.api.config import ScalingConfig
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hetero.placement.capacity.ledger import Placement, Slot
from hetero.space.param_space import resources_per_worker

NODE_LABEL = "ray.io/node-id"
# What fits is granted in milliseconds. Longer, and another job has it.
_GRANT_SECONDS = 3


@dataclass(frozen=True)
class Reservation:
    scaling: ScalingConfig
    # With the cards that Ray picked.
    placement: Placement
    # None where the task's own Ray Train trainer makes it.
    placement_group: PlacementGroup | None
    guessed: Placement | None = None

    @property
    def booked(self) -> Placement:
        """As the ledger has it."""
        return self.guessed or self.placement

    def cancel(self) -> None:
        if self.placement_group:
            ray.util.remove_placement_group(self.placement_group)


def narrow(scaling: ScalingConfig, placement: Placement) -> ScalingConfig:
    """The trial's `ScalingConfig`, bound to one group and to the nodes that have room."""
    return replace(
        scaling,
        num_workers=len(placement.slots),
        use_gpu=bool(placement.group.gpu),
        resources_per_worker=resources_per_worker(placement.group),
        label_selector=[{NODE_LABEL: slot.node} for slot in placement.slots],
    )


def for_trainer(scaling: ScalingConfig, planned: Placement) -> Reservation:
    """If the trial held its resources too, the trainer would wait for them for ever.

    Each worker leaves one of its cores unclaimed. Ray Data's tasks need free cores, and the sweep
    gives all the others away.
    """
    share = resources_per_worker(planned.group)
    share["CPU"] = max(0, share["CPU"] - 1)
    # Ray takes no empty bundle, so a worker with nothing else asks for a byte.
    share = share if any(share.values()) else {**share, "memory": 1}
    return Reservation(replace(scaling, resources_per_worker=share), planned, None)


def request_placement_group(scaling: ScalingConfig) -> PlacementGroup:
    # `as_placement_group_factory()` drops the label selector and adds an empty bundle.
    bundles: Any = [scaling.resources_per_worker] * scaling.max_workers
    selectors: Any = scaling.label_selector
    return ray.util.placement_group(
        bundles, str(scaling.placement_strategy), bundle_label_selector=selectors
    )


def reserve(scaling: ScalingConfig, planned: Placement) -> Reservation | None:
    """None if Ray doesn't grant it; the request is then withdrawn."""
    group = request_placement_group(scaling)
    try:
        if group.wait(_GRANT_SECONDS):
            slots = _picked_slots(group, planned) if scaling.use_gpu else planned.slots
            return Reservation(scaling, replace(planned, slots=slots), group)
    except RayError:
        pass
    ray.util.remove_placement_group(group)
    return None


def _picked_slots(group: PlacementGroup, planned: Placement) -> tuple[Slot, ...]:
    """Ray picks the cards, and tells only a task that runs in the bundle."""
    share = resources_per_worker(planned.group)["GPU"]
    asked = [
        _cards_of_bundle.options(
            num_gpus=share, scheduling_strategy=PlacementGroupSchedulingStrategy(group, index)
        ).remote()
        for index in range(len(planned.slots))
    ]
    picked = ray.get(asked, timeout=120)
    return tuple(Slot(slot.node, cards) for slot, cards in zip(planned.slots, picked, strict=True))


def _define_probe() -> Any:
    # Nested, so that it is pickled by value and its worker needn't import Ray Train.
    def cards() -> tuple[str, ...]:
        return tuple(sorted(map(str, ray.get_gpu_ids())))

    # Without max_calls=0, Ray ends a worker after each task that had a GPU.
    return ray.remote(num_cpus=0, max_calls=0, max_retries=0)(cards)


_cards_of_bundle = _define_probe()
