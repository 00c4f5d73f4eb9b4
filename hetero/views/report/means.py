"""The means of repeated points, written once for all views of the page."""

import math
from collections.abc import Mapping, Sequence

from hetero.record.history import History
from hetero.views.wording.notation import decimals, mean_apart

# By metric and the runs' values, rising: what the paper's table has for those runs.
TableMeans = Mapping[tuple[str, tuple[float, ...]], str]


def describe(history: History, metrics: Sequence[str], table: TableMeans) -> dict[int, list[str]]:
    """By each point's first run: its mean and deviation of each metric, or an empty text."""
    points = [point for ranking in history.rankings for point in ranking.points.values()]
    written: dict[int, list[str]] = {point.runs[0].number: [] for point in points}
    for name in metrics:
        samples = [history.scores.sample(point.runs, name) for point in points]
        means = [sample.mean for sample in samples]
        rising = sorted(mean for mean in means if mean is not None)
        for texts, sample, mean in zip(written.values(), samples, means, strict=True):
            text = table.get((name, tuple(sorted(sample.values))), "")
            if mean is not None and not text:
                std = _quick_std(sample.values, mean)
                text = mean_apart(mean, std, decimals(mean, std), rising)
            texts.append(text)
    return written


def _quick_std(values: list[float], mean: float) -> float | None:
    """`Sample.std` but for its last bits. That is exact, which takes seconds in a large sweep."""
    if len(values) < 2:
        return None
    if min(values) == max(values):
        return 0.0
    return math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1)
