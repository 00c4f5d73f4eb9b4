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
    try:
        facts["can_use_cuda"] = torch.ones(2, device="cuda").sum().item() == 2
    except (RuntimeError, AssertionError):  # the latter from a torch that is built without CUDA
        facts["can_use_cuda"] = False
    facts["cards"] = torch.cuda.device_count()
    (context.folder / f"rank{context.rank}.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
