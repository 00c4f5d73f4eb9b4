"""Sets up the Ray workers that a trial starts through Ray Train. Uses its private device table."""

import json
import os
from typing import Any

from hetero.record.code.snapshot import Snapshot
from hetero.worker.script import imports

SNAPSHOT_VARIABLE = "HETERO_SNAPSHOT"
ACCELERATOR_VARIABLE = "HETERO_ACCELERATOR"


def set_up() -> None:
    """Ray calls this in each such worker, as its `worker_process_setup_hook`."""
    roots = json.loads(os.environ[SNAPSHOT_VARIABLE])
    imports.use_snapshot(Snapshot(tuple((original, copy) for original, copy in roots)))
    if os.environ[ACCELERATOR_VARIABLE] == "cpu":
        imports.when_imported("ray.air._internal.device_manager", _compute_on_the_cpu)


def _compute_on_the_cpu(devices: Any) -> None:
    """A declared GPU is held, but can't be computed on."""
    devices.SUPPORTED_ACCELERATOR_TORCH_DEVICE_MANAGER["GPU"] = devices.CPUTorchDeviceManager
