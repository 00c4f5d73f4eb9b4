"""What a rank makes of an error about its card."""

import subprocess

import pytest

from hetero.node.attempt import combine
from hetero.worker.results import failure

FULL = "CUDA out of memory. Tried to allocate 2.00 GiB"
ON_MIG = 'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":830'


@pytest.mark.parametrize(
    ("error", "is_memory"),
    [
        (FULL, True),
        (ON_MIG, True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling", True),
        ("cuFFT error: CUFFT_ALLOC_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("ncclUnhandledCudaError\nLast error:\nCuda failure 2 'out of memory'", True),
        ("Triton Error [CUDA]: out of memory", True),
        ("CUDA driver error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", True),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasSgemm(handle)`", False),
        ("MemoryError: out of memory", False),
        ("MemoryError: Unable to allocate 9 TiB for an array", False),
    ],
)
def test_the_libraries_words_for_a_full_card_are_known(error, is_memory):
    assert failure(RuntimeError(error)).out_of_gpu_memory == is_memory


def test_a_full_card_is_known_at_the_end_of_a_childs_long_traceback():
    result = failure(RuntimeError("Process 1 terminated:" + "\n  File, line 1" * 500 + f"\n{FULL}"))
    assert result.out_of_gpu_memory and len(result.detail) <= 2000
    assert result.detail.startswith("RuntimeError: Process 1") and result.detail.endswith(FULL)


@pytest.mark.parametrize("link", ["__cause__", "__context__"])
def test_a_full_card_is_known_behind_other_errors(link):
    outer, inner = ValueError("the step failed"), RuntimeError(FULL)
    setattr(outer, link, inner)
    setattr(inner, link, outer)
    assert failure(outer).out_of_gpu_memory


def test_a_full_card_is_known_in_a_failed_commands_captured_output():
    error = subprocess.CalledProcessError(1, "torchrun", stderr=FULL.encode())
    assert failure(error).out_of_gpu_memory


def test_a_rank_that_ran_out_of_memory_stands_for_those_that_lost_it():
    echo = failure(RuntimeError("NCCL error: remote process exited"))
    full = failure(RuntimeError("NCCL error: Cuda failure 2 'out of memory'"))
    result = combine({0: echo, 1: full})
    assert (result.rank, result.out_of_gpu_memory) == (1, True)


def test_a_card_that_another_process_has_is_told_from_a_full_one():
    result = failure(RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"))
    assert result.card_taken and not result.out_of_gpu_memory
