"""`hydra/sweeper=hetero`."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

# Imported for what they register, also where Hydra finds this class by its entry point alone.
from hydra_plugins.hetero_plugin import config as _config  # noqa: F401
from hydra_plugins.hetero_plugin import refusals, resolver  # noqa: F401


class HeteroSweeper(Sweeper):
    def __init__(self, **_: Any) -> None:
        """The settings are read from the config, where `resources` is still unresolved."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._arguments = (config, hydra_context, task_function)

    def sweep(self, arguments: list[str]) -> Any:
        from hetero.launch.hydra_calls import sweep

        return sweep(*self._arguments, arguments)
