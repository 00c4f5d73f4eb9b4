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
from hetero.cluster.local.embedded import EmbeddedRay, planned_nodes
from hetero.cluster.providers.interface import Provider, choose_providers
from hetero.config.cluster import Cluster, Request
from hetero.errors import UsageError
from hetero.node.backend import AgentBackend, BackendSpec
from hetero.node.info import probe_in
from hetero.node.pool import NodePool
from hetero.node.templates import Template
from hetero.placement.capacity.groups import check_group_names, checked_ledger
from hetero.placement.capacity.nodes import Node, job_nodes
from hetero.worker.context import usable_cores
from hetero.worker.script.script_state import Program

RAY_LOG = "ray.log"
# Ray's start and the template keep so many busy. With no more, Tune is imported after Ray is up.
_BUSY_CORES = 2


def _import_tune() -> None:
    """Imports Tune, which takes seconds, so it is done while Ray or the agents start.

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
    """The nodes that hetero would start here, and all that it may ask a provider for."""
    here = planned_nodes(cluster, requests)
    offered = [node for group in cluster.groups if group.has_own_nodes for node in job_nodes(group)]
    if offered:
        here = [node for node in here if node.cpu]
    return here + offered


def describe_providers(cluster: Cluster, folder: Path, program: Program) -> list[str]:
    """For a dry run: the lines that show what the cluster's providers would ask for."""
    providers = choose_providers(cluster)
    return [line for provider in providers for line in provider.describe(folder, program)]


def check_cluster(cluster: Cluster, requests: Sequence[Request]) -> None:
    """Refuses all that can be refused without starting or joining Ray."""
    if _ray_is_running():
        _check_against_running_ray(cluster)
    starts_ray = not cluster.address and not _ray_is_running()
    for provider in choose_providers(cluster):
        provider.check(starts_ray)
    if starts_ray:
        checked_ledger(all_nodes(cluster, requests), cluster.groups, requests)
    if cluster.groups:
        for request in requests:
            check_group_names(cluster.groups, request)


def _check_against_running_ray(cluster: Cluster) -> None:
    """The user's script has called `ray.init`, so that is the only cluster that it can have."""
    keys = [f"groups.{group.name}.{group.offer.key}" for group in cluster.groups if group.offer]
    if cluster.emulate or keys:
        key = "emulate" if cluster.emulate else keys[0]
        raise UsageError(
            f"cluster.{key} starts a Ray of its own, but this process has already called "
            "ray.init(). Remove that call, or set that key to null to use its cluster."
        )
    if cluster.address not in (None, "auto"):
        joined = sys.modules["ray"].get_runtime_context().gcs_address
        if joined.rpartition(":")[2] != str(cluster.address).rpartition(":")[2]:
            raise UsageError(
                f"cluster.address is {cluster.address}, but this process has already called "
                f"ray.init() and joined {joined}. Remove that call, or set address to null."
            )


@contextmanager
def ray_backend(spec: BackendSpec) -> Iterator[AgentBackend]:
    """The `OpenBackend` of every sweep. Ray and the template start while Ray is being imported."""
    check_cluster(spec.cluster, spec.requests)
    providers = choose_providers(spec.cluster)
    environment = dict(os.environ)
    address = None if _ray_is_running() else spec.cluster.address
    with ExitStack() as stack:
        embedded = None
        template = None
        if not address and not _ray_is_running():
            embedded = stack.enter_context(closing(_start_ray(spec, providers)))
            template = stack.enter_context(_shared_template(spec, embedded, environment))
        check_ray()
        from hetero.cluster.connection import connected
        from hetero.cluster.transport import RayTransport

        launch = stack.enter_context(probe_in(spec.folder))
        if embedded and usable_cores() > _BUSY_CORES:
            _import_tune()
        stack.enter_context(connected(address, embedded, spec.folder / RAY_LOG, spec.ray_init))
        transport = stack.enter_context(closing(RayTransport()))
        agent_spec = spec.for_agents(environment, launch, template)
        pool = NodePool(transport, spec.cluster.groups, spec.requests, agent_spec)
        stack.callback(pool.close)
        _import_tune()
        from hetero.cluster.backend import RayBackend

        pool.gather()
        suppliers = []
        for provider in providers:
            supplier = provider.start(pool, agent_spec, embedded)
            suppliers.append(stack.enter_context(closing(supplier)))
        yield RayBackend(pool, suppliers)


def _start_ray(spec: BackendSpec, providers: Sequence[Provider]) -> EmbeddedRay:
    """Starts hetero's own Ray: on loopback, unless a provider's nodes have to reach it."""
    nodes = planned_nodes(spec.cluster, spec.requests)
    addresses = [provider.prepare(spec.folder) for provider in providers]
    ip = next(filter(None, addresses), "127.0.0.1")
    return EmbeddedRay(nodes, spec.folder / RAY_LOG, ip)


@contextmanager
def _shared_template(
    spec: BackendSpec, embedded: EmbeddedRay, environment: dict[str, str]
) -> Iterator[str | None]:
    """Starts the template that an own Ray's nodes share. It imports `preload` while Ray starts."""
    groups = spec.cluster.groups
    if groups and all(group.has_own_nodes for group in groups):
        yield None
        return
    path = os.path.join(embedded.folder, "template")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        template = Template.start(spec.program, spec.preload, environment, listener)
    with closing(template):
        yield path
