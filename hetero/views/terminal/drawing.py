"""Draws frames with Rich. Only a terminal gets here, so a piped sweep never imports it."""

import logging
import os
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from hetero.record.events import Event
from hetero.text import encodable, printable, say
from hetero.views.terminal.activity import Activity
from hetero.views.terminal.frame import Canvas, Line, live_frame

_FRAME_SECONDS = 0.25
# Frames share the interpreter with the driver, so costly ones come less often.
_SHARE_OF_TIME = 0.02
_LONGEST_PAUSE = 2.0


class Screen:
    """The terminal: its size, its characters, and styled text for it."""

    def __init__(self) -> None:
        self._encoding = sys.stdout.encoding
        self._unicode = encodable("━─…", self._encoding) == "━─…"
        self.console = Console(
            file=sys.stdout,
            force_terminal=True,
            force_interactive=True,
            markup=False,
            emoji=False,
            highlight=False,
            soft_wrap=True,  # a command or a path must stay one line, to be copied
        )

    def canvas(self) -> Canvas:
        width, height = self.console.size
        blocks = ("━", "─") if self._unicode else ("#", "-")
        # The "^C" that the terminal echoes must not wrap, and the lines above need room too.
        height = max(1, min(height - 1, max(12, height * 2 // 3)))
        return Canvas(max(1, width - 3), height, blocks, crops=True)

    def text(self, lines: list[Line], width: int) -> Text:
        texts = []
        for line in lines:
            pieces = [(encodable(printable(text), self._encoding), style) for text, style in line]
            texts.append(Text.assemble(*pieces))
            texts[-1].rstrip()
            texts[-1].truncate(width, overflow="ellipsis" if self._unicode else "crop")
        return Text("\n").join(texts)

    def draw(self, lines: list[Line]) -> None:
        with suppress(OSError):
            self.console.print(self.text(lines, self.canvas().width))

    def write(self, lines: list[str]) -> None:
        text = encodable("".join(f"{line}\n" for line in lines), self._encoding)
        self.console.print(Segments([Segment(text)]))


class Display:
    """A frame at the foot of the terminal, with the plain lines scrolling above it.

    A thread draws it from an activity and a state of its own. The caller only queues events, so
    it never waits for the terminal, and a signal never lands in the middle of a frame.
    """

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._screen = Screen()
        self._events: deque[Event] = deque()
        self._lines: deque[str] = deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="hetero-progress", daemon=True)
        self._restore = ExitStack()
        self._live = Live(
            console=self._screen.console,
            auto_refresh=False,
            transient=True,
            vertical_overflow="crop",
            redirect_stderr=sys.stderr.isatty(),
        )

    def open(self) -> None:
        streams = sys.stdout, sys.stderr
        self._restore.callback(self._live.stop)
        self._live.start()
        # Nothing could bring a hidden cursor back after a SIGKILL.
        self._screen.console.show_cursor(True)
        # A handler that wrote past Rich would have its message erased with the frame.
        for handler in _stream_handlers():
            for stream, proxy in zip(streams, (sys.stdout, sys.stderr), strict=True):
                if handler.stream is stream and proxy is not stream:
                    handler.setStream(proxy)
                    self._restore.callback(setattr, handler, "stream", stream)
        self._thread.start()

    def show(self, event: Event, lines: list[str]) -> None:
        self._lines.extend(lines)
        if self._thread.is_alive():
            self._events.append(event)
        else:
            self._say_lines()

    def close(self) -> None:
        self._closing.set()
        try:
            if self._thread.is_alive():
                self._thread.join()
        finally:
            self._erase()
            self._say_lines()

    def _run(self) -> None:
        pause = 0.0
        try:
            while not self._closing.wait(pause):
                self._catch_up()
                began = time.thread_time()
                self._draw()
                cost = time.thread_time() - began
                pause = min(_LONGEST_PAUSE, max(_FRAME_SECONDS, cost / _SHARE_OF_TIME))
        except Exception as error:  # a lost terminal, or a fault here: neither may cost the sweep
            self._erase()
            say(f"hetero: the live display failed ({error!r}); plain lines follow.", error=True)

    def _catch_up(self) -> None:
        for _ in range(len(self._events)):
            event = self._events.popleft()
            self._activity.state.apply(event)
            self._activity.apply(event)

    def _draw(self) -> None:
        canvas = self._screen.canvas()
        hidden = _in_background()
        frame = [] if hidden else live_frame(self._activity, self._activity.state.now(), canvas)
        self._live.update(self._screen.text(frame, canvas.width))
        if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
            self._screen.write(lines)
        if not hidden:
            self._live.refresh()

    def _erase(self) -> None:
        with suppress(OSError):
            self._live.update("")
            self._restore.close()

    def _say_lines(self) -> None:
        while self._lines:
            say(self._lines.popleft())


def _in_background() -> bool:
    """After `&` or `bg`, a frame would be drawn over the shell's prompt."""
    try:
        return os.tcgetpgrp(1) not in (0, os.getpgrp())
    except OSError:
        return False


def _stream_handlers() -> list[logging.StreamHandler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    # Subclasses may look their stream up at each write, and refuse to have it set.
    return [handler for handler in handlers if type(handler) is logging.StreamHandler]
