"""Labs don't choose their cluster's Ray, so the parts that touch it run on the oldest one too."""

import pytest

from hetero.cluster.compat import OLDEST
from tests.harness import OLDEST_RAY, ROOT

pytestmark = pytest.mark.slow


ABOUT_RAY = [
    "cluster",
    "node/test_contract.py::TestRay",
    "search/test_repeats.py",
    "search/test_samplers.py",
    "search/test_tune_internals.py",
    "engine/test_loop.py",
    "config/space/test_param_space.py",
    "launch/test_scaling.py",
    "sweeps/test_tuner.py::test_it_writes_the_record_that_the_queue_writes",
    "own_cluster/test_cards.py::test_real_cards_are_not_taken_for_declared_ones",
    "own_cluster/test_embedded.py::test_an_own_ray_stays_on_loopback_needs_its_token_and_is_gone_afterwards",
]


@pytest.mark.timeout(900)
def test_the_tests_of_ray_and_tune_pass_on_the_oldest_ray(alone):
    project = alone.on_path(OLDEST_RAY)
    version = project.command(project.python, "-c", "import ray; print(ray.__version__)")
    assert version.stdout.startswith("{}.{}.".format(*OLDEST))
    options = ("-q", "-p", "no:cacheprovider", "--basetemp=temporary")
    paths = [ROOT / "tests" / name for name in ABOUT_RAY]
    project.command(project.python, "-m", "pytest", *options, *paths, seconds=800).expect(0)
