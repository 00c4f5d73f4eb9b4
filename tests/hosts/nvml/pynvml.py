"""Stands in for nvidia-ml-py, with its documented calls and errors. CARDS lists name:MiB pairs."""

import os
from types import SimpleNamespace

NVML_ERROR_UNINITIALIZED = 1
NVML_ERROR_INVALID_ARGUMENT = 2
NVML_ERROR_DRIVER_NOT_LOADED = 9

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
    return SimpleNamespace(total=total, free=total, used=0)


def _check(index=0):
    if not _open:
        raise NVMLError(NVML_ERROR_UNINITIALIZED)
    if not 0 <= index < len(_cards):
        raise NVMLError(NVML_ERROR_INVALID_ARGUMENT)
