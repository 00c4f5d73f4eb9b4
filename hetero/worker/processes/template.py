"""The template: imports the heavy libraries once, then forks a keeper for every rank.

It never touches CUDA and never starts a thread, since neither survives a fork.
"""

import contextlib
import gc
import importlib
import os
import select
import signal
import socket
import sys
import traceback

from hetero.worker.messages import frame, receive
from hetero.worker.processes import children, keeper, rank, threads


def main() -> None:
    """Its arguments are the socket to its starter, and any on which more agents connect."""
    starter, *listeners = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    # A SIGTERM sent to every process at once must leave the driver time to collect checkpoints.
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM, signal.SIGINT})
    if listeners:
        children.die_with_parent()  # the driver may be killed during the imports
    del sys.path[0]  # the folder that it was started in
    gc.disable()  # a quarter of torch's import would go to it
    error = _preload(receive(starter))
    if not error:
        rank.warm_up()
        threads.warm_up()
    # Frozen objects are never visited by a fork's collector, so their pages stay shared.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if not listeners:
        starter.sendall(frame(error))
    sockets = [starter, *listeners]
    while listeners or not error:
        for ready in select.select(sockets, [], [])[0]:
            if ready in listeners:
                sockets.append(ready.accept()[0])
                with contextlib.suppress(OSError):
                    sockets[-1].sendall(frame(error))
            elif not _fork_keeper(ready, sockets):
                sockets.remove(ready)
                ready.close()
        if starter not in sockets:
            os._exit(0)


def _fork_keeper(agent: socket.socket, sockets: list[socket.socket]) -> bool:
    """False once the agent has hung up."""
    try:
        descriptors = socket.recv_fds(agent, 1, 2)[1]
    except ConnectionError:
        return False
    if descriptors and os.fork() == 0:
        try:
            for inherited in sockets:
                inherited.close()
            keeper.keep(*(socket.socket(fileno=number) for number in descriptors))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    for number in descriptors:
        os.close(number)
    return bool(descriptors)


def _preload(modules: tuple[str, ...]) -> str | None:
    # macOS's system libraries, once loaded, crash a fork.
    for module in modules if sys.platform == "linux" else ():
        try:
            importlib.import_module(module)
        except Exception as error:
            return f"'{module}' can't be imported ({type(error).__name__}: {error})"
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return "one of them starts CUDA when it is imported, which no fork survives"
    return None


if __name__ == "__main__":
    main()
