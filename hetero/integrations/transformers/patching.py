"""Sets an object's attributes for a while."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def attributes_set(owner: object, **values: object) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            own.pop(name, None)
        own.update(before)
