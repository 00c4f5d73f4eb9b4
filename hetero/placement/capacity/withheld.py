"""The cards and nodes that the sweep has, but must keep off, or share with others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Place(NamedTuple):
    node: str
    # None for the whole node.
    card: str | None = None


@dataclass(frozen=True)
class Cordon:
    """Of one node. None among the cards stands for all of the node."""

    # For the rest of the launch.
    left_out: frozenset[str | None] = frozenset()
    # For now.
    closed: frozenset[str | None] = frozenset()
    # By card: the part of its memory that processes outside hetero hold, in the ledger's units.
    outside: Mapping[str, int] = field(default_factory=dict)

    @property
    def barred(self) -> frozenset[str | None]:
        return self.left_out | self.closed
