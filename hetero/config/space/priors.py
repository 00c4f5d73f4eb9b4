"""What is known before a search begins: the config's own values, and what earlier sweeps found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hetero.config.space.dimensions import Wanted


@dataclass(frozen=True)
class EarlierTrial:
    """A trial of an earlier sweep, as far as a model needs it."""

    params: Wanted
    status: str
    # The steps of its whole run.
    length: int
    # Steps with their values, turned so that lower is better. A task that only returns has one.
    losses: Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Source:
    """One search of an earlier sweep."""

    trials: Sequence[EarlierTrial]
    # Whether a trial's best value counted there, and not its last.
    by_best: bool


@dataclass(frozen=True)
class Prior:
    """Says where one search looks first."""

    # Of the swept keys that have a value of their own. It may lie outside the space.
    defaults: Wanted = field(default_factory=dict)
    sources: Sequence[Source] = ()
