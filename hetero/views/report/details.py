"""What the page shows of one trial alone: its command, its config and the end of its logs.

It reads files of the sweep's record, and nothing that a link or a path in it points to.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from hetero.record.files import log_file
from hetero.record.history import History
from hetero.record.masking import learn_config
from hetero.record.statuses import Status
from hetero.record.trial import FAILURES, TrialState
from hetero.secrets import Secrets
from hetero.views.report.page import as_json, cell
from hetero.views.wording.phrases import rerun_command

_LIVE_LOG_BYTES = 64_000
_REPORT_LOG_BYTES = 4_000
_CONFIG_BYTES = 200_000
_MOST_REPORT_TRIALS = 600
_MOST_REPORT_BYTES = 3_000_000
_MOST_METRICS = 300
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def describe(
    history: History, trial: TrialState, log_bytes: int = _LIVE_LOG_BYTES
) -> dict[str, Any]:
    secrets = history.secrets
    scores = list(history.scores.of(trial).items())
    return {
        "command": rerun_command(trial, history.state),
        "schedule": schedule(trial),
        "metrics": [(name, cell(value)) for name, value in scores[:_MOST_METRICS]],
        "config": _config(history.folder, trial, secrets),
        "logs": list(_logs(history.folder, trial, log_bytes, secrets)),
    }


def for_report(history: History, ranked: list[int]) -> dict[int, dict[str, Any]]:
    """The details of the best and the failed trials in turn, as far as report.html has room."""
    trials = history.state.trials
    failed = [number for number in ranked if trials[number].status in (*FAILURES, Status.DIVERGED)]
    places = {number: place for some in (ranked, failed) for place, number in enumerate(some)}
    found = {}
    room = _MOST_REPORT_BYTES
    for number in sorted(ranked, key=places.__getitem__)[:_MOST_REPORT_TRIALS]:
        found[number] = describe(history, trials[number], _REPORT_LOG_BYTES)
        room -= len(as_json(found[number]))
        if room < 0:
            break
    return found


def schedule(trial: TrialState) -> list[tuple[int, str]]:
    """The values from each step on, if population-based training has changed them."""
    return [
        (segment["step"], " ".join(f"{k}={cell(v)}" for k, v in segment["params"].items()))
        for segment in trial.schedule
    ]


def _config(folder: Path, trial: TrialState, secrets: Secrets) -> list[tuple[str, str]] | None:
    """The config that its latest attempt saved, with interpolations as they are written."""
    found = _read_end(folder, Path(trial.folder, ".hydra", "config.yaml"), _CONFIG_BYTES)
    if not found or found[1]:
        return None
    try:
        config = yaml.load(found[0], _Loader)
        learn_config(secrets, config)  # a folder of format 1 or 2 tells of them nowhere else
        return list(_flat("", secrets.mask_all(config)))
    except (yaml.YAMLError, RecursionError):
        return None


def _flat(key: str, node: Any) -> Iterator[tuple[str, str]]:
    if isinstance(node, list) and all(isinstance(item, str) for item in node):
        yield key, f"[{', '.join(node)}]"
    elif node and isinstance(node, dict | list):
        children = node.items() if isinstance(node, dict) else enumerate(node)
        for name, inner in children:
            yield from _flat(f"{key}.{name}" if key else str(name), inner)
    elif key:
        yield key, str(node)


def _logs(folder: Path, trial: TrialState, most: int, secrets: Secrets) -> Iterator[dict[str, Any]]:
    """The log of rank 0, and that of the rank which failed."""
    for rank in sorted({0, trial.failed_rank}, reverse=True):
        name = log_file(Path(trial.folder), rank)
        found = _read_end(folder, name, most)
        if found:
            content, is_cut = found
            lines = content.split(b"\n")
            if is_cut and b"\n" in content.rstrip():
                del lines[0]  # whose start is missing
            elif is_cut:  # a single line, which may begin with the end of a secret
                lines[0] = re.sub(rb"^\S{0,300}", b"", lines[0])
            text = secrets.mask("\n".join(map(_as_shown, lines)))
            yield {"name": secrets.mask(str(name)), "text": text, "cut": is_cut}


def _as_shown(line: bytes) -> str:
    """A line as a terminal shows it: of a progress bar's many redraws, only the last counts."""
    last = line.rstrip(b"\r").rpartition(b"\r")[2]
    return _TERMINAL_CODES.sub("", last.decode(errors="replace"))


def is_own(folder: Path, relative: str | Path) -> bool:
    """Whether it is a plain file beneath the folder, with no link on the way."""
    try:
        root = folder.resolve()
        path = Path(os.path.normpath(root / relative))
        return path.is_relative_to(root) and (root / relative).resolve() == path and path.is_file()
    except (OSError, RuntimeError, ValueError):  # a loop of links, or a null byte
        return False


def _read_end(folder: Path, relative: str | Path, most: int) -> tuple[bytes, bool] | None:
    """A file's last bytes, and whether it has more. None if it isn't ours, or can't be read."""
    if not is_own(folder, relative):
        return None
    try:
        with (folder / relative).open("rb") as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - most))
            return file.read(most), start > 0
    except OSError:
        return None
