"""Keeps a loss from growing with the number of workers.

The Trainer takes a model whose `forward` has `**kwargs` to divide its summed loss by the
`num_items_in_batch` of all workers, and so multiplies that by their number. Many such models, as
BERT's classifiers, return a mean instead. On two workers their `eval_loss` would be twice as high.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from hetero.integrations import generators
from hetero.integrations.transformers.batch import Batch
from hetero.integrations.transformers.patching import attributes_set


class SteadyLoss:
    """Stands in for `compute_loss`. Updates keep the scale that the trial began with."""

    def __init__(self, trainer: Any, batch: Batch) -> None:
        self._trainer = trainer
        self._batch = batch
        own = trainer.compute_loss
        self._own: Callable[..., Any] = own._own if isinstance(own, SteadyLoss) else own
        # For training, and for evaluation.
        self._factors: tuple[float, float] | None = None

    def __call__(self, model: Any, inputs: Any, *given: Any, **named: Any) -> Any:
        items = named.get("num_items_in_batch")
        if items is None:
            return self._own(model, inputs, *given, **named)
        self._factors = self._factors or self._measure(inputs, items)
        factor = self._factors[0 if model.training else 1]
        found = self._own(model, inputs, *given, **named)
        return (found[0] * factor, *found[1:]) if isinstance(found, tuple) else found * factor

    def _measure(self, inputs: Any, items: Any) -> tuple[float, float]:
        """By trying, since a subclass of the Trainer or of the model may compute it in any way."""
        usual = self._try(inputs, items, cards=2)
        if not usual or not math.isclose(
            usual, self._try(inputs, 2 * items, cards=2), rel_tol=1e-3
        ):
            return 1, 1
        devices, (first_devices, first_accumulated) = self._batch.devices, self._batch.first
        if not math.isclose(2 * usual, self._try(inputs, items, cards=4), rel_tol=1e-3):
            devices = first_devices = 1
        # Nor does it divide such a loss by the passes of an update.
        is_divided = self._trainer.loss_is_scaled_for_ga is False
        passes = 1 if is_divided else first_accumulated / self._batch.accumulated
        return passes * first_devices / devices, 1 / devices

    def _try(self, inputs: Any, items: Any, cards: int) -> float:
        """The loss as the Trainer would scale it on so many cards. The run is left as it was."""
        model = self._trainer.model
        drawn = generators.states()
        modes = [(module, module.training) for module in model.modules()]
        try:
            with torch.no_grad(), attributes_set(self._trainer.args, _n_gpu=cards):
                loss = self._own(model.eval(), dict(inputs), num_items_in_batch=items.flatten()[0])
            return float(loss.mean())
        finally:
            generators.restore(drawn)
            for module, training in modes:
                module.training = training
