"""Asks a cluster's autoscaler for the nodes of groups with `autoscale`.

The demand is placement groups that no known node may grant. Unlike `request_resources`, they don't
replace other jobs' requests, and they end with the driver.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hetero.cluster.local.embedded import EmbeddedRay
from hetero.config.cluster import Group
from hetero.engine.backend import BackendEvent, ReturnReason
from hetero.errors import UsageError
from hetero.node.info import AgentSpec
from hetero.node.pool import NodePool
from hetero.placement.capacity.free import resources_per_worker
from hetero.placement.capacity.nodes import MODEL_LABEL, NODE_LABEL, Node
from hetero.worker.script.script_state import Program

# In each group. More are asked for as these arrive.
MAX_WORKERS = 32


class AutoscalerProvider:
    """The `Provider` of the groups with `autoscale`."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = [group for group in groups if group.autoscale]

    def check(self, starts_ray: bool) -> None:
        if starts_ray:
            raise UsageError(
                f"cluster.groups.{self.groups[0].name} has autoscale, but no autoscaler serves a "
                "Ray that hetero starts. Set cluster.address to a cluster that has one."
            )

    def describe(self, folder: Path, program: Program) -> list[str]:
        return []

    def prepare(self, folder: Path) -> str | None:
        return None

    def start(
        self, pool: NodePool, spec: AgentSpec, own_ray: EmbeddedRay | None
    ) -> "AutoscalerSupplier":
        return AutoscalerSupplier(pool)


class AutoscalerSupplier:
    """Keeps one placement group pending for each worker that is wanted."""

    def __init__(self, pool: NodePool) -> None:
        self._pool = pool
        self._asked: dict[Group, list[Any]] = {}
        # The ids of the nodes that the pending placement groups rule out.
        self._known: frozenset[str] = frozenset()

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        if self._known != self._pool.known.keys():
            self.withdraw()
            self._known = frozenset(self._pool.known)
        self._keep_pending({group: n for group, n in workers.items() if group.autoscale})

    def withdraw(self) -> None:
        self._keep_pending({})

    def give_back(self, node: Node, why: ReturnReason) -> None:
        """The autoscaler ends idle nodes by itself."""

    def poll(self, in_use: set[str]) -> list[BackendEvent]:
        return []

    def repeat_events(self) -> None:
        """It has none."""

    def close(self) -> None:
        """Its placement groups end with the driver."""

    def _keep_pending(self, workers: Mapping[Group, int]) -> None:
        import ray

        for group in {*workers, *self._asked}:
            asked = self._asked.setdefault(group, [])
            wanted = min(workers.get(group, 0), MAX_WORKERS)
            while len(asked) > wanted:
                ray.util.remove_placement_group(asked.pop())
            while len(asked) < wanted:
                bundles = [resources_per_worker(group)]
                selectors = [self._selector(group)]
                asked.append(ray.util.placement_group(bundles, bundle_label_selector=selectors))

    def _selector(self, group: Group) -> dict[str, str]:
        selector = {**dict(group.labels), NODE_LABEL: f"!in({','.join(sorted(self._known))})"}
        if group.accelerator_type:
            selector[MODEL_LABEL] = group.accelerator_type
        return selector
