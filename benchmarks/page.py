"""The page at 20,000 trials in Chromium, and what having it open costs a sweep's driver."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.scale import measure
from benchmarks.stage import stage, verdict
from hetero.record.journal import JOURNAL
from tests.harness import Project, wait_until
from tests.views import journals
from tests.views.browser import CHROMIUM, Browser
from tests.views.pages import Server, driven

TRIALS = 20_000
DRIVER_TRIALS = 1000
PAIRS = 5
STARTS = 7
# From the change of the address, which is all that a filter or a brush does, to the next frame.
FILTER = """(async () => {
  const all = new URLSearchParams(location.hash.slice(1)), began = performance.now();
  all.set("filter", JSON.stringify(%s));
  await new Promise(done => { onhashchange = done; location.hash = all; });
  while (document.querySelector("[aria-busy=true]")) await new Promise(done => setTimeout(done));
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  return (performance.now() - began) / 1000;
})()"""
FILTERS = [
    [["key:model", ["cnn"]]],
    [["key:optimizer.lr", 0.001, 0.05]],
    [["key:optimizer.lr", 0.001, 0.05], ["key:dropout", None, 0.4]],
    [["metric:val_loss", None, 0.3]],
    [],
]


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def time_filters(browser: Browser, where: str | Path, other: Path) -> None:
    slowest = 0.0
    for view in ("overview", "keys", "curves", "timeline", "trials", "compare"):
        browser.open(where, view=view)
        if view == "compare":
            browser.give_file("#other-file", other)
            assert browser.traces("compare-time")
        times = [browser.value(FILTER % json.dumps(clauses)) for clauses in FILTERS * 2]
        median = statistics.median(times)
        print(f"    a filter on {view}: median {median:.2f} s, most {max(times):.2f} s")
        slowest = max(slowest, *times)
    verdict("  seconds for the slowest filter, in any view", slowest, 0.3)


def time_opening(browser: Browser, where: str | Path) -> float:
    seconds = statistics.median(seconds_of(partial(browser.open, where)) for _ in range(3))
    assert browser.text("#count") == f"{TRIALS:,} trials" and browser.traces("progress-time")
    return seconds


def time_report(browser: Browser, folder: Path) -> None:
    project = Project(folder)
    print("  report.html")
    small, large = (journals.search(folder / str(n), n) for n in (10, TRIALS))
    write = partial(seconds_of, lambda: project.hetero("report", small).expect(0))
    verdict("  seconds for `hetero report` on 10 trials", min(write() for _ in range(3)), 1)
    seconds = seconds_of(lambda: project.hetero("report", large).expect(0))
    print(f"    {TRIALS} trials: {seconds:.1f} s, from {_megabytes(large / JOURNAL):.0f} MB")
    verdict("  megabytes", _megabytes(large / "report.html"), 10)
    verdict("  seconds until it can be used", time_opening(browser, large / "report.html"), 3)
    time_filters(browser, large / "report.html", large / "report.html")


def time_command(browser: Browser, folder: Path) -> float:
    browser.open("about:blank")
    began = time.perf_counter()
    with closing(Server(folder)) as server:
        browser.open(server.url)
        seconds = time.perf_counter() - began
        assert browser.text("#count") == f"{TRIALS:,} trials" and browser.traces("progress-time")
        browser.open("about:blank")
    return seconds


def time_live(browser: Browser, folder: Path) -> None:
    print("  hetero ui")
    # A running sweep has no current report.
    other = (folder / "report.html").rename(folder.with_name("other.html"))
    starts = [time_command(browser, folder) for _ in range(STARTS)]
    print(f"    each start: {', '.join(f'{seconds:.1f}' for seconds in starts)} s")
    verdict("  seconds from the command until it can be used", statistics.median(starts), 4)
    with closing(Server(folder)) as server:
        browser.open(server.url)
        verdict("  the same, once the journal is read", time_opening(browser, server.url), 3)
        time_filters(browser, server.url, other)
        with driven(folder):
            read = psutil.Process(server.process.pid).io_counters().read_chars
            with (folder / JOURNAL).open("r+b") as journal:
                launch = journal.readline()
                size = journal.seek(0, os.SEEK_END)
                journal.write(launch)  # as at a resume
            seconds = seconds_of(lambda: browser.until("header .running"))
            read = psutil.Process(server.process.pid).io_counters().read_chars - read
        print(f"    an update came after {seconds:.1f} s, and read {read:,} of {size:,} bytes")


def time_driver(browser: Browser) -> None:
    @contextmanager
    def watching(folder: Path) -> Iterator[None]:
        wait_until((folder / JOURNAL).exists)
        with closing(Server(folder)) as server:
            browser.open(server.url)
            yield
            browser.until("header .finished")
            browser.open("about:blank")

    print("  the driver, without the page and with it, in turn")
    browser.open("about:blank")
    with stage({"cpu": 2}) as cluster:
        run = partial(measure, cluster, DRIVER_TRIALS)
        ratios = [1 / (run()[0] / run(beside=watching)[0]) for _ in range(PAIRS)]
    print(f"  each pair: {', '.join(f'{ratio:.3f}' for ratio in ratios)}")
    verdict("processor time with the page open, over without", statistics.median(ratios), 1.02)


def _megabytes(file: Path) -> float:
    return file.stat().st_size / 1e6


def main() -> None:
    if not CHROMIUM:
        print("  Not measured: it needs Chromium.")
        return
    with tempfile.TemporaryDirectory() as name, closing(Browser(Path(name, "profile"))) as browser:
        time_report(browser, Path(name))
        time_live(browser, Path(name, str(TRIALS)))
        time_driver(browser)
