"""Warnings about a launch that can run, but is likely not what was meant."""

import io
import re
import sys
from typing import Any

from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hetero.config.settings import Settings
from hetero.config.space.study import Study
from hetero.text import some_of

_DIRECTIONS = {
    "maximize": re.compile(
        r"(bal|top\d*)?acc(uracy)?\d*|(roc|pr)?auc|au(ro|pr)c|f1|precision|recall|m?ap|m?iou|dice"
        r"|bleu|rouge[l\d]*|reward|r2|psnr|ssim"
    ),
    "minimize": re.compile(r"(log)?loss|err(or)?|r?mse|map?e|nll|perplexity|ppl|wer|cer|fid"),
}
_FILES = (io.TextIOWrapper, io.BufferedWriter)
# A word that turns the meaning of a name around, or leaves it open.
_TURNING = {
    "neg",
    "negative",
    "minus",
    "inv",
    "inverse",
    "gap",
    "drop",
    "diff",
    "delta",
    "std",
    "improvement",
    "reduction",
    "decrease",
    "gain",
}


def find(study: Study, config: DictConfig, context: HydraContext) -> list[str]:
    """All such warnings for a sweep."""
    return [
        *_missing_values(study),
        *study.warnings,
        *study.composer.ignored_headers,
        *_directions(study.settings, config),
        *about_callbacks(context, "with hetero.load(DIR), which has every trial's"),
        *_scheduler(study.settings),
        *_open_files(),
    ]


def about_callbacks(context: HydraContext, where: str) -> list[str]:
    """Warns of each Hydra callback that seems to collect results from the jobs.

    `where` ends the sentence that says how to get at the results.
    """
    return [
        f"The Hydra callback {type(callback).__name__} has a job hook and on_multirun_end. Job "
        "hooks fire in each trial's own process, on a copy, so on_multirun_end sees nothing that "
        f"they collect. Read the results {where}."
        for callback in getattr(context.callbacks, "callbacks", ())
        if _has_hook(callback, "on_multirun_end")
        and (_has_hook(callback, "on_job_start") or _has_hook(callback, "on_job_end"))
    ]


def _has_hook(callback: object, name: str) -> bool:
    return getattr(type(callback), name, None) not in (None, getattr(Callback, name))


def _open_files() -> list[str]:
    script = vars(sys.modules["__main__"])
    if "__file__" not in script:
        return []
    return [
        f"The script's top opens {name} for writing, and every trial runs the top again, which "
        f"empties {file.name} each time. Open it with mode 'a', or in the task."
        for name, file in script.items()
        if _is_open_for_writing(file)
    ]


def _is_open_for_writing(value: Any) -> bool:
    """True of a file on a disk that was emptied when it was opened."""
    if type(value) not in _FILES or str(getattr(value, "name", "<")).startswith(("<", "/dev/")):
        return False
    return "w" in getattr(value, "mode", "") and not value.closed


def _missing_values(study: Study) -> list[str]:
    if not study.missing:
        return []
    return [
        f"No override fills the ??? at {some_of(study.missing)}. A trial that reads "
        f"{'it' if len(study.missing) == 1 else 'one of them'} will fail."
    ]


def _directions(settings: Settings, config: DictConfig) -> list[str]:
    """Warns of a metric whose name contradicts its direction, unless that was typed."""
    overrides: Any = OmegaConf.to_container(config.hydra.overrides)
    keys = [line.partition("=")[0] for line in (*overrides["hydra"], *overrides["task"])]
    if any(re.search(r"(^|[.+])direction$", key) for key in keys):
        return []
    objective = settings.objective
    found = []
    for name, direction in zip(objective.metrics, objective.directions, strict=False):
        spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
        words = set(re.findall(r"[a-z\d]+", spaced.lower()))
        likely = [way for way, names in _DIRECTIONS.items() if any(map(names.fullmatch, words))]
        if len(likely) == 1 and likely != [direction] and not words & _TURNING:
            better = "higher" if likely == ["maximize"] else "lower"
            found.append(
                f"The metric {name} is {direction}d, but its name says that {better} is better. "
                f"Set hydra.sweeper.direction to {likely[0]}, or confirm {direction} by giving "
                "direction on the command line."
            )
    return found


def _scheduler(settings: Settings) -> list[str]:
    found = []
    if settings.repeats > 1 and not settings.repeat_top and settings.scheduler.name != "fifo":
        found.append(
            "The scheduler prunes nothing here, because every trial is a repeat. To prune a search "
            "and then repeat its best points, set repeat_top."
        )
    if str(settings.scheduler.target).endswith(".ResourceChangingScheduler"):
        found.append(
            "ResourceChangingScheduler resizes nothing here, and only its base_scheduler acts. To "
            "have trials grow, set resources.max_workers or resources.max_cpu."
        )
    return found
