"""Where a prior says to look. A hint is a score for each point, lower where more is expected.

The process learns how much each is worth, so no earlier value enters a search's ranks or results.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from hetero.config.space.dimensions import Point, Wanted
from hetero.config.space.priors import Prior, Source
from hetero.record.statuses import Status
from hetero.search.budgets import doubling_rungs
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Array, Encoding, as_number, corners
from hetero.search.freeze_thaw.model import MOST_SCORES, REFIT_SCORES, sample_of
from hetero.search.freeze_thaw.process import MEMORY, Posterior, fit

Hint = Callable[[Sequence[Point]], Array]
# In scores: the deviation of the hint that the config's own values give.
DEFAULTS_SPREAD = 0.7


def hints_of(prior: Prior, encoding: Encoding, candidates: Sequence[Point]) -> list[Hint]:
    """Those that tell the candidates apart, each with a mean of 0 over them."""
    found: list[tuple[Hint | None, float | None]] = [
        (_near_defaults(prior.defaults, encoding), DEFAULTS_SPREAD),
        *((_as_in(source, encoding), None) for source in prior.sources),
    ]
    centred = (_centred(hint, candidates, spread) for hint, spread in found if hint)
    return [hint for hint in centred if hint]


def _centred(hint: Hint, candidates: Sequence[Point], spread: float | None) -> Hint | None:
    values = hint(candidates)
    mean, deviation = values.mean(), values.std()
    if deviation < 1e-6:
        return None
    scale = spread / deviation if spread else 1
    return lambda points: (hint(points) - mean) * scale


def _near_defaults(defaults: Wanted, encoding: Encoding) -> Hint:
    centre = encoding.nearest_row(defaults)
    return lambda points: numpy.sqrt(numpy.nansum((encoding.rows(points) - centre) ** 2, axis=1))


def _as_in(source: Source, encoding: Encoding) -> Hint | None:
    """What the earlier search's own process expects, from the keys that both have."""
    params = [trial.params for trial in source.trials]
    scales = {key: _scale([own[key] for own in params if key in own]) for key in encoding.names}
    shared = {key: scale for key, scale in scales.items() if scale}
    if not shared:
        return None

    def rows(values: Sequence[Wanted]) -> Array:
        return numpy.hstack([scale([own.get(k) for own in values]) for k, scale in shared.items()])

    widths = [scale([None]).shape[1] for scale in shared.values()]
    owners = numpy.repeat(numpy.arange(len(widths)), widths)
    curves = _curves_of(source, rows(params))
    if curves.compared < 2:
        return None
    found = fit(sample_of(curves, curves.scores(MEMORY), owners, REFIT_SCORES), len(widths))
    scores = curves.scores(found.memory)
    posterior = Posterior(sample_of(curves, scores, owners, MOST_SCORES), found)
    return lambda points: posterior.of_new(rows([encoding.values(point) for point in points]))[0]


def _scale(earlier: list[Any]) -> Callable[[list[Any]], Array] | None:
    """Encodes a key's values as the earlier search had them: numbers by rank, and names apart."""
    names = list(dict.fromkeys(map(str, earlier)))
    if len(names) < 2:
        return None
    if all(as_number(value) is not None for value in earlier):
        known = numpy.unique(numpy.array(earlier, dtype=float))

        def by_rank(values: list[Any]) -> Array:
            numbers = numpy.array([as_number(value) for value in values], dtype=float)
            ranks = numpy.interp(numbers, known, numpy.linspace(0, 1, len(known)))
            return numpy.nan_to_num(ranks, nan=0.5)[:, None]

        return by_rank
    table = dict(zip(names, corners(len(names)), strict=True))
    absent = [0.0] * len(table[names[0]])
    return lambda values: numpy.array([table.get(str(value), absent) for value in values])


def _curves_of(source: Source, rows: Array) -> Curves:
    curves = Curves()
    curves.set_rungs(doubling_rungs(max(1, *(trial.length for trial in source.trials))))
    for number, (trial, row) in enumerate(zip(source.trials, rows, strict=True)):
        curves.add(number, row)
        for step, loss in trial.losses:
            curves.report(number, step, loss, trial.length, source.by_best)
        has_value = trial.status == Status.COMPLETED and trial.losses
        curves.end(number, trial.status, trial.losses[-1][1] if has_value else None)
    return curves
