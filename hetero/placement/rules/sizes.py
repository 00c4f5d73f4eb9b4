"""The sizes that a running trial may have: its groups, at doubling workers and cores."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from hetero.config.schema import Group, Request
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.estimates.progress import Running
from hetero.placement.estimates.shapes import Shape


class Size(NamedTuple):
    group: Group
    shape: Shape
    # Its cores a worker over those at the start.
    cores: float


def sizes_of(ledger: Ledger, request: Request) -> tuple[Size, ...]:
    return _sizes(tuple(ledger.groups_for(request)), request)


def swap_sizes(ledger: Ledger, running: Running) -> tuple[Size, ...]:
    """A swap grows no trial: each group, with the workers that it has or that it started with."""
    request = running.request
    return _swap_sizes(tuple(ledger.groups_for(request)), request, running.shape.workers)


def cores_grown(ledger: Ledger, running: Running) -> float:
    """Its cores a worker over those that it would start with in its group."""
    group = running.placement.group
    for base in ledger.groups_for(running.request) if running.request.max_cpu else ():
        if (base.name, base.card_memory) == (group.name, group.card_memory):
            return group.cpu / base.cpu
    return 1


def has_grown(ledger: Ledger, running: Running) -> bool:
    request = running.request
    if running.shape.workers > request.workers:
        return True
    return request.max_cpu is not None and cores_grown(ledger, running) > 1


def smaller_sizes(ledger: Ledger, running: Running) -> list[Size]:
    """Those below its own in its group, the largest first."""
    now = running.shape
    group = running.placement.group
    found = [
        size
        for size in sizes_of(ledger, running.request)
        if (size.group.name, size.group.card_memory) == (group.name, group.card_memory)
        and size.shape.workers <= now.workers
        and size.shape.cpu <= now.cpu
        and size.shape[:3] != now[:3]
    ]
    return sorted(found, key=lambda size: -size.shape.workers * size.shape.cpu)


@lru_cache(maxsize=256)
def _sizes(groups: tuple[Group, ...], request: Request) -> tuple[Size, ...]:
    found = []
    for base in groups:
        for workers in _worker_counts(request):
            # Two ranks on one card gain nothing, and NCCL refuses them.
            gpu = max(base.gpu, 1) if base.gpu and workers > request.workers else base.gpu
            for cpu in _doublings(base.cpu, request.max_cpu):
                group = replace(base, cpu=cpu, gpu=gpu)
                found.append(Size(group, Shape(base.name, workers, cpu), cpu / base.cpu))
    return tuple(found)


@lru_cache(maxsize=256)
def _swap_sizes(groups: tuple[Group, ...], request: Request, workers: int) -> tuple[Size, ...]:
    sizes = _sizes(groups, request)
    return tuple(s for s in sizes if s.cores == 1 and s.shape.workers in (workers, request.workers))


def _worker_counts(request: Request) -> Iterable[int]:
    """In place of one that the trial can't run on comes the largest below it that it can."""
    doubled = map(int, _doublings(request.workers, request.max_workers))
    if request.worker_counts is None:
        return doubled
    possible = [request.workers, *request.worker_counts]
    return dict.fromkeys(max(n for n in possible if n <= workers) for workers in doubled)


def _doublings(start: float, most: float | None) -> Iterator[float]:
    yield start
    while most and start < most:
        start = min(2 * start, most)
        yield start
