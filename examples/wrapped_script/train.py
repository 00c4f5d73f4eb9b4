"""A DDP script that knows nothing of Hydra: torchrun --nproc-per-node=2 train.py --lr=0.1"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist

import hetero

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=4)
args, context = parser.parse_args(), hetero.get_context()

dist.init_process_group(context.backend)
torch.manual_seed(context.seed)
x = torch.randn(64, 4)[context.rank :: context.world_size].to(context.device)
model = torch.nn.Linear(4, 1).to(context.device)
if context.checkpoint:
    model.load_state_dict(torch.load(context.checkpoint / "model.pt", map_location=context.device))
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), args.lr)


def save(folder: Path) -> None:
    if context.rank == 0:
        torch.save(model.state_dict(), folder / "model.pt")


for _ in range(context.step, args.epochs):
    loss = (parallel(x) - x.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    mean = loss.detach() / context.world_size
    dist.all_reduce(mean)
    hetero.report({"loss": mean}, save=save, total=args.epochs, collective=True)
dist.destroy_process_group()
