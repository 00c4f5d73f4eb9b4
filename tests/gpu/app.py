"""The trial of test_cards.py: trains the ready-made model, and notes where that happened."""

import json

import hydra
import torch
import torch.distributed as dist

import hetero
from hetero.training import train


@hydra.main(version_base="1.3")
def main(cfg):
    context, devices, backends = hetero.get_context(), set(), set()

    def watch(layer, inputs, output):
        devices.add(str(output.device))
        backends.add(dist.get_backend() if dist.is_initialized() else None)

    torch.nn.modules.module.register_module_forward_hook(watch)
    facts = {"val_loss": train(cfg), "devices": list(devices), "backends": list(backends)}
    (context.folder / f"rank{context.rank}.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
