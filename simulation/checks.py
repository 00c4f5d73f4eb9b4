"""What must hold of every simulated sweep, besides what the backend checks as it goes."""

import re
from collections.abc import Sequence
from typing import Any

from hetero.config.settings import Settings
from hetero.config.space.dimensions import has
from hetero.engine.outcomes import Requeue
from hetero.engine.trial import Phase, Trial
from hetero.placement.capacity.free import Location
from hetero.record.events import (
    BeganAgain,
    Cancelling,
    Cloned,
    Ended,
    Event,
    Judged,
    Launched,
    LeftOut,
    Reported,
    Started,
    Warned,
)
from hetero.record.journal import read_events
from hetero.record.ranking import by_search
from hetero.record.state import SweepState, events_that_count
from hetero.record.statuses import Status, StopReason
from hetero.search.freeze_thaw.search import FreezeThaw
from hetero.search.tune_search import TuneSearch
from simulation.launch import SimulatedLaunch
from simulation.rank import trained
from simulation.study import SimulatedPlan
from simulation.world import Violation, World


def check_history(events: Sequence[Event], max_t: int | None = None) -> None:
    """Each step is there once, made from the weights and the values that the record names."""
    state = SweepState()
    weights = dict[int, list[int]]()
    for event in events:
        state.apply(event)
        if isinstance(event, Launched):
            weights = {n: own for n, own in weights.items() if n not in event.rerunning}
        elif isinstance(event, Started | Cloned):
            source = weights.get(event.donor if isinstance(event, Cloned) else event.trial, [0])
            if event.step >= len(source):
                raise Violation(f"trial {event.trial} goes on from a step that the journal lacks")
            weights[event.trial] = source[: event.step + 1]
        elif isinstance(event, BeganAgain):
            weights[event.trial] = [0]
        elif isinstance(event, Reported):
            own = weights[event.trial]
            point = state.trials[event.trial].point
            if event.step != len(own):
                raise Violation(f"trial {event.trial} has step {event.step} after {len(own) - 1}")
            own.append(trained(own[-1], point, event.step))
            if event.metrics["trace"] != own[-1]:
                raise Violation(f"trial {event.trial} made step {event.step} from other weights")
    for trial in state.trials.values():
        if trial.status == Status.COMPLETED and trial.budget not in (None, max_t):
            raise Violation(f"trial {trial.number} has completed with the budget {trial.budget}")
        if trial.status is None:
            raise Violation(f"trial {trial.number} has not ended")
        if trial.status == Status.PRUNED and (trial.repeat_of is not None or not trial.values):
            raise Violation(f"trial {trial.number} is pruned, but is a repeat or has no value")


def check_cancels(events: Sequence[Event]) -> None:
    """The trials that were asked to, and no others, end as cancelled. None of them wins."""
    state = SweepState()
    asked = set[int]()
    for event in events:
        state.apply(event)
        if isinstance(event, Launched):
            asked -= {*event.rerunning, *event.withdrawn}
        elif isinstance(event, Cancelling):
            asked.add(event.trial)
    cancelled = {
        number for number, trial in state.trials.items() if trial.status == Status.CANCELLED
    }
    if cancelled != asked:
        raise Violation(f"trials {asked} were to be cancelled, but {cancelled} are")
    for ranking in by_search(state):
        if winners := cancelled.intersection(trial.number for trial, _ in ranking.ranked):
            raise Violation(f"trials {winners} are cancelled, but can win")


def check_finishing(events: Sequence[Event]) -> None:
    """A trial that is to run to its end is never judged, cloned or left pruned."""
    state = SweepState()
    for event in events:
        state.apply(event)
        if isinstance(event, Judged | Cloned) and state.trials[event.trial].finishing:
            raise Violation(f"trial {event.trial} is {event.kind}, but was to be finished")
    for trial in state.trials.values():
        if trial.finishing and trial.status == Status.PRUNED:
            raise Violation(f"trial {trial.number} is pruned, but was to be finished")


