import pytest

from tests.harness import require
from tests.slurm.lab import Lab, LoginProject, why_impossible


@pytest.fixture(scope="module")
def lab(request, tmp_path_factory):
    tracking = getattr(request, "param", "cgroup" if not why_impossible("cgroup") else "linuxproc")
    require(why_impossible())
    if why := why_impossible(tracking):  # not every kernel has the cgroups for it
        pytest.skip(why)
    started = Lab(tmp_path_factory.mktemp("slurm"), tracking)
    yield started
    started.close()


@pytest.fixture
def login(lab):
    project = LoginProject(lab)
    yield project
    project.close()
    lab.clear()
