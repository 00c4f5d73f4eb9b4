"""Headless Chromium, driven over its DevTools pipe, which needs no port and no driver."""

import base64
import io
import json
import os
import shutil
import subprocess
import time
from urllib.parse import urlencode

from PIL import Image

from tests.harness import wait_until

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
    "--window-size=1200,900",
)
_SETTLED = """(async () => {
  do await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  while (document.querySelector("[aria-busy=true]"));
})()"""


class Browser:
    def __init__(self, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._calls, self._unread, self._events, self._session = 0, b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self._process.stdin.close()  # Chromium quits when its pipe does
        try:
            self._process.wait(20)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def open(self, where, **settings):
        """`where` is a file or an address. `settings` go behind its #."""
        self._load("Page.navigate", url="about:blank")
        url = where if isinstance(where, str) else where.as_uri()
        self._load("Page.navigate", url=f"{url}#{urlencode(settings)}".rstrip("#"))

    def go(self, **settings):
        """Other settings on the page that is open, which is far quicker than `open`."""
        self.value(f"location.hash = {json.dumps(urlencode(settings))}")
        self.settle()

    def reload(self):
        self._load("Page.reload")

    def back(self):
        self.value("new Promise(done => { onhashchange = done; history.back() })")
        self.settle()

    def _load(self, method, **params):
        self._events = []
        self.call(method, **params)
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._read())
        self.settle()

    def settle(self):
        """Until the page has drawn what its address asks for."""
        self.value(_SETTLED)

    def until(self, selector, text=""):
        """For what a running sweep brings."""
        wait_until(lambda: any(text in shown for shown in self.texts(selector)))

    def value(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        answer = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that are displayed."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(e => e.getClientRects().length).map(e => e.textContent)")

    def text(self, selector):
        """As a reader sees it, in one line."""
        return " ".join(self.value(f"{_element(selector)}.innerText").split())

    def rows(self, selector):
        rows = f"[...{_element(selector)}.querySelectorAll('tr')]"
        return self.value(f"{rows}.map(row => [...row.cells].map(cell => cell.textContent))")

    def click(self, selector):
        self.click_at(self.hover(selector))

    def click_at(self, where):
        self._mouse("mousePressed", where)
        self._mouse("mouseReleased", where)
        self.settle()

    def double_click_at(self, where):
        """The page counts the time between the clicks, so neither waits for an answer."""
        self.point_at(where)
        for count in (1, 2):
            for kind in ("mousePressed", "mouseReleased"):
                button = {"button": "left", "buttons": 1, "clickCount": count}
                self._send("Input.dispatchMouseEvent", type=kind, **button, **where)
        self.point_at(where)
        self.settle()

    def touch(self, start, by=(0, 0)):
        """A tap, or a swipe by so many pixels to the right and down."""
        # A touch goes by the frame on the screen, which may be from before a script scrolled.
        self.call("Page.captureScreenshot", format="jpeg", quality=0)
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[start])
        for part in (0.25, 0.5, 1) if any(by) else ():
            point = {"x": start["x"] + part * by[0], "y": start["y"] + part * by[1]}
            self.call("Input.dispatchTouchEvent", type="touchMove", touchPoints=[point])
        # A finger that is lifted a second later doesn't fling the page on.
        lifted = {"timestamp": time.time() + 1} if any(by) else {}
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[], **lifted)
        self.settle()

    def hover(self, selector):
        self.value(f"{_element(selector)}.scrollIntoView({{block: 'center', inline: 'center'}})")
        box = self.box(selector)
        return self.point_at({"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2})

    def point_at(self, where):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **where)
        return where

    def box(self, selector):
        return self.value(f"{_element(selector)}.getBoundingClientRect().toJSON()")

    def drag(self, start, end):
        self._mouse("mousePressed", self.point_at(start))
        for part in (0.5, 1):
            self._mouse("mouseMoved", {a: start[a] + part * (end[a] - start[a]) for a in "xy"})
        before = self.value("location.hash")
        self._mouse("mouseReleased", end)
        wait_until(lambda: self.value("location.hash") != before)
        self.settle()

    def choose(self, selector, label):
        """The first option of a menu that starts so."""
        self.value(f"""{{
          const menu = {_element(selector)};
          menu.value = [...menu.options].find(o => o.text.startsWith({json.dumps(label)})).value;
          for (const kind of ["input", "change"]) menu.dispatchEvent(new Event(kind, {{bubbles: true}}));
        }}""")
        self.settle()

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def press(self, key):
        text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
        code = {"Enter": 13, "Tab": 9, "Escape": 27}.get(key, 0)
        for kind in ("keyDown", "keyUp"):
            self.call(
                "Input.dispatchKeyEvent", type=kind, key=key, text=text, windowsVirtualKeyCode=code
            )
        self.settle()

    def give_file(self, selector, path):
        found = self.call("Runtime.evaluate", expression=_element(selector))["result"]
        self.call("DOM.setFileInputFiles", files=[str(path)], objectId=found["objectId"])
        self.settle()

    def download(self, selector, path):
        """Clicks, and gives the content of the file that is then saved as `path`."""
        self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(path.parent))
        self.click(selector)
        wait_until(lambda: path.exists() and path.stat().st_size)
        return path.read_bytes()

    def screen(self, width=1200, height=900, dark=False, phone=False):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": phone}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])

    def screenshot(self, path, most_height=4000):
        width, height = self.value("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": min(height, most_height), "scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))

    def colour_at(self, where):
        """Of a pixel on the screen, such as '#ffffff'."""
        left, top = self.value("[scrollX, scrollY]")
        corner = {"x": int(left + where["x"]), "y": int(top + where["y"])}
        clip = {**corner, "width": 1, "height": 1, "scale": 1}
        png = base64.b64decode(self.call("Page.captureScreenshot", clip=clip)["data"])
        return "#" + Image.open(io.BytesIO(png)).convert("RGB").tobytes().hex()

    def traces(self, chart):
        """What a chart was given to draw, by the traces' names."""
        traces = self.value(f"JSON.stringify({_element(f'#{chart} .plot')}.data)")
        return {trace.get("name"): trace for trace in json.loads(traces)}

    def range_of(self, chart, axis="x"):
        return self.value(f"{_element(f'#{chart} .plot')}.layout.{axis}axis.range")

    def place(self, chart, x, y):
        """Where on the screen a chart has these values. On a log axis, give their logarithms."""
        self.value(f"{_element(f'#{chart}')}.scrollIntoView({{block: 'center'}})")
        box = self.box(f"#{chart} .nsewdrag")
        (left, right), (bottom, top) = self.range_of(chart), self.range_of(chart, "y")
        return {
            "x": box["x"] + box["width"] * (x - left) / (right - left),
            "y": box["y"] + box["height"] * (y - top) / (bottom - top),
        }

    def tip(self, chart, x, y):
        """The lines that show when the mouse is there."""
        self.point_at(self.place(chart, x, y))
        self.until(f"#{chart} .hovertext")
        return self.texts(f"#{chart} .hovertext tspan.line")

    def _mouse(self, kind, where):
        self.call(
            "Input.dispatchMouseEvent", type=kind, button="left", buttons=1, clickCount=1, **where
        )

    @property
    def complaints(self):
        """Exceptions, console messages and the browser's own warnings, since `open`."""
        self.value("0")
        return self._seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    @property
    def requests(self):
        self.value("0")
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith(("data:", "blob:"))]

    def _send(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()

    def call(self, method, **params):
        self._send(method, **params)
        while (answer := self._read()).get("id") != self._calls:
            self._events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _read(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has quit"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


def _element(selector):
    return f"document.querySelector({json.dumps(selector)})"
