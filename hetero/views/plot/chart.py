"""What a figure shows, before anything is drawn: its groups of runs, numbers and caption."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetero.errors import UsageError
from hetero.record.scores import Sample
from hetero.record.trial import VARIANT
from hetero.text import count
from hetero.views.plot.options import PlotOptions, XChoice
from hetero.views.runs.selection import Selection, select
from hetero.views.runs.sweeps import Labels, Run, Sweeps
from hetero.views.wording.names import Names, names_a_data_set, names_a_seed

_MOST_COLORS = 16
_MOST_PANELS = 36

Numbers = NDArray[np.float64]
ChartStyle = Literal["curves", "stairs", "joined marks", "marks", "scatter"]

_MOST_NAMED = 6


class SeriesKey(NamedTuple):
    """The panel and the colour of a series, each as the labels of its keys' values."""

    panel: Labels
    color: Labels


class Groups:
    """Sorts the runs into panels and colours, and names those."""

    def __init__(self, sweeps: Sweeps, options: PlotOptions, x: XChoice, y: str) -> None:
        self.sweeps = sweeps
        self._how = options.select
        x_keys = [x.name] if x.is_key else []
        self.color_keys, self.facet_keys = _keys(sweeps, options, x_keys)
        color_of, self.colors = sweeps.arrange(self.color_keys)
        panel_of, self.panels = sweeps.arrange(self.facet_keys)
        _check_count("--color", self.color_keys, len(self.colors), _MOST_COLORS)
        _check_count("--facet", self.facet_keys, len(self.panels), _MOST_PANELS)
        members = defaultdict[SeriesKey, list[Run]](list)
        for run in sweeps.runs:
            members[SeriesKey(panel_of[run], color_of[run])].append(run)
        places = (SeriesKey(panel, color) for panel in self.panels for color in self.colors)
        self.members = {place: members[place] for place in places if place in members}
        values = {
            key: [label for (label,) in sweeps.arrange([key])[1]]
            for key in (*self.color_keys, *self.facet_keys, *x_keys)
        }
        if x.is_key and len(values[x.name]) > _MOST_PANELS:
            values[x.name] = []
        self.names = Names(options.labels, values, [y, x.name, *sweeps.objectives])

    def select(self, members: Sequence[Run]) -> Selection:
        """The runs among `members` that a line or a mark shows, as `--select` says."""
        selection = select(self.sweeps, members, self._how)
        key = next(filter(names_a_data_set, selection.chosen_over), None)
        if key is not None:
            raise UsageError(
                f"The best point would be chosen among the values of {key}, but results on "
                f"different data sets can't be compared. Add --facet {key}, or --select mean."
            )
        return selection

    def legend_title(self) -> str:
        return ", ".join(map(self.names.of, self.color_keys))

    def color_name(self, color: Labels) -> str:
        return ", ".join(map(self.names.of_value, self.color_keys, color))

    def panel_name(self, panel: Labels) -> str:
        return ", ".join(map(self.names.standing_alone, self.facet_keys, panel))

    def place_name(self, place: SeriesKey) -> str:
        """A series' name in a caption. Empty if the figure has one panel and one colour."""
        keys = [*self.color_keys, *self.facet_keys]
        labels = [*place.color, *place.panel]
        return ", ".join(map(self.names.standing_alone, keys, labels))


def _keys(sweeps: Sweeps, options: PlotOptions, x_keys: list[str]) -> tuple[list[str], list[str]]:
    """The keys of the colours and of the panels.

    With neither option, the searches of `for_each` are kept apart, and data sets get panels.
    """
    colors = [sweeps.key("--color", key) for key in options.color]
    facets = [sweeps.key("--facet", key) for key in options.facet]
    keys = [*x_keys, *colors, *facets]
    for index, key in enumerate(keys):
        if key in keys[:index]:
            raise UsageError(f"'{key}' is named twice. Give it once, in --x, --color or --facet.")
    if colors or facets:
        return colors, facets
    # A line through a winner runs across its variants.
    varied = (one for one in sweeps.histories if one.state.launch.varies)
    is_varied = any(key not in one.search_keys for one in varied for key in x_keys)
    taken = [*x_keys, VARIANT] if is_varied else x_keys
    for key in dict.fromkeys(key for history in sweeps.histories for key in history.search_keys):
        if key not in taken and not names_a_seed(key):
            if names_a_data_set(key):
                facets.append(key)
            else:
                colors.append(key)
    return colors, facets


