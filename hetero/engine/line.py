"""The waiting trials that ask for the same. Only the first of them needs a decision."""

import itertools
from collections import deque

from hetero.engine.trial import Trial
from hetero.placement.rules.order import MOST_TO_CHOOSE_FROM


class Line:
    def __init__(self) -> None:
        self._trials: deque[Trial] = deque()
        # Each place's time of arrival, which stays with the place when trials change theirs.
        self._arrivals: deque[int] = deque()

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def head(self) -> Trial:
        return self._trials[0]

    @property
    def waits_since(self) -> int:
        return self._arrivals[0]

    def append(self, trial: Trial, arrival: int) -> None:
        self._trials.append(trial)
        self._arrivals.append(arrival)

    def remove(self, trial: Trial) -> None:
        place = self._trials.index(trial)
        del self._trials[place], self._arrivals[place]

    def candidates(self) -> list[int]:
        """The head, and the trials that may start in its turn. Empty if it has to go first."""
        return [self._trials[place].number for place in self._open_places()]

    def put_first(self, number: int) -> None:
        """The other candidates keep their order, and every search keeps its turns."""
        places = self._open_places()
        trials = sorted((self._trials[place] for place in places), key=lambda t: t.number != number)
        for place, trial in zip(places, trials, strict=True):
            self._trials[place] = trial

    def _open_places(self) -> list[int]:
        """Those of the head's search, up to its first trial that has to keep its place."""
        places = []
        for place, trial in enumerate(itertools.islice(self._trials, MOST_TO_CHOOSE_FROM)):
            if trial.search is self.head.search:
                if not trial.search.schedule(trial.state).in_any_order:
                    break
                places.append(place)
        return places
