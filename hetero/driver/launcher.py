"""The launcher: another sweeper's jobs, through the same queue and fresh processes."""

import atexit
import logging
import pickle
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.cluster.session import Session, check_cluster
from hetero.driver.folder import copy_project, sweep_folder
from hetero.driver.ray_launcher import adopt_ray_keys
from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.placement.capacity.groups import check_request, describe_groups
from hetero.settings import values
from hetero.settings.cluster import read_cluster
from hetero.settings.schema import Request
from hetero.settings.sweeper import read_n_jobs, read_preload
from hetero.space.composing import Composer, number_job, read
from hetero.space.study import request_of
from hetero.text import count
from hetero.views.console import DECLARED
from hetero.worker.context import Context
from hetero.worker.messages import Result, Rules, dump
from hetero.worker.program import describe_program, find_command

log = logging.getLogger("hetero")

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
        self._folder, command = sweep_folder(config), find_command()
        self._folder.mkdir(parents=True, exist_ok=True)
        snapshot = copy_project(self._folder, ".code", command, config).snapshot
        self._composer = Composer(config, context.config_loader, snapshot)
        self._program = describe_program(command, task, context, snapshot)
        self._fleet: Any = None
        context.callbacks.callbacks.append(_Closer())

    def launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        halt = Shutdown()
        try:
            with halt.listening():
                return self._launch(batch, first)
        except BaseException as error:
            _open.close()
            if isinstance(error, Interrupted):
                raise SystemExit(128 + halt.signals[0]) from None
            raise

    def _launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        configs = dict(enumerate(map(self._composer.compose, batch), first))
        requests = {number: request_of(config, "launcher") for number, config in configs.items()}
        kinds = list(Counter(requests.values()))
        if not kinds:
            return []
        self._fleet = self._fleet or self._connect(kinds)
        for request in kinds:
            check_request(self._fleet.ledger, request)
        from hetero.cluster.attempt import Job
        from hetero.engine.batch import run_batch

        log.info(f"Launching {count(len(batch), 'job')} with hetero")
        jobs = {}
        for (number, config), overrides in zip(configs.items(), batch, strict=True):
            log.info(f"\t#{number} : {' '.join(filter_overrides(overrides))}")
            context = Context(trial=number, folder=number_job(config, number))
            jobs[number] = Job(self._program, dump(config), context, Rules(), wants_job_return=True)
        results = run_batch(self._fleet, jobs, requests, self._n_jobs, log.info)
        for number, result in results.items():
            if result.how != "returned":
                log.error(
                    f"Job #{number} failed: {result.detail} (see {jobs[number].context.folder})"
                )
        return [_job_return(results[n], overrides) for n, overrides in enumerate(batch, first)]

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
        return fleet


def _job_return(result: Result, overrides: Sequence[str]) -> JobReturn:
    if result.job_return:
        job: JobReturn = pickle.loads(result.job_return)
        return job
    job = JobReturn(overrides=list(overrides), status=JobStatus.FAILED)
    job.return_value = RuntimeError(result.detail)
    return job
