"""Asks a cluster's autoscaler for the nodes of groups with `autoscale`.

The demand is placement groups that no known node may grant. Unlike `request_resources`, they don't
replace other jobs' requests, and they end with the driver.
"""

from collections.abc import Collection, Mapping

import ray
from ray.util.placement_group import PlacementGroup

from hetero.config.schema import Group
from hetero.placement.capacity.free import resources_per_worker
from hetero.placement.capacity.nodes import MODEL_LABEL, NODE_LABEL

# In each group. More are asked for as these arrive.
MAX_WORKERS = 32


class Demand:
    def __init__(self) -> None:
        self._asked: dict[Group, list[PlacementGroup]] = {}
        self._known: frozenset[str] = frozenset()

    def ask(self, workers: Mapping[Group, int], known: Collection[str]) -> None:
        """Replaces the last demand. `known` has the id of every node that is there already."""
        if self._known != frozenset(known):
            self.withdraw()
            self._known = frozenset(known)
        for group in {*workers, *self._asked}:
            asked = self._asked.setdefault(group, [])
            wanted = min(workers.get(group, 0), MAX_WORKERS)
            while len(asked) > wanted:
                ray.util.remove_placement_group(asked.pop())
            asked += [self._request(group) for _ in range(wanted - len(asked))]

    def withdraw(self) -> None:
        self.ask({}, self._known)

    def _request(self, group: Group) -> PlacementGroup:
        selector = {**dict(group.labels), NODE_LABEL: f"!in({','.join(sorted(self._known))})"}
        if group.accelerator_type:
            selector[MODEL_LABEL] = group.accelerator_type
        return ray.util.placement_group(
            [resources_per_worker(group)], bundle_label_selector=[selector]
        )
