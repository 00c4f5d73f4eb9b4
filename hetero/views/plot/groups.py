"""The runs of each panel and colour, and their names."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hetero.errors import UsageError
from hetero.views.plot.options import Across, PlotOptions
from hetero.views.runs.selection import Selection, select
from hetero.views.runs.sweeps import INACTIVE, Labels, Run, Sweeps
from hetero.views.wording.labels import Names
from hetero.views.wording.naming import names_a_data_set, names_a_seed

_MOST_COLORS = 16
_MOST_PANELS = 36
_NO_NAMES = ("true", "false", "null", "none", "None", INACTIVE)


class Place(NamedTuple):
    panel: Labels
    color: Labels


class Groups:
    def __init__(self, sweeps: Sweeps, options: PlotOptions, x: Across, y: str) -> None:
        self.sweeps = sweeps
        self._how = options.select
        x_keys = [x.name] * x.is_key
        self.color_keys, self.facet_keys = _keys(sweeps, options, x_keys)
        color_of, self.colors = sweeps.arrange(self.color_keys)
        panel_of, self.panels = sweeps.arrange(self.facet_keys)
        _check_count("--color", self.color_keys, len(self.colors), _MOST_COLORS)
        _check_count("--facet", self.facet_keys, len(self.panels), _MOST_PANELS)
        members = defaultdict[Place, list[Run]](list)
        for run in sweeps.runs:
            members[Place(panel_of[run], color_of[run])].append(run)
        places = (Place(panel, color) for panel in self.panels for color in self.colors)
        self.members = {place: members[place] for place in places if place in members}
        values = {
            key: [label for (label,) in sweeps.arrange([key])[1]]
            for key in (*self.color_keys, *self.facet_keys, *x_keys)
        }
        if x.is_key and len(values[x.name]) > _MOST_PANELS:
            values[x.name] = []
        self.names = Names(options.labels, values, [y, x.name, *sweeps.objectives])

    def select(self, members: Sequence[Run]) -> Selection:
        selection = select(self.sweeps, members, self._how)
        for key in filter(names_a_data_set, selection.chosen_over):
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
        return ", ".join(map(self.value_name, self.facet_keys, panel))

    def place_name(self, place: Place) -> str:
        """Empty if the figure has one panel and one colour."""
        keys = [*self.color_keys, *self.facet_keys]
        labels = [*place.color, *place.panel]
        return ", ".join(map(self.value_name, keys, labels))

    def value_name(self, key: str, label: str) -> str:
        """A name stands alone. A number or a truth value needs its key."""
        new = self.names.of_value(key, label)
        is_name = label.lstrip("./_")[:1].isalpha() and label not in _NO_NAMES
        return new if new != label or is_name else f"{self.names.of(key)} = {new}"


def _keys(sweeps: Sweeps, options: PlotOptions, x_keys: list[str]) -> tuple[list[str], list[str]]:
    """With neither option, the searches of `for_each` are kept apart, and data sets get panels."""
    colors = [sweeps.key("--color", key) for key in options.color]
    facets = [sweeps.key("--facet", key) for key in options.facet]
    keys = [*x_keys, *colors, *facets]
    for index, key in enumerate(keys):
        if key in keys[:index]:
            raise UsageError(f"'{key}' is named twice. Give it once, in --x, --color or --facet.")
    if colors or facets:
        return colors, facets
    for key in dict.fromkeys(key for history in sweeps.histories for key in history.search_keys):
        if key not in x_keys and not names_a_seed(key):
            (facets if names_a_data_set(key) else colors).append(key)
    return colors, facets


def _check_count(option: str, keys: Sequence[str], found: int, most: int) -> None:
    if found > most:
        raise UsageError(
            f"{option} {' '.join(keys)} has {found} values, but a reader can tell {most} apart "
            f"at most. Give {option} a key with fewer, and put this one on the axis with --x."
        )
