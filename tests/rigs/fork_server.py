"""Starts a script by forking a process that has imported the driver and Tune, which take seconds.

The fork then looks as `python script.py` would: its arguments, folder, variables and `__main__`.
"""

import atexit
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import types
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

_PRELOAD = (
    "hetero.cli",
    "hetero.cluster.backend",
    "hetero.engine.loop",
    "hetero.launch.checks.dry_run",
    "hetero.launch.jobs",
    "hetero.launch.launcher",
    "hetero.launch.reproduce",
    "hetero.node.local",
    "hetero.views.report",
)


class ForkServer:
    def __init__(self, environment, further_modules):
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno()), *further_modules],
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )

    def start(self, argv, cwd, environment, outputs):
        """`argv` begins with the script. `outputs` are the paths for its two streams."""
        ours, theirs = Pipe()
        with theirs:
            socket.send_fds(self._socket, [b"f"], [theirs.fileno()])
        ours.send((argv, str(cwd), environment, list(map(str, outputs))))
        return Forked(argv, ours)

    def close(self):
        self._socket.close()
        self._process.wait()


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, args, waiter):
        self.args, self._waiter = args, waiter
        self.pid, self.returncode = waiter.recv(), None

    def poll(self, seconds=0):
        if self.returncode is None and self._waiter.poll(seconds):
            with self._waiter:
                self.returncode = self._waiter.recv()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve(tests):
    """Returns only in a fork, with its request. That fork's parent tells its id and its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(tests, 1, 1)[1]:
        with Connection(descriptors[0]) as test:
            if os.fork():
                continue
            tests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            request = test.recv()
            if not (pid := os.fork()):
                return request
            try:
                test.send(pid)
                test.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
    os._exit(0)


def _become(argv, cwd, environment, outputs):
    """Gives the script's code, and its empty `__main__`."""
    for number, path in enumerate(outputs, 1):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    numpy_random = sys.modules["numpy"].random
    numpy_random.set_bit_generator(numpy_random.MT19937())
    sys.argv, sys.orig_argv = list(argv), [sys.executable, *argv]
    script = os.path.join(os.getcwd(), argv[0])
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    with open(script, "rb") as file:
        return compile(file.read(), script, "exec"), vars(main)


def _spare_at_exit(names):
    """Python takes apart what is in `sys.modules`, and a fork would copy every page of it."""
    for name in names:
        sys.modules.pop(name, None)


if __name__ == "__main__":
    del sys.path[0]
    gc.disable()
    preloaded = set()
    atexit.register(_spare_at_exit, preloaded)  # the first to be registered is the last to run
    for name in (*_PRELOAD, *sys.argv[2:]):
        importlib.import_module(name)
    # Packing Plotly's script would be a fifth of a short sweep, and it is the same for all.
    sys.modules["hetero.views.report.page"]._library()
    preloaded.update(sys.modules.keys() - {"__main__", "builtins", "sys"})
    gc.freeze()
    gc.enable()
    exec(*_become(*_serve(socket.socket(fileno=int(sys.argv[1])))))
