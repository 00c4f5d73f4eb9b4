"""The launcher: another sweeper's jobs, through the same queue and fresh processes."""

import atexit
import logging
import pickle
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.cluster.session import Session, check_cluster
from hetero.driver.checks import mistakes
from hetero.driver.copies import copy_project
from hetero.driver.folder import sweep_folder
from hetero.driver.launchers.ray_launcher import adopt_ray_keys
from hetero.engine.backend import Job
from hetero.engine.loop import Loop
from hetero.engine.options import LoopOptions
from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.placement.capacity.groups import check_request, describe_groups
from hetero.record.emulated_speeds import speeds_of, stretch_notice
from hetero.record.events import (
    Allocated,
    Event,
    Held,
    LeftOut,
    NodeJoined,
    NodeLost,
    Packed,
    Warned,
)
from hetero.record.files import LAUNCHER_CODE
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.trial import Choice, TrialState
from hetero.search.fixed import FixedSearch
from hetero.search.interface import NewTrial
from hetero.settings import values
from hetero.settings.cluster import read_cluster
from hetero.settings.schema import Request
from hetero.settings.sweeper import read_n_jobs, read_preload
from hetero.space.checks import request_of
from hetero.space.composing import Composer, number_job, read
from hetero.text import count
from hetero.views.cards import describe_left_out, describe_packing
from hetero.views.terminal.slurm_jobs import describe_job
from hetero.views.wording.phrases import DECLARED
from hetero.worker.messages import Result
from hetero.worker.pickling import dump
from hetero.worker.processes.fresh import import_variables
from hetero.worker.script.program import Entry

log = logging.getLogger("hetero")
_STRANDED = "no node is left that can run it"

# The cluster lasts from a sweep's first batch to its end. One process has one at a time.
_open = ExitStack()
atexit.register(_open.close)


class _Closer(Callback):
    """Hydra tells only its callbacks that a sweep is over."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        _open.close()


class Launcher:
    def __init__(self, config: DictConfig, context: HydraContext, task: Any) -> None:
        _open.close()
        known = ("_target_", "cluster", "resources", "n_jobs", "preload", "ray")
        values.section("hydra.launcher", dict.fromkeys(config.hydra.launcher), known)
        cluster = read_cluster(read(config, "hydra.launcher.cluster"))
        self._adopted = adopt_ray_keys(read(config, "hydra.launcher.ray"), cluster)
        self._preload = read_preload(read(config, "hydra.launcher.preload"))
        self._n_jobs = read_n_jobs(read(config, "hydra.launcher.n_jobs"))
        self._folder, entry = sweep_folder(config), Entry(task, config, context)
        self._folder.mkdir(parents=True, exist_ok=True)
        copy = copy_project(self._folder, LAUNCHER_CODE, entry.command, config)
        for text in (*copy.warnings, *mistakes.about_callbacks(context, "in the jobs' folders")):
            log.warning(text)
        self._composer = Composer(config, context.config_loader, copy.snapshot)
        self._program = entry.program(copy.snapshot)
        self._fleet: Any = None
        context.callbacks.callbacks.append(_Closer())

    def launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        shutdown = Shutdown()
        try:
            with shutdown.listening():
                returns = self._launch(batch, first, shutdown)
            if shutdown.signals:
                raise Interrupted
        except BaseException as error:
            _open.close()
            if isinstance(error, Interrupted):
                raise SystemExit(128 + shutdown.signals[0]) from None
            raise
        return returns

    def _launch(
        self, batch: Sequence[Sequence[str]], first: int, shutdown: Shutdown
    ) -> list[JobReturn]:
        configs = dict(enumerate(map(self._composer.compose, batch), first))
        requests = {number: request_of(config, "launcher") for number, config in configs.items()}
        kinds = list(dict.fromkeys(requests.values()))
        if not kinds:
            return []
        self._fleet = self._fleet or self._connect(kinds)
        from hetero.space.param_space import scaling_config

        ledger, jobs = self._fleet.ledger, _BatchJobs()
        for request in kinds:
            check_request(ledger, request)
        log.info(f"Launching {count(len(batch), 'job')} with hetero")
        for (number, config), overrides in zip(configs.items(), batch, strict=True):
            log.info(f"\t#{number} : {' '.join(filter_overrides(overrides))}")
            request, jobs.folders[number] = requests[number], number_job(config, number)
            scaling = scaling_config(request, ledger.groups_for(request))
            jobs.jobs[number] = Job(
                request,
                scaling,
                self._program,
                dump(config),
                True,
                variables=import_variables(config),
            )
        results = self._run(jobs, tuple(kinds), shutdown)
        for number, result in results.items():
            if result.how != "returned" and not shutdown.signals:
                log.error(f"Job #{number} failed: {result.detail} (see {jobs.folders[number]})")
        return [_job_return(results[n], overrides) for n, overrides in enumerate(batch, first)]

    def _run(
        self, jobs: "_BatchJobs", kinds: tuple[Request, ...], shutdown: Shutdown
    ) -> dict[int, Result]:
        from hetero.node.backend import RayBackend

        results: dict[int, Result] = {}
        recorder = Recorder(self._folder, SweepState(), on_disk=False)
        recorder.observers.append(_log_event)
        search = FixedSearch(NewTrial(number, Choice()) for number in jobs.jobs)
        options = LoopOptions(
            kinds,
            n_jobs=self._n_jobs,
            busy_cards=self._adopted.cluster.busy_cards,
            listening=False,
            on_result=results.__setitem__,
        )
        backend, ledger = RayBackend(self._fleet), self._fleet.ledger
        Loop([search], jobs, backend, ledger, recorder, shutdown, options).run()
        why = "the disk is full" if shutdown.reason == "disk_full" else _STRANDED
        unended = {n for n, trial in recorder.state.trials.items() if not trial.status}
        return {
            number: results[number]
            if number in results and number not in unended
            else Result("lost", detail=why)
            for number in jobs.jobs
        }

    def _connect(self, requests: list[Request]) -> Any:
        cluster = self._adopted.cluster
        check_cluster(cluster, requests)
        session = _open.enter_context(Session(cluster, self._folder, requests))
        fleet = _open.enter_context(session.fleet(self._program, self._preload, self._adopted.init))
        described = describe_groups(fleet.ledger, requests)
        for group in described["groups"]:
            log.info(f"Group {group['name']}: {count(group['slots'], 'slot')} of {group['share']}")
        if described["declared"]:
            log.info(DECLARED)
        for notice in stretch_notice(speeds_of(described["nodes"])):
            log.info(notice)
        return fleet


class _BatchJobs:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.folders: dict[int, Path] = {}

    def folder(self, number: int, overrides: Sequence[str]) -> Path:
        return self.folders[number]

    def job(self, trial: TrialState) -> Job:
        return self.jobs[trial.number]


def _log_event(event: Event) -> None:
    if isinstance(event, Held) and event.outside:
        log.info(f"Job #{event.trial} waits: {event.reason}")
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
