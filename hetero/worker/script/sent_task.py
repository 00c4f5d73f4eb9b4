"""A task with no script to run again, as from a notebook: it is pickled, with its `__main__`."""

import contextlib
import io
import pickle
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from hydra.core.singleton import Singleton
from omegaconf import DictConfig

from hetero.errors import UsageError
from hetero.worker.pickling import dump_by_value
from hetero.worker.script import imports

# A definition that nothing is seen to name goes along too, unless it drags so much data with it.
_MOST_UNNAMED_BYTES = 1 << 20
_NAMED = re.compile(rb"__main__\.(\w+)")


def pack(task: Callable[..., object], config: DictConfig) -> bytes:
    """A config's `_target_: __main__.Model` is looked up by name, so `Model` has to be sent."""
    try:
        hydra_state = Singleton.get_state()
        named = set(_NAMED.findall(dump_by_value((hydra_state, config))))
        definitions = {
            name: value
            for name, value in list(vars(sys.modules["__main__"]).items())
            if name.encode() in named or _is_small_definition(value)
        }
        # In one pickle, so that they share their globals as they did here.
        return dump_by_value((task, hydra_state, definitions))
    except Exception as error:
        raise UsageError(
            f"The task function can't be sent to other processes ({error}). Make that object in "
            "the task, or start the sweep from a script that calls its @hydra.main function; then "
            "nothing is pickled."
        ) from None


def unpack(packed: bytes) -> Any:
    """Gives the task, in a process that is otherwise ready for it."""
    main = imports.new_main()
    task, hydra_state, definitions = pickle.loads(packed)
    vars(main).update(definitions)
    Singleton.set_state(hydra_state)
    return task


def _is_small_definition(value: object) -> bool:
    if type(value) is not types.FunctionType and not issubclass(type(value), type):
        return False
    with contextlib.suppress(Exception):
        return value.__module__ == "__main__" and bool(dump_by_value(value, _Bounded()))
    return False


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_UNNAMED_BYTES:
            raise OverflowError
        return super().write(data)
