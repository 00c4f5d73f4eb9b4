"""`--label OLD=NEW`: the reader's names for keys, values and metrics."""

from collections.abc import Iterable, Mapping, Sequence

from hetero.errors import UsageError, suggestion
from hetero.text import some_of


class Names:
    def __init__(
        self, given: Sequence[str], values: Mapping[str, Iterable[str]], others: Iterable[str]
    ) -> None:
        """OLD is one of the keys, of their `values` or of the `others`, or else KEY=VALUE."""
        pairs = [(key, value) for key, some in values.items() for value in some]
        plain = list(dict.fromkeys([*values, *(value for _, value in pairs), *others]))
        known = [*plain, *(f"{key}={value}" for key, value in pairs)]
        self._new: dict[str, str] = {}
        for text in given:
            old = max((old for old in known if text.startswith(f"{old}=")), key=len, default=None)
            if old is None:
                raise UsageError(
                    f"--label has '{text}', but takes OLD=NEW, where OLD is one of: "
                    f"{some_of(plain, 30)}.{suggestion(text.partition('=')[0], plain)}"
                )
            self._new[old] = text[len(old) + 1 :]

    def of(self, name: str) -> str:
        return self._new.get(name, name)

    def of_value(self, key: str, value: str) -> str:
        return self._new.get(f"{key}={value}", self.of(value))
