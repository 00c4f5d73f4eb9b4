"""The loop's backend on Ray: a placement group for each trial, and nodes that come on demand."""

from collections.abc import Mapping

from hetero.cluster.providers.autoscaler import Demand
from hetero.cluster.providers.slurm.provider import SlurmProvider
from hetero.cluster.reservations import PlacementGroups
from hetero.config.schema import Group
from hetero.engine.backend import BackendEvent, Return
from hetero.node.backend import AgentBackend
from hetero.node.fleet import NodePool


class RayBackend(AgentBackend):
    def __init__(self, fleet: NodePool, slurm: SlurmProvider | None) -> None:
        self._groups = PlacementGroups(fleet)
        self._slurm = slurm
        self._demand = Demand()
        super().__init__(fleet, self._groups)

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        self._demand.ask({g: n for g, n in workers.items() if g.autoscale}, self.fleet.known)
        if self._slurm:
            self._slurm.supply.want(workers)

    def give_back(self, node: str, why: Return) -> None:
        assert self._slurm
        super().give_back(node, why)
        self._slurm.give_back(self.fleet.nodes[node], why)

    def clear(self) -> None:
        super().clear()
        self._demand.withdraw()

    def repeat_news(self) -> None:
        super().repeat_news()
        self._groups.forget_occupied()
        if self._slurm:
            self._slurm.supply.repeat()

    def _news_of_nodes(self) -> list[BackendEvent]:
        jobs = self._slurm.look(self.fleet, self._groups.nodes()) if self._slurm else []
        return jobs + super()._news_of_nodes()
