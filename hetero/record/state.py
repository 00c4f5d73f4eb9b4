"""What the journal's events add up to. The driver and every reader use this same fold."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hetero.record.events import (
    Allocated,
    AttemptStopped,
    BeganAgain,
    Budgeted,
    Cancelling,
    Checked,
    ClockSet,
    Cloned,
    Closed,
    ClusterDescribed,
    Created,
    Delivered,
    Ended,
    Event,
    Fields,
    Finished,
    Finishing,
    Halting,
    Inherited,
    Judged,
    Launched,
    LeftOut,
    Limited,
    Loaded,
    Packed,
    Reopened,
    Reported,
    RestartsForbidden,
    RetriesRefunded,
    Scored,
    Started,
    Steered,
    TrialEvent,
    Warned,
)
from hetero.record.hardware import Allocations, CardUse, NodeSpeed, add_load, speeds_of
from hetero.record.journal import Tail
from hetero.record.statuses import FinishReason, Judgement, Status, StopReason
from hetero.record.trial import AtBudget, AtStep, Choice, Objective, TrialState

_NO_LAUNCH = Launched()
# These hold also after `--rerun`. A search's own reasons rested on results that are void then.
_USERS_REASONS = (FinishReason.ASKED, FinishReason.ENQUEUED)


class SweepState:
    """Where a sweep stands after the events that it was given. It holds no past steps."""

    def __init__(self) -> None:
        # The latest, with the number of trials that steering has given it.
        self.launch = _NO_LAUNCH
        self.objective = Objective()
        self.trials: dict[int, TrialState] = {}
        self.outcome: str | None = None
        # Whether the latest launch has begun to end early.
        self.has_halted = False
        # The cause and the fix, if the latest launch has refused to go on.
        self.refusal: str | None = None
        # No event says so. A `SweepReader` that has found the folder's lock free sets it.
        self.driver_died = False
        self.warnings: dict[str, None] = {}
        self.all_launches: list[Launched] = []
        # The time of the first launch.
        self.began = 0.0
        # How long the launches before the latest have run.
        self._earlier_seconds = 0.0
        # The time of the latest event, and how far the driver's wall clock is ahead of such times.
        self.latest = 0.0
        self.wall_ahead = 0.0
        # The last launch that extended the sweep.
        self.extension: Launched | None = None
        self.steerings: list[Steered] = []
        # It counts the trials that were withdrawn too.
        self.next_number = 0
        # By trial: what its point has gained since it was drawn.
        self.restated: dict[int, Fields] = {}
        # By search: the latest figures on how well its early steps predict the end.
        self.checks: dict[int, Checked] = {}
        # For `hetero continue`: the step at which the trial was taken over.
        self.continued_from: int | None = None
        # The stretched nodes of the latest cluster, and those of all launches.
        self.emulated_speeds: dict[str, float] = {}
        self.all_emulated_speeds: set[NodeSpeed] = set()
        # By node and card, over all launches.
        self.card_use: dict[tuple[str, str], CardUse] = {}
        self.allocations = Allocations()
        # Of the latest launch.
        self.left_out: list[LeftOut] = []
        self.packed: Packed | None = None
        # For a reader that keeps each step. It gets a trial, its source and the step of a rewind.
        self.on_rewind: Callable[[int, int, int], None] | None = None

    @property
    def launches(self) -> int:
        return len(self.all_launches)

    @property
    def has_launched(self) -> bool:
        return self.launch is not _NO_LAUNCH

    @property
    def chosen_score(self) -> str | None:
        """The `score` that the user has set. Before format 3, a default looked the same."""
        first = self.all_launches[0] if self.all_launches else self.launch
        is_inherited = first.format < 3 and first.score == self.objective.score
        return None if is_inherited else self.objective.score

    @property
    def searches(self) -> Sequence[Fields]:
        """Each has `for`, its values of the `for_each` keys, and `n_trials`."""
        return self.launch.searches or ({"for": {}, "n_trials": self.launch.n_trials},)

    @property
    def objective_names(self) -> tuple[str, ...]:
        """Empty for a sweep without an objective."""
        objective = self.objective
        if objective.metrics:
            return objective.metrics
        if len(objective.directions) > 1:
            return tuple(f"value_{index}" for index in range(len(objective.directions)))
        return ("value",) if any(trial.values for trial in self.trials.values()) else ()

    @property
    def seconds(self) -> float:
        return self.seconds_until(self.latest)

    def seconds_until(self, now: float) -> float:
        """How long the sweep has run, in all of its launches."""
        return self._earlier_seconds + now - self.launch.time if self.has_launched else 0.0

    def identity_in(self, manifest: Fields) -> Fields:
        """What a later launch must agree with: that of the manifest, or of the last extension."""
        found: Fields = (self.extension and self.extension.identity) or manifest["identity"]
        return found

    def status_of(self, trial: TrialState) -> str:
        """A `Status`, also for a trial that hasn't ended."""
        if trial.status:
            return trial.status
        if self.outcome or self.driver_died:
            return Status.INTERRUPTED
        if trial.running_since is not None:
            return Status.RUNNING
        return Status.PAUSED if trial.paused else Status.WAITING

    def now(self) -> float:
        """The present, on the journal's clock."""
        return time.time() - self.wall_ahead

    def apply(self, event: Event) -> None:
        if self.allocations.count or event.kind == Allocated.kind:
            self.allocations.apply(event)
        if handler := _HANDLERS.get(event.kind):
            handler(self, event)
        if event.time > self.latest:
            self.latest = event.time

    def _rewind(self, trial: TrialState, source: TrialState, step: int) -> None:
        """The trial goes on from that step of `source`, which is itself unless it is cloned."""
        trial.go_on_from(source, step)
        if self.on_rewind:
            self.on_rewind(trial.number, source.number, step)

    def _on_finished(self, event: Finished) -> None:
        self.outcome = event.outcome

    def _on_halting(self, event: Halting) -> None:
        self.has_halted = True
        self.refusal = event.reason

    def _on_cluster(self, event: ClusterDescribed) -> None:
        self.emulated_speeds = dict(speeds_of(event.nodes))
        self.all_emulated_speeds.update(self.emulated_speeds.items())

    def _on_clock_set(self, event: ClockSet) -> None:
        self.wall_ahead = event.ahead

    def _on_warned(self, event: Warned) -> None:
        self.warnings[event.text] = None

    def _on_checked(self, event: Checked) -> None:
        self.checks[event.search] = event

    def _on_load(self, event: Loaded) -> None:
        add_load(self.card_use, event)

    def _on_left_out(self, event: LeftOut) -> None:
        self.left_out.append(event)

    def _on_packed(self, event: Packed) -> None:
        self.packed = event

    def _on_created(self, event: Created) -> None:
        self.trials[event.trial] = TrialState(
            number=event.trial,
            point=event.point,
            params=event.params,
            overrides=event.overrides,
            folder=event.folder,
            seed=event.seed,
            repeat_of=event.repeat_of,
            search=event.search,
            code=self.launch.code if event.code is None else event.code,
            seeded_as=event.seeded_as,
            takes_best=self.objective.takes_best(False),
            made_at=event.time,
        )
        self.next_number = max(self.next_number, event.trial + 1)

    def _on_launched(self, event: Launched) -> None:
        self._earlier_seconds = self.seconds
        self.launch = event
        self.latest = event.time
        self.outcome = self.refusal = None
        self.left_out = []
        self.packed = None
        self.has_halted = False
        self.driver_died = False
        self.wall_ahead = 0.0
        self.objective = Objective(tuple(event.metrics), tuple(event.directions), event.score)
        self.all_launches.append(event)
        self.began = self.began or event.time
        self._amend(event)
        for trial in self.trials.values():
            trial.running_since = None
            if trial.status is None and not trial.steps:
                trial.code = event.code

    def _on_steered(self, event: Steered) -> None:
        self.steerings.append(event)
        for number in event.withdrawn:
            del self.trials[number]
        self.launch = replace(
            self.launch, n_trials=event.n_trials, searches=event.searches, steering=event.steering
        )

    def _amend(self, event: Launched) -> None:
        if event.identity:
            self.extension = event
        for number in event.withdrawn:
            del self.trials[number]
        for number in event.rerunning:
            old = self.trials[number]
            drawn = old.drawn or old
            self.trials[number] = TrialState(
                number=number,
                point=drawn.point,
                params=drawn.params,
                overrides=drawn.overrides,
                folder=old.folder,
                seed=old.seed,
                repeat_of=old.repeat_of,
                search=old.search,
                seeded_as=old.seeded_as,
                rerun_in=self.launches,
                finishing=old.finishing if old.finishing in _USERS_REASONS else None,
                takes_best=self.objective.takes_best(False),
                made_at=event.time,
            )
        for change in event.restated:
            trial = self.trials[change["trial"]]
            trial.point = change["point"]
            trial.params = change["params"]
            trial.repeat_of = change["repeat_of"]
            self.restated[trial.number] = change
        for change in event.rescored:
            self._rescore(self.trials[change["trial"]], change)

    def _rescore(self, trial: TrialState, change: Fields) -> None:
        trial.deliver(trial.delivers_best, self.objective)
        trial.marks_best = change["marks_best"]
        trial.values = tuple(change["values"]) if change["values"] else None
        trial.bests = list(map(AtStep._make, change["bests"]))
        trial.closings = tuple(map(AtStep._make, change["closings"]))
        if trial.status is None and self.objective.score == "best":
            self._restart(trial, 0)  # its checkpoints needn't hold what is now its best step

    def _on_started(self, event: Started) -> None:
        trial = self.trials[event.trial]
        trial.attempts += 1
        trial.group = event.group
        trial.workers = len(event.workers)
        trial.declared = event.declared
        trial.is_copy = event.copied
        for worker in event.workers:
            speed = self.emulated_speeds.get(worker.get("node", ""), 1)
            trial.emulated_speed = min(trial.emulated_speed, speed)
        trial.running_since = event.time
        if trial.delivers_best:  # each attempt says so anew
            trial.deliver(False, self.objective)
        self._restart(trial, event.step)

    def _on_began_again(self, event: BeganAgain) -> None:
        self._restart(self.trials[event.trial], 0)

    def _restart(self, trial: TrialState, step: int) -> None:
        trial.first_step = step
        trial.inherited_step = None
        self._rewind(trial, trial, step)
        if not step:
            trial.schedule = []
            if trial.finishing and not trial.budget:
                trial.seconds = 0.0  # so that trial_timeout leaves it the time of a whole run

    def _on_reported(self, event: Reported) -> None:
        trial = self.trials[event.trial]
        self._count_time(trial, event)
        trial.total = event.total or trial.total
        trial.add_step(event.step, event.metrics, self.objective, event.is_best)

    def _on_delivered(self, event: Delivered) -> None:
        self.trials[event.trial].deliver(event.best, self.objective)

    def _on_restarts_forbidden(self, event: RestartsForbidden) -> None:
        self.trials[event.trial].cannot_restart = event.reason

    def _on_judged(self, event: Judged) -> None:
        self.trials[event.trial].paused = event.verdict == Judgement.PAUSE

    def _on_finishing(self, event: Finishing) -> None:
        trial = self.trials[event.trial]
        trial.finishing = event.why
        trial.paused = False

    def _on_limited(self, event: Limited) -> None:
        self.trials[event.trial].limit = event

    def _on_budgeted(self, event: Budgeted) -> None:
        trial = self.trials[event.trial]
        others = [line for line in trial.overrides if line.partition("=")[0] != event.key]
        trial.overrides = [*others, f"{event.key}={event.budget}"]
        trial.budget = event.budget
        trial.metrics = {}
        trial.total = None
        self._restart(trial, 0)

    def _on_scored(self, event: Scored) -> None:
        self.trials[event.trial].scored = AtBudget(event.budget, tuple(event.values))

    def _on_closed(self, event: Closed) -> None:
        trial = self.trials[event.trial]
        trial.closings += (AtStep(trial.steps, event.metrics),)

    def _on_inherited(self, event: Inherited) -> None:
        trial = self.trials[event.trial]
        for step, metrics in event.reports:
            trial.add_step(step, metrics, self.objective)
        trial.taken_over_at = trial.steps
        trial.weights = event.weights
        if not trial.eval_only:
            self.continued_from = trial.steps

    def _on_stopped(self, event: AttemptStopped) -> None:
        trial = self.trials[event.trial]
        self._count_time(trial, event)
        trial.running_since = None
        if event.why == StopReason.RETRY:
            trial.retries += 1
        elif event.why in (StopReason.LOST, StopReason.EXPIRED, StopReason.CARD_TAKEN):
            trial.losses += 1
        elif event.why == StopReason.DISK_FULL and event.error:
            trial.full_disk_at = event.step
        elif event.why == StopReason.OUT_OF_TIME:
            is_in_vain = (event.step or 0) <= trial.first_step
            trial.launches_in_vain = trial.launches_in_vain + 1 if is_in_vain else 0

    def _on_forgiven(self, event: RetriesRefunded) -> None:
        self.trials[event.trial].retries -= event.retries

    def _on_cloned(self, event: Cloned) -> None:
        trial = self.trials[event.trial]
        donor = self.trials[event.donor]
        step = event.step
        earlier = donor.schedule or [{"step": 0, "trial": donor.number, "params": donor.params}]
        trial.schedule = [segment for segment in earlier if segment["step"] < step]
        trial.schedule.append({"step": step, "trial": trial.number, "params": event.params})
        trial.drawn = trial.drawn or Choice(trial.point, trial.params, trial.overrides)
        trial.point = event.point
        trial.params = event.params
        trial.overrides = event.overrides
        trial.clones += 1
        trial.inherited_step = step
        self._rewind(trial, donor, step)

    def _on_cancelling(self, event: Cancelling) -> None:
        self.trials[event.trial].cancelling = True

    def _on_ended(self, event: Ended) -> None:
        trial = self.trials[event.trial]
        self._count_time(trial, event)
        trial.running_since = None
        trial.status = event.status
        trial.error = event.error
        trial.at_max_t = event.at_max_t
        trial.paused = trial.cancelling = False
        trial.values = tuple(event.values) if event.values else None
        if event.status != Status.PRUNED:
            trial.scores = []
            trial.bests = trial.bests[-1:]

    def _on_reopened(self, event: Reopened) -> None:
        """A pruned trial is like a paused one: its next start says where it goes on from."""
        trial = self.trials[event.trial]
        if trial.status != Status.PRUNED:
            trial.forget_run()
            self._rewind(trial, trial, 0)
        trial.reopen(event.code)

    @staticmethod
    def _count_time(trial: TrialState, event: Reported | AttemptStopped | Ended) -> None:
        since = trial.running_since
        if since is None:
            return
        worked = event.time - since - event.waited
        if worked > 0:
            trial.seconds += worked
        if event.time > since:  # the clock may have been set back
            trial.running_since = event.time


