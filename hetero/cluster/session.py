"""Starts or joins Ray, starts an agent on each node, and stops both on exit."""

import gc
import importlib
import os
import socket
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hetero.cluster.compat import check_ray
from hetero.cluster.local.embedded import EmbeddedRay, planned_nodes, python_path
from hetero.cluster.providers.slurm import commands
from hetero.cluster.providers.slurm.script import Script, batch_script, job_name
from hetero.errors import Refusal
from hetero.node.templates import Template
from hetero.placement.capacity.groups import check_group_names, checked_ledger
from hetero.placement.capacity.nodes import Node, job_nodes
from hetero.record.code.snapshot import PROBE
from hetero.settings.schema import Cluster, Group, Request
from hetero.worker.context import usable_cores
from hetero.worker.messages import Program

if TYPE_CHECKING:
    from hetero.cluster.providers.slurm.provider import SlurmProvider
    from hetero.node.fleet import Fleet

RAY_LOG = "ray.log"
# Ray's start and the template keep so many busy. With no more, Tune is imported after Ray is up.
_BUSY_CORES = 2


def _import_tune() -> None:
    """It takes seconds, so it is done while Ray or the agents start.

    A fifth of that, and most of the exit, would go to the collector's search of these modules.
    """
    if "ray.tune" not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            importlib.import_module("ray.tune")
            gc.freeze()
        finally:
            gc.enable()


def _ray_is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def all_nodes(cluster: Cluster, requests: Sequence[Request]) -> list[Node]:
    """Those that hetero would start, and those of all jobs that it may submit."""
    jobs = [node for group in cluster.slurm_groups for node in job_nodes(group)]
    return [node for node in planned_nodes(cluster, requests) if node.cpu or not jobs] + jobs


def check_cluster(cluster: Cluster, requests: Sequence[Request]) -> None:
    """All that can be refused without starting or joining Ray."""
    if _ray_is_running() and (cluster.emulate or cluster.slurm_groups):
        key = "emulate" if cluster.emulate else f"groups.{cluster.slurm_groups[0].name}.slurm"
        raise Refusal(
            f"cluster.{key} starts a Ray of its own, but this process has already called "
            "ray.init(). Remove that call, or set that key to null to use its cluster."
        )
    if _ray_is_running() and cluster.address not in (None, "auto"):
        joined = sys.modules["ray"].get_runtime_context().gcs_address
        if joined.rpartition(":")[2] != str(cluster.address).rpartition(":")[2]:
            raise Refusal(
                f"cluster.address is {cluster.address}, but this process has already called "
                f"ray.init() and joined {joined}. Remove that call, or set address to null."
            )
    if not cluster.address and not _ray_is_running():
        for group in (group for group in cluster.groups if group.autoscale):
            raise Refusal(
                f"cluster.groups.{group.name} has autoscale, but no autoscaler serves a Ray that "
                "hetero starts. Set cluster.address to a cluster that has one."
            )
        checked_ledger(all_nodes(cluster, requests), cluster.groups, requests)
    for request in requests if cluster.groups else ():
        check_group_names(cluster.groups, request)


class Session:
    """Ray starts when this is entered, while the caller goes on, and ends when it is left."""

    def __init__(self, cluster: Cluster, folder: Path, requests: Sequence[Request]) -> None:
        self._cluster, self._folder, self._requests = cluster, folder, requests
        self._environment = dict(os.environ)
        self._embedded: EmbeddedRay | None = None

    def __enter__(self) -> "Session":
        if not self._cluster.address and not _ray_is_running():
            nodes = planned_nodes(self._cluster, self._requests)
            groups = self._cluster.slurm_groups
            for group in groups:
                commands.check(group, batch_script(group, "hetero", self._folder, "/", ""))
            ip = commands.head_address(groups) if groups else "127.0.0.1"
            self._embedded = EmbeddedRay(nodes, self._folder / RAY_LOG, ip)
        return self

    def __exit__(self, *_: object) -> None:
        if self._embedded:
            self._embedded.close()

    @contextmanager
    def fleet(
        self,
        program: Program,
        preload: tuple[str, ...],
        options: Mapping[str, Any] | None = None,
    ) -> Iterator["Fleet"]:
        address = None if _ray_is_running() else self._cluster.address
        with ExitStack() as stack:
            template = self._start_template(program, preload, stack)
            check_ray()
            from hetero.cluster.connection import connected
            from hetero.node.fleet import Fleet
            from hetero.node.info import AgentSpec

            launch, folder = uuid.uuid4().hex, str(self._folder)
            agent_spec = AgentSpec(program, preload, self._environment, folder, launch, template)
            (self._folder / PROBE).write_text(launch)
            stack.callback((self._folder / PROBE).unlink, missing_ok=True)
            if self._embedded and usable_cores() > _BUSY_CORES:
                _import_tune()
            log = self._folder / RAY_LOG
            stack.enter_context(connected(address, self._embedded, log, options or {}))
            fleet = Fleet(self._cluster.groups, self._requests, agent_spec)
            stack.callback(fleet.close)
            _import_tune()
            fleet.gather()
            if self._cluster.slurm_groups:
                fleet.slurm = self._slurm(program, launch)
                stack.callback(fleet.slurm.close)
            yield fleet

    def _slurm(self, program: Program, launch: str) -> "SlurmProvider":
        from hetero.cluster.providers.slurm.provider import SlurmProvider

        assert self._embedded
        name, head = (
            job_name(Path(program.script or "sweep").stem, launch),
            self._embedded.address(),
        )

        def script_for(group: Group, excluded: frozenset[str]) -> Script:
            return batch_script(group, name, self._folder, program.cwd, head, excluded)

        environment = {**commands.job_environment(self._environment), **self._embedded.environment}
        environment["PYTHONPATH"] = python_path()
        return SlurmProvider(self._cluster.groups, name, self._folder, script_for, environment)

    def _start_template(
        self, program: Program, preload: tuple[str, ...], stack: ExitStack
    ) -> str | None:
        """The nodes of an own Ray share one, which imports its libraries while Ray starts."""
        groups = self._cluster.groups
        if not self._embedded or (groups and all(group.slurm for group in groups)):
            return None
        path = os.path.join(self._embedded.folder, "template")
        with socket.create_server(path, family=socket.AF_UNIX) as listener:
            stack.callback(Template.start(program, preload, self._environment, listener).close)
        return path
