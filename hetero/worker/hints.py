"""What to set, for the errors that come from how a trial's processes were started."""

import os
import re
import subprocess
import traceback

from hetero.worker.descendants.ranks import torchrun_id

_LIGHTNING = (
    "Lightning needs devices * num_nodes to equal hydra.sweeper.resources.workers. Set that, or "
    "use devices: ${hetero:local_world_size}."
)
_ONE_PROCESS = (
    "If the script starts its own ranks, or takes a set RANK to mean DDP, set "
    "hydra.sweeper.resources.runner=process."
)
_FIXED_PORT = "Trials run side by side, so their ranks can't meet on a fixed port."
# The functions, by their module's end, in which an error calls for another runner.
_STARTS_RANKS = ("distributed_c10d.init_process_group", "multiprocessing.spawn.start_processes")
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate\W+launch|deepspeed")


def hint_for(error: BaseException) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame in frames]
    if any(place.endswith("torchelastic.validate_settings") for place in places):
        return _LIGHTNING
    joins, spawns = (any(place.endswith(end) for place in places) for end in _STARTS_RANKS)
    spawns |= isinstance(error, subprocess.CalledProcessError) and bool(
        _LAUNCHER.search(str(error.cmd))
    )
    is_a_rank = torchrun_id() is not None
    if is_a_rank and (spawns or (joins and os.environ.get("WORLD_SIZE") == "1")):
        return _ONE_PROCESS
    return _FIXED_PORT if (joins or spawns) and "EADDRINUSE" in str(error) else None
