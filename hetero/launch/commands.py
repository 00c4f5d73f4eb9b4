"""The command that started a sweep, and the one that reruns a trial of it on its own."""

import os
from collections.abc import Sequence

from omegaconf import DictConfig, OmegaConf

from hetero.worker.script.program import Command

_CONFIG_FLAGS = ("--config-path", "-cp", "--config-name", "-cn", "--config-dir", "-cd")
# These would point the rerun at the sweep's folder, or make it a sweep again.
_NOT_FOR_RERUN = ("hydra.sweep.", "hydra.mode", "hydra.sweeper.", "hydra.launcher.")


def python_command(command: Command) -> list[str]:
    if command.module:
        return ["python", "-m", command.module.removesuffix(".__main__")]
    return ["python", command.argv[0] if os.path.exists(command.argv[0]) else command.script]


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags with their values, and the overrides."""
    flags: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_override = "=" in argument or argument.startswith("~")
        is_flag = argument.startswith("-") or previous in _CONFIG_FLAGS
        (overrides if is_override and not is_flag else flags).append(argument)
    return flags, overrides


def merged(arguments: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """The arguments, with each override in the place of an earlier one for the same key."""
    flags, earlier = split_arguments(arguments)
    by_key = {line.partition("=")[0].lstrip("+~"): line for line in [*earlier, *overrides]}
    return [*flags, *by_key.values()]


def rerun_prefix(command: Command | None, config: DictConfig, seed: int) -> list[str]:
    """With a trial's overrides appended, it runs that without a sweep. Empty with no script."""
    if command is None:
        return []
    given, overrides = split_arguments(command.argv[1:])
    flags = [flag for flag in given if flag not in ("-m", "--multirun")]
    typed = [line for line in overrides if line.lstrip("+~").startswith(("hydra.", "hydra/"))]
    hydra = [line for line in typed if not line.lstrip("+~").startswith(_NOT_FOR_RERUN)]
    if seed:
        hydra.append(f"hydra.sweeper.seed={seed}")
    else:
        hydra = [line for line in hydra if not line.startswith(("hydra/sweeper", "hydra/launcher"))]
    if "hydra.mode=MULTIRUN" not in (OmegaConf.to_container(config.hydra.overrides.hydra) or []):
        hydra.append("hydra.mode=RUN")  # the config itself asks for a sweep
    return [*python_command(command), *flags, *hydra]
