"""What the Ray backend asks of whoever brings more nodes, and which providers a cluster has.

A new provider is a module with a `Provider` and its `Supplier`, and an entry in `_PROVIDERS`.
That module is imported before Ray starts, so it must not import Ray at its top.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from hetero.cluster.local.embedded import EmbeddedRay
from hetero.cluster.providers.autoscaler import AutoscalerProvider
from hetero.cluster.providers.slurm.provider import SlurmProvider
from hetero.config.cluster import Cluster, Group
from hetero.engine.backend import BackendEvent, ReturnReason
from hetero.node.info import AgentSpec
from hetero.node.pool import NodePool
from hetero.placement.capacity.nodes import Node
from hetero.worker.script.script_state import Program


class Supplier(Protocol):
    """A provider at work for one launch. No call but `close` waits."""

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        """Replaces the last demand. It passes over the groups that aren't its own."""

    def withdraw(self) -> None:
        """The loop has ended. Another may follow it, as the launcher's batches do."""

    def give_back(self, node: Node, why: ReturnReason) -> None:
        """Ends a node that holds no trial. It passes over a node that isn't its own."""

    def poll(self, in_use: set[str]) -> list[BackendEvent]:
        """Called at every tick, with the ids of the nodes that hold trials."""

    def repeat_events(self) -> None:
        """Has the next `poll` tell a new loop what still holds."""

    def close(self) -> None:
        """Leaves no node of its own running, and none asked for."""


class Provider(Protocol):
    """A source of nodes, for the groups whose settings ask for it."""

    @property
    def groups(self) -> Sequence[Group]:
        """Those that it serves."""

    def check(self, starts_ray: bool) -> None:
        """Refuses a cluster that it can't serve, by the settings alone."""

    def describe(self, folder: Path, program: Program) -> list[str]:
        """The lines with which a dry run shows what it would ask for."""

    def prepare(self, folder: Path) -> str | None:
        """Refuses what its site won't take, before hetero starts a Ray of its own.

        Gives the address at which its nodes can reach this machine, if they need one.
        """

    def start(self, pool: NodePool, spec: AgentSpec, own_ray: EmbeddedRay | None) -> Supplier:
        """Sets it to work once Ray runs.

        Its nodes join Ray by themselves, and `pool` then finds them.
        """


# Each is given all of the cluster's groups, and picks its own.
_PROVIDERS: tuple[Callable[[Sequence[Group]], Provider], ...] = (AutoscalerProvider, SlurmProvider)


def choose_providers(cluster: Cluster) -> list[Provider]:
    """The providers that serve at least one of the cluster's groups."""
    providers = [make(cluster.groups) for make in _PROVIDERS]
    return [provider for provider in providers if provider.groups]
