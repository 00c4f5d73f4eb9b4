"""Wording for what `hetero steer` has changed: for whoever asked, for the log, and for a paper."""

from hetero.record.events import Fields, Steered
from hetero.record.state import SweepState
from hetero.text import all_of, count, printable, some_of

_SWEEPER = "hydra.sweeper."
_NUMBERS = ("n_trials", "n_jobs", "time_budget")
_NOT_NARROWED = "New points come from the whole space again."


def describe_steering(event: Steered) -> list[str]:
    """What the sweep is like after the change."""
    lines = [f"It has {count(max(event.n_trials or 0, event.after), 'trial')} in all."]
    if any(_name(line) == "where" for line in event.overrides):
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
    events = state.steerings
    if not events:
        return []
    names = {_name(line) for event in events for line in event.overrides}
    parts = []
    if changed := [name for name in _NUMBERS if name in names]:
        parts.append(f"{' and '.join(changed)} changed")
    parts += _narrowings(state)
    enqueued = {repr(point) for event in events for point in event.steering.get("enqueue", ())}
    if enqueued:
        parts.append(f"{count(len(enqueued), 'point')} enqueued")
    if finished := {number for event in events for number in event.finishing}:
        parts.append(f"{count(len(finished), 'trial')} run to the end by request")
    which = f" in {sweep}" if sweep else ""
    details = f" ({'; '.join(parts)})" if parts else ""
    return [printable(f"The search{which} was steered while it ran{details}.")]


def _narrowings(state: SweepState) -> list[str]:
    """When the conditions came, and whether they have held since."""
    events = state.steerings
    in_force = [event.steering.get("where", ()) for event in events]
    in_force.append((state.launch.steering or {}).get("where", ()))
    parts = []
    for index, event in enumerate(events):
        new = [text for text in in_force[index] if not index or text not in in_force[index - 1]]
        if new:
            has_held = all(set(new) <= set(later) for later in in_force[index:])
            until = "" if has_held else ", until that was lifted"
            after = count(event.after, "trial")
            parts.append(f"after {after}, new points had to meet {all_of(new)}{until}")
    return parts


def _name(override: str) -> str:
    return override.partition("=")[0].lstrip("+").removeprefix(_SWEEPER)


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
