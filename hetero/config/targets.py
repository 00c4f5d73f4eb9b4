"""Builds a sampler, a scheduler or a tracker that a config names by `_target_`."""

import inspect
from typing import Any

from hydra.utils import get_object

from hetero.errors import UsageError


def build(key: str, target: str, options: dict[str, Any], **defaults: Any) -> Any:
    """`defaults` are passed where the target takes them and `options` doesn't have them."""
    try:
        factory = get_object(target)
        accepted = inspect.signature(factory).parameters
        arguments = {name: value for name, value in defaults.items() if name in accepted}
        for name, value in options.items():
            if not name.startswith("_"):
                arguments[name] = _nested(f"{key}.{name}", value)
        return factory(*_nested(key, options.get("_args_", [])), **arguments)
    except UsageError:
        raise
    except Exception as error:
        missing = isinstance(error, ImportError) and "optuna" in target
        hint = "\nOptuna comes with hetero's extra 'optuna'." if missing else ""
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{key} {target} can't be built: {reason}{hint}") from None


def _nested(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_nested(key, item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return build(key, value["_target_"], value)
    return {name: _nested(f"{key}.{name}", item) for name, item in value.items()}
