"""Threads that a script's top has started. The code that stops them runs only in the driver."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 10
_from_the_top: list[threading.Thread] = []


def note_threads() -> None:
    """At the call of the task. An executor's threads end by themselves at the exit."""
    waited_for = (thread for thread in _waited_for() if "Executor" not in thread.name)
    _from_the_top[:] = waited_for


def tell_of_threads(remark: Callable[[str], None]) -> None:
    if names := [thread.name for thread in _from_the_top if thread.is_alive()]:
        remark(
            f"The thread {names[0]}, which the script's top starts, outlives the task. Each trial "
            f"waits {_PATIENCE_SECONDS} s for it. Start it in the task, or make it a daemon."
        )


@contextmanager
def not_waiting_for_ever() -> Iterator[None]:
    """Interrupts the main thread's wait for them, some time after the task's own have ended."""
    over = threading.Event()

    def watch() -> None:
        while set(_waited_for()) - set(_from_the_top) and not over.is_set():
            time.sleep(0.1)
        if not over.wait(_PATIENCE_SECONDS):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    if any(thread.is_alive() for thread in _from_the_top):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        pass
    finally:
        over.set()


def _waited_for() -> list[threading.Thread]:
    main = threading.main_thread()
    return [thread for thread in threading.enumerate() if not thread.daemon and thread is not main]
