import pytest

from tests.placement.rig import SCRATCH_FOLDERS


@pytest.fixture(autouse=True)
def _remove_scratch_folders():
    with SCRATCH_FOLDERS:
        yield
