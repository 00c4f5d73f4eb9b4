"""Labs don't choose their cluster's Ray, so the parts that touch it run on the oldest one too."""

import pytest

from hetero.cluster.compat import OLDEST
from tests.harness import OLDEST_RAY, ROOT

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "tests",
    [
        ["cluster", "search", "engine/test_loop.py", "space/test_param_space.py"],
        ["sweeps/test_schedulers.py", "sweeps/test_tuner.py", "own_cluster/test_embedded.py"],
    ],
    ids=["parts", "sweeps"],
)
def test_these_tests_pass_on_the_oldest_ray(alone, tests):
    project = alone.on_path(OLDEST_RAY)
    version = project.command(project.python, "-c", "import ray; print(ray.__version__)")
    assert version.stdout.startswith("{}.{}.".format(*OLDEST))
    options = ("-q", "-p", "no:cacheprovider", "--basetemp=temporary", "-m", "not slow")
    paths = [ROOT / "tests" / name for name in tests]
    project.command(project.python, "-m", "pytest", *options, *paths, seconds=800).expect(0)
