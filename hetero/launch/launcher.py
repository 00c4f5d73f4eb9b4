"""The launcher: another sweeper's jobs, through the same queue and fresh processes."""

import atexit
import logging
import pickle
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.cluster.session import ray_backend
from hetero.config import values
from hetero.config.cluster import Request, read_cluster
from hetero.config.settings import read_setting
from hetero.config.space.composing import Composer, number_job, read
from hetero.config.space.study import request_of
from hetero.engine.options import PLAIN_RUN, LoopOptions
from hetero.engine.shutdown import Shutdown
from hetero.launch.checks import mistakes
from hetero.launch.checks.script import check_script
from hetero.launch.folder import copy_project, sweep_folder
from hetero.launch.other_launchers import adopt_ray_keys
from hetero.launch.preload import modules_to_preload
from hetero.launch.privacy import find_secrets
from hetero.launch.run import LaunchPlan, Work, run_launch
from hetero.node.backend import AgentBackend, BackendSpec
from hetero.placement.capacity.groups import check_request, describe_groups
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import (
    Allocated,
    Event,
    Held,
    LeftOut,
    NodeJoined,
    NodeLost,
    Packed,
    Shared,
    Warned,
)
from hetero.record.files import LAUNCHER_CODE
from hetero.record.hardware import speeds_of, stretch_notice
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.statuses import Outcome
from hetero.record.trial import Choice
from hetero.search.interface import FixedSearch, NewTrial
from hetero.secrets import active_secrets
from hetero.text import count, some_of
from hetero.views.cards import describe_left_out, describe_packing
from hetero.views.terminal.console import Console, describe_job
from hetero.views.wording.phrases import DECLARED
from hetero.worker.messages import Ending, Result
from hetero.worker.script.program import Entry

log = logging.getLogger("hetero")
# It remembers which of the other sweeps it has told of.
_CONSOLE = Console(Path())
_STRANDED = "no node is left that can run it"

# The cluster lasts from a sweep's first batch to its end. One process has one at a time.
_open_cluster = ExitStack()
atexit.register(_open_cluster.close)


def _mask_secrets(record: logging.LogRecord) -> bool:
    record.msg = active_secrets().mask(record.getMessage())
    record.args = ()
    return True


log.addFilter(_mask_secrets)


class _ClusterCloser(Callback):
    """Closes the cluster at the sweep's end, of which Hydra tells only its callbacks."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        _open_cluster.close()


class Launcher:
    """Runs each batch of another sweeper's jobs as one launch, all on one cluster."""

    def __init__(self, config: DictConfig, context: HydraContext, task: Any) -> None:
        _open_cluster.close()
        find_secrets(config)
        known = ("_target_", "cluster", "resources", "n_jobs", "preload", "ray")
        values.section("hydra.launcher", dict.fromkeys(config.hydra.launcher), known)
        cluster = read_cluster(read(config, "hydra.launcher.cluster"))
        self._setup = adopt_ray_keys(read(config, "hydra.launcher.ray"), cluster)
        preload = read_setting("preload", read(config, "hydra.launcher.preload"))
        self._preload = modules_to_preload(preload)
        self._n_jobs = read_setting("n_jobs", read(config, "hydra.launcher.n_jobs"))
        self._folder = sweep_folder(config)
        entry = Entry(task, config, context)
        check_script(entry, "in the jobs' folders")
        self._folder.mkdir(parents=True, exist_ok=True)
        copy = copy_project(self._folder, LAUNCHER_CODE, entry.command, config)
        for text in (*copy.warnings, *mistakes.about_callbacks(context, "in the jobs' folders")):
            log.warning(text)
        self._composer = Composer(config, context.config_loader, copy.snapshot)
        self._program = entry.program(copy.snapshot)
        self._backend: AgentBackend | None = None
        context.callbacks.callbacks.append(_ClusterCloser())

    def launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        """Runs the jobs, numbered from `first`, and gives them in their order."""
        if not batch:
            return []
        try:
            plan = self._plan(dict(enumerate(batch, first)))
            run_launch(plan, self._kept_backend)
            if plan.shutdown.signals:
                log.warning(plan.describe_interruption())
                raise SystemExit(128 + plan.shutdown.signals[0])
            return plan.returns()
        except BaseException:
            _open_cluster.close()
            raise

    def _plan(self, batch: dict[int, Sequence[str]]) -> "_BatchPlan":
        configs = {number: self._composer.compose(batch[number]) for number in batch}
        requests = {number: request_of(configs[number], "launcher") for number in batch}
        kinds = tuple(dict.fromkeys(requests.values()))
        cluster = self._setup.cluster
        ray_init = self._setup.ray_init
        spec = BackendSpec(cluster, self._folder, kinds, self._program, self._preload, ray_init)
        return _BatchPlan(spec, batch, configs, requests, self._n_jobs)

    def _kept_backend(self, spec: BackendSpec) -> AbstractContextManager[AgentBackend]:
        """Opens the backend for the first batch, and keeps it open for the others."""
        if self._backend:
            self._backend.repeat_events()
        else:
            self._backend = _open_cluster.enter_context(ray_backend(spec))
            _log_cluster(self._backend.pool.ledger, spec.requests)
        return nullcontext(self._backend)


