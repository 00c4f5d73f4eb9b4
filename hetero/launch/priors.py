"""Gives a launch's searches their priors, and keeps those in the folder for every later launch.

The config's own values are in the `launched` event. What `warm_start` has read is in the manifest,
but for the curves, which have a file of their own.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hetero.config.settings import Settings
from hetero.config.space.defaults import Defaults, default_point
from hetero.config.space.priors import EarlierTrial, Prior, Source, takes_priors
from hetero.config.space.searches import SearchPlan, with_first
from hetero.config.space.study import Study
from hetero.config.space.warm_start import BestPoint, WarmStart, name_of
from hetero.errors import UsageError
from hetero.record.events import Fields
from hetero.record.files import WARM_START, write_whole
from hetero.record.state import SweepState
from hetero.secrets import active_secrets


def has_priors(manifest: Fields | None, settings: Settings) -> bool:
    """A sweep that began without goes on without, as one of format 1 or 2 does."""
    return bool(manifest.get("takes_priors")) if manifest else takes_priors(settings)


def with_priors(study: Study, state: SweepState, is_extension: bool) -> Study:
    """A search keeps the defaults that it was told. An extension may bring those of new keys."""
    settings = study.settings
    told = _told(state)
    defaults = Defaults(study.space, study.composer)
    searches = []
    for search in study.searches:
        before = told.get(_spelled(search.given), {})
        if before or _may_be_guided(search, settings):
            own = before.get("defaults", {})
            if settings.prior == "defaults" and (is_extension or not own):
                own = {**defaults.of(search.space), **own}
            search = replace(search, prior=Prior(own, study.warm.sources_for(search.space)))
            search = with_first(search, default_point(search.space, own))
        searches.append(search)
    return replace(study, searches=tuple(searches))


def describe_priors(study: Study, state: SweepState) -> tuple[Fields, ...]:
    """The `priors` of the `launched` event. What has applied at an earlier launch stays named."""
    settings = study.settings
    told = _told(state)
    described = []
    for search in study.searches:
        folders = [*told.get(_spelled(search.given), {}).get("warm_start", ())]
        folders += [source.name for source in search.prior.sources]
        if _may_be_guided(search, settings):
            for name in search.warm_from:  # formats 1 and 2 don't say whose a point is
                folders += [name] if name else map(name_of, settings.warm_start)
        entry = {"defaults": search.prior.defaults, "warm_start": list(dict.fromkeys(folders))}
        described.append({key: value for key, value in entry.items() if value})
    return tuple(described) if any(described) else ()


def _told(state: SweepState) -> dict[str, Fields]:
    """The priors of the last launch, by their searches' values of `for_each`."""
    pairs = zip(state.searches, state.launch.priors, strict=False)
    return {_spelled(search["for"]): prior for search, prior in pairs}


def _spelled(given: Fields) -> str:
    return json.dumps(given, sort_keys=True, default=str)


def _may_be_guided(search: SearchPlan, settings: Settings) -> bool:
    """Whether it can matter where the search looks first: not if every point runs to its end."""
    size = search.space.size()
    if size == 1 or search.n_points <= len(search.enqueued):
        return False
    has_room = size is not None and search.n_points >= size
    tries_all = has_room and settings.sampler.name in ("grid", "random")
    repeats_all = settings.repeats > 1 and not settings.repeat_top
    prunes = settings.scheduler.name != "fifo" and not repeats_all
    return prunes or not tries_all or settings.time_budget is not None


def keep_priors(folder: Path, study: Study) -> dict[str, Any]:
    """At a first launch: writes the earlier sweeps' curves, and gives the manifest's fields."""
    warm = study.warm
    fields: dict[str, Any] = {}
    if warm.points:
        fields["warm_start"] = [point.params for point in warm.points]
        fields["warm_start_from"] = [point.folder for point in warm.points]
    if takes_priors(study.settings):
        fields["takes_priors"] = True
        if warm.points:
            text = json.dumps({"sources": list(map(asdict, warm.sources))}) + "\n"
            write_whole(folder / WARM_START, text, private=active_secrets().are_in(text))
    return fields


def kept_warm_start(folder: Path, manifest: Fields) -> WarmStart:
    """What `keep_priors` has kept of the earlier sweeps."""
    params = manifest.get("warm_start", ())
    points = list(map(BestPoint, params, manifest.get("warm_start_from", [""] * len(params))))
    if not (points and manifest.get("takes_priors")):
        return WarmStart(points)
    path = folder / WARM_START
    try:
        sources = json.loads(path.read_text(encoding="utf-8-sig"))["sources"]
        return WarmStart(points, list(map(_source, sources)))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} can't be read ({type(error).__name__}: {error}). It held what the search "
            "learns from the sweeps in warm_start. Nothing was changed. Put it back, or copy that "
            "of a new sweep with the same warm_start."
        ) from None


def _source(fields: Fields) -> Source:
    trials = [
        EarlierTrial(one["params"], one["status"], one["length"], list(map(tuple, one["losses"])))
        for one in fields["trials"]
    ]
    return Source(trials, fields["by_best"], fields["name"])
