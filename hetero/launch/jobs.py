"""Trials as Hydra jobs: those drawn from a sweep's `param_space`, and those that are given."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from omegaconf import DictConfig
from ray.train.v2.api.config import ScalingConfig

from hetero.config.cluster import Group, Request
from hetero.config.space.composing import Composer, number_job
from hetero.config.space.dimensions import Point
from hetero.config.space.param_space import ParamSpace
from hetero.config.space.study import Study, request_of
from hetero.engine.backend import Job
from hetero.errors import UsageError
from hetero.placement.capacity.free import resources_per_worker
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import MODEL_LABEL
from hetero.record.trial import TrialState
from hetero.worker.pickling import dump
from hetero.worker.processes.inherited import import_variables
from hetero.worker.script.script_state import Program


@dataclass(frozen=True)
class CodeVersion:
    """One version of the project: the launch's, or that of a later one that brought its own."""

    program: Program
    composer: Composer


class SweepJobs:
    """Makes each trial of a sweep into a job: its composed config, its code and its resources."""

    def __init__(
        self,
        study: Study,
        folder: Path,
        ledger: Ledger,
        code: Sequence[CodeVersion],
        wants_jobs: bool,
    ) -> None:
        """`wants_jobs` says that the sweep's caller wants each trial's `JobReturn`."""
        self._study = study
        self._folder = folder
        self._ledger = ledger
        self._wants_jobs = wants_jobs
        self.space = ParamSpace(study.space, self._scaling_for)
        self._code = code
        # Composing is most of a trial's cost, so a new trial's config serves its first job too.
        self._drawn: dict[int, tuple[DictConfig, Path]] = {}
        self._latest: tuple[Point, Request] | None = None

    def folder(self, number: int, overrides: Sequence[str]) -> Path:
        try:
            config = self._study.composer.compose(overrides)
            folder = number_job(config, number)
        except UsageError:
            return self._folder / str(number)  # it fails in `job`
        self._drawn = {number: (config, folder)}
        return folder

    def job(self, trial: TrialState) -> Job:
        code = self._code[trial.code]
        config, folder = self._drawn.pop(trial.number, (None, None))
        overrides = self._study.space.overrides(trial.point)
        if (
            config is None
            or trial.budget
            or code.composer is not self._study.composer
            or folder != self._folder / trial.folder
        ):
            if trial.budget:
                overrides = [*overrides, f"{self._study.settings.budget_key}={trial.budget}"]
            config = code.composer.compose(overrides)
            number_job(config, trial.number, self._folder / trial.folder)
        request = request_of(config)
        self._latest = (self.space.point(self.space.config(trial.point)), request)
        return Job(
            request,
            self.space.scaling_of(trial.point),
            code.program,
            dump(config),
            self._wants_jobs,
            variables=import_variables(config),
            config_files=code.composer.files(overrides),
            seeded_as=trial.seeded_as,
        )

    def _scaling_for(self, point: Point) -> ScalingConfig:
        """The `scaling_config` entry of the `param_space`."""
        if self._latest and self._latest[0] == point:
            request = self._latest[1]
        else:
            request = request_of(self._study.compose(point))
        return scaling_config(request, self._ledger.groups_for(request))


@dataclass(frozen=True)
class FixedJobs:
    """The jobs of a `FixedSearch`, which are all known before the first one runs."""

    folders: dict[int, Path] = field(default_factory=dict)
    # For each trial, its jobs by the step from which they apply.
    jobs: dict[int, dict[int, Job]] = field(default_factory=dict)

    def add(self, trial: int, folder: Path, job: Job, first_step: int = 0) -> None:
        self.folders[trial] = folder
        self.jobs.setdefault(trial, {})[first_step] = job

    def folder(self, number: int, overrides: Sequence[str]) -> Path:
        return self.folders[number]

    def job(self, trial: TrialState) -> Job:
        by_step = self.jobs[trial.number]
        return by_step[max(step for step in by_step if step <= trial.steps)]


def job_of(config: DictConfig, request: Request, program: Program, ledger: Ledger) -> Job:
    """The job that runs a composed config, in any of the groups that can serve the request."""
    scaling = scaling_config(request, ledger.groups_for(request))
    return Job(request, scaling, program, dump(config), variables=import_variables(config))


def scaling_config(request: Request, groups: Sequence[Group]) -> ScalingConfig:
    """What a trial gets in any of its `groups`. Binding it to one of them narrows that."""
    return _scaling_config(request.workers, tuple(groups) or (Group("none"),))


@functools.lru_cache(maxsize=256)
def _scaling_config(workers: int, groups: tuple[Group, ...]) -> ScalingConfig:
    shares = [resources_per_worker(group) for group in groups]
    common = {
        name: min(share[name] for share in shares)
        for name in shares[0]
        if all(name in share for share in shares)
    }
    selector = dict(set(groups[0].labels).intersection(*(group.labels for group in groups)))
    models = sorted({group.accelerator_type or "" for group in groups})
    if all(models):
        selector[MODEL_LABEL] = f"in({','.join(models)})"
    return ScalingConfig(
        num_workers=workers,
        use_gpu="GPU" in common,
        resources_per_worker=common,
        label_selector=selector or None,
    )
