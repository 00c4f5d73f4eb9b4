"""From the command to the first line of the first trial, beside bare Tune. Each starts its Ray."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.stage import verdict
from tests.harness import Project

ROUNDS = 3
BODY = """
def work(torch):
    if torch:
        import torch
        torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1)
    note("began", time=time.time())
"""
HETERO = BODY + "\ndef task(cfg): work(cfg.torch)"
TUNE = (
    BODY
    + """
def task(cfg):
    from ray import tune
    torch = cfg.torch
    tune.Tuner(lambda config: work(torch), run_config=tune.RunConfig(storage_path=str(HERE))).fit()
"""
)


def seconds(task: str, torch: bool, *arguments: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder)).app(task, {"torch": torch}, preload="auto")
        # With this file in its home, Ray doesn't ask the cloud's metadata addresses.
        project.write("ray_bootstrap_config.yaml", "{}")
        project.env.update(HOME=folder, RAY_TMPDIR=folder)
        began = time.time()
        project.command(project.python, "app.py", *arguments).expect(0)
        return float(project.notes("began")[0]["time"] - began)


def main() -> None:
    for torch in (True, False):
        rounds = [(seconds(HETERO, torch, "-m"), seconds(TUNE, torch)) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        kind = "that makes a torch optimiser" if torch else "that imports nothing"
        print(f"  a task {kind}: hetero {ours:.1f} s, Tune {theirs:.1f} s")
        verdict("time over Tune's", ours / theirs, 0.5 if torch else 1)
