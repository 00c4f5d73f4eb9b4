"""`hydra/launcher=hetero`."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class HeteroLauncher(Launcher):
    def __init__(self, **_: Any) -> None:
        """The settings are read from the config, where `resources` is still unresolved."""
        self._launcher: Any = None

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._arguments = (config, hydra_context, task_function)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from hetero.launch.hydra_calls import refusing

        with refusing():
            from hetero.launch import launcher

            self._launcher = self._launcher or launcher.Launcher(*self._arguments)
            return list(self._launcher.launch(job_overrides, initial_job_idx))
