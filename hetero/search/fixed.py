"""The search of the launcher and of `hetero reproduce`: a list of trials, none of them judged."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from hetero.record.events import Event
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.search.interface import Decision, NewTrial, QueueState, TrialSchedule


class FixedSearch:
    needs_values = False

    def __init__(self, trials: Iterable[NewTrial], watch: TrialSchedule | None = None) -> None:
        self.trials = deque(trials)
        self._watch = watch or TrialSchedule()

    @property
    def left(self) -> int:
        return len(self.trials)

    @property
    def all_drawn(self) -> bool:
        return not self.trials

    def begin(self, seconds_left: Callable[[], float]) -> None:
        pass

    def predicted_loss(self, trial: int) -> None:
        return None

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        return []

    def suggest(self, number: int, room: QueueState) -> NewTrial | None:
        if not self.trials:
            return None
        return replace(self.trials.popleft(), has_sequel=bool(self.trials))

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        return self._watch
