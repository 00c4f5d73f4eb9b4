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
from hetero.node.board import PLACE_VARIABLE, board_place
from tests.harness import Project, Running

ROUNDS = 3
LONE_ROUNDS = 15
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


def lone_sweep() -> None:
    """The machine's speed drifts by more than the target allows, so ratios are taken in pairs."""
    rounds = []
    for number in range(LONE_ROUNDS):
        order = ("share", "ignore") if number % 2 else ("ignore", "share")
        rounds.append({setting: lone_costs(setting) for setting in order})
    for index, what in enumerate(("to the first trial", "a further trial")):
        shared = [found["share"][index] for found in rounds]
        plain = [found["ignore"][index] for found in rounds]
        ratios = [ours / theirs for ours, theirs in zip(shared, plain, strict=True)]
        print(
            f"  alone, {what}: {statistics.median(shared):.4g} s, and under ignore "
            f"{statistics.median(plain):.4g} s; pairs from {min(ratios):.2f} to {max(ratios):.2f}"
        )
        verdict("share over ignore", statistics.median(ratios), 1.05)


def main() -> None:
    # Apart from real sweeps, but in memory like theirs: on a disk, each claim takes longer.
    with tempfile.TemporaryDirectory(dir=board_place()) as claims:
        os.environ[PLACE_VARIABLE] = claims
        for cpu, kind in ((1, "a core a trial"), (CORES, "all cores a trial")):
            rounds = [equal_sweeps(cpu) for _ in range(ROUNDS)]
            whole, of_trials = map(statistics.median, zip(*rounds, strict=True))
            verdict(f"two equal sweeps, {kind}, together over in turn", whole, 1.1)
            verdict("  from the first trial to the last", of_trials, 1.1)
        ratio = statistics.median(short_beside_long() for _ in range(ROUNDS))
        verdict("a short sweep that joins a long one, over alone", ratio, 2.5)
        lone_sweep()
        del os.environ[PLACE_VARIABLE]
