"""What `dry_run` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hetero.text import count
from hetero.views.notation import duration


@dataclass(frozen=True)
class Estimate:
    workers: int
    fits: bool
    seconds: float | None
    # The groups whose speed was measured with another number of workers.
    scaled: Sequence[str]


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


def plan_lines(
    heading: str, space: Mapping[str, str], offers: Sequence[Mapping[str, object]]
) -> list[str]:
    """`offers` has a row for each kind of trial in each of its groups."""
    width = max(map(len, space))
    lines = [heading, "param_space:"]
    lines += [f"  {name:<{width}}  {domain}" for name, domain in space.items()]
    lines.append("Groups:")
    for offer in offers:
        workers, at_once = int(str(offer["workers"])), int(str(offer["at_once"]))
        backend = f", over {offer['backend']}" if workers > 1 and at_once else ""
        lines.append(
            f"  {offer['group']}: {count(at_once, 'trial')} at once with "
            f"{count(workers, 'worker')} of {offer['share']}{backend}"
        )
        lines.append(f"    {offer['scaling']}")
        if offer["idle_cards"]:
            lines.append(f"    Warning: {offer['idle_cards']} idle for want of cores.")
    return lines
