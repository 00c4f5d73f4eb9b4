"""The search of the launcher and of `hetero reproduce`: a list of trials, none of them judged."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from hetero.record.events import Event
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.search.interface import Decision, NewTrial, Room, Watch


class FixedSearch:
    needs_values = False

    def __init__(self, trials: Iterable[NewTrial], watch: Watch | None = None) -> None:
        self.trials = deque(trials)
        self._watch = watch or Watch()

    @property
    def left(self) -> int:
        return len(self.trials)

    @property
    def all_drawn(self) -> bool:
        return not self.trials

    def begin(self, seconds_left: Callable[[], float]) -> None:
        pass

    def promise(self, trial: int) -> None:
        return None

    def hear(self, event: Event, state: SweepState) -> list[Decision]:
        return []

    def suggest(self, number: int, room: Room) -> NewTrial | None:
        if not self.trials:
            return None
        return replace(self.trials.popleft(), has_sequel=bool(self.trials))

    def watch(self, trial: TrialState | None) -> Watch:
        return self._watch
