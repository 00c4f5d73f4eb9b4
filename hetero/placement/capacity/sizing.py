"""The share of a card that a trial takes in a group, by its memory."""

import math
from collections.abc import Sequence
from dataclasses import replace

from hetero.config.schema import Group, Request

_LEAST_SHARE = 0.001


def sized_for(
    request: Request, group: Group, sizes: Sequence[int], splits_cores: bool, most_sharing: int
) -> list[Group]:
    """The group once for each of its card `sizes` that is large enough."""
    if not group.gpu:
        return [group]
    if not sizes and request.auto_memory:
        return [replace(group, gpu=max(group.gpu, 1))]
    if not (request.gpu_memory or request.auto_memory):
        return [replace(group, gpu=max(group.gpu, request.least_share))]
    sized = []
    for size in (size for size in sizes if size >= (request.gpu_memory or 0)):
        need = min(1, max(request.gpu_memory or 0, request.likely_memory or 0) / size)
        need = need and max(need, _LEAST_SHARE)
        share = max(need, request.least_share)
        if request.auto_memory:
            share = 1 / min(most_sharing, _times(share)) if need else 1
        cpu = group.cpu
        if splits_cores:
            part = cpu / _times(share)
            cpu = math.floor(part) if part >= 1 else part
        gpu = group.gpu if group.gpu > 1 else share
        # A guess must not keep a trial from a card for ever.
        known = need if request.gpu_memory or need <= 1 / 2 else 0
        sized.append(replace(group, gpu=gpu, cpu=cpu, card_memory=size, memory_share=known))
    return sized


def _times(share: float) -> int:
    return math.floor(1 / share + 1e-9)
