import pytest

from tests.slurm.lab import Lab, LoginProject, why_impossible


@pytest.fixture(scope="module")
def lab(request, shared_cluster, tmp_path_factory):
    tracking = getattr(request, "param", "cgroup" if not why_impossible("cgroup") else "linuxproc")
    if why := why_impossible(tracking):
        pytest.skip(why)
    shared_cluster.stop()
    started = Lab(tmp_path_factory.mktemp("slurm"), tracking)
    yield started
    started.close()


@pytest.fixture
def login(lab, tmp_path):
    project = LoginProject(tmp_path, lab)
    yield project
    project.close()
    lab.clear()
