"""What a trial needs, as Ray's `ScalingConfig`."""

import functools
from collections.abc import Sequence

from ray.train.v2.api.config import ScalingConfig

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.free import resources_per_worker
from hetero.placement.capacity.nodes import MODEL_LABEL


def scaling_config(request: Request, groups: Sequence[Group]) -> ScalingConfig:
    """What a trial gets in any of its `groups`. Binding it to one of them narrows that."""
    return _scaling_config(request.workers, tuple(groups) or (Group("none"),))


@functools.lru_cache(maxsize=256)
def _scaling_config(workers: int, groups: tuple[Group, ...]) -> ScalingConfig:
    shares = [resources_per_worker(group) for group in groups]
    common = {
        name: min(share[name] for share in shares)
        for name in shares[0]
        if all(name in share for share in shares)
    }
    selector = dict(set(groups[0].labels).intersection(*(group.labels for group in groups)))
    models = sorted({group.accelerator_type or "" for group in groups})
    if all(models):
        selector[MODEL_LABEL] = f"in({','.join(models)})"
    return ScalingConfig(
        num_workers=workers,
        use_gpu="GPU" in common,
        resources_per_worker=common,
        label_selector=selector or None,
    )
