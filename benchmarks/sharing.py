"""`gpu_memory: auto` against whole cards, in a replay of Gavel's jobs each beside itself."""

import csv
import os
import random
import statistics
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.search.race import search_of
from hetero.config.cluster import Group, Request
from hetero.config.space.dimensions import Dimension, Interval, Space
from hetero.engine.options import PLAIN_RUN, LoopOptions
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from hetero.record.trial import Objective
from simulation.launch import SimulatedJobs, SimulatedLaunch, scratch
from simulation.world import EPOCH, Task, World

CARDS = 4
TRIALS = 96
STEPS = 20
STEP_SECONDS = 60
NOISE = 0.03
_CARD_BYTES = 16 << 30
_LR = (Dimension("lr", Interval(1e-4, 1e-1, log=True)),)


class Colocated(Task):
    """A job that runs beside itself.

    The table has pairs only, so two fit a card. Of a pair that didn't run, one fits.
    """

    start_seconds = 30.0
    gives_total = True

    def __init__(self, speed_in_pair: float | None, seed: int) -> None:
        self._speed = speed_in_pair
        self._chance = random.Random(seed)
        self.placements: list[Placement] = []

    def length(self, trial: int) -> int:
        return STEPS

    def memory(self, trial: int, point: dict[str, Any]) -> int:
        return int(_CARD_BYTES * (0.35 if self._speed else 0.6))

    def seconds(self, trial: int, step: int, placement: Placement) -> float:
        company = sum(other.slots == placement.slots for other in self.placements)
        speed = (self._speed or 1) if company > 1 else 1
        return STEP_SECONDS / speed * self._chance.lognormvariate(0, NOISE)

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        return {"loss": 1 / step}


def makespan(speed_in_pair: float | None, auto: bool, seed: int = 0) -> float:
    cards = tuple(map(str, range(CARDS)))
    request = Request(auto_memory=auto)
    node = Node("n", "n", "n", 4 * CARDS, cards, "G", True, card_memory=_CARD_BYTES)
    task = Colocated(speed_in_pair, seed)
    world = World([node], task)
    search = search_of(Space(_LR, _LR), TRIALS, seed, sampler="random")
    settings = replace(PLAIN_RUN, objective=Objective(("loss",)), move=True)
    options = LoopOptions((request,), settings, rethink_seconds=20)
    with scratch() as folder:
        jobs = SimulatedJobs(Path(folder), lambda trial: request)
        groups = [Group("G", gpu=1)]
        launch = SimulatedLaunch(world, groups, [search], jobs, options, on_disk=False)
        task.placements = launch.ledger.placements
        launch.open().run()
    return world.time - EPOCH


def throughput(speed_in_pair: float | None, seed: int) -> float:
    return makespan(speed_in_pair, False, seed) / makespan(speed_in_pair, True, seed)


def main() -> None:
    table = Path(os.environ.get("HETERO_REPLAY_DATA", "")).expanduser() / "gavel_colocation.csv"
    if not table.exists():
        print("  It needs gavel_colocation.csv: give its folder as --data.")
        return
    speeds = defaultdict[str, list[float | None]](list)
    with table.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            itself = (row["model_a"], row["batch_a"]) == (row["model_b"], row["batch_b"])
            if itself and row["equals_alone"] == "0":
                ran = row["ran"] == "1"
                speeds[row["gpu"]].append(
                    float(row["shared_a"]) / float(row["alone_a"]) if ran else None
                )
    with ProcessPoolExecutor() as pool:
        for gpu, jobs in speeds.items():
            found = list(pool.map(throughput, jobs, range(len(jobs))))
            ours = statistics.geometric_mean(found)
            perfect = statistics.geometric_mean(max(1, 2 * (speed or 0)) for speed in jobs)
            target = ""
            if gpu == "v100":
                target = f" (target: 1.15) {'met' if ours >= 1.15 else 'MISSED'}"
            print(f"  {gpu}, {len(jobs)} jobs: {ours:.3f}{target}; perfect knowledge {perfect:.3f}")
            met = "met" if min(found) >= 0.97 else "MISSED"
            print(f"    the worst job: {min(found):.3f} (target: 0.97) {met}", flush=True)
