import gc
import os
from contextlib import closing
from pathlib import Path

import pytest

from hetero.cluster.local.embedded import PRIVATE
from hetero.node.board import PLACE_VARIABLE
from hetero.worker.processes.inherited import find_thread_pools, limit_threads
from simulation.launch import scratch
from tests.harness import NEXT_HYDRA, OFFLINE, Project, require
from tests.rigs.labs import Forks, LocalLab, RayLab
from tests.views.browser import CHROMIUM, Browser
from tests.views.pages import Server

os.environ.update({**PRIVATE, **OFFLINE})


def pytest_addoption(parser):
    text = "run on real Ray also the sweeps that otherwise run on the LocalBackend"
    parser.addoption("--on-ray", action="store_true", help=text)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Gives each test its lane, by default its file. Each of xdist's workers takes a lane at a time.

    All real Ray is in one lane, but for that in namespaces, whose network is their own.
    """
    for item in items:
        if "next" in item.name.partition("[")[2].strip("]").split("-"):
            item.add_marker(pytest.mark.slow)  # the same test again, on the next Hydra
        uses_the_lab = "new_project" in item.fixturenames
        if "no_other_ray" in item.fixturenames or (uses_the_lab and config.option.on_ray):
            item.add_marker(pytest.mark.ray)
        item.add_marker(pytest.mark.xdist_group(_lane(item)))
    # Ray's long lane comes first. Its lab starts once: after the tests that start their own.
    items.sort(key=lambda item: (_lane(item) != "ray", _uses_the_ray_lab(item)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the collector from all that tests import. Each Transformers `Trainer` would call it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def tmp_path(request, tmp_path):
    """In memory for simulated sweeps, which would spend a third of their time on the disk."""
    if request.path.parent.name not in ("cards", "engine", "placement"):
        yield tmp_path
        return
    with scratch() as folder:
        yield Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _own_board(tmp_path_factory):
    """A test's sweeps share the machine neither with another lane's, nor with real ones."""
    os.environ[PLACE_VARIABLE] = str(tmp_path_factory.mktemp("claims"))


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """With a test on each core, a pool's threads would spend their time waiting for each other."""
    find_thread_pools.cache_clear()
    limit_threads(1)


@pytest.fixture(autouse=True)
def _no_idle_ray(request, ray_lab):
    """An idle Ray takes a part of a core, so the lab ends with its lane."""
    if _lane(request.node) != "ray":
        ray_lab.stop()


def _lane(item):
    return "ray" if item.get_closest_marker("ray") else item.nodeid.partition("::")[0]


def _uses_the_ray_lab(item):
    return bool(item.get_closest_marker("ray")) and "new_project" in item.fixturenames


@pytest.fixture(scope="session")
def forks():
    with closing(Forks()) as servers:
        yield servers


@pytest.fixture(scope="session")
def local_lab():
    with closing(LocalLab()) as lab:
        yield lab


@pytest.fixture(scope="session")
def ray_lab(tmp_path_factory):
    lab = RayLab(tmp_path_factory.mktemp("cluster") / "ray.log")
    yield lab
    lab.stop()


@pytest.fixture(scope="module")
def new_project(request, forks, local_lab, ray_lab, tmp_path_factory):
    """Makes projects whose sweeps run in the lab. In a file that is marked `ray`, on real Ray."""
    made = []
    file_is_on_ray = bool(request.node.get_closest_marker("ray") or request.config.option.on_ray)

    def make(hydra="pinned", on_ray=file_is_on_ray):
        lab = ray_lab.start() if on_ray else local_lab
        made.append(Project(tmp_path_factory.mktemp("project"), lab, forks))
        return made[-1].on_path(NEXT_HYDRA) if hydra == "next" else made[-1]

    yield make
    for project in made:
        project.close()


@pytest.fixture
def project(request, new_project):
    """In the lab. For a test that is marked `ray`, on real Ray."""
    with closing(new_project(on_ray=bool(request.node.get_closest_marker("ray")))) as made:
        yield made


@pytest.fixture(scope="module")
def new_desktop(forks, local_lab, tmp_path_factory):
    """Makes projects that name no cluster to join. Their nodes are the `LocalBackend`'s."""
    made = []

    def make():
        made.append(Project(tmp_path_factory.mktemp("project"), local_lab, forks))
        made[-1].address = None
        return made[-1]

    yield make
    for project in made:
        project.close()


@pytest.fixture
def desktop(new_desktop):
    with closing(new_desktop()) as made:
        yield made


@pytest.fixture
def no_other_ray(ray_lab):
    ray_lab.stop()


@pytest.fixture
def alone(no_other_ray, tmp_path):
    """As a user has it: each command is a new interpreter, and each sweep starts its own Ray."""
    with closing(Project(tmp_path)) as made:
        yield made


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    require(not CHROMIUM and "needs Chromium: apt-get install chromium")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def browser(chromium, serve):
    """A page that complains, or fetches anything from elsewhere, fails the test.

    It takes `serve`, so that the page is left before its server ends.
    """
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
