"""The journal as the searches are to hear it, after `--rerun` and `--extend` have amended it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hetero.record.events import Created, Event, Launched, TrialEvent
from hetero.record.state import SweepState


def events_that_count(events: Iterable[Event], state: SweepState) -> Iterator[Event]:
    """`state` has had all of the events.

    A trial that is run again seems to have been drawn at the launch that did so. So no sampler
    and no scheduler ever learns of its old results.
    """
    launches = 0
    held = defaultdict[int, list[Created]](list)
    for event in events:
        if isinstance(event, Launched):
            launches += 1
            yield replace(event, restated=(), rerunning=(), withdrawn=())
            yield from held.pop(launches, ())
        elif not isinstance(event, TrialEvent):
            yield event
        elif event.trial in state.trials:
            rerun_in = state.trials[event.trial].rerun_in
            if isinstance(event, Created):
                event = replace(event, **state.restated.get(event.trial, {}))
                if launches < rerun_in:
                    held[rerun_in].append(event)
            if launches >= rerun_in:
                yield event
