"""Keeps across a restart what training has changed in the attributes of the script's objects.

A callback's counter or average of weights, a dropout rate that it schedules, and a collator's own
generator are in no framework's checkpoint. What training hasn't changed isn't kept, so that
settings follow the config.
"""

import functools
import inspect
import io
import math
import os
import pickle
import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy
import torch
from torch.utils.data import Dataset, Sampler
from torch.utils.hooks import RemovableHandle

from hetero.integrations.digests import (
    GENERATORS,
    digest,
    generator_state,
    has_state_dict,
    set_generator_state,
)
from hetero.own_code import is_installed, is_own_module

# By an object's path and an attribute's name: how to put it back, and its pickle.
Changes = dict[str, dict[str, tuple[str, bytes]]]

# A longer collection holds data, and its items aren't followed one by one.
_MOST_PARTS = 32
# Their classes count as the script's own.
_FOLLOWED_LIBRARIES = ("peft", "trl")
# Stands in a pickle for the card that a tensor was on. No object has such a path.
_CARD = "<card>"


class CantKeep(Exception):
    """Says which attribute can't be carried across a restart."""


@dataclass
class _Followed:
    """An object, with the values and the digests that its attributes had when training began."""

    owner: Any
    values: dict[str, Any] = field(default_factory=dict)
    digests: dict[str, object] = field(default_factory=dict)


class AttributeKeeper:
    """Follows `roots`, and the data, modules and script's own objects that they hold.

    `select` gives the attributes of an object that count. Of a root that is a dictionary, all items
    do. `others` are objects that are restored in another way: a reference to one is saved as its
    path. The weights of a module are kept only if it is neither a root nor one of the `others`.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        select: Callable[[Any], dict[str, Any]],
        others: Mapping[str, object],
        max_bytes: float = math.inf,
    ) -> None:
        self._roots = roots
        self._select = select
        self._max_bytes = max_bytes
        self.objects = {**others, **roots}
        self._paths = {id(each): path for path, each in self.objects.items() if each is not None}
        # Paths and names of the attributes to save even while they are as they were at first.
        self.kept: set[tuple[str, str]] = set()
        self._followed: dict[str, _Followed] = {}
        for path, root in roots.items():
            self._follow(path, root)
        for followed in self._followed.values():
            followed.digests = {name: self._digest(each) for name, each in followed.values.items()}

    def attributes(self) -> dict[tuple[str, str], Any]:
        """All that count, by path and name."""
        return {
            (path, name): value
            for path in self._followed
            for name, value in self._attributes(path).items()
        }

    def changed(self) -> dict[tuple[str, str], Any]:
        """Those of the `attributes` that aren't as they were at first."""
        found = {}
        for (path, name), value in self.attributes().items():
            # Nothing shows how far an iterator has got.
            is_kept = (path, name) in self.kept or _is_iterator(value)
            if is_kept or self._digest(value) != self._followed[path].digests.get(name, ()):
                found[path, name] = value
        return found

    def changes(self) -> Changes:
        """Plain data for a checkpoint. Raises `CantKeep` if an attribute can't be saved."""
        changes: Changes = {path: {} for path in self._followed}
        room = self._max_bytes
        for (path, name), value in self.changed().items():
            try:
                changes[path][name] = self._dump(path, name, value, room)
            except Exception as error:  # the script's own classes can raise anything
                raise CantKeep(
                    f"{path}.{name} changes while it trains, and can't be saved: {error!s:.200}"
                ) from error
            room -= len(changes[path][name][1])
        return changes

    def restore(
        self,
        changes: Changes,
        skip: Callable[[Any], bool] = lambda _: False,
        came_to_card: bool = False,
    ) -> None:
        """Make the attributes as they were at `changes`, but for the values to `skip`.

        Raises `CantKeep` if one doesn't load. If the trial `came_to_card` from the CPU, so it does
        for new tensors: nothing tells those that follow the model from those that stay on the CPU.
        """
        for path, name in self.changed():
            followed = self._followed[path]
            if path in changes and name not in changes[path] and name in followed.values:
                _namespace(followed.owner, name)[name] = followed.values[name]
        for path in filter(self._followed.__contains__, changes):
            for name, (how, pickled) in changes[path].items():
                followed = self._followed[path]
                unpickler = _Unpickler(io.BytesIO(pickled), self.objects)
                try:
                    value = unpickler.load()
                    if skip(value):
                        continue
                    restored = self._put(followed, name, how, value)
                except Exception as error:  # the script's own classes can raise anything
                    raise CantKeep(f"{path}.{name} can't be restored: {error!r:.200}") from error
                if came_to_card and unpickler.has_tensors and not _is_placed(restored, value):
                    raise CantKeep(
                        f"{path}.{name} has tensors from a run on the CPU, which may or may not "
                        "belong on the card. Make them before training, and change them in place"
                    )
                self.kept.add((path, name))

    def generators(self) -> dict[str, Any]:
        """The random generators that the objects hold, by path."""
        return {
            f"{path}.{name}": value
            for path, followed in self._followed.items()
            for name, value in _namespace(followed.owner).items()
            if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)
        }

    def _follow(self, path: str, owner: object) -> None:
        if not (isinstance(owner, dict) or hasattr(owner, "__dict__")):
            return
        followed = self._followed[path] = _Followed(owner)
        followed.values = self._attributes(path)
        for name, part in _parts(followed.values):
            if id(part) not in self._paths and _is_followed(part):
                self._paths[id(part)] = f"{path}.{name}"
                self.objects[f"{path}.{name}"] = part
                self._follow(f"{path}.{name}", part)

    def _attributes(self, path: str) -> dict[str, Any]:
        owner = self._followed[path].owner
        if isinstance(owner, dict):
            return dict(owner)
        if isinstance(owner, torch.nn.Module) and path not in self._roots:
            return {**self._select(owner), **owner._modules, **owner._parameters, **owner._buffers}
        return self._select(owner)

    def _digest(self, value: object) -> object:
        return digest(value, lambda each: self._paths.get(id(each)))

    def _dump(self, path: str, name: str, value: Any, room: float) -> tuple[str, bytes]:
        how = "value"
        is_same_object = value is self._followed[path].values.get(name)
        if "pid" in str(name) and isinstance(value, int) and value == os.getpid():
            # It says whose generator this is, as in Transformers' collator for masked models.
            how = "pid"
        elif is_same_object and id(value) not in self._paths:
            how = "in place"
            if has_state_dict(value):
                value = value.state_dict()
        file = _LimitedFile(room)
        _Pickler(file, self._paths).dump(value)
        return how, file.getvalue()

    def _put(self, followed: _Followed, name: str, how: str, value: Any) -> object:
        """Set the attribute, and give what it now is.

        What has changed in place is put back in place, since others may refer to it.
        """
        if how == "pid":
            value = os.getpid()
        elif how == "in place" and _fill(followed.values.get(name), value):
            value = followed.values[name]
        _namespace(followed.owner, name)[name] = value
        return value