def handlers_of(reader: type) -> dict[str, Callable[..., None]]:
    """A class's `_on_KIND` methods, by the kind of event. This is quicker than `getattr`."""
    methods = vars(reader).items()
    return {name.removeprefix("_on_"): one for name, one in methods if name.startswith("_on_")}


_HANDLERS = handlers_of(SweepState)


def read_state(folder: Path) -> SweepState:
    """The journal as it stands. To follow it, or to know whether it runs, use a `SweepReader`."""
    state = SweepState()
    Tail(folder).feed(state.apply)
    return state


def _outlasts_a_rerun(event: TrialEvent) -> bool:
    return isinstance(event, Finishing) and event.why in _USERS_REASONS


def events_that_count(events: Iterable[Event], state: SweepState) -> Iterator[Event]:
    """The journal as the searches are to hear it, after `--rerun` and `--extend` have amended it.

    A trial that is run again seems to have been drawn at the launch that did so. So no sampler and
    no scheduler ever learns of its old results. A sweep that was ranked again seems to have had
    today's objective from its start. `state` has had all of the events.
    """
    launches = 0
    objective = state.objective
    is_rescored = any(launch.rescored for launch in state.all_launches)
    held = defaultdict[int, list[TrialEvent]](list)
    for event in events:
        if isinstance(event, Launched):
            launches += 1
            event = replace(event, directions=objective.directions, score=objective.score)
            yield replace(event, restated=(), rerunning=(), withdrawn=(), rescored=())
            yield from held.pop(launches, ())
        elif isinstance(event, Steered):
            yield replace(event, withdrawn=())
        elif not isinstance(event, TrialEvent):
            yield event
        elif event.trial in state.trials:
            trial = state.trials[event.trial]
            rerun_in = trial.rerun_in
            if is_rescored and isinstance(event, Ended) and event.status == trial.status:
                event = replace(event, values=trial.values)
            elif isinstance(event, Created):
                event = replace(event, **state.restated.get(event.trial, {}))
                if launches < rerun_in:
                    held[rerun_in].append(event)
            elif launches < rerun_in and _outlasts_a_rerun(event):
                held[rerun_in].append(event)
            if launches >= rerun_in:
                yield event
