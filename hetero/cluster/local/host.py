"""The process that owns a Ray started by hetero, and the pidfile by which it is found.

It starts the nodes named on its standard input and prints their address. When that input closes,
for whatever reason, it ends every process under it. If it is told to stay, as by `hetero node`, it
does so at a signal instead, or when one of its nodes has died.
"""

import gc
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import psutil

from hetero.cluster import compat
from hetero.node.board import remove_dead_tenants
from hetero.node.machine import state_file
from hetero.own_code import HOST_MODULE
from hetero.record.files import write_whole
from hetero.worker.processes import children

# Sent on its input, before that closes.
STAY = "stay"
STOP = signal.SIGUSR2
_OBJECT_STORE_BYTES = 256 << 20
_ENDINGS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, STOP}
# After a SIGTERM, which may have gone to a sweep too. Its trials have 20 s to save.
_LINGER_SECONDS = 25


@dataclass(frozen=True)
class Pidfile:
    """The note that `hetero node start` leaves, so that later commands find its host process."""

    pid: int
    # Tells the process from a later one with the same id.
    born: float
    address: str
    head: bool

    def write(self) -> None:
        write_whole(state_file("json"), json.dumps(asdict(self)))

    @property
    def process(self) -> psutil.Process | None:
        """The host process, if it still runs."""
        try:
            process = psutil.Process(self.pid)
            same = abs(birth(process) - self.born) < 0.5 and HOST_MODULE in process.cmdline()
        except psutil.Error:
            return None
        return process if same else None


def birth(process: psutil.Process) -> float:
    """When the process began, counted from the boot, since the clock may be set meanwhile."""
    return float(process.create_time() - psutil.boot_time())


def read_pidfile() -> Pidfile | None:
    """That of the node which runs on this machine, if one does."""
    try:
        found = Pidfile(**json.loads(state_file("json").read_text()))
    except (OSError, ValueError, TypeError):
        return None
    return found if found.process else None


def main() -> None:
    # Ray's processes inherit the mask. So a SIGTERM to every process, as SLURM sends it, leaves
    # them up while the driver collects checkpoints.
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)
    children.adopt_orphans()
    gc.disable()  # it would only slow Ray's import
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    request = json.loads(sys.stdin.readline())
    # From the first moment, since a driver may be killed during the seconds that nodes take.
    watcher = threading.Thread(target=_watch_input, args=(request["folder"],), daemon=True)
    watcher.start()
    try:
        nodes = start_nodes(request["nodes"], request["ray_folder"], **request.get("network", {}))
        gc.enable()
        print(nodes[0].gcs_address, file=answer, flush=True)
        watcher.join()
        _stay(nodes)
    except Exception:
        traceback.print_exc()
    finally:
        _end(request["folder"])


def _watch_input(folder: str) -> None:
    if sys.stdin.read() != STAY:
        _end(folder)


def _end(folder: str) -> NoReturn:
    children.end_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    children.end_descendants()  # any that the other thread has started meanwhile
    remove_dead_tenants()
    os._exit(0)


def _stay(nodes: list[Any]) -> None:
    while all(map(compat.node_is_alive, nodes)):
        caught = signal.sigtimedwait({signal.SIGTERM, STOP}, 1)
        if caught and caught.si_signo == signal.SIGTERM:
            signal.sigtimedwait({STOP}, _LINGER_SECONDS)
        if caught:
            break
    # A raylet that ends in order tells the head, which would otherwise wait for its heartbeats.
    for node in reversed(nodes):
        compat.drain(node)


def start_nodes(
    specs: list[dict[str, Any]],
    folder: str,
    ip: str = "127.0.0.1",
    port: int | None = None,
    join: str | None = None,
) -> list[Any]:
    """Starts a Ray node for each spec. The first is the head, unless there is one to `join`."""
    nodes: list[Any] = []
    for spec in specs:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(spec["cards"])
        node = compat.start_node(
            head=not nodes and not join,
            gcs_address=nodes[0].gcs_address if nodes else join,
            gcs_server_port=None if nodes else port,
            node_ip_address=ip,
            temp_dir=folder,
            num_cpus=spec["cpu"],
            num_gpus=len(spec["cards"]),
            memory=spec["memory"],
            labels=spec["labels"],
            resources=spec["resources"],
            object_store_memory=_OBJECT_STORE_BYTES,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=0,
            no_monitor=True,
            include_dashboard=False,
            include_log_monitor=False,
        )
        nodes.append(node)
    return nodes


if __name__ == "__main__":
    main()
