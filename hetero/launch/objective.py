"""The objective of a later launch: the recorded one, or another that ranks the sweep again."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, read_write

from hetero.config.settings import Settings, read_setting
from hetero.config.space.composing import read
from hetero.errors import UsageError
from hetero.record.events import Fields
from hetero.record.overrides import key_of, parse
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import Objective
from hetero.text import count, some_of

# Samplers that are given by `_target_`, and look at no result.
_BLIND_SAMPLERS = ("RandomSampler", "QMCSampler")


def keep_objective(config: DictConfig, state: SweepState, score: str | None) -> None:
    """Puts the recorded direction and `score` into a config that asks for no others.

    It asks with an override, or with another value than the first launch had. So a command that
    is run again doesn't undo a later ranking with what its config has said all along.
    """
    with suppress(UsageError):  # only the trials' configs can resolve it
        if _setting(config, "metric") not in (state.objective.metrics, ()):
            return
    first = state.all_launches[0]
    _keep(config, "direction", tuple(first.directions), state.objective.directions)
    _keep(config, "score", first.score, score)


def _keep(config: DictConfig, name: str, first: Any, recorded: Any) -> None:
    try:
        given = _setting(config, name)
    except UsageError:
        return
    key = f"hydra.sweeper.{name}"
    lines: Any = OmegaConf.to_container(config.hydra.overrides.hydra)
    others = [line for line in lines if key_of(line) != key]
    asks = given and (others != lines or given != first)
    is_default = not given and recorded == ("minimize",)
    if asks or is_default or recorded in (given, None):
        return
    line = _override(name, recorded)
    # As an override, it reaches each trial's config too.
    with read_write(config.hydra):
        config.hydra.sweeper[name] = parse(line).value()
        config.hydra.overrides.hydra = [*others, line]


def as_overrides(objective: Objective) -> list[str]:
    """The overrides that ask for its direction and its score."""
    return [_override("direction", objective.directions), _override("score", objective.score)]


def _override(name: str, value: tuple[str, ...] | str | None) -> str:
    if isinstance(value, tuple):
        value = value[0] if len(value) == 1 else f"[{','.join(value)}]"
    return f"hydra.sweeper.{name}={value or 'null'}"


def _setting(config: DictConfig, name: str) -> Any:
    return read_setting(name, read(config, f"hydra.sweeper.{name}"))


def what_acted(state: SweepState, settings: Settings) -> str | None:
    """What has chosen or stopped trials by the recorded objective. If nothing, it may change."""
    trials = state.trials.values()
    if not any(trial.steps or trial.values or trial.scored for trial in trials):
        return None
    scheduler = settings.scheduler.target or settings.scheduler.name
    pruned = sum(trial.status == Status.PRUNED for trial in trials)
    if scheduler != "fifo" and pruned:
        return f"the scheduler {scheduler} has pruned {count(pruned, 'trial')}"
    # It sees no trial that is a repeat, and asha and median do nothing but prune.
    sees_trials = any(trial.repeat_of is None for trial in trials)
    if sees_trials and (settings.budget_key or scheduler not in ("fifo", "asha", "median")):
        return f"the scheduler {scheduler} has chosen which trials go on"
    sampler = settings.sampler.target or settings.sampler.name
    if sampler not in ("grid", "random") and not sampler.endswith(_BLIND_SAMPLERS):
        return f"the sampler {sampler} has chosen points"
    if state.launch.repeat_top and any(trial.repeat_of is not None for trial in trials):
        return "repeat_top has chosen the points to repeat"
    return None


def lost_closing_metrics(folder: Path, state: SweepState, rescored: Sequence[Fields]) -> list[str]:
    """Warns of the trials whose closing metrics a new ranking leaves out."""
    lost = [
        str(change["trial"])
        for change in rescored
        if state.trials[change["trial"]].closings and not change["closings"]
    ]
    if not lost:
        return []
    return [
        f"Another step scores {count(len(lost), 'trial')} now ({some_of(lost)}). The closing "
        "metrics were recorded for another step, and are left out. To get them again, run\n"
        f"  hetero resume {shlex.quote(str(folder))} --rerun trial={','.join(lost)}"
    ]
