"""Runs the jobs of test_parallel.py, forking the ranks so that torch is imported only once."""

import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path

import torch._dynamo
from omegaconf import OmegaConf

import hetero
from hetero.training import train


def run_rank(job, rank, port):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    folder, step = Path(job["folder"]), job["step"]
    checkpoint = Path(job["checkpoint"]) if step else None
    context = hetero.Context(rank=rank, world_size=job["workers"], checkpoint=checkpoint, step=step)
    reports = []

    def report(metrics, *, save=None, total=None, final=False):
        reports.append(metrics)
        if rank == 0 and not final:
            target = folder / str(step + len(reports))
            target.mkdir()
            save(target)
            if job["stop"]:
                raise hetero.Stopped

    hetero.get_context, hetero.report = lambda: context, report
    try:
        train(OmegaConf.create(job["cfg"]))
    except hetero.Stopped:
        pass
    except RuntimeError:
        if rank == 0 or not job["stop"]:
            raise
    outcome = {"reports": reports, "group_left": torch.distributed.is_initialized()}
    (folder / f"rank{rank}.json").write_text(json.dumps(outcome))


def run_job(job):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=run_rank, args=(job, rank, port), daemon=True)
        for rank in range(job["workers"])
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
        if process.exitcode != 0:
            sys.exit(f"A rank of {job['folder']} ended with {process.exitcode}.")


if __name__ == "__main__":
    for job in json.load(sys.stdin):
        run_job(job)
