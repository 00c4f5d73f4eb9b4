"""Joins a Ray cluster as its driver, and reads its nodes."""

import logging
import os
import re
import signal
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray

from hetero import own_code
from hetero.cluster import compat
from hetero.cluster.local.embedded import (
    DECLARED_LABEL,
    LEASE_LABEL,
    MACHINE_LABEL,
    MEMORY_LABEL,
    PRIVATE,
    QUIET,
    SHARED_LABEL,
    SPEED_LABEL,
    EmbeddedRay,
)
from hetero.cluster.local.host import read_pidfile
from hetero.cluster.network import check_address
from hetero.errors import UsageError
from hetero.placement.capacity.nodes import MODEL_LABEL, Lease, Node, node_name
from hetero.record import clock

_JOIN_SECONDS = 30
# Under engine=tuner, Tune sees neither the trials' cards nor their files.
_MISLEADING = re.compile("Tune detects GPUs|Failed to fetch metrics|Wrote the latest version")


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for as long as the context lasts."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def connected(
    address: str | None, embedded: EmbeddedRay | None, log: Path, options: Mapping[str, Any]
) -> Iterator[None]:
    """Makes this process a driver of the cluster, with Ray's messages in `log`.

    With neither an address nor an embedded Ray, the caller's own `ray.init` is used.
    """
    with ExitStack() as stack:
        stack.enter_context(_logging_to(log))
        if embedded:
            stack.enter_context(_settings(embedded.environment))
            here = {"_node_ip_address": embedded.ip, "_temp_dir": embedded.ray_folder}
            _init(embedded.address(), {**options, **here})
            stack.callback(ray.shutdown)
            _wait_for_nodes(embedded.node_count)
        elif address:
            # Before 2.61, Ray sends no token unless it is told to.
            mode = os.environ.get("RAY_AUTH_MODE", "token")
            stack.enter_context(_settings({**QUIET, "RAY_AUTH_MODE": mode}))
            _join(address, options)
            stack.callback(ray.shutdown)
        yield


def read_nodes() -> list[Node]:
    """The live nodes. Their cards are numbered from 0 until an agent has seen them."""
    nodes = []
    names = Counter[str]()
    found = [node for node in ray.nodes() if node["Alive"]]
    for node in sorted(found, key=lambda n: (_machine(n), n["Labels"].get(MODEL_LABEL, ""))):
        resources = dict(node["Resources"])
        labels = node["Labels"]
        cards = tuple(map(str, range(int(resources.pop("GPU", 0)))))
        model = _model(labels, resources) if cards else None
        mebibytes = int(labels.get(MEMORY_LABEL, "0").removesuffix("MiB"))
        name = node_name(labels.get(MACHINE_LABEL) or node["NodeManagerHostname"], model)
        names[name] += 1
        nodes.append(
            Node(
                id=node["NodeID"],
                name=name if names[name] == 1 else f"{name}#{names[name]}",
                machine=_machine(node),
                cpu=resources.pop("CPU", 0),
                cards=cards,
                model=model,
                declared=DECLARED_LABEL in labels,
                card_memory=mebibytes << 20 if mebibytes else None,
                memory=int(resources.pop("memory", 0)),
                labels=labels,
                resources=resources,
                address=node["NodeManagerAddress"],
                emulated_speed=float(labels.get(SPEED_LABEL, 1)),
                lease=_lease(labels),
                shared=SHARED_LABEL in labels,
            )
        )
    return nodes


def access() -> dict[str, str]:
    """The variables with which another process joins this cluster."""
    names = (*PRIVATE, "RAY_AUTH_TOKEN")
    found = {name: os.environ[name] for name in names if name in os.environ}
    return {**found, "RAY_ADDRESS": ray.get_runtime_context().gcs_address}


