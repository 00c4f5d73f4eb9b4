"""Makes a checkpoint give the whole model back, and checks that it has.

For a model with adapters the `Trainer` saves those alone, and has PEFT load them. That loses what
else has trained, a base's running statistics and its random parts, and fails for some methods.
"""

from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel, utils

from hetero.integrations.digests import tensor_digest

FILE = "hetero_weights.pt"
_WHOLE = (
    utils.SAFE_WEIGHTS_NAME,
    utils.SAFE_WEIGHTS_INDEX_NAME,
    utils.WEIGHTS_NAME,
    utils.WEIGHTS_INDEX_NAME,
)
# So much of a frozen base is saved too, from its end, where a new head or pooler lies.
_FROZEN_BYTES = 16 << 20


class WeightKeeper:
    """Follows an unsharded model. Make it when training begins, before anything is restored."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._at_start = self._digests()

    def add_to(self, folder: Path) -> None:
        """Write what the `Trainer`'s files in `folder` lack, and a digest of every tensor."""
        tensors = self._tensors()
        digests = self._digests()
        persistent = self._trainer.model.state_dict().keys()
        kept = {name for name in tensors if digests[name] != self._at_start.get(name)}
        if _has_whole_model(folder):
            kept -= persistent
        else:
            kept |= self._trained(tensors)
            kept |= _last_that_fit({n: tensors[n] for n in tensors if n in persistent}, kept)
        saved = {
            "tensors": {name: tensors[name].detach().cpu() for name in kept},
            "digests": {name: digests[name] for name in digests if name in persistent},
        }
        torch.save(saved, folder / FILE)

    def load(self, folder: Path) -> str | None:
        """Give the model the weights in `folder`. Returns the name of one that differs still."""
        trainer = self._trainer
        if _has_whole_model(folder) or not (folder / FILE).exists():
            type(trainer)._load_from_checkpoint(trainer, str(folder))
        if not (folder / FILE).exists():
            return None
        saved = torch.load(folder / FILE, weights_only=True)
        tensors = self._tensors()
        for name in tensors.keys() & saved["tensors"].keys():
            if tensors[name].shape == saved["tensors"][name].shape:
                tensors[name].data.copy_(saved["tensors"][name])
        model = trainer.model
        is_pretrained = isinstance(model, PreTrainedModel) and _has_whole_model(folder)
        if is_pretrained and self._differing(saved["digests"]):
            # Some models are saved under other names, which only `from_pretrained` translates.
            loaded = type(model).from_pretrained(folder, config=model.config, dtype=model.dtype)
            model.load_state_dict(loaded.state_dict(), strict=False)
        return self._differing(saved["digests"])

    def share(self) -> None:
        """Give every rank the weights of rank 0."""
        if self._trainer.args.world_size > 1:
            for tensor in self._tensors().values():
                whole = tensor.data.contiguous()
                torch.distributed.broadcast(whole, src=0)
                tensor.data.copy_(whole)

    def _tensors(self) -> dict[str, torch.Tensor]:
        model = self._trainer.model
        return dict([*model.named_parameters(), *model.named_buffers()])

    def _digests(self) -> dict[str, int | None]:
        return {name: tensor_digest(tensor) for name, tensor in self._tensors().items()}

    def _differing(self, saved: dict[str, int | None]) -> str | None:
        now = self._digests()
        return next((name for name in saved if now.get(name) != saved[name]), None)

    def _trained(self, tensors: dict[str, torch.Tensor]) -> set[str]:
        """Those that may have changed where a digest doesn't look."""
        groups = self._trainer.optimizer.param_groups
        optimized = {id(parameter) for group in groups for parameter in group["params"]}
        return {n for n, each in tensors.items() if each.requires_grad or id(each) in optimized}


def _has_whole_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in _WHOLE)


def _last_that_fit(tensors: dict[str, torch.Tensor], kept: set[str]) -> set[str]:
    found = set()
    room = _FROZEN_BYTES
    for name, tensor in reversed(tensors.items()):
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
        if name not in kept and is_plain and tensor.nbytes <= room:
            room -= tensor.nbytes
            found.add(name)
    return found
