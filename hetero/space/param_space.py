"""The search space as a Tune `param_space`, and a trial's needs as a `ScalingConfig`."""

from collections.abc import Callable, Sequence
from typing import Any

from ray import tune
from ray.train.v2.api.config import ScalingConfig
from ray.tune.search.sample import Domain

from hetero.placement.capacity.ledger import WHOLE, units
from hetero.placement.capacity.nodes import MODEL_LABEL
from hetero.settings.schema import Group, Request
from hetero.space.dimensions import Dimension, Interval, Space

SCALING = "scaling_config"


def param_space(space: Space, scaling_for: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """Tune calls `scaling_for` with each sampled config."""
    domains = {dimension.name: domain(dimension) for dimension in space.dimensions}
    # A lambda, because Tune deep-copies the space, and with it a bound method's whole object.
    return {**domains, SCALING: tune.sample_from(lambda config: scaling_for(config))}


def domain(dimension: Dimension) -> Domain:
    values = dimension.values
    if isinstance(values, range):
        low, high = sorted((values[0], values[-1]))
        return tune.randint(low, high + abs(values.step))
    if not isinstance(values, Interval):
        return tune.choice(list(values))
    if values.integer:
        whole = tune.lograndint if values.log else tune.randint
        return whole(int(values.low), int(values.high) + 1)
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def scaling_config(request: Request, groups: Sequence[Group]) -> ScalingConfig:
    """What a trial gets whichever of its `groups` it is bound to. Binding narrows it to one."""
    shares = [resources_per_worker(group) for group in groups]
    common = {
        name: min(share[name] for share in shares)
        for name in shares[0]
        if all(name in share for share in shares)
    }
    models = sorted({group.accelerator_type or "" for group in groups})
    return ScalingConfig(
        num_workers=request.workers,
        use_gpu="GPU" in common,
        resources_per_worker=common,
        label_selector={MODEL_LABEL: f"in({','.join(models)})"} if all(models) else None,
    )


def resources_per_worker(group: Group) -> dict[str, float]:
    amounts = {"CPU": group.cpu, "GPU": group.gpu, "memory": group.memory, **dict(group.resources)}
    # Rounded as the ledger rounds, so that Ray and the ledger agree on what fits.
    return {
        name: int(amount) if amount == int(amount) else units(amount) / WHOLE
        for name, amount in amounts.items()
        if amount
    }
