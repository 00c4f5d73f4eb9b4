"""Two DDP ranks for test_gradients.py. Only rank 0 asks for per-sample gradients."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch._dynamo
import torch.distributed as dist
from torch.nn.functional import cross_entropy

from hetero.integrations.gradients import per_sample_gradients


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=60), 2, rank)
    # DDP is freed before its group. Freed last, it would join gloo's threads while it holds the
    # GIL, which one of them may be waiting for.
    torch.save(gradients_seen(rank, folder), folder / f"rank{rank}.pt")
    dist.destroy_process_group()


def gradients_seen(rank, folder):
    model, x, y = torch.load(folder / "job.pt", weights_only=False)
    replica = torch.nn.parallel.DistributedDataParallel(model)
    x, y = x.chunk(2)[rank], y.chunk(2)[rank]
    seen = {"per_sample": [], "averaged": []}
    # Twice, because DDP notices a disturbed backward pass only in the next forward pass.
    for _ in range(2):
        replica.zero_grad()
        loss = cross_entropy(replica(x), y)
        if rank == 0:
            seen["per_sample"].append(per_sample_gradients(replica, cross_entropy, x, y))
        loss.backward()
        if rank == 0:
            per_sample_gradients(replica, cross_entropy, x, y, wrt="inputs")
        seen["averaged"].append({name: p.grad.clone() for name, p in replica.named_parameters()})
    return seen


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run_rank, (Path(sys.argv[1]),), 2, start_method="fork")
