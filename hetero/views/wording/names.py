"""The names of keys and metrics: what they tell, and the labels that a reader gives them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hetero.errors import UsageError, suggestion
from hetero.text import some_of

_LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "mape", "nll", "perplexity", "ppl", "fid"}
_LOWER |= {"wer", "cer", "regret", "latency", "seconds", "time", "steps"}
_HIGHER = {"accuracy", "acc", "f1", "auc", "auroc", "precision", "recall", "r2", "bleu", "rouge"}
_HIGHER |= {"reward", "return", "iou", "miou", "dice", "map", "psnr", "ssim", "ndcg", "throughput"}
_NO_FRACTION = {"loss", "mse", "rmse", "mae", "nll", "perplexity", "ppl", "seconds", "steps"}
_DATA = {"data", "dataset", "datasets", "datamodule", "task", "benchmark", "corpus", "env", "game"}
_NAME = {"name", "id", "path", "file", "dir", "root", "target", "set"}
# The label of a conditional key where it wasn't active.
INACTIVE = "n/a"
_NO_NAMES = ("true", "false", "null", "none", "None", INACTIVE)


def direction_of(metric: str) -> str | None:
    """`minimize` or `maximize`, if the name says one of them alone."""
    words = set(_words(metric))
    if words & {"neg", "negative", "log"} or bool(words & _LOWER) == bool(words & _HIGHER):
        return None
    return "minimize" if words & _LOWER else "maximize"


def superlative(direction: str) -> str:
    return "highest" if direction == "maximize" else "lowest"


def may_be_a_fraction(metric: str) -> bool:
    return not _NO_FRACTION.intersection(_words(metric))


def names_a_data_set(key: str) -> bool:
    """True of `data`, `env.name` and `train_dataset`, and not of `data.batch_size`."""
    words = _words(key)
    while words and words[-1] in _NAME:
        words.pop()
    return bool(words) and words[-1] in _DATA


def names_a_seed(key: str) -> bool:
    words = _words(key)
    return words[-1:] == ["seed"] or words[-2:] == ["random", "state"]


def names_a_split(key: str) -> bool:
    return names_a_seed(key) or "split" in key or "fold" in key.split(".")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


class Names:
    """The labels that `--label OLD=NEW` gives to keys, values and metrics."""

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

    def standing_alone(self, key: str, label: str) -> str:
        """A value outside its row or axis. A name needs no key; a number or a truth value does."""
        new = self.of_value(key, label)
        is_name = label.lstrip("./_+~")[:1].isalpha() and label not in _NO_NAMES
        return new if new != label or is_name else f"{self.of(key)} = {new}"
