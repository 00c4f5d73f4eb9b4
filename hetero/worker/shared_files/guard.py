"""A supervisor's part: looks at its rank's calls on files, and says how a rank ends that is hit."""

import os
import pickle
import select
import socket

from hetero.worker.messages import HEADER, Ending, Result
from hetero.worker.shared_files.seccomp import Listener
from hetero.worker.shared_files.tracker import Overwritten, Tracker

_LONGEST_MESSAGE_BYTES = 1 << 16
_CAUSE = "Trial {trial} wrote {path} and reads it back, but trial {by} has overwritten it."
_FIX = (
    "Give each trial its own path, under ${hetero:folder} in the config or "
    "hetero.get_context().folder in code."
)


class FileGuard:
    """Serves one rank, from the supervisor's `poll`. Its methods raise `Overwritten`."""

    def __init__(self, rank: socket.socket, poll: "select.poll") -> None:
        self._rank = rank
        self._poll = poll
        self._watch: tuple[Listener, Tracker] | None = None
        poll.register(rank, select.POLLIN)

    def serve(self, descriptor: int, events: int) -> None:
        """Takes what has come on one of the descriptors that it has registered."""
        if not events & select.POLLIN:
            self._poll.unregister(descriptor)
        elif descriptor == self._rank.fileno():
            self._receive()
        elif self._watch:
            listener, tracker = self._watch
            with listener.next_call() as access:
                if access:
                    tracker.before(access)

    def check_reads(self) -> None:
        """Once the rank has ended."""
        if self._watch:
            self._watch[1].check_reads()

    def close(self) -> None:
        """Calls that wait, or come later, fail."""
        if self._watch:
            os.close(self._watch[0].descriptor)

    def _receive(self) -> None:
        data, descriptors, _, _ = socket.recv_fds(self._rank, _LONGEST_MESSAGE_BYTES, 1)
        self._poll.unregister(self._rank)
        if not data:
            return
        message = pickle.loads(data[HEADER.size :])
        if isinstance(message, Overwritten):
            raise message
        self._watch = (Listener(descriptors[0]), Tracker(message))
        self._poll.register(descriptors[0], select.POLLIN)


def result_after(overwritten: Overwritten) -> Result:
    """How the attempt ends. Its trial always begins again."""
    if overwritten.may_be_a_cache:
        return Result(Ending.OVERWRITTEN)
    cause = _CAUSE.format(trial=overwritten.trial, path=overwritten.path, by=overwritten.by)
    if overwritten.before_restart:
        text = f"Trials overwrite {overwritten.path}, which they read back after a restart. {_FIX}"
        return Result(Ending.NOT_RESTORED, detail=text)
    one_at_a_time = "Or run one trial at a time, with hydra.sweeper.n_jobs=1."
    return Result(Ending.OVERWRITTEN, detail=f"{cause} {_FIX} {one_at_a_time}")
