"""Tells the processes on a card that Ray doesn't count from those that it does."""

from collections.abc import Mapping

import psutil

from hetero.own_code import TEMPLATE_MODULE

# A rank descends from a template, and any other Ray job's process from a raylet.
_COUNTED = (TEMPLATE_MODULE, "raylet")


class ForeignProcesses:
    """For one card. In a container, NVML's process ids are the host's, and mean nothing here."""

    def __init__(self) -> None:
        self._before: set[int] | None = None
        self._known: set[int] = set()
        self._ranks_before = 0

    def memory(self, processes: Mapping[int, int], ranks: int) -> int | None:
        """The bytes that they hold, or None if there are none. `ranks` are the sweep's own."""
        counted = {pid: _is_counted(pid) for pid in processes}
        unseen = {pid for pid, found in counted.items() if found is None} - self._known
        # A process that has just ended is listed once more, so one that isn't here has to stay.
        stayed = unseen if self._before is None else unseen & self._before
        if any(counted.values()) or not (ranks or self._ranks_before):
            self._known |= stayed
        self._known &= processes.keys()
        self._before = set(processes)
        self._ranks_before = ranks
        found = [pid for pid in processes if counted[pid] is False or pid in self._known]
        return sum(processes[pid] for pid in found) if found else None


def _is_counted(pid: int) -> bool | None:
    """None if there is no such process here."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        words = (word for each in (process, *process.parents()) for word in each.cmdline()[:3])
        return any(word.endswith(_COUNTED) for word in words)
    except psutil.Error:
        return None
