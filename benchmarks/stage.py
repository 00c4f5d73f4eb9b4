"""What the benchmarks share: a private Ray on this machine, and throwaway projects on it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hetero.cluster.connection import environment
from hetero.cluster.local.embedded import EmbeddedRay, planned_nodes
from hetero.config.cluster import read_cluster
from tests.harness import PEERS, Project


class Stage:
    def __init__(self, folder: Path, ray: EmbeddedRay) -> None:
        self.address, self.environment = ray.address(), ray.environment
        self._folder = folder

    def project(self) -> Project:
        return Project(Path(tempfile.mkdtemp(dir=self._folder)), self)


@contextmanager
def stage(*wanted: dict[str, Any]) -> Iterator[Stage]:
    """hetero and its peers all join this cluster, which talks to 127.0.0.1 only."""
    with tempfile.TemporaryDirectory() as folder:
        machines = [{**machine, "labels": {"room": "attic"}} for machine in wanted]
        nodes = planned_nodes(read_cluster({"emulate": machines}))
        # The peers' tasks run in Ray's own workers, which have to find the peers' code.
        with environment({"PYTHONPATH": f"{os.environ.get('PYTHONPATH', '')}:{PEERS}"}):
            ray = EmbeddedRay(nodes, Path(folder, "ray.log"))
        try:
            yield Stage(Path(folder), ray)
        finally:
            ray.close()


def further_cost(times: list[float], skip: int) -> float:
    """Seconds for each trial after the first `skip`, from the times at which trials ended."""
    times = sorted(times)
    return (times[-1] - times[skip - 1]) / (len(times) - skip)


def verdict(what: str, ratio: float, most: float) -> None:
    print(
        f"  {what}: {ratio:.3f} (target: at most {most:g}) {'met' if ratio <= most else 'MISSED'}"
    )
