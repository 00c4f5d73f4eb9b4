import pytest

from tests.harness import NEXT_HYDRA, ROOT, Project


@pytest.mark.slow
def test_the_tests_of_the_search_space_pass_on_the_next_hydra(tmp_path):
    project = Project(tmp_path).on_path(NEXT_HYDRA)
    version = project.command(project.python, "-c", "import hydra; print(hydra.__version__)")
    assert version.stdout.startswith("1.4")
    options = ("-q", "-p", "no:cacheprovider", "--basetemp=temporary")
    project.command(project.python, "-m", "pytest", *options, ROOT / "tests/config/space").expect(0)
