"""What the names that people give their keys and metrics tell of them."""

import re

_LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "mape", "nll", "perplexity", "ppl", "fid"}
_LOWER |= {"wer", "cer", "regret", "latency", "seconds", "time", "steps"}
_HIGHER = {"accuracy", "acc", "f1", "auc", "auroc", "precision", "recall", "r2", "bleu", "rouge"}
_HIGHER |= {"reward", "return", "iou", "miou", "dice", "map", "psnr", "ssim", "ndcg", "throughput"}
_NO_FRACTION = {"loss", "mse", "rmse", "mae", "nll", "perplexity", "ppl", "seconds", "steps"}
_DATA = {"data", "dataset", "datasets", "datamodule", "task", "benchmark", "corpus", "env", "game"}
_NAME = {"name", "id", "path", "file", "dir", "root", "target", "set"}


def direction_of(metric: str) -> str | None:
    """`minimize` or `maximize`, if the name says one of them alone."""
    words = set(_words(metric))
    if words & {"neg", "negative", "log"} or bool(words & _LOWER) == bool(words & _HIGHER):
        return None
    return "minimize" if words & _LOWER else "maximize"


def may_be_a_fraction(metric: str) -> bool:
    return not _NO_FRACTION.intersection(_words(metric))


def names_a_data_set(key: str) -> bool:
    """As `data`, `env.name` and `train_dataset` do, and `data.batch_size` doesn't."""
    words = _words(key)
    while words and words[-1] in _NAME:
        words.pop()
    return bool(words) and words[-1] in _DATA


def names_a_seed(key: str) -> bool:
    words = _words(key)
    return words[-1:] == ["seed"] or words[-2:] == ["random", "state"]


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())