class _BatchPlan(LaunchPlan):
    """One batch of another sweeper's jobs, each under its number. Nothing of it is journaled."""

    def __init__(
        self,
        spec: BackendSpec,
        overrides: dict[int, Sequence[str]],
        configs: dict[int, DictConfig],
        requests: dict[int, Request],
        n_jobs: int | None,
    ) -> None:
        super().__init__(spec, Recorder(spec.folder, SweepState(), on_disk=False), Shutdown())
        self.recorder.observers.append(_log_event)
        self._overrides = overrides
        self._configs = configs
        self._requests = requests
        self._n_jobs = n_jobs
        self._folders: dict[int, Path] = {}
        self._results: dict[int, Result] = {}

    def work(self, ledger: Ledger) -> Work:
        from hetero.launch.jobs import FixedJobs, job_of

        for request in self.spec.requests:
            check_request(ledger, request)
        log.info(f"Launching {count(len(self._configs), 'job')} with hetero")
        jobs = FixedJobs()
        for number, config in self._configs.items():
            log.info(f"\t#{number} : {' '.join(filter_overrides(self._overrides[number]))}")
            self._folders[number] = number_job(config, number)
            job = job_of(config, self._requests[number], self.spec.program, ledger)
            jobs.add(number, self._folders[number], replace(job, wants_job_return=True))
        options = LoopOptions(
            tuple(self.spec.requests),
            replace(PLAIN_RUN, n_jobs=self._n_jobs, cluster=self.spec.cluster),
            listening=False,
            on_result=self._results.__setitem__,
        )
        search = FixedSearch(NewTrial(number, Choice()) for number in self._configs)
        return Work([search], jobs, options)

    def returns(self) -> list[JobReturn]:
        returns = []
        for number, overrides in self._overrides.items():
            result = self._result(number)
            if result.how != Ending.RETURNED:
                log.error(f"Job #{number} failed: {result.detail} (see {self._folders[number]})")
            returns.append(_job_return(result, overrides))
        return returns

    def describe_interruption(self) -> str:
        trials = self.recorder.state.trials
        ended = {number for number, trial in trials.items() if trial.status}
        unfinished = [f"#{number}" for number in self._overrides if number not in ended]
        if not unfinished:
            return "Interrupted."
        return (
            f"Interrupted, with {count(len(unfinished), 'job')} unfinished: {some_of(unfinished)}"
        )

    def _result(self, number: int) -> Result:
        if number in self._results and self.recorder.state.trials[number].status:
            return self._results[number]
        is_full = self.shutdown.reason == Outcome.DISK_FULL
        detail = "the disk is full, or your quota on it" if is_full else _STRANDED
        return Result(Ending.LOST, detail=detail)


def _log_cluster(ledger: Ledger, requests: Sequence[Request]) -> None:
    described = describe_groups(ledger, requests)
    for group in described["groups"]:
        log.info(f"Group {group['name']}: {count(group['slots'], 'slot')} of {group['share']}")
    if described["declared"]:
        log.info(DECLARED)
    for notice in stretch_notice(speeds_of(described["nodes"])):
        log.info(notice)


def _log_event(event: Event) -> None:
    if isinstance(event, Held) and event.outside:
        log.info(f"Job #{event.trial} waits: {event.reason}")
    elif isinstance(event, Shared):
        for line in _CONSOLE.lines(event, SweepState()):
            log.info(line)
    elif isinstance(event, Allocated):
        log.info(describe_job(event))
    elif isinstance(event, NodeJoined):
        log.info(f"The node {event.node} has joined.")
    elif isinstance(event, NodeLost):
        log.info(f"The node {event.node} is lost.")
    elif isinstance(event, Warned):
        log.info(event.text)
    elif isinstance(event, LeftOut):
        log.info(describe_left_out(event))
    elif isinstance(event, Packed):
        log.info("\n".join(describe_packing(event)))


def _job_return(result: Result, overrides: Sequence[str]) -> JobReturn:
    if result.job_return:
        job: JobReturn = pickle.loads(result.job_return)
        return job
    job = JobReturn(overrides=list(overrides), status=JobStatus.FAILED)
    job.return_value = RuntimeError(result.detail)
    return job
