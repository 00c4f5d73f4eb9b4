"""What the journal's events add up to. The driver and every reader use this same fold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hetero.record.events import (
    Allocated,
    AttemptStopped,
    BeganAgain,
    Budgeted,
    Cancelling,
    Cloned,
    Closed,
    ClusterDescribed,
    Created,
    Ended,
    Event,
    Fields,
    Finished,
    Inherited,
    Judged,
    Launched,
    LeftOut,
    Limited,
    Loaded,
    Packed,
    Reopened,
    Reported,
    RetriesRefunded,
    Scored,
    Started,
    TrialEvent,
    Warned,
)
from hetero.record.hardware import Allocations, CardUse, NodeSpeed, add_load, speeds_of
from hetero.record.journal import replay
from hetero.record.trial import AtBudget, AtStep, Choice, Objective, TrialState

_NO_LAUNCH = Launched()


class SweepState:
    def __init__(self) -> None:
        self.launch = _NO_LAUNCH
        self.objective = Objective()
        self.trials: dict[int, TrialState] = {}
        self.outcome: str | None = None
        # No event says so. A reader that has found the folder's lock free sets it.
        self.driver_died = False
        self.warnings: dict[str, None] = {}
        self.all_launches: list[Launched] = []
        # The time of the first launch.
        self.began = 0.0
        # The last launch that extended the sweep.
        self.extension: Launched | None = None
        # It counts the trials that were withdrawn too.
        self.next_number = 0
        # By trial: what its point has gained since it was drawn.
        self.restated: dict[int, Fields] = {}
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

    @property
    def launches(self) -> int:
        return len(self.all_launches)

    @property
    def has_launched(self) -> bool:
        return self.launch is not _NO_LAUNCH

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
        return ("value",) * any(trial.values for trial in self.trials.values())

    def status_of(self, trial: TrialState) -> str:
        if trial.status or self.outcome or self.driver_died:
            return trial.status or "interrupted"
        if trial.running_since is not None:
            return "running"
        return "paused" if trial.paused else "waiting"

    def apply(self, event: Event) -> None:
        if self.allocations.count or isinstance(event, Allocated):
            self.allocations.apply(event)
        if isinstance(event, Reported):  # most events are
            self._on_reported(self.trials[event.trial], event)
        elif isinstance(event, Launched):
            self._launched(event)
        elif isinstance(event, Finished):
            self.outcome = event.outcome
        elif isinstance(event, ClusterDescribed):
            self.emulated_speeds = dict(speeds_of(event.nodes))
            self.all_emulated_speeds.update(self.emulated_speeds.items())
        elif isinstance(event, Warned):
            self.warnings[event.text] = None
        elif isinstance(event, Loaded):
            add_load(self.card_use, event)
        elif isinstance(event, LeftOut):
            self.left_out.append(event)
        elif isinstance(event, Packed):
            self.packed = event
        elif isinstance(event, Created):
            drawn = (event.point, event.params, event.overrides, event.folder, event.seed)
            self.trials[event.trial] = TrialState(
                event.trial,
                *drawn,
                event.repeat_of,
                event.search,
                code=self.launch.code,
                made_at=event.time,
            )
            self.next_number = max(self.next_number, event.trial + 1)
        elif isinstance(event, TrialEvent) and hasattr(self, f"_on_{event.kind}"):
            getattr(self, f"_on_{event.kind}")(self.trials[event.trial], event)

    def _launched(self, event: Launched) -> None:
        self.launch = event
        self.outcome = None
        self.left_out = []
        self.packed = None
        self.driver_died = False
        self.objective = Objective(tuple(event.metrics), tuple(event.directions), event.score)
        self.all_launches.append(event)
        self.began = self.began or event.time
        self._amend(event)
        for trial in self.trials.values():
            trial.running_since = None
            if trial.status is None and not trial.steps:
                trial.code = event.code

    def _amend(self, event: Launched) -> None:
        if event.identity:
            self.extension = event
        for number in event.withdrawn:
            del self.trials[number]
        for number in event.rerunning:
            old = self.trials[number]
            drawn = old.drawn or old
            self.trials[number] = TrialState(
                *(number, drawn.point, drawn.params, drawn.overrides, old.folder, old.seed),
                *(old.repeat_of, old.search),
                rerun_in=self.launches,
                made_at=event.time,
            )
        for change in event.restated:
            trial = self.trials[change["trial"]]
            trial.point = change["point"]
            trial.params = change["params"]
            trial.repeat_of = change["repeat_of"]
            self.restated[trial.number] = change

    def _on_started(self, trial: TrialState, event: Started) -> None:
        trial.attempts += 1
        trial.group, trial.workers = event.group, len(event.workers)
        trial.declared = event.declared
        speeds = [self.emulated_speeds.get(worker.get("node", ""), 1) for worker in event.workers]
        trial.emulated_speed = min([trial.emulated_speed, *speeds])
        trial.running_since = event.time
        self._go_on(trial, event.step)

    def _on_began_again(self, trial: TrialState, event: BeganAgain) -> None:
        self._go_on(trial, 0)

    @staticmethod
    def _go_on(trial: TrialState, step: int) -> None:
        trial.first_step = step
        trial.inherited_step = None
        trial.go_on_from(trial, step)
        if not step:
            trial.schedule = []

    def _on_reported(self, trial: TrialState, event: Reported) -> None:
        self._count_time(trial, event, running=True)
        trial.total = event.total or trial.total
        trial.add_step(event.step, event.metrics, self.objective)

    def _on_judged(self, trial: TrialState, event: Judged) -> None:
        trial.paused = event.verdict == "pause"

    def _on_limited(self, trial: TrialState, event: Limited) -> None:
        trial.limit = event

    def _on_budgeted(self, trial: TrialState, event: Budgeted) -> None:
        others = [line for line in trial.overrides if line.partition("=")[0] != event.key]
        trial.overrides = [*others, f"{event.key}={event.budget}"]
        trial.budget = event.budget
        trial.metrics = {}
        trial.total = None
        self._go_on(trial, 0)

    def _on_scored(self, trial: TrialState, event: Scored) -> None:
        trial.scored = AtBudget(event.budget, tuple(event.values))

    def _on_closed(self, trial: TrialState, event: Closed) -> None:
        trial.closings += (AtStep(trial.steps, event.metrics),)

    def _on_inherited(self, trial: TrialState, event: Inherited) -> None:
        for step, metrics in event.reports:
            trial.add_step(step, metrics, self.objective)
        self.continued_from = trial.taken_over_at = trial.steps

    def _on_stopped(self, trial: TrialState, event: AttemptStopped) -> None:
        self._count_time(trial, event, running=False)
        trial.retries += event.why == "retry"
        trial.losses += event.why in ("lost", "expired")
        if event.why == "disk_full" and event.error:
            trial.full_disk_at = event.step

    def _on_forgiven(self, trial: TrialState, event: RetriesRefunded) -> None:
        trial.retries -= event.retries

    def _on_cloned(self, trial: TrialState, event: Cloned) -> None:
        donor = self.trials[event.donor]
        step = event.step
        earlier = donor.schedule or [{"step": 0, "trial": donor.number, "params": donor.params}]
        trial.schedule = [stretch for stretch in earlier if stretch["step"] < step]
        trial.schedule.append({"step": step, "trial": trial.number, "params": event.params})
        trial.drawn = trial.drawn or Choice(trial.point, trial.params, trial.overrides)
        trial.point = event.point
        trial.params = event.params
        trial.overrides = event.overrides
        trial.clones = trial.clones + 1
        trial.inherited_step = step
        trial.go_on_from(donor, step)

    def _on_cancelling(self, trial: TrialState, event: Cancelling) -> None:
        trial.cancelling = True

    def _on_ended(self, trial: TrialState, event: Ended) -> None:
        self._count_time(trial, event, running=False)
        trial.status = event.status
        trial.error = event.error
        trial.paused = trial.cancelling = False
        trial.values = tuple(event.values) if event.values else None
        trial.scores, trial.bests = [], trial.bests[-1:]

    def _on_reopened(self, trial: TrialState, event: Reopened) -> None:
        trial.reopen(event.code)

    @staticmethod
    def _count_time(
        trial: TrialState, event: Reported | AttemptStopped | Ended, running: bool
    ) -> None:
        if trial.running_since is not None:
            trial.seconds += max(0.0, event.time - trial.running_since - event.waited)
            trial.running_since = max(trial.running_since, event.time) if running else None


def read_state(folder: Path) -> SweepState:
    state = SweepState()
    replay(folder, state.apply)
    return state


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