def _namespace(owner: Any, name: str = "") -> dict[str, Any]:
    """The dictionary that holds an attribute."""
    if isinstance(owner, torch.nn.Module):
        for members in (owner._modules, owner._parameters, owner._buffers):
            if name in members:
                return members
    return owner if isinstance(owner, dict) else vars(owner)


def _parts(attributes: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """The objects that these attributes hold, directly or in a short collection."""
    for name, value in attributes.items():
        yield name, value
        if isinstance(value, list | tuple | dict) and len(value) <= _MOST_PARTS:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}[{key}]", item) for key, item in items)


def _is_followed(value: object) -> bool:
    """Whether to look into an object. Of a library's, only data and transforms bear on training."""
    if isinstance(value, torch.nn.Module | Dataset | Sampler | Namespace | SimpleNamespace):
        return True
    if isinstance(value, type | dict) or inspect.isroutine(value) or has_state_dict(value):
        return False
    is_a_transform = callable(value) and not hasattr(type(value), "__len__")
    is_plain = isinstance(getattr(value, "__dict__", None), dict)
    return is_plain and (is_a_transform or _is_of_the_script(type(value).__module__))


@functools.cache
def _is_of_the_script(module: str) -> bool:
    if module.partition(".")[0] in _FOLLOWED_LIBRARIES:
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module.partition(".")[0] not in sys.stdlib_module_names
    return not (is_installed(file) or is_own_module(module))


def _is_iterator(value: object) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase | Dataset)


def _fill(present: Any, value: Any) -> bool:
    """Give the object that is there the content of `value`. False if it can't take it."""
    if has_state_dict(present):
        present.load_state_dict(value)
    elif type(present) is not type(value):
        return False
    elif isinstance(present, torch.Tensor | numpy.ndarray):
        if (present.shape, present.dtype) != (value.shape, value.dtype):
            return False
        with torch.no_grad():
            present[...] = value
    elif isinstance(present, GENERATORS):
        set_generator_state(present, generator_state(value))
    elif isinstance(present, list | deque):
        present.clear()
        present.extend(value)
    elif isinstance(present, dict | set):
        present.clear()
        present.update(value)
    else:
        return False
    return True


def _is_placed(restored: object, loaded: object) -> bool:
    """Whether an attribute's tensors are on a device that is sure to suit the task."""
    if isinstance(restored, torch.Tensor):
        # A single number on the CPU computes with tensors on any device.
        return restored is not loaded or restored.ndim == 0
    return isinstance(restored, GENERATORS) or (restored is not loaded and has_state_dict(restored))


class _LimitedFile(io.BytesIO):
    def __init__(self, max_bytes: float) -> None:
        super().__init__()
        self._max_bytes = max_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._max_bytes:
            raise OverflowError("it is too large")
        return super().write(data)


class _Pickler(pickle.Pickler):
    """Saves known objects by their path, and tensors so that they load on any card or none."""

    def __init__(self, file: io.BytesIO, paths: Mapping[int, str]) -> None:
        super().__init__(file)
        self._paths = paths

    def persistent_id(self, obj: object) -> str | None:
        if isinstance(obj, torch.device) and obj.type == "cuda":
            return _CARD
        return self._paths.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, RemovableHandle):
            raise pickle.PicklingError("it is a hook that was added or removed")
        if type(obj) is torch.Tensor and not (obj.is_cpu and obj.is_leaf):
            return torch.Tensor.to, (obj.detach().cpu(), obj.device)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, objects: Mapping[str, object]) -> None:
        super().__init__(file)
        self._objects = objects
        self.has_tensors = False

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils":  # it has the functions that rebuild them
            self.has_tensors = True
        return super().find_class(module, name)

    def persistent_load(self, pid: str) -> object:
        if pid == _CARD:
            return torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
        return self._objects[pid]
