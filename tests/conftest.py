import os

import pytest

from hetero.engine.embedded import PRIVATE, EmbeddedRay, planned_nodes
from hetero.settings.cluster import read_cluster
from tests.harness import NEXT_HYDRA, Project

os.environ.update(PRIVATE)

MACHINES = [
    {"cpu": 8, "gpus": ["A", "A"]},
    {"cpu": 4, "gpus": ["B", "B"]},
    {"cpu": 8, "gpus": ["C"], "labels": {"room": "attic"}},
]


class SharedCluster:
    """Three emulated machines, started once for all the tests that only need a running Ray."""

    def __init__(self, log):
        self._log, self._ray = log, None

    def start(self):
        if self._ray is None:
            self._ray = EmbeddedRay(planned_nodes(read_cluster({"emulate": MACHINES})), self._log)
            self.address, self.environment = self._ray.address(), self._ray.environment
        return self

    def stop(self):
        if self._ray:
            self._ray.close()
            self._ray = None


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    cluster = SharedCluster(tmp_path_factory.mktemp("cluster") / "ray.log")
    yield cluster
    cluster.stop()


@pytest.fixture(scope="module")
def new_project(shared_cluster, tmp_path_factory):
    """Makes projects whose sweeps run on the shared cluster."""
    made = []

    def make(hydra="pinned"):
        made.append(Project(tmp_path_factory.mktemp("project"), shared_cluster.start()))
        return made[-1].on_path(NEXT_HYDRA) if hydra == "next" else made[-1]

    yield make
    for project in made:
        project.close()


@pytest.fixture
def project(new_project):
    made = new_project()
    yield made
    made.close()


@pytest.fixture
def alone(shared_cluster, tmp_path):
    """A project with no cluster, and none running beside it."""
    shared_cluster.stop()
    made = Project(tmp_path)
    yield made
    made.close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.ray)
        # One worker takes all that start Ray, so that one cluster runs at a time.
        item.add_marker(
            pytest.mark.xdist_group("ray" if item.get_closest_marker("ray") else "plain")
        )
    # The shared cluster starts once: after the tests that start their own.
    items.sort(key=lambda item: "new_project" in item.fixturenames)
