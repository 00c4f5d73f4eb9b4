"""What a fork inherits from its template, and a rank must have of its own.

That is the sizes of thread pools, the seed of its random generators, and the variables that torch
reads when it is imported.
"""

import hashlib
import os
import pickle
import re
import socket
import sys
import tempfile
from collections.abc import Mapping
from functools import cache

from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from threadpoolctl import ThreadpoolController

from hetero.worker.messages import RankSpec

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)

# Folders for caches and allocators are read later, and are often set for each trial.
_READ_AT_IMPORT = re.compile(
    r"(?!.*(CACHE_DIR|_HOME|ALLOC_CONF)$|TORCHELASTIC|TORCH_NCCL)(PY)?TORCH"
)
_ALLOCATOR = re.compile(r"PYTORCH_\w*ALLOC_CONF")
_PROGRAM = (
    "from hetero.worker.processes import inherited, rank; "
    "rank.serve(*inherited.spec_after_new_start())"
)


@cache
def find_thread_pools() -> ThreadpoolController:
    """Finds the loaded pools. That is slow, so the template does it once."""
    return ThreadpoolController()


def limit_threads(count: int) -> None:
    """A fork keeps its template's pools, so setting `THREAD_VARIABLES` isn't enough."""
    find_thread_pools().limit(limits=count)
    torch = sys.modules.get("torch")
    if torch:
        torch.set_num_threads(count)


def rng_seed(seed: int, trial: int, rank: int) -> int:
    """The seed of a rank's global generators."""
    return int.from_bytes(hashlib.sha256(f"{seed} {trial} {rank}".encode()).digest()[:4], "big")


def _read_at_import(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that torch reads at import. Of an allocator's options, that is its backend."""
    return {
        name: value
        for name, value in variables.items()
        if _READ_AT_IMPORT.match(name) or (_ALLOCATOR.fullmatch(name) and "backend" in value)
    }


def import_variables(config: DictConfig) -> dict[str, str]:
    """The variables of the job's `env_set` that torch reads when it is imported.

    One that can't be resolved is left to fail in the job.
    """
    wanted = config.hydra.job.env_set
    try:
        names = [
            name
            for name in map(str, wanted)
            if _READ_AT_IMPORT.match(name) or _ALLOCATOR.match(name)
        ]
        return _read_at_import({name: str(wanted[name]) for name in names})
    except OmegaConfBaseException:
        return {}


def start_anew_if_needed(spec: RankSpec, channel: socket.socket, supervisor: socket.socket) -> None:
    """Replaces this fork with a new interpreter, if the template's torch has read other variables.

    That goes on in `spec_after_new_start`.
    """
    wanted = _read_at_import(spec.environment)
    if "torch" not in sys.modules or wanted.items() <= os.environ.items():
        return
    with tempfile.TemporaryFile() as file:
        pickle.dump(spec, file)
        file.seek(0)
        numbers = (file.fileno(), channel.fileno(), supervisor.fileno())
        for number in numbers:
            os.set_inheritable(number, True)
        os.execv(sys.executable, [sys.executable, "-c", _PROGRAM, *map(str, numbers)])


def spec_after_new_start() -> tuple[RankSpec, socket.socket, socket.socket]:
    del sys.path[0]  # the folder that it was started in
    with open(int(sys.argv[1]), "rb") as file:
        spec = pickle.load(file)
    return spec, socket.socket(fileno=int(sys.argv[2])), socket.socket(fileno=int(sys.argv[3]))
