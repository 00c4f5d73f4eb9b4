"""The nodes of a cluster, and how a machine is divided into nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hetero.settings.schema import Group, Machine

MODEL_LABEL = "ray.io/accelerator-type"


@dataclass(frozen=True)
class Node:
    """One Ray node. All of its cards are of one model."""

    id: str
    name: str
    machine: str
    cpu: float
    cards: tuple[str, ...] = ()
    model: str | None = None
    # Its cards exist only in Ray's books, so trials placed on them compute on the CPU.
    declared: bool = False
    memory: int = 0
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    resources: dict[str, float] = field(default_factory=dict, hash=False)
    address: str = "127.0.0.1"
    # Of each card, in bytes. A group's own `card_memory` wins.
    card_memory: int | None = None

    def serves(self, group: Group) -> bool:
        """Whether this is the kind of node that the group names, whatever its size."""
        return (
            group.accelerator_type in (None, self.model)
            and (not group.gpu or bool(self.cards))
            and all(self.labels.get(name) == value for name, value in group.labels)
        )


def node_name(machine: str, model: str | None) -> str:
    return f"{machine}/{model}" if model else machine


def divide(
    name: str, machine: Machine, card_ids: Sequence[str], groups: Sequence[Group], declared: bool
) -> list[Node]:
    """One node for each GPU model, because Ray labels a node by its first card only."""
    cards: dict[str | None, list[str]] = {}
    for model, card in zip(machine.gpus, card_ids, strict=True):
        cards.setdefault(model, []).append(card)
    cards = cards or {None: []}
    cores = _share_cores(machine.cpu, cards, groups)
    return [
        Node(
            id=node_name(name, model),
            name=node_name(name, model),
            machine=name,
            cpu=cores[index],
            cards=tuple(ids),
            model=model,
            declared=declared and bool(ids),
            memory=int((machine.memory or 0) * cores[index] / machine.cpu),
            labels=dict(machine.labels),
            resources=dict(machine.resources) if index == 0 else {},
            card_memory=machine.card_memory if ids else None,
        )
        for index, (model, ids) in enumerate(cards.items())
    ]


def _share_cores(
    cores: float, cards: dict[str | None, list[str]], groups: Sequence[Group]
) -> list[int]:
    """Each node gets what its GPU slots need; spare cores stay together, for CPU trials."""
    needs, workers = [], []
    for model, ids in cards.items():
        served = [g for g in groups if g.gpu and g.accelerator_type in (None, model)]
        per_card = [g.cpu * (math.floor(1 / g.gpu) if g.gpu < 1 else 1 / g.gpu) for g in served]
        needs.append(math.ceil(len(ids) * max(per_card, default=0 if groups else 1)))
        workers.append(math.ceil(max((g.cpu for g in served), default=1)))
    if sum(workers) <= cores < sum(needs):
        needs = _deal(cores, needs, workers)
    elif sum(needs) > cores or not any(not group.gpu for group in groups):
        scale = cores / sum(needs) if sum(needs) else 0
        needs = [math.floor(need * scale) for need in needs]
    for _ in range(len(needs)):
        if 0 in needs and sum(needs) < cores:
            needs[needs.index(0)] = 1
    needs[0] += int(cores) - sum(needs)
    return needs


def _deal(cores: float, needs: Sequence[int], workers: Sequence[int]) -> list[int]:
    """A worker's cores to each node in turn: in proportion, one could get too few for any."""
    given = [0] * len(needs)
    for _ in range(int(cores)):
        for index, worker in enumerate(workers):
            if given[index] < needs[index] and sum(given) + worker <= cores:
                given[index] += worker
    return given
