"""The Ray placement group that is made from a placed trial's `ScalingConfig` alone."""

from dataclasses import replace
from typing import Any

import ray
from ray.train.v2.api.config import ScalingConfig
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


def for_ray_train(scaling: Any) -> ScalingConfig:
    """For a task whose own trainer makes the placement group.

    Each worker leaves one of its cores unclaimed. Ray Data's tasks need free cores, and the sweep
    gives all the others away.
    """
    share = dict(scaling.resources_per_worker)
    share["CPU"] = max(0, share["CPU"] - 1)
    # Ray takes no empty bundle, so a worker with nothing else asks for a byte.
    share = share if any(share.values()) else {**share, "memory": 1}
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
