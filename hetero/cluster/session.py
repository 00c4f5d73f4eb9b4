"""Starts or joins Ray, starts an agent on each node, and stops both on exit."""

import gc
import importlib
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hetero.cluster.compat import check_ray
from hetero.cluster.local.embedded import EmbeddedRay, planned_nodes, python_path
from hetero.cluster.providers.slurm import commands
from hetero.cluster.providers.slurm.provider import SlurmProvider
from hetero.cluster.providers.slurm.script import Script, batch_script, job_name
from hetero.config.schema import Cluster, Group, Request
from hetero.errors import UsageError
from hetero.node.backend import AgentBackend, BackendSpec
from hetero.node.fleet import NodePool
from hetero.node.info import AgentSpec, probe_in
from hetero.node.templates import Template
from hetero.placement.capacity.groups import check_group_names, checked_ledger
from hetero.placement.capacity.nodes import Node, job_nodes
from hetero.worker.context import usable_cores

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
        raise UsageError(
            f"cluster.{key} starts a Ray of its own, but this process has already called "
            "ray.init(). Remove that call, or set that key to null to use its cluster."
        )
    if _ray_is_running() and cluster.address not in (None, "auto"):
        joined = sys.modules["ray"].get_runtime_context().gcs_address
        if joined.rpartition(":")[2] != str(cluster.address).rpartition(":")[2]:
            raise UsageError(
                f"cluster.address is {cluster.address}, but this process has already called "
                f"ray.init() and joined {joined}. Remove that call, or set address to null."
            )
    if not cluster.address and not _ray_is_running():
        for group in (group for group in cluster.groups if group.autoscale):
            raise UsageError(
                f"cluster.groups.{group.name} has autoscale, but no autoscaler serves a Ray that "
                "hetero starts. Set cluster.address to a cluster that has one."
            )
        checked_ledger(all_nodes(cluster, requests), cluster.groups, requests)
    for request in requests if cluster.groups else ():
        check_group_names(cluster.groups, request)


@contextmanager
def ray_backend(spec: BackendSpec) -> Iterator[AgentBackend]:
    """The `OpenBackend` of every sweep. Ray and the template start while Ray is being imported."""
    check_cluster(spec.cluster, spec.requests)
    environment = dict(os.environ)
    address = None if _ray_is_running() else spec.cluster.address
    with ExitStack() as stack:
        embedded = template = None
        if not address and not _ray_is_running():
            embedded = stack.enter_context(closing(_start_ray(spec)))
            template = stack.enter_context(_shared_template(spec, embedded, environment))
        check_ray()
        from hetero.cluster.connection import connected
        from hetero.cluster.transport import RayTransport

        launch = stack.enter_context(probe_in(spec.folder))
        if embedded and usable_cores() > _BUSY_CORES:
            _import_tune()
        stack.enter_context(connected(address, embedded, spec.folder / RAY_LOG, spec.ray_init))
        transport = stack.enter_context(closing(RayTransport()))
        agent_spec = AgentSpec(
            spec.program, spec.preload, environment, str(spec.folder), launch, template
        )
        fleet = NodePool(transport, spec.cluster.groups, spec.requests, agent_spec)
        stack.callback(fleet.close)
        _import_tune()
        from hetero.cluster.backend import RayBackend

        fleet.gather()
        slurm = None
        if embedded and spec.cluster.slurm_groups:
            slurm = stack.enter_context(closing(_slurm(spec, embedded, environment, launch)))
        yield RayBackend(fleet, slurm)


def _start_ray(spec: BackendSpec) -> EmbeddedRay:
    nodes = planned_nodes(spec.cluster, spec.requests)
    groups = spec.cluster.slurm_groups
    for group in groups:
        commands.check(group, batch_script(group, "hetero", spec.folder, "/", ""))
    ip = commands.head_address(groups) if groups else "127.0.0.1"
    return EmbeddedRay(nodes, spec.folder / RAY_LOG, ip)


@contextmanager
def _shared_template(
    spec: BackendSpec, embedded: EmbeddedRay, environment: dict[str, str]
) -> Iterator[str | None]:
    """The nodes of an own Ray share one, which imports its libraries while Ray starts."""
    groups = spec.cluster.groups
    if groups and all(group.slurm for group in groups):
        yield None
        return
    path = os.path.join(embedded.folder, "template")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        template = Template.start(spec.program, spec.preload, environment, listener)
    with closing(template):
        yield path


def _slurm(
    spec: BackendSpec, embedded: EmbeddedRay, environment: dict[str, str], launch: str
) -> SlurmProvider:
    name = job_name(Path(spec.program.script or "sweep").stem, launch)
    head = embedded.address()

    def script_for(group: Group, excluded: frozenset[str]) -> Script:
        return batch_script(group, name, spec.folder, spec.program.cwd, head, excluded)

    variables = {**commands.job_environment(environment), **embedded.environment}
    variables["PYTHONPATH"] = python_path()
    return SlurmProvider(spec.cluster.groups, name, spec.folder, script_for, variables)
