"""A colour, a dash pattern and a marker for each value, the same in every panel."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib import colormaps
from matplotlib.colors import to_hex

from hetero.views.runs.sweeps import Labels

# From Paul Tol's schemes for colour-blind readers. The first five also differ in lightness.
_COLORS = ("#004488", "#ddaa33", "#bb5566", "#44aa99", "#000000", "#88ccee", "#882255", "#999933")
# Their numbers have no factor in common with that of the colours, so no two looks are the same.
_DASHES = ((), (4, 1.4), (1, 1.1), (5, 1.2, 1, 1.2), (2.2, 2.2))
_MARKERS = ("o", "s", "^", "D", "v", "P", "<")


class Look(NamedTuple):
    color: str
    dashes: tuple[float, ...]
    marker: str


def looks(values: Sequence[Labels]) -> dict[Labels, Look]:
    """Numbers, which come in rising order, go from dark to light."""
    colors: Sequence[str] = _COLORS
    if len(values) > 3 and all(len(value) == 1 and _is_number(value[0]) for value in values):
        shades = (0.85 * index / (len(values) - 1) for index in range(len(values)))
        colors = [to_hex(colormaps["viridis"](shade)) for shade in shades]
    return {
        value: Look(colors[n % len(colors)], _DASHES[n % len(_DASHES)], _MARKERS[n % len(_MARKERS)])
        for n, value in enumerate(values)
    }


def _is_number(label: str) -> bool:
    try:
        float(label)
    except ValueError:
        return False
    return True
