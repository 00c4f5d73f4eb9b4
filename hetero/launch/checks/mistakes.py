"""A launch that can run, but is likely not what was meant: warnings, and a refusal."""

from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.config.settings import Settings
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.launch.checks.direction import contradicted, typed_directions
from hetero.text import some_of


def find(study: Study, config: DictConfig, context: HydraContext) -> list[str]:
    """All such warnings for a sweep."""
    return [
        *_missing_values(study),
        *study.warnings,
        *map(str, study.composer.ignored_headers.values()),
        *_directions(study.settings, config),
        *about_callbacks(context, "with hetero.load(DIR), which has every trial's"),
        *_scheduler(study.settings),
    ]


def check_headers(study: Study) -> None:
    """Refuses a file whose keys end up elsewhere than its `# @package` line says."""
    headers = study.composer.ignored_headers
    if not headers:
        return
    for overrides in study.examples:
        for layer in study.composer.layers(overrides):
            header = headers.get(layer.file)
            if header and not layer.is_placed and header.would_move(layer.package):
                place = f"under {layer.package}" if layer.package else "at the top of the config"
                raise UsageError(
                    f"{header} So the file's keys end up {place}. Mend that line, or delete it if "
                    "they belong there."
                )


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


def _missing_values(study: Study) -> list[str]:
    if not study.missing:
        return []
    return [
        f"No override fills the ??? at {some_of(study.missing)}. A trial that reads "
        f"{'it' if len(study.missing) == 1 else 'one of them'} will fail."
    ]


def _directions(settings: Settings, config: DictConfig) -> list[str]:
    """Warns of a metric whose name contradicts its direction, unless that was typed."""
    if typed_directions(config):
        return []
    return [
        f"The metric {name} is {direction}d, but its name says the opposite is better. Change "
        f"hydra.sweeper.direction, or confirm {direction} by giving direction on the command line."
        for name, direction in contradicted(settings)
    ]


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
