"""How a rank's process exits: quickly, and without waiting for ever for its script's threads.

The code that stops the threads which a script's top has started runs only in the driver.
"""

import contextlib
import ctypes
import gc
import io
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

from hetero.internals import cpython

_PATIENCE_SECONDS = 10
_from_the_top: list[threading.Thread] = []


def note_threads() -> None:
    """At the call of the task: remembers the threads that the script's top has started."""
    # An executor's threads end by themselves at the exit.
    _from_the_top[:] = [thread for thread in _waited_for() if "Executor" not in thread.name]


def tell_of_threads(remark: Callable[[str], None]) -> None:
    """Warns if one of them has outlived the task."""
    names = [thread.name for thread in _from_the_top if thread.is_alive()]
    if names:
        remark(
            f"The thread {names[0]}, which the script's top starts, outlives the task. Each trial "
            f"waits {_PATIENCE_SECONDS} s for it. Start it in the task, or make it a daemon."
        )


@contextlib.contextmanager
def _not_waiting_for_ever() -> Iterator[None]:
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
    """The threads that an exit joins."""
    main = threading.main_thread()
    return [thread for thread in threading.enumerate() if not thread.daemon and thread is not main]


def exit_quickly() -> NoReturn:
    """All that a normal exit does for a task, without the seconds of taking torch apart."""
    join_threads, run_handlers = cpython.exit_steps()
    join_threads = _not_waiting_for_ever()(join_threads)
    for step in (join_threads, run_handlers, logging.shutdown, _flush_files):
        try:
            step()
        except BaseException:
            with contextlib.suppress(OSError, ValueError):
                traceback.print_exc()
    os._exit(0)


def _flush_files() -> None:
    """Files that the task left open. The template's objects are frozen, so this search is short."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    files = [found for found in gc.get_objects() if type(found) in kinds]
    for file in (*files, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            file.flush()  # type: ignore[union-attr]
    ctypes.CDLL(None).fflush(None)
