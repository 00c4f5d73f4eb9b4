"""`warm_start`: what is taken from earlier sweeps, and which part of it each search gets."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hetero.config.settings import Settings
from hetero.config.space.composing import ABSENT
from hetero.config.space.dimensions import Space, Wanted, params_of, plain
from hetero.config.space.priors import EarlierSweep, Source, takes_priors
from hetero.errors import UsageError
from hetero.record.journal import Tail
from hetero.record.manifest import read_manifest
from hetero.record.masking import EventMasker
from hetero.record.overrides import among, bare
from hetero.record.ranking import Ranking
from hetero.record.state import SweepState
from hetero.record.trial import TrialState

POINTS_PER_FOLDER = 3
# Of one search. A model is fitted to each.
MOST_SOURCES = 16


class BestPoint(NamedTuple):
    """One of the best points of an earlier search."""

    params: Wanted
    # As `name_of` gives it.
    folder: str = ""


class _Summary(NamedTuple):
    """A source, with the values that all its trials share and the keys in which they differ."""

    source: Source
    shared: Wanted
    varied: set[str]


@dataclass(frozen=True)
class WarmStart:
    """What the sweeps in `warm_start` had found when this one was first launched."""

    # The best of each earlier search comes first, then the second best of each, and so on.
    points: Sequence[BestPoint] = ()
    # Only for a sweep that takes priors.
    sources: Sequence[Source] = ()

    def points_for(self, space: Space) -> list[BestPoint]:
        """Those of the earlier searches that are nearest in `for_each`."""
        nearest = _nearest(_pinned(space), [point.params for point in self.points])
        return [self.points[index] for index in nearest]

    def sources_for(self, space: Space) -> tuple[Source, ...]:
        """The same, of the earlier searches that have varied a key which this one chooses."""
        keys = {bare(key) for dimension in space.dimensions for key in dimension.keys}
        telling = [summary for summary in self._summaries if summary.varied & keys]
        by_folder = defaultdict[str, list[Source]](list)
        for index in _nearest(_pinned(space), [summary.shared for summary in telling]):
            source = telling[index].source
            by_folder[source.name].append(source)
        in_turn = itertools.chain(*itertools.zip_longest(*by_folder.values()))
        return tuple(itertools.islice(filter(None, in_turn), MOST_SOURCES))

    @cached_property
    def _summaries(self) -> list[_Summary]:
        summaries = []
        for source in self.sources:
            points = [trial.params for trial in source.trials]
            keys = {key for point in points for key in point}
            varied = {key for key in keys if len({repr(p[key]) for p in points if key in p}) > 1}
            shared = {key: value for key, value in points[0].items() if key not in varied}
            summaries.append(_Summary(source, shared, varied))
        return summaries


def _pinned(space: Space) -> Wanted:
    return plain(params_of(space, space.pinned))


def _nearest(pinned: Wanted, points: Sequence[Wanted]) -> list[int]:
    """The places of the points that differ from those values in the fewest keys."""
    distances = [
        sum(key in point and not among(point[key], [own]) for key, own in pinned.items())
        for point in points
    ]
    least = min(distances, default=0)
    return [index for index, distance in enumerate(distances) if distance == least]


def name_of(folder: str) -> str:
    """What a caption calls an earlier sweep. Its path may be private."""
    return os.path.basename(os.path.abspath(os.path.expanduser(folder)))


def read_warm_start(settings: Settings, fixed: Callable[[str], Any]) -> WarmStart:
    """Reads the earlier sweeps. `fixed` gives a key's value in all of today's trials, or `ABSENT`.

    Their searches are split by this sweep's `for_each`, so that each new search finds its own.
    """
    ranked: list[tuple[int, BestPoint]] = []
    sources = []
    for given in settings.warm_start:
        folder = Path(given).expanduser()
        name = name_of(given)
        earlier = _read(folder)
        earlier.aim_at(settings.objective)
        members = defaultdict[tuple[int, str], list[TrialState]](list)
        for trial in _most_alike(earlier.state, fixed):
            params = plain(trial.params)
            combination = repr([params.get(key) for key in settings.for_each])
            members[trial.search, combination].append(trial)
        before = len(ranked)
        for trials in members.values():
            best = Ranking(earlier.state, trials).most_promising[:POINTS_PER_FOLDER]
            ranked += enumerate(BestPoint(plain(trial.params), name) for trial in best)
            if takes_priors(settings):
                sources.append(earlier.source(trials, name))
        if len(ranked) == before:
            raise UsageError(f"hydra.sweeper.warm_start: no trial in {folder} has a value yet.")
    return WarmStart(
        [point for _, point in sorted(ranked, key=lambda found: found[0])],
        [source for source in sources if any(trial.losses for trial in source.trials)],
    )


def _most_alike(state: SweepState, fixed: Callable[[str], Any]) -> list[TrialState]:
    """The trials of the searches whose `for_each` values are nearest to what today's config has."""
    given = {
        number: {bare(key): value for key, value in plain(search["for"]).items()}
        for number, search in enumerate(state.searches)
    }
    today = {key: fixed(key) for key in {key for own in given.values() for key in own}}
    known = {key: value for key, value in today.items() if value is not ABSENT}
    trials = list(state.trials.values())
    return [trials[at] for at in _nearest(known, [given.get(one.search, {}) for one in trials])]


def _read(folder: Path) -> EarlierSweep:
    """With its secrets masked, since what is read here goes into another folder."""
    try:
        read_manifest(folder)
    except UsageError as error:
        raise UsageError(f"hydra.sweeper.warm_start: {error}") from None
    earlier = EarlierSweep()
    masker = EventMasker(folder, earlier.state)
    masker.refresh()
    Tail(folder).feed(earlier.apply, mask=masker.mask)
    return earlier
