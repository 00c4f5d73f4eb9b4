"""The driver's side of `hetero steer`: checks each request, and prepares its change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from hetero.config.settings import Settings
from hetero.config.space.dimensions import Space, Wanted, has
from hetero.config.space.searches import SearchPlan
from hetero.config.space.steering import SWEEPER, Steering, read_changes
from hetero.config.space.study import Study
from hetero.engine.options import Change
from hetero.engine.shutdown import Shutdown
from hetero.errors import UsageError
from hetero.launch import finish
from hetero.launch.extend import drawn_points
from hetero.launch.manifests import describe_searches
from hetero.launch.rerun import Rerun
from hetero.record.events import Steered
from hetero.record.journal import read_events
from hetero.record.recorder import Recorder
from hetero.record.requests import SteerRequest
from hetero.record.state import SweepState, events_that_count
from hetero.search.interface import Search, tell
from hetero.text import some_of
from hetero.views.wording.notation import duration
from hetero.views.wording.phrases import describe_params

# These two say how the sweep runs. The others change its searches.
_PACE = {"n_jobs", "time_budget"}


class Steerer:
    """Turns the requests into changes. One that is refused has changed nothing."""

    def __init__(
        self,
        study: Study,
        recorder: Recorder,
        shutdown: Shutdown,
        build: Callable[[Settings, SearchPlan], Search],
        searches_anew: bool = True,
    ) -> None:
        """`study` is the launch's own, without any steering.

        A sweep that only runs another's winners has no `searches_anew`.
        """
        self._study = study
        self._recorder = recorder
        self._shutdown = shutdown
        self._build = build
        self._searches_anew = searches_anew

    def next_change(self) -> Change | None:
        """That of the next good request. The bad ones before it are told why."""
        while self._shutdown.steering:
            request, refuse = self._shutdown.steering.popleft()
            try:
                return self._change(request)
            except UsageError as error:
                refuse(str(error))
            except Exception as error:  # no request may end the sweep
                refuse(f"The change can't be made ({type(error).__name__}: {error}).")
        return None

    def _change(self, request: SteerRequest) -> Change:
        state = self._recorder.state
        if self._shutdown.reason:
            raise UsageError("The sweep is stopping. Once it has stopped, use hetero resume.")
        drawn = drawn_points(state)
        before = Steering.of(state)
        overrides = list(request.overrides)
        if request.more:
            most = max(search.n_points for search in before.applied(self._study, drawn).searches)
            overrides.append(f"{SWEEPER}n_trials={most + request.more}")
        changes = read_changes(overrides)
        self._check(changes)
        steering = before.changed(self._study, changes)
        study = steering.applied(self._study, drawn)
        asked = finish.asked_for(state, request.finish, Rerun(), ())
        finishes = list(asked)
        if "enqueue" in changes and study.settings.scheduler.name == "freeze_thaw":
            finishes += finish.EnqueuedPoints(study.searches, state, ()).finishes()
        event = Steered(
            request=request.name,
            by=request.by,
            overrides=overrides,
            finishing=[one.trial for one in asked],
            after=len(state.trials),
            n_trials=study.n_trials,
            searches=describe_searches(study.searches, study.settings),
            steering=asdict(steering),
            notes=self._notes(changes, steering, study),
        )
        # `time_budget` decides whether a search may draw its points early.
        has_new_plans = self._searches_anew and changes.keys() - {"n_jobs"}
        searches = self._caught_up(study) if has_new_plans else None
        return Change(event, study.settings, searches, finishes)

    def _check(self, changes: Mapping[str, Any]) -> None:
        others = changes.keys() - _PACE
        if others and not self._searches_anew:
            raise UsageError(
                f"{min(others)} can't be steered here: this sweep draws no points, but runs those "
                "of another. Only n_jobs and time_budget can."
            )
        spent = self._shutdown.seconds_spent
        budget = changes.get("time_budget")
        if budget and budget <= spent:
            raise UsageError(
                f"time_budget is {duration(budget)}, but counts from the start of this launch, "
                f"which was {duration(spent)} ago. Give more, or use hetero stop."
            )

    def _caught_up(self, study: Study) -> list[Search]:
        """New searches that have heard the whole journal, just as those of a resume would."""
        searches = [self._build(study.settings, plan) for plan in study.searches]
        then = SweepState()
        events = read_events(self._recorder.folder)
        for event in events_that_count(events, self._recorder.state):
            then.apply(event)
            tell(searches, event, then)
        return searches

    def _notes(self, changes: Mapping[str, Any], steering: Steering, study: Study) -> list[str]:
        """What the user may not expect of the change."""
        state = self._recorder.state
        notes = []
        if changes.get("time_budget"):
            left = changes["time_budget"] - self._shutdown.seconds_spent
            notes.append(f"Of the time budget, {duration(left)} is left.")
        if changes.get("n_trials"):
            notes += _other_counts(changes["n_trials"], study)
        if changes.get("where"):
            notes += _outside(steering.spaces(self._study), state)
        if changes.get("enqueue"):
            notes += _tried_already(steering.enqueue[-len(changes["enqueue"]) :], state)
        return notes


def _other_counts(n_trials: int, study: Study) -> list[str]:
    counts = [search.n_points for search in study.searches]
    which = "A search" if len(counts) > 1 else "The search"
    notes = []
    if min(counts) < n_trials:
        notes.append(f"{which} ends at {min(counts)}, since it has no more points to try.")
    if max(counts) > n_trials:
        notes.append(f"{which} keeps the {max(counts)} points that are drawn or enqueued already.")
    return notes


def _outside(spaces: Sequence[Space], state: SweepState) -> list[str]:
    numbers = [
        str(trial.number)
        for trial in state.trials.values()
        if not trial.status and not trial.attempts and trial.repeat_of in (None, trial.number)
        if not spaces[trial.search].allows(trial.point)
    ]
    if not numbers:
        return []
    return [
        "These trials were drawn before, and will run although they don't meet it: "
        f"{some_of(numbers, 20)}. To drop one, use hetero stop --trial."
    ]


def _tried_already(points: Sequence[Wanted], state: SweepState) -> list[str]:
    notes = []
    for wanted in points:
        numbers = [
            str(trial.number)
            for trial in state.trials.values()
            if trial.repeat_of in (None, trial.number) and has(trial.params, wanted)
        ]
        if numbers:
            notes.append(
                f"A search that has tried {describe_params(wanted)} doesn't try it again. It was "
                f"in trial {some_of(numbers)}."
            )
    return notes
