"""Wording for what `hetero steer` has changed: for whoever asked, for the log, and for a paper."""

from hetero.record.events import Fields, Steered
from hetero.record.state import SweepState
from hetero.text import all_of, count, printable, some_of

_SWEEPER = "hydra.sweeper."
_NOT_NARROWED = "New points come from the whole space again."


def describe_steering(event: Steered) -> list[str]:
    """What the sweep is like after the change."""
    lines = [f"It has {count(max(event.n_trials or 0, event.after), 'trial')} in all."]
    if any(line.partition("=")[0].endswith("where") for line in event.overrides):
        conditions = all_of(event.steering["where"])
        lines.append(f"New points must meet: {conditions}." if conditions else _NOT_NARROWED)
    if event.withdrawn:
        numbers = some_of(list(map(str, event.withdrawn)), 20)
        lines.append(f"These trials were queued, and are withdrawn: {numbers}.")
    return list(map(printable, [*lines, *event.notes]))


def describe_change(event: Steered) -> str:
    """The overrides as they were typed, but short."""
    parts = [line.lstrip("+").removeprefix(_SWEEPER) for line in event.overrides]
    if event.finishing:
        noun = "trials" if len(event.finishing) > 1 else "trial"
        parts.append(f"finish {noun} {some_of(list(map(str, event.finishing)), 20)}")
    return printable(", ".join(parts))


def steered_notice(state: SweepState, sweep: str = "") -> list[str]:
    """The sentence for captions and appendices. It names nobody, since those may be anonymous."""
    changes = [
        f"after {count(event.after, 'trial')}, {describe_change(event)}"
        for event in state.steerings
    ]
    if not changes:
        return []
    which = f" in {sweep}" if sweep else ""
    return [f"The search{which} was steered while it ran: {'; '.join(changes)}."]


def still_holding(steering: Fields) -> list[str]:
    """For a later launch, whose command doesn't show it."""
    parts = [
        f"{name}={'null' if value is None else format(value, '.10g')}"
        for name, value in steering["numbers"].items()
    ]
    if steering["where"]:
        parts.append(f"new points must meet {all_of(steering['where'])}")
    if steering["enqueue"]:
        parts.append(f"{count(len(steering['enqueue']), 'point')} enqueued")
    return [printable(f"As it was steered: {'; '.join(parts)}.")] if parts else []
