"""What is learnt from the training set before any training: scales, categories and classes.

Weights mean nothing without those. So a checkpoint has them, and a run that tests it on other data
takes them from there.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from hetero.training.errors import ExperimentError

T = TypeVar("T")
# By name: the values in the order in which they were learnt. They are of JSON's kinds.
Encoding = dict[str, list[Any]]

_open: ContextVar[tuple[Encoding, Encoding | None]] = ContextVar("encoding")


@contextmanager
def recording(given: Encoding | None) -> Iterator[Encoding]:
    """Collects all that is `learnt` inside. With an encoding `given`, nothing is learnt anew."""
    encoding: Encoding = {}
    token = _open.set((encoding, given))
    try:
        yield encoding
    finally:
        _open.reset(token)


def learnt(name: str, learn: Callable[[], T]) -> T:
    encoding, given = _open.get(({}, None))
    values = encoding.setdefault(name, [])
    if given is not None and len(values) >= len(given.get(name, ())):
        raise ExperimentError(
            f"The checkpoint lacks the {name} of its training set, so it can't be tested on this "
            "data. It is of another kind of data, or from a release that didn't keep them. Leave "
            "out --from-checkpoint, to train anew."
        )
    value: T = learn() if given is None else given[name][len(values)]
    values.append(value)
    return value
