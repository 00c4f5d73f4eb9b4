"""The process that owns a Ray started by hetero. Uses Ray's private `Node`.

It starts the nodes named on its standard input and prints their address. When that input closes,
for whatever reason, it ends every process under it.
"""

import json
import os
import shutil
import signal
import sys
from typing import Any

from hetero.worker import children

_OBJECT_STORE_BYTES = 256 << 20


def main() -> None:
    # Ray's processes inherit the mask. So a SIGTERM to every process, as SLURM sends it, leaves
    # them up while the driver collects checkpoints.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    children.adopt_orphans()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    request = json.loads(sys.stdin.readline())
    try:
        nodes = start_nodes(request["nodes"], request["folder"], "127.0.0.1")
        print(nodes[0].gcs_address, file=answer, flush=True)
        sys.stdin.read()
    finally:
        children.end_descendants()
        shutil.rmtree(request["folder"], ignore_errors=True)


def start_nodes(specs: list[dict[str, Any]], folder: str, ip: str) -> list[Any]:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_: Any) -> None:
            """Even with the dashboard and usage statistics off, this process asks the cloud
            providers' metadata addresses where it runs, and takes seconds to start."""

    nodes: list[Any] = []
    for spec in specs:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(spec["cards"])
        parameters = RayParams(
            gcs_address=nodes[0].gcs_address if nodes else None,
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
            include_log_monitor=False,  # type: ignore[arg-type]
        )
        nodes.append(QuietNode(parameters, head=not nodes, shutdown_at_exit=False))
    return nodes


if __name__ == "__main__":
    main()
