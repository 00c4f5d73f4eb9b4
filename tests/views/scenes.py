"""Sweeps written event by event on a clock of their own, and a terminal to show them in."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
import textwrap
import time
from contextlib import suppress
from pathlib import Path

from hetero.record.journal import JOURNAL, Journal
from hetero.record.manifest import write_manifest
from hetero.record.state import SweepState
from hetero.views.terminal.activity import Activity
from hetero.views.terminal.console import Console
from hetero.views.terminal.frame import Canvas, live_frame, plain
from tests.events import event_of

ROOT = Path(__file__).parents[2]


class Scene:
    """`lines` has what the console made of the last event."""

    def __init__(self, folder, recorded=False):
        self.folder, self.state, self.now = Path(folder), SweepState(), time.time()
        self.activity, self._console = Activity(self.state), Console(self.folder)
        self.show, self._recorded = None, recorded
        if recorded:
            write_manifest(self.folder, {"command": None, "identity": {}, "code": []})
            (self.folder / JOURNAL).touch()

    def note(self, event, **fields):
        entry = event_of(event, **{"time": self.now, **fields})
        if self._recorded:
            journal = Journal(self.folder)
            journal.write(entry)
            journal.close()
        self.state.apply(entry)
        self.activity.apply(entry)
        self.lines = self._console.lines(entry, self.state)
        if self.show:
            self.show(entry)
        return self.lines

    def launch(self, n_trials=4, slots=None, declared=False, **more):
        objective = {"metrics": ["loss"], "directions": ["minimize"], "score": "last"}
        methods = {"sampler": "grid", "scheduler": "fifo", "rerun": ["python", "train.py"]}
        lines = self.note("launched", **{"n_trials": n_trials, **objective, **methods, **more})
        self.cluster(slots or {"A": 2, "B": 1}, declared)
        return lines

    def cluster(self, slots, declared=False):
        groups = [{"name": name, "slots": n, "share": "1 core"} for name, n in slots.items()]
        return self.note("cluster", groups=groups, nodes=[], declared=declared, emulated=declared)

    def create(self, params=None, seed=0, **more):
        number, params = len(self.state.trials), params or {}
        overrides = [f"{key}={value}" for key, value in params.items()]
        fields = {"point": params, "params": params, "overrides": overrides, "seed": seed}
        self.note("created", trial=number, folder=str(number), **fields, **more)
        return number

    def start(self, trial=None, group="A", workers=1, step=0, **created):
        trial = self.create(**created) if trial is None else trial
        place = {"group": group, "workers": [{"node": "n", "cards": []}] * workers, "cpu": 1}
        self.note("started", trial=trial, step=step, declared=False, gpu=0, **place)
        return trial

    def report(self, trial, step, loss=1.0, **more):
        self.note("reported", trial=trial, step=step, metrics={"loss": loss}, **more)

    def end(self, trial, *values, status="completed", error=None):
        return self.note("ended", trial=trial, status=status, values=values, error=error)

    def frame(self, **size):
        return [plain(line) for line in live_frame(self.activity, self.now, Canvas(**size))]


class Terminal:
    """Runs Python on a real pty, and keeps what a terminal would show, scrollback included."""

    def __init__(self, script, *arguments, rows=24, columns=100, stderr=None, **environment):
        self.raw = b""
        self._master, slave = pty.openpty()
        self.resize(rows, columns)
        kept = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        own_terminal = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        self.process = subprocess.Popen(
            [sys.executable, "-c", own_terminal + textwrap.dedent(script), *map(str, arguments)],
            stdin=slave,
            stdout=slave,
            stderr=stderr or slave,
            cwd=ROOT,
            env={**kept, "TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8", **environment},
            start_new_session=True,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def resize(self, rows, columns):
        self.rows, self.columns = rows, columns
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def wait_for(self, *texts):
        while not all(text in self.screen for text in texts):
            assert self._read(), f"{texts} never came:\n{self.screen}"
        return self.screen

    def wait(self):
        while self._read():
            pass
        return self.process.wait()

    @property
    def cursor_is_visible(self):
        return self.raw.rfind(b"\x1b[?25h") >= self.raw.rfind(b"\x1b[?25l")

    @property
    def screen(self):
        lines, row, column = [""], 0, 0
        for token in re.findall(r"(?s)\x1b\[[?\d;]*\w?|.", self.raw.decode(errors="replace")):
            if token == "\r":
                column = 0
            elif token == "\x1b[1A":
                row = max(row - 1, len(lines) - self.rows, 0)
            elif token == "\x1b[2K":
                lines[row] = ""
            elif len(token) == 1:
                if token == "\n" or column == self.columns:
                    row, column = row + 1, column * (token == "\n")
                    lines += [""] * (row + 1 - len(lines))
                if token != "\n":
                    line = lines[row].ljust(column)
                    lines[row] = line[:column] + token + line[column + 1 :]
                    column += 1
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def _read(self):
        with suppress(OSError):  # how Linux says that the other end is closed
            self.raw += (data := os.read(self._master, 65536))
            return bool(data)
        return False
