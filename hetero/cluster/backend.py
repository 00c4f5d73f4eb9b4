"""The loop's backend on Ray: a placement group for each trial, and nodes that come on demand."""

from collections.abc import Mapping, Sequence

from hetero.cluster.providers.interface import Supplier
from hetero.cluster.reservations import PlacementGroups
from hetero.config.schema import Group
from hetero.engine.backend import BackendEvent, Return
from hetero.node.backend import AgentBackend
from hetero.node.pool import NodePool


class RayBackend(AgentBackend):
    """The `Backend` of every sweep. `suppliers` bring the nodes that aren't there yet."""

    def __init__(self, fleet: NodePool, suppliers: Sequence[Supplier]) -> None:
        self._groups = PlacementGroups(fleet)
        self._suppliers = suppliers
        super().__init__(fleet, self._groups)

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        for supplier in self._suppliers:
            supplier.ask_for_nodes(workers)

    def give_back(self, node: str, why: Return) -> None:
        super().give_back(node, why)
        for supplier in self._suppliers:
            supplier.give_back(self.fleet.nodes[node], why)

    def clear(self) -> None:
        super().clear()
        for supplier in self._suppliers:
            supplier.withdraw()

    def repeat_news(self) -> None:
        super().repeat_news()
        self._groups.forget_occupied()
        for supplier in self._suppliers:
            supplier.repeat_events()

    def _news_of_nodes(self) -> list[BackendEvent]:
        news: list[BackendEvent] = []
        for supplier in self._suppliers:
            news += supplier.poll(self._groups.nodes())
        return news + super()._news_of_nodes()
