"""Tells by the libraries' names behind a value whether it comes from chance or from its place."""

import os
import re
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from hetero.worker.script.data_flow import LIBRARY, TEXT
from hetero.worker.script.digests import digest

# The clock, and the chance that no seed of the global generators decides.
_FRESH = re.compile(
    r"@(time\.|uuid\.uuid[1467]|secrets\.|os\.urandom|.*\.(now|utcnow|today|generate_\w+)\b"
    r"|.*\.(default_rng|RandomState|Random|SystemRandom|SeedSequence|PCG64)\(\))"
)
# A word in a library's name, or the whole name of a field of its objects.
_PLACE_WORD = re.compile(
    "rank|world|cuda|gpus?|mps|xpu|tpu|xla|devices?|accelerator|fabric|cpus?|threads|affinity"
    "|psutil|pynvml|hetero|distributed|horovod|getp?pid|tempfile|isatty|terminal|getsockname"
)
_PLACE_FIELDS = {
    *("device", "n_gpu", "local_rank", "global_rank", "world_size", "process_index"),
    *("is_main_process", "is_global_zero", "isatty", "getsockname"),
}
_HOST = re.compile(r"@platform\.|.*\b(gethost\w+|getfqdn|uname|getuser|exists|is_?dir|is_?file)\b")
_FOLDER = re.compile(r".*\b(__file__|(get)?cwd|abspath|realpath|absolute|resolve)\b")
_HOME = re.compile(r".*\b(home|expanduser)\b")


def is_fresh(names: Collection[str]) -> bool:
    """Whether a value that is computed from these is another each time that the top runs."""
    return any(map(_FRESH.match, names))


def is_drawn(names: Collection[str], source: str = "random") -> bool:
    """Whether it is drawn from that module's generators, or with "set" from the order of a set."""
    prefix = f"{LIBRARY}{source}."
    return any(f"{name}.".startswith(prefix) and "seed" not in name for name in names)


@dataclass(frozen=True)
class Place:
    """Where a process runs."""

    host: str = ""
    script: str = ""
    # A digest of each variable.
    environment: Mapping[str, str | None] = field(default_factory=dict)

    @staticmethod
    def here(script: str) -> "Place":
        environment = {name: digest(value) for name, value in os.environ.items()}
        return Place(socket.gethostname(), script, environment)

    def explains(self, names: Collection[str], driver: "Place") -> bool:
        """Whether a value that is computed from these is meant to differ here from the driver's."""
        called = [name for name in names if name.startswith(LIBRARY)]
        words = re.findall("[A-Z]?[a-z]+|[A-Z]+", " ".join(called))
        if any(_PLACE_WORD.fullmatch(word.lower()) for word in words):
            return True
        fields = [name for name in names if re.fullmatch(r"\w*\.\w+", name)]
        if any(name.rpartition(".")[2] in _PLACE_FIELDS for name in fields):
            return True
        differing = {
            _HOST: self.host != driver.host,
            _FOLDER: self.script != driver.script,
            _HOME: self._differs("HOME", driver),
        }
        if any(any(map(kind.match, [*called, *fields])) for kind in differing if differing[kind]):
            return True
        if not any(name.startswith(("@os.environ", "@os.getenv")) for name in called):
            return False
        read = [name[1:] for name in names if name.startswith(TEXT) and name[1:].isupper()]
        return not read or any(self._differs(name, driver) for name in read)

    def _differs(self, variable: str, other: "Place") -> bool:
        return self.environment.get(variable) != other.environment.get(variable)
