"""A sweep's `param_space`, and each of its trials as a Hydra job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig
from ray.train.v2.api.config import ScalingConfig

from hetero.engine.backend import Job
from hetero.errors import Refusal
from hetero.placement.capacity.ledger import Ledger
from hetero.record.trial import TrialState
from hetero.settings.schema import Request
from hetero.space.checks import request_of
from hetero.space.composing import Composer, number_job
from hetero.space.dimensions import Point
from hetero.space.param_space import ParamSpace, scaling_config
from hetero.space.study import Study
from hetero.worker.messages import Program
from hetero.worker.pickling import dump
from hetero.worker.processes.fresh import import_variables


@dataclass(frozen=True)
class Code:
    """One version of the project: the launch's, or that of a later one that brought its own."""

    program: Program
    composer: Composer


class SweepJobs:
    def __init__(self, study: Study, folder: Path, ledger: Ledger, returned: bool = False) -> None:
        """`returned` says that the sweep's caller wants each trial's `JobReturn`."""
        self._study, self._folder, self._ledger, self._returned = study, folder, ledger, returned
        self.space = ParamSpace(study.space, self._scaling_for)
        self.code: list[Code] = []
        # Composing is most of a trial's cost, so a new trial's config serves its first job too.
        self._drawn: dict[int, tuple[DictConfig, Path]] = {}
        self._latest: tuple[Point, Request] | None = None

    def folder(self, number: int, overrides: Sequence[str]) -> Path:
        try:
            config = self._study.composer.compose(overrides)
            folder = number_job(config, number)
        except Refusal:
            return self._folder / str(number)  # it fails in `job`
        self._drawn = {number: (config, folder)}
        return folder

    def job(self, trial: TrialState) -> Job:
        code = self.code[trial.code]
        config, folder = self._drawn.pop(trial.number, (None, None))
        if (
            config is None
            or trial.budget
            or code.composer is not self._study.composer
            or folder != self._folder / trial.folder
        ):
            budget = [f"{self._study.settings.budget_key}={trial.budget}"] * bool(trial.budget)
            config = code.composer.compose(self._study.space.overrides(trial.point) + budget)
            number_job(config, trial.number, self._folder / trial.folder)
        request = request_of(config)
        self._latest = (self.space.point(self.space.config(trial.point)), request)
        scaling, variables = self.space.scaling_of(trial.point), import_variables(config)
        return Job(
            request, scaling, code.program, dump(config), self._returned, variables=variables
        )

    def _scaling_for(self, point: Point) -> ScalingConfig:
        """The `scaling_config` entry of the `param_space`."""
        if self._latest and self._latest[0] == point:
            request = self._latest[1]
        else:
            request = request_of(self._study.compose(point))
        return scaling_config(request, self._ledger.groups_for(request))
