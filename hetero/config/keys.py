"""How a key of `hydra.sweeper` is declared: as one field of a `Section`, made with `setting`.

The field has all that hetero knows of the key. Hydra's defaults, the check for unknown keys, a
sweep's identity and the limits of `engine=tuner` all follow from it.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

# Takes a key's full name and what was typed. Gives the value, or None for the key's default.
Reader = Callable[[str, Any], Any]
# In place of a default, for a key that must be given.
REQUIRED = object()


class AtResume(Enum):
    """Whether a key may have another value when a sweep is resumed."""

    # It is part of the sweep's identity.
    SAME = auto()
    # As SAME, but `resume --extend` may change it.
    MAY_GROW = auto()
    # It may, and so may the app's keys and config groups that feed it.
    MAY_DIFFER = auto()
    # It isn't compared.
    IGNORED = auto()


@dataclass(frozen=True)
class TunerCannot:
    """What `engine=tuner` would have to do for a key, as in "time a trial out"."""

    what: str
    # The values that need it. None: all but the default.
    values: tuple[Any, ...] | None = None


@dataclass(frozen=True)
class Key:
    """One key's declaration. `setting` explains its parts."""

    default: Any
    reader: Reader | None
    at_resume: AtResume = AtResume.SAME
    tuner: TunerCannot | None = None

    @property
    def typed_default(self) -> Any:
        """The default as it stands in a config."""
        if isinstance(self.default, type) and issubclass(self.default, Section):
            return self.default.defaults()
        return None if self.default is REQUIRED else self.default

    def read(self, name: str, typed: Any = None) -> Any:
        """The checked value of what was typed, or of the default if that is null."""
        assert self.reader
        value = None if typed is None else self.reader(name, typed)
        return self.reader(name, self.typed_default) if value is None else value

    def tuner_refuses(self, name: str, value: Any) -> bool:
        if self.tuner is None:
            return False
        if self.tuner.values is None:
            return bool(value != self.read(name))
        return value in self.tuner.values


def setting(
    default: Any,
    reader: Reader | None,
    at_resume: AtResume = AtResume.SAME,
    *,
    tuner: TunerCannot | None = None,
) -> Any:
    """Declares a key of a `Section`.

    `default` is a literal, spelled as a user would type it, or the class of a nested section. The
    Hydra plugin takes it from the source text, so it can't be computed or named.
    `reader` has the spellings and the message. It is None for a key that is read elsewhere.
    `at_resume` is for the keys of `Settings`. Those of a nested section follow that section's key.
    """
    return Key(default, reader, at_resume, tuner)


class Section:
    """The base of a dataclass whose `setting` fields are the keys of one mapping in the config.

    A field's default is what its key's default reads as. A `setting` without an annotation is a
    key but no field, and any other field is no key.
    """

    KEYS: ClassVar[dict[str, Key]]

    def __init_subclass__(cls) -> None:
        cls.KEYS = {name: key for name, key in vars(cls).items() if isinstance(key, Key)}
        fields = inspect.get_annotations(cls)
        for name, key in cls.KEYS.items():
            if name in fields and key.default is not REQUIRED:
                setattr(cls, name, key.read(name))
            else:
                delattr(cls, name)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The section as it stands in a config that sets nothing."""
        return {name: key.typed_default for name, key in cls.KEYS.items()}

    @classmethod
    def read_keys(cls, given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """Each key's checked value. Messages name a key with `prefix` before it."""
        return {
            name: key.read(prefix + name, given.get(name))
            for name, key in cls.KEYS.items()
            if key.reader
        }
