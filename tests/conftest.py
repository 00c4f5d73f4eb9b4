import json
import os
import tempfile
from pathlib import Path

import pytest

from hetero.cluster.local.embedded import PRIVATE, EmbeddedRay, planned_nodes
from hetero.settings.cluster import read_cluster
from tests.harness import NEXT_HYDRA, OFFLINE, Project
from tests.views.browser import CHROMIUM, Browser
from tests.views.pages import Server

os.environ.update({**PRIVATE, **OFFLINE})

LENT = "HETERO_TEST_CLUSTER"
MACHINES = [
    {"cpu": 8, "gpus": ["A", "A"]},
    {"cpu": 4, "gpus": ["B", "B"]},
    {"cpu": 8, "gpus": ["C"], "labels": {"room": "hall"}},
    {"cpu": 16, "labels": {"room": "attic"}},
]


class SharedCluster:
    """Emulated machines, started once for all the tests that only need a running Ray."""

    def __init__(self, log):
        self._log, self._ray = log, None

    def start(self):
        if LENT in os.environ:
            self.address, self.environment = json.loads(os.environ[LENT])
        elif self._ray is None:
            self._ray = EmbeddedRay(planned_nodes(read_cluster({"emulate": MACHINES})), self._log)
            self.address, self.environment = self._ray.address(), self._ray.environment
        return self

    def stop(self):
        if self._ray:
            self._ray.close()
            self._ray = None


def pytest_addoption(parser):
    text = "start the shared cluster at once, for all of xdist's workers; goes with -m shared"
    parser.addoption("--one-cluster", action="store_true", help=text)


def pytest_configure(config):
    if config.getoption("--one-cluster") and LENT not in os.environ:
        folder = tempfile.TemporaryDirectory()
        cluster = SharedCluster(Path(folder.name, "ray.log")).start()
        os.environ[LENT] = json.dumps([cluster.address, cluster.environment])
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(cluster.stop)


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


@pytest.fixture(scope="module")
def module_alone(shared_cluster, tmp_path_factory):
    """As `alone`, for all the tests of a file."""
    shared_cluster.stop()
    made = Project(tmp_path_factory.mktemp("project"))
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
    """Gives each test its lane, by default its file. Two lanes run at once.

    Two clusters run at once only if one is in a lab, whose network is its own.
    """
    for item in items:
        if "next" in item.name.partition("[")[2].strip("]").split("-"):
            item.add_marker(pytest.mark.slow)  # the same test again, on the next Hydra
        lane = file = item.nodeid.partition("::")[0]
        if "shared_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.ray)
            lane = "labs" if "lab" in item.fixturenames else "own cluster"
        if "new_project" in item.fixturenames:
            item.add_marker(pytest.mark.shared)
            lane = "cards" if item.get_closest_marker("cards") else file
        item.add_marker(pytest.mark.xdist_group(lane))
    # The shared cluster starts once: after the tests that start their own.
    items.sort(key=lambda item: "new_project" in item.fixturenames)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs Chromium: apt-get install chromium")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def browser(chromium):
    """A page that complains, or fetches anything from elsewhere, fails the test."""
    chromium.screen()
    yield chromium
    complaints, requests = chromium.complaints, chromium.requests
    chromium.open("about:blank")
    assert not complaints
    assert len({url.partition("?")[0].partition("api/")[0] for url in requests}) <= 1, requests


@pytest.fixture
def serve():
    """Starts `hetero ui`."""
    servers = []
    yield lambda *arguments: servers.append(Server(*arguments)) or servers[-1]
    for server in servers:
        server.close()