def _check_count(option: str, keys: Sequence[str], found: int, most: int) -> None:
    if found > most:
        raise UsageError(
            f"{option} {' '.join(keys)} has {found} values, but a reader can tell {most} apart "
            f"at most. Give {option} a key with fewer, and put this one on the axis with --x."
        )


@dataclass(frozen=True)
class Series:
    """The numbers of one colour in one panel. NaN stands for no value."""

    x: Numbers
    mean: Numbers
    std: Numbers
    # The x and y of single runs, where they have no mean since another run lacks a value.
    strays: Sequence[tuple[Numbers, Numbers]] = ()
    # The indices of the marks that are one run of a search whose best points were repeated.
    unrepeated: Sequence[int] = ()

    @property
    def values(self) -> Numbers:
        """All finite heights of its lines and marks."""
        values = np.concatenate([self.mean, *(y for _, y in self.strays)])
        return values[np.isfinite(values)]


@dataclass(frozen=True)
class XAxis:
    """The title, scale and ticks of the horizontal axis."""

    title: str
    log: bool = False
    # Whether it counts, so that only whole numbers get a tick.
    counts: bool = False
    # Labels by their places, if not any round number will do.
    ticks: dict[float, str] = field(default_factory=dict)
    # Whether the ticks are at 0, 1, 2 and so on, and stand for names.
    categories: bool = False


@dataclass(frozen=True)
class Chart:
    """All that a figure and its caption show."""

    style: ChartStyle
    groups: Groups
    x: XAxis
    y_title: str
    series: dict[SeriesKey, Series]
    sentences: list[str]


def mean_and_std(rows: Numbers) -> tuple[Numbers, Numbers]:
    """The mean and the deviation of each column.

    Both are NaN where any row is, so that no run drops out unseen.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        mean = (rows / len(rows)).sum(axis=0)
        std = rows.std(axis=0, ddof=1) if len(rows) > 1 else np.full_like(mean, np.nan)
    return mean, std


def spread(
    sizes: Collection[int], part: Literal["line", "mark"], noun: str = "run", plural: str = "runs"
) -> str:
    """Say what a line or a mark stands for. `sizes` are the numbers of runs in each."""
    least = min(filter(None, sizes))
    most = max(sizes)
    if most == 1:
        return f"each {part} is one {noun}"
    amount = count(most, noun, plural)
    if least < most:
        amount = f"{least} to {amount}"
    drawn_as = "band" if part == "line" else "bars"
    return f"mean ± standard deviation ({drawn_as}) of {amount}"


def split_by(groups: Groups) -> list[str]:
    """The sentences that name the keys of the colours and the panels."""
    named = {"Colours": groups.color_keys, "Panels": groups.facet_keys}
    return [
        f"{part}: {', '.join(map(groups.names.of, keys))}." for part, keys in named.items() if keys
    ]


def left_out(samples: Sequence[tuple[str, Sample]], plural: str = "runs") -> list[str]:
    """The sentence on runs that don't count, if any. Each sample has its line's or mark's name."""
    short = [(name, sample) for name, sample in samples if sample.missing]
    if not short:
        return []
    shares = [f"{len(one.values)} of {one.expected}" + where([name]) for name, one in short]
    missing = sum((sample.missing for _, sample in short), Counter[str]())
    return [f"Not all {plural} count: {_some(shares)}. Left out are {tally(missing)}."]


def where(names: Iterable[str]) -> str:
    """The names in brackets after a space, or nothing in a figure whose one line has no name."""
    named = list(filter(None, names))
    return f" ({_some(named)})" if named else ""


def tally(missing: Mapping[str, int]) -> str:
    return ", ".join(f"{number} {reason}" for reason, number in Counter(missing).most_common())


def require_values(y: str, samples: Iterable[Sample]) -> None:
    """Refuse a figure in which no run has a value."""
    whole = sum(samples, Sample())
    if not whole.values:
        raise UsageError(
            f"There is nothing to draw: only completed runs with a finite {y} count, "
            f"and the figure has {tally(whole.missing) or 'none'}."
        )


def _some(parts: Sequence[str]) -> str:
    """The first few parts, between semicolons, since names have commas of their own."""
    text = "; ".join(parts[:_MOST_NAMED])
    if len(parts) > _MOST_NAMED:
        text += f"; and {len(parts) - _MOST_NAMED} more"
    return text
