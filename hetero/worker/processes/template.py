"""The template: imports the heavy libraries once, then forks a supervisor for every rank.

It never touches CUDA and never starts a thread, since neither survives a fork. The supervisor
forks the rank, and guards the files that it reads. When the rank ends, or the agent hangs up, it
leaves nothing of the rank behind.

Any release of hetero knows these processes by this module's name, which is `TEMPLATE_MODULE`.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

from hetero.worker import job
from hetero.worker.messages import Result, frame, receive
from hetero.worker.processes import children, inherited, preloading, rank
from hetero.worker.shared_files import seccomp
from hetero.worker.shared_files.guard import FileGuard, result_after
from hetero.worker.shared_files.tracker import Overwritten


def main() -> None:
    """Its arguments are the socket to its starter, and any on which more agents connect."""
    starter, *listeners = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    # A SIGTERM sent to every process at once must leave the driver time to collect checkpoints.
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM, signal.SIGINT})
    if listeners:
        children.die_with_parent()  # the driver may be killed during the imports
    del sys.path[0]  # the folder that it was started in
    gc.disable()  # a quarter of torch's import would go to it
    modules = preloading.after_new_start()
    error = preloading.preload(receive(starter) if modules is None else modules)
    if not error:
        job.warm_up()
        inherited.find_thread_pools()
        seccomp.compiled_filter()
    # Frozen objects are never visited by a fork's collector, so their pages stay shared.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if not listeners:
        starter.sendall(frame(error))
    if listeners or not error:
        _serve_agents(starter, listeners, error)


def _serve_agents(
    starter: socket.socket, listeners: list[socket.socket], error: str | None
) -> NoReturn:
    """Forks on request until the starter hangs up. Each new agent is told the preload's error."""
    sockets = [starter, *listeners]
    while True:
        for ready in select.select(sockets, [], [])[0]:
            if ready in listeners:
                sockets.append(ready.accept()[0])
                with contextlib.suppress(OSError):
                    sockets[-1].sendall(frame(error))
            elif not _fork_supervisor(ready, sockets):
                sockets.remove(ready)
                ready.close()
        if starter not in sockets:
            os._exit(0)


def _fork_supervisor(agent: socket.socket, sockets: list[socket.socket]) -> bool:
    """False once the agent has hung up."""
    try:
        descriptors = socket.recv_fds(agent, 1, 2)[1]
    except ConnectionError:
        return False
    if descriptors and os.fork() == 0:
        try:
            for other in sockets:
                other.close()
            _supervise(*(socket.socket(fileno=number) for number in descriptors))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    for number in descriptors:
        os.close(number)
    return bool(descriptors)


def _supervise(control: socket.socket, channel: socket.socket) -> None:
    """Forks the rank, ends all that it has left, and sends its exit status to the agent.

    For a rank that has met another trial's file it sends a `Result` instead.
    """
    os.setsid()
    children.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    to_rank, to_supervisor = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        control.close()
        to_rank.close()
        children.die_with_parent()
        rank.run(channel, to_supervisor)
    channel.close()
    to_supervisor.close()
    poll = select.poll()
    guard = FileGuard(to_rank, poll)
    try:
        status: int | Result = _wait(pid, control, poll, guard)
        guard.check_reads()
    except Overwritten as overwritten:
        status = result_after(overwritten)
    children.end_descendants()
    guard.close()
    with contextlib.suppress(OSError):
        control.sendall(frame(status))


def _wait(pid: int, control: socket.socket, poll: "select.poll", guard: FileGuard) -> int:
    """Waits for the rank's exit status, which is negative for a signal, or for a hang-up."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    poll.register(control, select.POLLIN)
    poll.register(woken, select.POLLIN)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == pid:
            return os.waitstatus_to_exitcode(status)
        if ended:
            continue
        for descriptor, events in poll.poll():
            if descriptor == control.fileno():
                return -signal.SIGKILL
            if descriptor == woken:
                os.read(woken, 4096)
            else:
                guard.serve(descriptor, events)


if __name__ == "__main__":
    main()
