"""Keeps across a restart which parameters train, and which modules are in training mode.

No framework's checkpoint has them, so what a callback froze or unfroze would be as it was built.
"""

from typing import Any

import torch

from hetero.integrations.restoring import begin_again

# `requires_grad` by a parameter's name, or `training` by a module's.
_Flags = dict[str, bool]


class ModeKeeper:
    """Follows one model. Make it at the same point of each attempt, before anything is restored."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._built = self._flags()

    def state_dict(self) -> dict[str, Any]:
        return {"built": self._built, "reached": self._flags()}

    def restore(self, saved: dict[str, Any]) -> None:
        """Set the flags as they were at the save, but for those that the config has changed."""
        parameters = dict(self._model.named_parameters())
        missing = sorted(saved["reached"]["parameters"].keys() - parameters.keys())
        added = [name for name in missing if name not in saved["built"]["parameters"]]
        if added:
            begin_again(f"The model gains parameters while it trains, such as {added[0]}")
        for name, trains in self._wanted("parameters", saved).items():
            if name in parameters and parameters[name].requires_grad != trains:
                parameters[name].requires_grad = trains
        modes = self._wanted("modules", saved)
        for name, module in self._model.named_modules():
            # `train()` would set the module's children too.
            module.training = modes.get(name, module.training)

    def _wanted(self, kind: str, saved: dict[str, Any]) -> _Flags:
        then = saved["built"][kind]
        now = self._built[kind]
        reached = saved["reached"][kind]
        return {name: flag for name, flag in reached.items() if then.get(name) == now.get(name)}

    def _flags(self) -> dict[str, _Flags]:
        model = self._model
        return {
            "parameters": {name: each.requires_grad for name, each in model.named_parameters()},
            "modules": {name: each.training for name, each in model.named_modules()},
        }
