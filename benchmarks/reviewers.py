"""The commands for a paper on 5,000 trials, beside `hetero table`; and the rate of false marks."""

import itertools
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy

from benchmarks.stage import verdict
from tests.harness import HETERO, plain_environment
from tests.views.journals import LAB, Journal, on
from tests.views.null_tables import KINDS, has_a_mark

ROUNDS = 9
TABLES = 10_000
POINTS, SEEDS = 495, 5
TABLE = ["table", "--rows", "model", "--columns", "data"]
COMMANDS = {
    "table": TABLE,
    "best": ["best"],
    "appendix": ["appendix"],
    "table --against": [*TABLE, "--against", "model=m0"],
}


def write_sweep(folder: Path) -> Path:
    """Ten searches under ASHA, whose best points are repeated."""
    rng = random.Random(0)
    names = [{"model": f"m{m}", "data": data} for m, data in itertools.product(range(5), "xy")]
    searches = [{"for": given, "n_trials": POINTS + SEEDS} for given in names]
    journal = Journal(folder, identity={"override lr": "log interval(1e-05,0.1)"})
    plan = {"sampler": "random", "scheduler": "asha", "repeats": SEEDS, "repeat_top": 1}
    journal.launch(["model", "data", "lr"], cluster=LAB, searches=searches, **plan)

    def run(params: dict[str, object], steps: int, **created: int) -> float:
        trial = journal.create(params, **created)
        journal.start(trial, "fast", [on("ada/RTX-4090", "0")], cpu=4, gpu=1)
        for step in range(1, steps + 1):
            loss = rng.random() + 1 / step
            journal.report(trial, {"loss": loss, "accuracy": 1 / (1 + loss)})
        journal.end(trial, loss, status="completed" if steps == 18 else "pruned")
        return loss if steps == 18 else 9

    for search, given in enumerate(names):
        first = journal.trials
        points = [{**given, "lr": 10 ** rng.uniform(-5, -1)} for _ in range(POINTS)]
        losses = [run(point, rng.choice([2, 2, 6, 18]), search=search) for point in points]
        best = losses.index(min(losses))
        for seed in range(1, SEEDS + 1):
            run(points[best], 18, search=search, seed=seed, repeat_of=first + best)
    return journal.finish()


def seconds_of(words: list[str], folder: Path) -> float:
    began = time.perf_counter()
    command = [HETERO, words[0], folder, *words[1:]]
    subprocess.run(command, check=True, capture_output=True, env=plain_environment())
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = write_sweep(Path(name))
        rounds = [
            {name: seconds_of(words, folder) for name, words in COMMANDS.items()}
            for _ in range(ROUNDS)
        ]
    print(f"  table takes {statistics.median(times['table'] for times in rounds):.2f} s")
    for name in list(COMMANDS)[1:]:
        ratio = statistics.median(times[name] / times["table"] for times in rounds)
        verdict(f"{name}, over table", ratio, 1.5)
    print(f"  of {TABLES:,} tables in which no method is better, the part with a mark")
    for kind, options in KINDS.items():
        rng = numpy.random.default_rng(1)
        verdict(f"  {kind}", sum(has_a_mark(rng, **options) for _ in range(TABLES)) / TABLES, 0.05)
