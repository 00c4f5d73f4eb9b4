"""Two sweeps that share this machine, each with its own Ray, beside the same sweeps alone."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks import first_trial, trial_cost
from benchmarks.stage import further_cost, verdict
from hetero.node.board import PLACE_VARIABLE
from tests.harness import Project, Running

ROUNDS = 3
LONE_ROUNDS = 9
CORES = len(os.sched_getaffinity(0))
# It takes two seconds of a core, however many others want that core.
WORK = """
def task(cfg):
    note("began", time=time.time())
    began = time.process_time()
    while time.process_time() < began + 2:
        pass
    note("ended", time=time.time())
    return 0.0
"""


@contextmanager
def project(body: str = WORK, **keys: object) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as made:
        yield made.app(body, {"x": 0, "torch": True}, **keys)


def trials(each_core: int) -> str:
    return f"x=range({each_core * CORES})"


def seconds_of(*sweeps: Running) -> float:
    began = time.monotonic()
    for sweep in sweeps:
        sweep.wait().expect(0)
    return time.monotonic() - began


def span(*projects: Project) -> float:
    """From the first trial's start to the last one's end, so without the start of Ray."""
    times = [note["time"] for p in projects for note in p.notes("began") + p.notes("ended")]
    return float(max(times) - min(times))


def equal_sweeps(cpu: int) -> tuple[float, float]:
    """Together over in turn: by the commands' time, and by the trials' span."""
    keys = {"cluster": {"groups": {"cpu": {"cpu": cpu}}}}
    size = trials(8 // min(cpu, 2))
    with project(**keys) as alone, project(**keys) as one, project(**keys) as two:
        in_turn = 2 * seconds_of(alone.start(size))
        together = seconds_of(one.start(size), two.start(size))
        return together / in_turn, span(one, two) / (2 * span(alone))


def short_beside_long() -> float:
    with project() as alone, project() as long, project() as short:
        by_itself = seconds_of(alone.start(trials(4)))
        running = long.start(trials(100))
        running.until(lambda: long.notes("ended"))
        beside = seconds_of(short.start(trials(4)))
        running.process.terminate()
        running.wait()
        return beside / by_itself


def lone_costs(other_sweeps: str) -> tuple[float, float]:
    """The seconds to the first trial, and for each further trivial torch trial."""
    body = (
        first_trial.BODY + trial_cost.STEP + "\ndef task(cfg): one_step() if cfg.x else work(True)"
    )
    with project(body, preload="auto", cluster={"other_sweeps": other_sweeps}) as alone:
        began = time.time()
        done = alone.run("x=range(100)").expect(0)
        ends = [event["time"] for event in done.events("ended")]
        return alone.notes("began")[0]["time"] - began, further_cost(ends, 10)


def main() -> None:
    with tempfile.TemporaryDirectory() as claims:
        os.environ[PLACE_VARIABLE] = claims
        for cpu, kind in ((1, "a core a trial"), (CORES, "all cores a trial")):
            rounds = [equal_sweeps(cpu) for _ in range(ROUNDS)]
            whole, of_trials = map(statistics.median, zip(*rounds, strict=True))
            verdict(f"two equal sweeps, {kind}, together over in turn", whole, 1.1)
            verdict("  from the first trial to the last", of_trials, 1.1)
        ratio = statistics.median(short_beside_long() for _ in range(ROUNDS))
        verdict("a short sweep that joins a long one, over alone", ratio, 2.5)
        pairs = [(*lone_costs("share"), *lone_costs("ignore")) for _ in range(LONE_ROUNDS)]
        first, cost, plain_first, plain_cost = map(statistics.median, zip(*pairs, strict=True))
        print(f"  alone, to the first trial: {first:.2f} s, and under ignore {plain_first:.2f} s")
        verdict("share over ignore", first / plain_first, 1.05)
        print(f"  alone, a further trial: {cost:.4f} s, and under ignore {plain_cost:.4f} s")
        verdict("share over ignore", cost / plain_cost, 1.05)
        del os.environ[PLACE_VARIABLE]
