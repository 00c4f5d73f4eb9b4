"""Names that other releases, and the files that they have left, know hetero's code by."""

import importlib.util
import io
import pickle

import pytest

from hetero import own_code


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("hetero.worker.context", "Context"),
        ("hetero.worker.pickling", "_find_alike"),
        ("hetero.worker.pickling", "_find_named"),
        ("hetero.worker.results", "TaskExit"),
        ("hetero.worker.script.script_state", "StateDiffers"),
    ],
)
def test_what_a_stored_job_s_pickle_may_name_is_still_there(module, name):
    assert pickle.Unpickler(io.BytesIO()).find_class(module, name).__module__ == module


def test_the_package_and_its_template_are_known_as_in_every_release():
    assert own_code.is_own_package(f"{own_code.ROOT}/hetero")
    assert own_code.TEMPLATE_MODULE == "hetero.worker.processes.template"
    assert importlib.util.find_spec(own_code.TEMPLATE_MODULE)
