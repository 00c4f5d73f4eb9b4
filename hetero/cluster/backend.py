"""The loop's backend on Ray: a placement group for each trial, and nodes that come on demand."""

from collections.abc import Mapping, Sequence

from hetero.cluster.providers.interface import Supplier
from hetero.cluster.reservations import PlacementGroups
from hetero.config.cluster import Group
from hetero.engine.backend import BackendEvent, ReturnReason
from hetero.node.backend import AgentBackend
from hetero.node.pool import NodePool


class RayBackend(AgentBackend):
    """The `Backend` of every sweep. `suppliers` bring the nodes that aren't there yet."""

    def __init__(self, pool: NodePool, suppliers: Sequence[Supplier]) -> None:
        self._groups = PlacementGroups(pool)
        self._suppliers = suppliers
        super().__init__(pool, self._groups)

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        for supplier in self._suppliers:
            supplier.ask_for_nodes(workers)

    def give_back(self, node: str, why: ReturnReason) -> None:
        super().give_back(node, why)
        for supplier in self._suppliers:
            supplier.give_back(self.pool.nodes[node], why)

    def clear(self) -> None:
        super().clear()
        for supplier in self._suppliers:
            supplier.withdraw()

    def repeat_events(self) -> None:
        super().repeat_events()
        self._groups.forget_occupied()
        for supplier in self._suppliers:
            supplier.repeat_events()

    def _node_events(self) -> list[BackendEvent]:
        events: list[BackendEvent] = []
        for supplier in self._suppliers:
            events += supplier.poll(self._groups.nodes())
        return events + super()._node_events()
