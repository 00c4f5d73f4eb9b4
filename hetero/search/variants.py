"""The search of one variant of a winner: one point, once for each seed, and never judged."""

from dataclasses import replace

from hetero.config.settings import Settings
from hetero.config.space.variants import VariantPlan
from hetero.record.events import Created, Event
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.search.interface import Decision, FixedSearch, NewTrial, QueueState, TrialSchedule


class VariantSearch(FixedSearch):
    """Its trials get their numbers as they are drawn, and a replay takes them off its list."""

    def __init__(self, settings: Settings, plan: VariantPlan) -> None:
        runs = plan.runs.items()
        super().__init__(
            NewTrial(0, plan.choice, seed, seeded_as=run.seeded_as) for seed, run in runs
        )
        self._settings = settings
        self._plan = plan
        self._first: int | None = None

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        if isinstance(event, Created):
            for drawn in [new for new in self.trials if new.seed == event.seed]:
                self.trials.remove(drawn)
            if self._first is None:
                self._first = event.trial
        return []

    def suggest(self, number: int, queue: QueueState) -> NewTrial | None:
        # With one trial always waiting, a freed slot needn't wait for a draw.
        if not self.trials or (queue.has_waiting and not queue.has_free_slot):
            return None
        first = number if self._first is None else self._first
        repeat_of = first if self._settings.repeats > 1 else None
        return replace(self.trials[0], number=number, repeat_of=repeat_of)

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        weights = self._plan.runs[trial.seed].weights if trial else None
        return TrialSchedule(max_t=self._settings.max_t, weights=weights)
