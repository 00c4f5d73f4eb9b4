"""A trial that sets a variable which torch reads at import can't use the template's torch."""

import os
import pickle
import re
import socket
import sys
import tempfile

from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from hetero.worker.messages import RankSpec

# Folders for caches and allocators are read later, and are often set for each trial.
_READ_AT_IMPORT = re.compile(
    r"(?!.*(CACHE_DIR|_HOME|ALLOC_CONF)$|TORCHELASTIC|TORCH_NCCL)(PY)?TORCH"
)
_PROGRAM = "from hetero.worker.processes import fresh, rank; rank.serve(*fresh.arrive())"


def import_variables(config: DictConfig) -> dict[str, str]:
    """Those of the job's `env_set`. One that can't be resolved fails in the job."""
    wanted = config.hydra.job.env_set
    try:
        return {name: str(wanted[name]) for name in wanted if _READ_AT_IMPORT.match(str(name))}
    except OmegaConfBaseException:
        return {}


def start_anew_if_needed(spec: RankSpec, channel: socket.socket) -> None:
    """Replaces this fork with a new interpreter, which goes on in `arrive`."""
    wanted = {k: v for k, v in spec.environment.items() if _READ_AT_IMPORT.match(k)}
    if "torch" not in sys.modules or wanted.items() <= os.environ.items():
        return
    with tempfile.TemporaryFile() as file:
        pickle.dump(spec, file)
        file.seek(0)
        for number in (numbers := (file.fileno(), channel.fileno())):
            os.set_inheritable(number, True)
        os.execv(sys.executable, [sys.executable, "-c", _PROGRAM, *map(str, numbers)])


def arrive() -> tuple[RankSpec, socket.socket]:
    del sys.path[0]
    with open(int(sys.argv[1]), "rb") as file:
        return pickle.load(file), socket.socket(fileno=int(sys.argv[2]))
