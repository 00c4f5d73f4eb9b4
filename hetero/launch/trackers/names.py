"""The names that a tracker takes, and what becomes of the others."""

import hashlib
import posixpath
import re
from dataclasses import dataclass

# Tune's callbacks read the step from these, and pass over `config`.
_TUNES = ("training_iteration", "timesteps_total", "config")
_LONGEST_BYTES = 250


@dataclass(frozen=True)
class NameRules:
    """What one tracker would refuse, change or drop."""

    # It matches a character.
    illegal: str | None = None
    reserved: tuple[str, ...] = _TUNES
    # Whether a name is a path in its store.
    is_path: bool = False

    def fit(self, name: str) -> str:
        """The name itself if the tracker takes it as it is."""
        is_taken = name.partition("/")[0] in self.reserved
        is_illegal = bool(self.illegal and re.search(self.illegal, name))
        if is_taken or is_illegal or (self.is_path and not _is_plain_path(name)):
            return renamed(name)
        return name


MLFLOW = NameRules(r"[^\w.:/ -]", ("training_iteration",), is_path=True)
TENSORBOARD = NameRules(r"[^\w./-]", (*_TUNES, "pid", "timestamp", "time_total_s"))
WANDB = NameRules(
    reserved=(
        *_TUNES,
        *("done", "should_checkpoint", "trial_id", "experiment_tag", "experiment_id", "node_ip"),
        *("hostname", "pid", "date", "_step", "_runtime", "_timestamp", "_wandb"),
    )
)


def renamed(name: str) -> str:
    """A name that every tracker takes, such as `recall_at_10-226562`.

    The digest keeps it apart from all others, whichever trial or launch reports those.
    """
    plain = re.sub(r"\W+", "_", name.replace("@", "_at_")).strip("_") or "unnamed"
    return f"{plain.encode()[:200].decode(errors='ignore')}-{digest(name)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:6]


def _is_plain_path(name: str) -> bool:
    is_normal = posixpath.normpath(name) == name and name != "."
    return is_normal and not name.startswith(("/", "..")) and len(name.encode()) <= _LONGEST_BYTES