def _model(labels: Mapping[str, str], resources: Mapping[str, float]) -> str | None:
    """The model of a node's cards: from its label, or else from the resource that Ray adds."""
    typed = (name.partition(":")[2] for name in resources if name.startswith("accelerator_type:"))
    return labels.get(MODEL_LABEL) or next(typed, None)


def _lease(labels: Mapping[str, str]) -> Lease | None:
    if f"{LEASE_LABEL}job" not in labels:
        return None
    job, host, began, ends = (
        labels[LEASE_LABEL + name] for name in ("job", "host", "began", "ends")
    )
    # The job has told the wall's time, and the loop goes by the journal's clock.
    ahead = clock.wall_ahead()
    return Lease(job, host, float(began) - ahead, float(ends) - ahead, joined=clock.now())


def _machine(node: dict[str, Any]) -> str:
    """Only hetero's own nodes are known to share a machine and its numbering of cards."""
    machine = node["Labels"].get(MACHINE_LABEL)
    return f"{machine}@{node['NodeManagerAddress']}" if machine else str(node["NodeID"])


def _init(address: str, options: Mapping[str, Any]) -> None:
    """Calls `ray.init`, and puts back the handler of SIGTERM that it replaces."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings(), _beside_this_hetero():
            warnings.simplefilter("ignore", FutureWarning)
            ray.init(address, **{"log_to_driver": False, **options})
    finally:
        if handler is not None and signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _beside_this_hetero() -> Iterator[None]:
    """Keeps Ray's workers from importing another copy of hetero than this one.

    Ray puts the script's folder and the working directory first on their path.
    """
    script = sys.argv[0]
    cwd = os.getcwd()
    first_on_path = (os.path.dirname(os.path.realpath(script)), cwd)
    if not any(map(own_code.holds_another_hetero, first_on_path)):
        yield
        return
    sys.argv[0] = os.path.join(own_code.ROOT, "hetero")
    os.chdir(own_code.ROOT)
    try:
        yield
    finally:
        sys.argv[0] = script
        os.chdir(cwd)


def _join(address: str, options: Mapping[str, Any]) -> None:
    found = _find() if address == "auto" else address
    check_address(found)
    if not compat.has_local_node():
        raise UsageError(
            f"This machine is not part of the Ray cluster at {found}. Run the command on one that "
            f"is, or join with: hetero node start --address {found}"
        )
    try:
        _init(found, options)
    except Exception as error:
        reason = error.__cause__ or error
        raise UsageError(f"The Ray cluster at {found} can't be joined: {reason}") from None


def _find() -> str:
    named = os.environ.get("RAY_ADDRESS", "auto")
    if named != "auto":
        return named
    own = read_pidfile()
    if own and own.address:
        return own.address
    try:
        return compat.local_address()
    except (OSError, ValueError):
        raise UsageError(
            "cluster.address is 'auto', which needs a running Ray cluster, but none was found on "
            "this machine.\nStart one with `hetero node start --head`, or set cluster.address to "
            "null to use this machine alone."
        ) from None


def _wait_for_nodes(count: int) -> None:
    deadline = time.monotonic() + _JOIN_SECONDS
    while (joined := len(read_nodes())) < count:
        if time.monotonic() > deadline:
            raise UsageError(
                f"Only {joined} of {count} Ray nodes started. Is the machine overloaded?"
            )
        time.sleep(0.05)


@contextmanager
def _settings(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets Ray's variables, and has it read them again: the user's script may have imported it."""
    routable = compat.set_routable(False)
    try:
        with environment(variables):
            compat.reload_token()
            yield
    finally:
        compat.set_routable(routable)
        compat.reload_token()


@contextmanager
def _logging_to(log: Path) -> Iterator[None]:
    handler = logging.FileHandler(log, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    handler.addFilter(lambda record: not _MISLEADING.match(str(record.msg)))
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "optuna")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers = [handler]
        logger.propagate = False
    try:
        yield
    finally:
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers = handlers
            logger.propagate = propagate
        handler.close()
