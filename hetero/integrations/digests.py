"""Short summaries of values, by which a change shows without a copy to compare with."""

import enum
import pickle
import random
import zlib
from collections import UserDict, deque
from collections.abc import Callable
from typing import Any

import numpy
import torch
from omegaconf import Container
from torch.utils.data import Dataset
from torch.utils.hooks import RemovableHandle

SCALARS = (type(None), int, float, str, bytes, enum.Enum, numpy.generic)
GENERATORS = (torch.Generator, random.Random, numpy.random.Generator, numpy.random.RandomState)

# How many elements are looked at: of a tensor, and of a collection at each depth.
_ELEMENTS = 4096
_ITEMS = (1024, 8, 8, 4, 4)


def digest(value: Any, name_of: Callable[[object], object] | None = None, depth: int = 0) -> object:
    """Plain data that differs for values that differ, as far as a sample shows.

    Without `name_of` it is the same in any process, and an object that it can't look into counts by
    its class. With it, such an object counts by its identity, and one that has a name by that.
    """
    if isinstance(value, SCALARS):
        return repr(value)
    name = name_of(value) if name_of else None
    if name is not None or depth == len(_ITEMS):
        return name
    if isinstance(value, torch.Tensor):
        return tensor_digest(value)
    if isinstance(value, numpy.ndarray):
        return value.shape, repr(value.flat[:: _stride(value.size, _ELEMENTS)].tolist())
    if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
        state = generator_state(value)
        return tensor_digest(state) if torch.is_tensor(state) else zlib.crc32(pickle.dumps(state))
    if isinstance(value, RemovableHandle):
        return value.id in (value.hooks_dict_ref() or ())
    if isinstance(value, Container):
        return repr(value)  # to read a config's values would resolve them
    if has_state_dict(value):
        value = value.state_dict()
    if isinstance(value, dict | UserDict):
        value = list(value.values())
    if isinstance(value, list | tuple | deque | set | frozenset):
        items = value if isinstance(value, list) else list(value)
        sample = items[:: -_stride(len(items), _ITEMS[depth])]
        return len(items), [digest(item, name_of, depth + 1) for item in sample]
    return id(value) if name_of else type(value).__name__


def tensor_digest(tensor: torch.Tensor) -> int | None:
    """The same on any device. None if its numbers can't be read, as when it is offloaded."""
    try:
        sample = tensor.detach().reshape(-1)[:: _stride(tensor.numel(), _ELEMENTS)].cpu()
        if sample.is_complex():
            sample = torch.view_as_real(sample.resolve_conj())
        return zlib.crc32(sample.double().numpy().tobytes())
    except (RuntimeError, TypeError, ValueError):
        return None


def _stride(size: int, wanted: int) -> int:
    # Odd, or it would meet the same column of each row.
    return size // wanted | 1


def has_state_dict(value: object) -> bool:
    """A data set's is left alone, since to load it makes the next pass begin part-way."""
    methods = (hasattr(type(value), name) for name in ("state_dict", "load_state_dict"))
    return all(methods) and not isinstance(value, Dataset)


def generator_state(generator: Any) -> Any:
    if isinstance(generator, numpy.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, numpy.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
