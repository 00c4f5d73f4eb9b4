"""The doctor's trial: fits a line where its context says, and notes what it has seen."""

import json
import os
import time
from pathlib import Path
from typing import Any

import hydra
import torch
import torch.distributed as dist

import hetero
from hetero.cards.cuda import peak_memory

_MEET_SECONDS = 60


@hydra.main(version_base="1.3")
def main(cfg: Any) -> None:
    context = hetero.get_context()
    device = torch.device(context.device)
    in_group = context.world_size > 1
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if in_group:
        dist.init_process_group(context.backend)
    weight = torch.zeros(4, 1, device=device)
    if context.checkpoint:
        weight = torch.load(context.checkpoint / "weight.pt", map_location=device)
    inputs = torch.linspace(-1, 1, 32, device=device).reshape(8, 4)
    own = inputs[context.rank :: context.world_size]
    _meet(context.folder, cfg.meet)
    for _ in range(context.step, cfg.steps):
        gradient = own.T @ (own @ weight - own.sum(dim=1, keepdim=True)) / len(inputs)
        if in_group:
            dist.all_reduce(gradient)
        weight.sub_(0.3 * gradient)
        hetero.report({}, save=lambda folder: torch.save(weight, folder / "weight.pt"))
    facts = {
        "weight": weight.flatten().tolist(),
        "device": weight.device.type,
        "cards": torch.cuda.device_count(),
        "backend": dist.get_backend() if in_group else None,
        "memory": peak_memory(ask_driver=True),
    }
    (context.folder / f"rank{context.rank}.json").write_text(json.dumps(facts))
    if in_group:
        dist.destroy_process_group()


def _meet(folder: Path, trials: int) -> None:
    """Waits until so many trials hold their tensors at the same time."""
    if trials <= 1:
        return
    (folder.parent / f"here-{os.getpid()}").touch()
    deadline = time.monotonic() + _MEET_SECONDS
    while len(list(folder.parent.glob("here-*"))) < trials:
        if time.monotonic() > deadline:
            raise TimeoutError("the other trial never came")
        time.sleep(0.02)


if __name__ == "__main__":
    main()
