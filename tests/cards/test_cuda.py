"""What the check makes of torch's errors. A stand-in for torch gives them in torch's words."""

import sys
import warnings
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from hetero.cards import cuda


@pytest.mark.parametrize(
    ("build", "warning", "error", "verdict", "cause"),
    [
        (None, "", "Torch not compiled with CUDA enabled", "not for torch", "is a CPU build"),
        ("13.0", "The NVIDIA driver on your system is too old", "", "not for torch", "too old"),
        ("13.0", "", "CUDA error: no kernel image is available", "not for torch", "not for sm_61"),
        ("13.0", "", "CUDA error: uncorrectable ECC error", "not for torch", "ECC"),
        ("13.0", "", "CUDA error: out of memory", "unknown", "full"),
        ("13.0", "", "CUDA-capable device(s) is/are busy or unavailable", "unknown", "full"),
    ],
)
def test_each_failure_gets_its_cause_and_a_cure(monkeypatch, build, warning, error, verdict, cause):
    def ones(*size, device):
        raise RuntimeError(error)

    torch = SimpleNamespace(
        __spec__=ModuleSpec("torch", None),
        __version__="2.14.1",
        version=SimpleNamespace(cuda=build),
        ones=ones,
        cuda=SimpleNamespace(
            is_available=lambda: warnings.warn(warning, stacklevel=1),
            get_device_capability=lambda: (6, 1),
            get_arch_list=lambda: ["sm_75", "sm_80"],
        ),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    check = cuda.run_kernel()
    assert check.verdict == verdict and cause in check.cause
    assert bool(check.cure) == (verdict != "unknown")
    assert cuda.run_kernel(may_touch=False).verdict == ("unknown" if build else verdict)


def test_the_peak_is_torchs_own_with_a_context(monkeypatch):
    peaks = {"device_count": lambda: 2, "max_memory_reserved": [5 << 20, 9 << 20].__getitem__}
    torch = SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: True, **peaks))
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert cuda.peak_memory(ask_driver=False) == (9 << 20) + cuda.CONTEXT_BYTES
