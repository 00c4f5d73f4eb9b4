"""The device time that trials have used, up to any moment of their sweep."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hetero.views.history import PastAttempt
from hetero.views.plot.chart import Numbers
from hetero.views.runs.sweeps import Run

_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


class DeviceTime:
    """It counts cards, or cores if none of the runs had a card."""

    def __init__(self, runs: Sequence[Run]) -> None:
        by_trial = defaultdict(list)
        for sweep in dict.fromkeys(run.sweep for run in runs):
            for attempt in sweep.stretches:
                by_trial[sweep, attempt.trial].append(attempt)
        self._attempts = {run: by_trial[run.sweep, run.trial.number] for run in runs}
        attempts = [attempt for some in self._attempts.values() for attempt in some]
        self._on_cards = any(attempt.gpu for attempt in attempts)
        self._mixed = self._on_cards and not all(attempt.gpu for attempt in attempts)
        self._groups = sorted({attempt.group for attempt in attempts})

    def end_of(self, runs: Sequence[Run]) -> float:
        """On their sweep's clock."""
        return max((attempt.end for run in runs for attempt in self._attempts[run]), default=0.0)

    def used(self, runs: Sequence[Run], moments: Sequence[float]) -> Numbers:
        """The device seconds of runs of one sweep, also of those that were still running."""
        changes = defaultdict(float, {0.0: 0.0})
        for attempt in (attempt for run in runs for attempt in self._attempts[run]):
            changes[attempt.start] += self._devices(attempt)
            changes[attempt.end] -= self._devices(attempt)
        times = sorted(changes)
        held = np.cumsum([changes[time] for time in times]).clip(min=0)
        return np.interp(moments, times, [0.0, *np.cumsum(held[:-1] * np.diff(times))])

    def unit(self, most_seconds: float) -> tuple[str, int]:
        """The axis's title, and the seconds in its unit."""
        name, seconds = next((unit for unit in _UNITS if most_seconds >= 3 * unit[1]), _UNITS[-1])
        device = "GPU + CPU " if self._mixed else "GPU-" if self._on_cards else "core-"
        return f"total device time ({device}{name})", seconds

    def sentences(self) -> list[str]:
        held = "cards, a shared one by its share" if self._on_cards else "CPU cores"
        held += ", and a CPU worker as one card" * self._mixed
        sentences = [f"Device time adds up how long trials held {held}."]
        if len(self._groups) > 1:
            sentences.append(f"The groups {', '.join(self._groups)} count alike, fast or slow.")
        return sentences

    def _devices(self, attempt: PastAttempt) -> float:
        each = attempt.gpu if self._on_cards else attempt.cpu
        return len(attempt.workers) * (each or 1)
