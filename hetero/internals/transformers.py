"""The private part of Transformers that a trial's processes use without hetero's callback."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


def before_loading_best(trainer: ModuleType, action: Callable[[str], None]) -> None:
    """Has each `Trainer` call `action` with its best checkpoint before it loads that.

    `trainer` is `transformers.trainer`.
    """
    original = getattr(trainer.Trainer, "_load_best_model", None)
    if original is None:
        return

    @functools.wraps(original)
    def load_best_model(self: Any, *arguments: Any, **options: Any) -> Any:
        action(self.state.best_model_checkpoint)
        return original(self, *arguments, **options)

    trainer.Trainer._load_best_model = load_best_model
