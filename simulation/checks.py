"""What must hold of every simulated sweep, besides what the backend checks as it goes."""

from collections.abc import Sequence
from typing import Any

from hetero.engine.outcomes import Again
from hetero.engine.trial import Phase, Trial
from hetero.record.events import Cloned, Ended, Event, Reported, Started
from hetero.record.journal import read_events
from hetero.record.state import SweepState
from hetero.settings.schema import Settings
from simulation.launch import SimulatedLaunch
from simulation.rank import trained
from simulation.world import Violation, World


def check_history(events: Sequence[Event], settings: Settings) -> None:
    """Each step is there once, made from the weights and the values that the record names."""
    state, weights = SweepState(), dict[int, list[int]]()
    for event in events:
        state.apply(event)
        if isinstance(event, Started | Cloned):
            source = weights.get(event.donor if isinstance(event, Cloned) else event.trial, [0])
            if event.step >= len(source):
                raise Violation(f"trial {event.trial} goes on from a step that the journal lacks")
            weights[event.trial] = source[: event.step + 1]
        elif isinstance(event, Reported):
            own, point = weights[event.trial], state.trials[event.trial].point
            if event.step != len(own):
                raise Violation(f"trial {event.trial} has step {event.step} after {len(own) - 1}")
            own.append(trained(own[-1], point, event.step))
            if event.metrics["trace"] != own[-1]:
                raise Violation(f"trial {event.trial} made step {event.step} from other weights")
    for trial in state.trials.values():
        if trial.status is None:
            raise Violation(f"trial {trial.number} has not ended")
        if trial.status == "pruned" and (trial.repeat_of is not None or not trial.values):
            raise Violation(f"trial {trial.number} is pruned, but is a repeat or has no value")


def check_timeout(event: Ended, world: World, settings: Settings) -> None:
    """Waits for the driver don't count. The journal leaves out only those of an instant."""
    worked = world.worked.get(event.trial, 0)
    if event.status == "timed_out" and worked < 0.9 * (settings.trial_timeout or 0):
        raise Violation(f"trial {event.trial} timed out after {worked:.0f} s of work")


def check_replay(live: SimulatedLaunch, fresh: SimulatedLaunch) -> None:
    """A resume at this moment would have the state that the live loop has."""
    fresh.loop.trials.replay(read_events(fresh.recorder.folder))
    ours, theirs = _describe(live), _describe(fresh)
    for name in ours:
        if repr(ours[name]) != repr(theirs[name]):
            raise Violation(f"{name} are {ours[name]}, but {theirs[name]} in a replay")


def _describe(launch: SimulatedLaunch) -> dict[str, Any]:
    trials = launch.loop.trials
    searches: Any = trials.searches
    judged = {n: t for search in searches for n, t in search.adapter.live.items()}
    recalled = {number for search in searches for number in search.adapter.recalled}
    return {
        "the trials": list(launch.recorder.state.trials.values()),
        "the live trials": sorted(trials.live),
        "the draws left": [search.left for search in searches],
        "the scheduler's trials": [
            (n, t.status, t.judged_step, t.config) for n, t in judged.items()
        ],
        "the kept checkpoints": [t.search.watch(t.state).keep for t in trials.live.values()],
        "the trials that nobody will start": [
            number
            for number, trial in trials.live.items()
            if _is_held(trial) and number in judged and judged[number].status != "PAUSED"
            if number not in recalled
        ],
    }


def _is_held(trial: Trial) -> bool:
    pausing = trial.attempt is not None and trial.attempt.verdict == Again("paused")
    return pausing or trial.phase is Phase.PAUSED
