"""The driver's side of `hetero steer`: checks each request, and prepares its change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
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
from hetero.record.events import Steered, TrialEvent
from hetero.record.journal import read_events
from hetero.record.recorder import Recorder
from hetero.record.requests import SteerRequest
from hetero.record.state import SweepState, events_that_count
from hetero.record.trial import TrialState
from hetero.search.interface import Search, tell
from hetero.text import some_of
from hetero.views.wording.notation import duration
from hetero.views.wording.phrases import describe_params

# These two say how the sweep runs. The others change its searches.
_PACE = {"n_jobs", "time_budget"}
# The others put a trial into a bracket or a population as it is drawn, so it has to stay.
_JUDGE_TRIALS_SINGLY = ("fifo", "asha", "median", "freeze_thaw")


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
        before = Steering.of(state)
        overrides = list(request.overrides)
        if request.more:
            searches = before.applied(self._study, drawn_points(state)).searches
            most = max(search.n_points for search in searches)
            overrides.append(f"{SWEEPER}n_trials={most + request.more}")
        changes = read_changes(overrides)
        self._check(changes)
        steering = before.changed(self._study, changes)
        asked = finish.asked_for(state, request.finish, Rerun(), ())
        withdrawn = self._unwanted(changes, steering, {one.trial for one in asked})
        study = steering.applied(self._study, drawn_points(state, without=withdrawn))
        if request.more and study.n_trials <= (state.launch.n_trials or 0):
            raise UsageError("No trial can be added, since the search has no more points to try.")
        finishes = list(asked)
        if "enqueue" in changes and study.settings.scheduler.name == "freeze_thaw":
            enqueued = finish.EnqueuedPoints(study.searches, state, ()).finishes()
            finishes += [one for one in enqueued if one.trial not in withdrawn]
        event = Steered(
            request=request.name,
            by=request.by,
            overrides=overrides,
            finishing=[one.trial for one in asked],
            withdrawn=withdrawn,
            after=len(state.trials) - len(withdrawn),
            n_trials=study.n_trials,
            searches=describe_searches(study.searches, study.settings),
            steering=asdict(steering),
            notes=self._notes(changes, steering, study, withdrawn),
        )
        # `time_budget` decides whether a search may draw its points early.
        has_new_plans = self._searches_anew and changes.keys() - {"n_jobs"}
        caught_up = self._caught_up(study, withdrawn) if has_new_plans else None
        return Change(event, study.settings, caught_up, finishes)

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

    def _unwanted(
        self, changes: Mapping[str, Any], steering: Steering, asked: Collection[int]
    ) -> list[int]:
        """The queued trials whose points a new `where` or a lower `n_trials` wouldn't draw.

        A sweep draws ahead, and near its end draws all. No user should have to know that.
        """
        if self._study.settings.scheduler.name not in _JUDGE_TRIALS_SINGLY:
            return []
        spaces = steering.spaces(self._study)
        points = defaultdict[int, dict[int, list[TrialState]]](dict)
        for trial in self._recorder.state.trials.values():
            first = trial.number if trial.repeat_of is None else trial.repeat_of
            points[trial.search].setdefault(first, []).append(trial)
        unwanted: list[list[TrialState]] = []
        for index, own in points.items():
            queued = [runs for runs in own.values() if all(_is_queued(t, asked) for t in runs)]
            outside = [runs for runs in queued if not spaces[index].allows(runs[0].point)]
            named = (*self._study.searches[index].enqueued, *steering.enqueue)
            spare = [
                runs
                for runs in reversed(queued)
                if runs not in outside and not any(has(runs[0].params, one) for one in named)
            ]
            surplus = len(own) - len(outside) - (changes.get("n_trials") or len(own))
            unwanted += outside + spare[: max(0, surplus)]
        return sorted(trial.number for runs in unwanted for trial in runs)

    def _caught_up(self, study: Study, withdrawn: Collection[int]) -> list[Search]:
        """New searches that have heard the whole journal, just as those of a resume would."""
        searches = [self._build(study.settings, plan) for plan in study.searches]
        then = SweepState()
        events = read_events(self._recorder.folder)
        for event in events_that_count(events, self._recorder.state):
            if not (isinstance(event, TrialEvent) and event.trial in withdrawn):
                then.apply(event)
                tell(searches, event, then)
        return searches

    def _notes(
        self,
        changes: Mapping[str, Any],
        steering: Steering,
        study: Study,
        withdrawn: Collection[int],
    ) -> list[str]:
        """What the user may not expect of the change."""
        trials = self._recorder.state.trials.values()
        firsts = [
            t for t in trials if t.repeat_of in (None, t.number) and t.number not in withdrawn
        ]
        notes = []
        if changes.get("time_budget"):
            left = changes["time_budget"] - self._shutdown.seconds_spent
            notes.append(f"Of the time budget, {duration(left)} is left.")
        if changes.get("n_trials"):
            notes += _other_counts(changes["n_trials"], study)
        if changes.get("where"):
            notes += _ended_early(study, self._recorder.state)
            notes += _outside(steering.spaces(self._study), firsts)
            notes += _no_longer_enqueued(self._study, steering, study, firsts)
        if changes.get("enqueue"):
            notes += _tried_already(steering.enqueue[-len(changes["enqueue"]) :], firsts)
        return notes


def _other_counts(n_trials: int, study: Study) -> list[str]:
    counts = [search.n_points for search in study.searches]
    which = "A search" if len(counts) > 1 else "The search"
    notes = []
    if min(counts) < n_trials:
        notes.append(f"{which} ends at {min(counts)}, since it has no more points to try.")
    if max(counts) > n_trials:
        notes.append(f"{which} keeps the {max(counts)} points that have begun or are enqueued.")
    return notes


def _is_queued(trial: TrialState, asked: Collection[int]) -> bool:
    """Whether it has never run, and nobody has asked for it by its number."""
    has_run = trial.attempts or trial.status or trial.rerun_in
    return not (has_run or trial.finishing or trial.number in asked)


def _ended_early(study: Study, state: SweepState) -> list[str]:
    """A comparison is unfair if some of its searches have had fewer points."""
    cut = [
        describe_params(search.given)
        for search, before in zip(study.searches, state.searches, strict=True)
        if search.given and search.n_trials(study.settings) < before["n_trials"]
    ]
    if not cut:
        return []
    return [
        f"These searches now end early, with fewer points than planned: {some_of(cut)}. To undo "
        f"that, steer '{SWEEPER}where=[]'."
    ]


def _outside(spaces: Sequence[Space], firsts: Sequence[TrialState]) -> list[str]:
    numbers = [
        str(trial.number)
        for trial in firsts
        if not trial.status and not spaces[trial.search].allows(trial.point)
    ]
    if not numbers:
        return []
    return [
        f"These trials don't meet it, but go on: {some_of(numbers, 20)}. To cancel one, use "
        "hetero stop --trial."
    ]


def _no_longer_enqueued(
    unsteered: Study, steering: Steering, study: Study, firsts: Sequence[TrialState]
) -> list[str]:
    named = [
        *(point for search in unsteered.searches for point in search.enqueued),
        *steering.enqueue,
    ]
    dropped = {
        describe_params(point): None
        for point in named
        if not any(point in search.enqueued for search in study.searches)
        if not any(has(trial.params, point) for trial in firsts)
    }
    if not dropped:
        return []
    return [f"These enqueued points don't meet it, and won't run: {some_of(list(dropped))}."]


def _tried_already(points: Sequence[Wanted], firsts: Sequence[TrialState]) -> list[str]:
    notes = []
    for wanted in points:
        numbers = [str(trial.number) for trial in firsts if has(trial.params, wanted)]
        if numbers:
            notes.append(
                f"A search that has tried {describe_params(wanted)} doesn't try it again. It was "
                f"in trial {some_of(numbers)}."
            )
    return notes
