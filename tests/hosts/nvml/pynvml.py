"""Stands in for nvidia-ml-py, with its documented calls and errors.

CARDS lists name:MiB pairs, and a size of -15 is a lost card. The file at LOAD may hold, by card,
its use in percent and the MiB of each process: {"0": [90, {"1234": 6000}]}.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

NVML_ERROR_UNINITIALIZED = 1
NVML_ERROR_INVALID_ARGUMENT = 2
NVML_ERROR_NO_PERMISSION = 4
NVML_ERROR_DRIVER_NOT_LOADED = 9
NVML_ERROR_LIBRARY_NOT_FOUND = 12
NVML_ERROR_GPU_IS_LOST = 15

_cards = [card.split(":") for card in os.environ.get("CARDS", "").split(",") if card]
_open = 0


class NVMLError(Exception):
    def __init__(self, value):
        self.value = value


def nvmlInit():
    global _open
    if not _cards:
        raise NVMLError(NVML_ERROR_DRIVER_NOT_LOADED)
    _open += 1


def nvmlShutdown():
    global _open
    _check()
    _open -= 1


def nvmlDeviceGetCount():
    _check()
    return len(_cards)


def nvmlDeviceGetHandleByIndex(index):
    _check(index)
    if _cards[index][1] == "-15":
        raise NVMLError(NVML_ERROR_GPU_IS_LOST)
    return index


def nvmlDeviceGetUUID(handle):
    _check(handle)
    return f"GPU-{handle:08x}-0000-0000-0000-000000000000"


def nvmlDeviceGetName(handle):
    _check(handle)
    return _cards[handle][0]


def nvmlDeviceGetMemoryInfo(handle):
    _check(handle)
    total = int(_cards[handle][1]) << 20
    used = sum(_load(handle)[1].values()) << 20
    return SimpleNamespace(total=total, free=total - used, used=used)


def nvmlDeviceGetUtilizationRates(handle):
    return SimpleNamespace(gpu=_load(handle)[0])


def nvmlDeviceGetComputeRunningProcesses(handle):
    found = _load(handle)[1].items()
    return [SimpleNamespace(pid=int(pid), usedGpuMemory=size << 20) for pid, size in found]


def _load(handle):
    _check(handle)
    path = Path(os.environ.get("LOAD", ""))
    return (json.loads(path.read_text()) if path.is_file() else {}).get(str(handle), [0, {}])


def _check(index=0):
    if not _open:
        raise NVMLError(NVML_ERROR_UNINITIALIZED)
    if not 0 <= index < len(_cards):
        raise NVMLError(NVML_ERROR_INVALID_ARGUMENT)
