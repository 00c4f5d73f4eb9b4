"""The sentences that the captions of all kinds of figure share."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from hetero.errors import UsageError
from hetero.record.scores import Sample
from hetero.text import count
from hetero.views.plot.groups import Groups

_MOST_NAMED = 6


def spread(sizes: Collection[int], part: str, noun: str = "run", plural: str = "runs") -> str:
    """`sizes` are the numbers of runs in each `part`: a line or a mark."""
    least = min(filter(None, sizes))
    most = max(sizes)
    if most == 1:
        return f"each {part} is one {noun}"
    amount = f"{least} to " * (least < most) + count(most, noun, plural)
    return f"mean ± standard deviation ({'band' if part == 'line' else 'bars'}) of {amount}"


def split_by(groups: Groups) -> list[str]:
    named = {"Colours": groups.color_keys, "Panels": groups.facet_keys}
    return [
        f"{part}: {', '.join(map(groups.names.of, keys))}." for part, keys in named.items() if keys
    ]


def left_out(samples: Sequence[tuple[str, Sample]], plural: str = "runs") -> list[str]:
    """Each sample comes after the name of its line or mark."""
    short = [(name, sample) for name, sample in samples if sample.missing]
    if not short:
        return []
    shares = [f"{len(one.values)} of {one.expected}" + where([name]) for name, one in short]
    missing = sum((sample.missing for _, sample in short), Counter[str]())
    return [f"Not all {plural} count: {_some(shares)}. Left out are {tally(missing)}."]


def where(names: Iterable[str]) -> str:
    """With a leading space, or nothing in a figure whose one line has no name."""
    named = list(filter(None, names))
    return f" ({_some(named)})" if named else ""


def tally(missing: Mapping[str, int]) -> str:
    return ", ".join(f"{number} {reason}" for reason, number in Counter(missing).most_common())


def require_values(y: str, samples: Iterable[Sample]) -> None:
    whole = sum(samples, Sample())
    if not whole.values:
        raise UsageError(
            f"There is nothing to draw: only completed runs with a finite {y} count, "
            f"and the figure has {tally(whole.missing) or 'none'}."
        )


def _some(parts: Sequence[str]) -> str:
    """Names have commas of their own."""
    more = len(parts) - _MOST_NAMED
    return "; ".join(parts[:_MOST_NAMED]) + f"; and {more} more" * (more > 0)