def check_budgets(state: SweepState, plan: SimulatedPlan) -> None:
    """Each search has run its own points, as many as it should, and each seed of a point once."""
    settings = plan.study.settings
    for index, (search, ranking) in enumerate(zip(plan.searches, by_search(state), strict=True)):
        if not all(has(trial.params, search.given) for trial in ranking.trials):
            raise Violation(f"search {index} has a trial of another")
        drawn = [trial for trial in ranking.trials if trial.repeat_of in (None, trial.number)]
        if len(drawn) != search.n_points:
            raise Violation(f"search {index} has {len(drawn)} points, not {search.n_points}")
        points = {repr(sorted((trial.drawn or trial).point.items())) for trial in drawn}
        if len(points) < len(drawn) and settings.sampler.name != "tpe":
            raise Violation(f"search {index} has drawn a point twice")
        first = settings.seed + bool(settings.repeat_top)
        for number, point in ranking.points.items():
            seeds = sorted(run.seed for run in point.runs)
            if seeds != list(range(first, first + settings.repeats)):
                raise Violation(f"the point of trial {number} has the seeds {seeds}")
        done = [trial for trial in drawn if trial.status == Status.COMPLETED]
        best = min(done, key=lambda trial: state.objective.loss(trial.values or ()), default=None)
        if best and settings.repeats > 1 and best.number not in ranking.points:
            raise Violation(f"trial {best.number} is the best of its search, but has no repeats")


def check_timeout(event: Ended, world: World, settings: Settings) -> None:
    """Waits for the driver don't count. The journal leaves out only those of an instant."""
    worked = world.worked.get(event.trial, 0)
    if event.status == Status.TIMED_OUT and worked < 0.9 * (settings.trial_timeout or 0):
        raise Violation(f"trial {event.trial} timed out after {worked:.0f} s of work")


def check_blame(event: LeftOut, broken: Location | None) -> None:
    """A node with a broken card may be blamed whole, since DDP trials fail on all their cards."""
    if broken is None or not event.place.endswith(f" {broken.node}"):
        raise Violation(f"{event.place} is left out, but is sound: {event.reason}")


def check_warning(event: Warned, world: World) -> None:
    """Only damage may cost a donor its checkpoint, and only the lack of a save a pause."""
    if re.search("drained|outside hetero|^Slurm ", event.text):
        return
    begins_again = world.faults.ignored_checkpoint or world.unrestartable
    if begins_again and re.search("began again|begins again|can't go on from", event.text):
        return
    if "passes no save" in event.text and not world.task.saves(0, 1):
        return
    if not any(f"trial {donor} has lost its checkpoint" in event.text for donor in world.damaged):
        raise Violation(event.text)


def check_replay(live: SimulatedLaunch, fresh: SimulatedLaunch) -> None:
    """A resume at this moment would have the state that the live loop has."""
    events = read_events(fresh.recorder.folder)
    fresh.loop.trials.replay(events_that_count(events, fresh.recorder.state))
    ours = _describe(live)
    theirs = _describe(fresh)
    for name in ours:
        if repr(ours[name]) != repr(theirs[name]):
            raise Violation(f"{name} are {ours[name]}, but {theirs[name]} in a replay")


def _describe(launch: SimulatedLaunch) -> dict[str, Any]:
    trials = launch.loop.trials
    searches: Any = [getattr(search, "inner", search) for search in trials.searches]
    adapters = [search.adapter for search in searches if isinstance(search, TuneSearch)]
    models = [search for search in searches if isinstance(search, FreezeThaw)]
    judged = {n: t for adapter in adapters for n, t in adapter.live.items()}
    to_resume = {number for adapter in adapters for number in adapter.to_resume}
    return {
        "the trials": list(launch.recorder.state.trials.values()),
        "the live trials": sorted(trials.live),
        "the draws left": [search.left for search in searches],
        "the scheduler's trials": [
            (n, t.status, t.judged_step, t.config) for n, t in judged.items()
        ],
        "the paused trials": [sorted(search.paused) for search in models],
        "the forecasts": [
            search.predicted_loss(n) for search in models for n in sorted(trials.live)
        ],
        "the next attempts": [t.search.schedule(t.state) for t in trials.live.values()],
        "the trials that nobody will start": [
            number
            for number, trial in trials.live.items()
            if _is_held(trial) and number in judged and judged[number].status != "PAUSED"
            if number not in to_resume
        ],
    }


def _is_held(trial: Trial) -> bool:
    pausing = trial.attempt is not None and trial.attempt.verdict == Requeue(StopReason.PAUSED)
    return pausing or trial.phase is Phase.PAUSED
