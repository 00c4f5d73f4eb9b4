"""Every private part of Ray Core that hetero uses. tests/cluster/test_compat.py has each one."""

import contextlib
import functools
import importlib
import subprocess
from typing import Any

import psutil

from hetero.errors import UsageError

OLDEST = (2, 53)
FIRST_UNTESTED = (2, 62)
_PARTS = {
    "Node": "ray._private.node",
    "RayParams": "ray._private.parameter",
    "NvidiaGPUAcceleratorManager": "ray._private.accelerators.nvidia_gpu",
    "ENABLE_RAY_CLUSTER": "ray._private.ray_constants",
    "available_resources_per_node": "ray._private.state",
    "canonicalize_bootstrap_address": "ray._private.services",
    "find_gcs_addresses": "ray._private.services",
    "ensure_token_if_auth_enabled": "ray._private.authentication.authentication_token_setup",
    "AuthenticationTokenLoader": "ray._raylet",
    "Config": "ray._raylet",
    "GcsClient": "ray._raylet",
}


def ray_version() -> tuple[int, ...]:
    import ray

    return tuple(map(int, ray.__version__.split(".")[:2]))


def check_ray() -> None:
    """Refuses a Ray that lacks a private part, or the public ones that a driver needs."""
    if ray_version() < OLDEST:
        _refuse(["label selectors in ScalingConfig"])
    check_parts()


@functools.cache
def check_parts() -> None:
    """Refuses a Ray that lacks private parts, and names them all at once."""
    lacking = [f"{module}.{name}" for name, module in _PARTS.items() if not _has(module, name)]
    if lacking:
        _refuse(lacking)


def _refuse(lacking: list[str]) -> None:
    import ray

    versions = "'ray[tune,train]>={}.{},<{}.{}'".format(*OLDEST, *FIRST_UNTESTED)
    raise UsageError(
        f"Ray {ray.__version__} lacks what hetero needs: {', '.join(lacking)}. "
        f"Install a version that it is tested with, on every machine: pip install {versions}"
    )


def start_node(head: bool, **parameters: Any) -> Any:
    """Starts the processes of one Ray node, without a dashboard. Gives Ray's `Node`."""

    class QuietNode(_part("Node")):  # type: ignore[misc]
        def start_api_server(self, **_: Any) -> None:
            """Even with the dashboard and usage statistics off, this process asks the cloud
            providers' metadata addresses where it runs, and takes seconds to start."""

    manager = _part("NvidiaGPUAcceleratorManager")
    ask = manager.get_current_node_accelerator_type

    def model_of_card_0() -> str | None:
        """Ray fails where that card is lost. hetero labels the node itself."""
        with contextlib.suppress(Exception):
            return ask()
        return None

    manager.get_current_node_accelerator_type = staticmethod(model_of_card_0)
    return QuietNode(_part("RayParams")(**parameters), head=head, shutdown_at_exit=False)


def node_is_alive(node: Any) -> bool:
    return node.all_processes["raylet"][0].process.poll() is None


def drain(node: Any) -> None:
    """Has a node leave in order, and waits until its raylet has told the head."""
    raylet = node.all_processes["raylet"][0].process
    # Its agents would report its end as a crash.
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(raylet.pid).children():
            if any(word.endswith("dashboard/agent.py") for word in child.cmdline()):
                child.suspend()
    node.get_gcs_client().drain_nodes([bytes.fromhex(node.node_id)], timeout=2)
    with contextlib.suppress(subprocess.TimeoutExpired):
        raylet.wait(2)


def unclaimed() -> dict[str, dict[str, float]]:
    """What no job holds on each node, as Ray last heard."""
    return dict(_part("available_resources_per_node")())


def has_local_node() -> bool:
    return bool(_part("find_gcs_addresses")())


def local_address() -> str:
    """The address of this machine's cluster. Raises OSError or ValueError if it is in none."""
    return str(_part("canonicalize_bootstrap_address")("auto"))


def set_routable(routable: bool) -> bool:
    """Sets whether Ray finds its address by routing toward a public one. Gives the old setting."""
    before = bool(_part("ENABLE_RAY_CLUSTER"))
    vars(importlib.import_module(_PARTS["ENABLE_RAY_CLUSTER"]))["ENABLE_RAY_CLUSTER"] = routable
    return before


def reload_token() -> None:
    """Has Ray read the mode of authentication and the token again. It would keep the first."""
    _part("Config").initialize("")
    _part("AuthenticationTokenLoader").instance().reset_cache()


def require_token() -> None:
    """Raises Ray's `AuthenticationError` if one is needed, and this machine has none."""
    _part("ensure_token_if_auth_enabled")(create_token_if_missing=False)


def cluster_metadata(address: str) -> bytes | None:
    client = _part("GcsClient")(address)
    metadata: bytes | None = client.internal_kv_get(b"CLUSTER_METADATA", b"cluster")
    return metadata


def _part(name: str) -> Any:
    check_parts()
    return getattr(importlib.import_module(_PARTS[name]), name)


def _has(module: str, name: str) -> bool:
    try:
        return hasattr(importlib.import_module(module), name)
    except ImportError:
        return False
