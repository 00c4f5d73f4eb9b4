"""What `dry_run` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hetero.text import count
from hetero.views.wording.notation import duration
from hetero.views.wording.phrases import describe_params


@dataclass(frozen=True)
class Estimate:
    """The sweep's makespan with so many workers a trial."""

    workers: int
    fits: bool
    seconds: float | None
    # The groups whose speed was measured with another number of workers.
    scaled: Sequence[str]


@dataclass(frozen=True)
class PlannedSearch:
    """One search, with the values of `for_each` that it is `given`."""

    given: dict[str, Any]
    n_trials: int
    space: Mapping[str, str]
    # The points that run first.
    first: Sequence[Mapping[str, Any]]
    # Its prior: the config's own values, and by folder the number of earlier trials.
    defaults: Mapping[str, Any]
    earlier: Mapping[str, int]


def estimate_lines(estimates: Sequence[Estimate], steps: float, n_trials: int) -> list[str]:
    lines = [f"Makespan for {count(n_trials, 'trial')} of {steps:.3g} steps, with none moved:"]
    for estimate in estimates:
        figure = "no group holds it"
        if estimate.seconds is not None:
            figure = duration(estimate.seconds)
        elif estimate.fits:
            figure = "none of its groups was measured"
        if estimate.scaled:
            groups = ", ".join(estimate.scaled)
            figure += f", if speed is proportional to workers (not measured on {groups})"
        lines.append(f"  {count(estimate.workers, 'worker')} a trial: {figure}")
    return lines


def _searches(searches: Sequence[PlannedSearch]) -> list[str]:
    """Each with the entries of the `param_space` that not all of them have."""
    lines = [f"{count(len(searches), 'search', 'searches')}:"] if searches[0].given else []
    shared = set(searches[0].space).intersection(*(search.space for search in searches))
    for search in searches:
        own = "".join(f", {k} {domain}" for k, domain in search.space.items() if k not in shared)
        if search.given:
            lines.append(
                f"  {describe_params(search.given)}: {count(search.n_trials, 'trial')}{own}"
            )
        indent = "    " if search.given else ""
        lines += [f"{indent}First: {describe_params(point)}" for point in search.first]
        if search.defaults:
            lines.append(f"{indent}Prior: near the config's {describe_params(search.defaults)}")
        for name, trials in search.earlier.items():
            lines.append(f"{indent}Prior: what {count(trials, 'trial')} of {name} found")
    return lines


def plan_lines(
    heading: str,
    space: Mapping[str, str],
    searches: Sequence[PlannedSearch],
    offers: Sequence[Mapping[str, object]],
) -> list[str]:
    """The whole plan. `offers` has a row for each kind of trial in each of its groups."""
    width = max(map(len, space))
    lines = [heading, "param_space:"]
    lines += [f"  {name:<{width}}  {domain}" for name, domain in space.items()]
    lines += _searches(searches)
    lines.append("Groups:")
    for offer in offers:
        workers = int(str(offer["workers"]))
        at_once = int(str(offer["at_once"]))
        backend = f", over {offer['backend']}" if workers > 1 and at_once else ""
        lines.append(
            f"  {offer['group']}: {count(at_once, 'trial')} at once with "
            f"{count(workers, 'worker')} of {offer['share']}{backend}"
        )
        lines.append(f"    {offer['scaling']}")
        if offer["idle_cards"]:
            lines.append(f"    Warning: {offer['idle_cards']} idle for want of cores.")
    return lines
