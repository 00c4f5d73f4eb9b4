"""What only a process that uses a card can find out: whether torch runs there, and its memory."""

import ctypes
import importlib.util
import os
import re
import sys
import warnings
from dataclasses import dataclass
from typing import Any, Literal

from hetero.cards.nvml import detect_cards, read_cards

# What a process takes on a card before its first tensor. It grows with the card, up to about this.
CONTEXT_BYTES = 512 << 20
# As torch, cuBLAS, cuDNN, cuFFT, NCCL, Triton, XGBoost, CuPy, JAX and TensorFlow put it. On MIG,
# some versions of torch fail an assertion while they word their own error.
OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|CUDA( error:| driver error:|\]:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY"
    "|(STATUS|CUFFT)_ALLOC_FAILED|DEVICE_ALLOCATION_FAILED|Cuda failure (2 )?'out of memory'"
    "|CUBLAS_STATUS_NOT_INITIALIZED.*cublasCreate|cudaErrorMemoryAllocation"
    "|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating"
    "|NVML_SUCCESS == r INTERNAL ASSERT FAILED.*CUDACachingAllocator"
)
# What a second process is told on a card in exclusive compute mode.
TAKEN = re.compile("busy or unavailable|cudaErrorDevicesUnavailable|CUDA_ERROR_DEVICE_UNAVAILABLE")
_OTHER_BUILD = "install a build of torch for {}; pytorch.org/get-started lists them"


@dataclass(frozen=True)
class Check:
    """Whether torch runs on a card, and if not, why and what to do about it."""

    # "unknown": torch isn't installed, or others use the card.
    verdict: Literal["works", "unknown", "not for torch", "hangs"]
    cause: str = ""
    cure: str = ""


def run_kernel(may_touch: bool = True) -> Check:
    """Tries torch on the first visible card. This process can't be forked afterwards."""
    if not importlib.util.find_spec("torch"):
        return Check("unknown", "torch isn't installed")
    # Torch gives the reason for an unusable driver only in a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            import torch

            if torch.version.cuda and not may_touch:
                return Check("unknown", "it is in other use")
            torch.cuda.is_available()
            ones = torch.ones(8, 8, device="cuda")
            total = (ones @ ones).sum().item()
        except Exception as error:
            return _explain(error, " ".join(str(warning.message) for warning in caught))
    if total != 8**3:
        return Check("not for torch", f"a sum came out as {total}, not {8**3}", "test the card")
    return Check("works", f"torch {torch.__version__} ran a kernel")


def loaded_driver() -> ctypes.CDLL | None:
    """CUDA's driver library, if something in this process has loaded it."""
    try:
        return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


def has_started(driver: ctypes.CDLL) -> bool:
    """Whether any library has called `cuInit`. Until then, the driver refuses to count cards."""
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def peak_memory(ask_driver: bool) -> int:
    """The most that this process is known to have held on a card, with its context; or 0."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    peaks = [0]
    if cuda and cuda.is_initialized():
        reserved = max(map(cuda.max_memory_reserved, range(cuda.device_count())), default=0)
        peaks.append(reserved + CONTEXT_BYTES)
    if ask_driver:
        readings = read_cards(detect_cards()).values()
        peaks += [reading.processes.get(os.getpid(), 0) for reading in readings if reading]
    return max(peaks)


def _explain(error: Exception, warned: str) -> Check:
    """Torch tells the causes apart only by the words of its errors and warnings."""
    torch: Any = sys.modules.get("torch")
    said = f"{type(error).__name__}: {error}".strip().partition("\n")[0][:200]
    if torch is None:
        return Check("not for torch", f"torch can't be imported ({said})", "install it again")
    name = f"torch {torch.__version__}"
    built_for = torch.version.cuda
    if not built_for:
        return Check("not for torch", f"{name} is a CPU build", _OTHER_BUILD.format("CUDA"))
    if re.search("too old|version is insufficient", f"{error} {warned}"):
        cure = f"update the driver, or {_OTHER_BUILD.format('an older CUDA')}"
        return Check("not for torch", f"the driver is too old for {name} (CUDA {built_for})", cure)
    if re.search("no kernel image|is not compatible|ARCH_MISMATCH", f"{error} {warned}"):
        own = "sm_{}{}".format(*torch.cuda.get_device_capability())
        cause = f"{name} is built for {', '.join(torch.cuda.get_arch_list())}, but not for {own}"
        return Check("not for torch", cause, _OTHER_BUILD.format(f"a CUDA that serves {own}"))
    if "out of memory" in str(error) or TAKEN.search(str(error)):
        return Check("unknown", f"it is full ({said})")
    return Check("not for torch", f"a kernel fails ({said})", "look at nvidia-smi and dmesg")
