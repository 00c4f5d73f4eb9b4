"""The ready-made experiment through the real command: the epochs until a set validation loss."""

import argparse
import signal
import sys

from benchmarks.search.results import ratio
from benchmarks.stage import Stage, stage
from tests.harness import ROOT, read_lines, wait_until

# A few of 200 random points reach it.
LOSS = 0.08
POINTS = 200
SPACE = (
    "optimizer=adam,sgd",
    "optimizer.lr=tag(log,interval(1e-5,1))",
    "optimizer.weight_decay=tag(log,interval(1e-6,1e-1))",
    "model.hidden=tag(log,int(interval(8,512)))",
    "trainer.batch_size=32,64,128,256",
)


def epochs_to_the_loss(on: Stage, scheduler: str, seed: int) -> tuple[int, bool]:
    """Of all trials together, and whether one has got there."""
    project = on.project()
    sweep = project.start(
        *(f"scheduler={scheduler}", *SPACE, f"cluster.address={on.address}"),
        *(f"hydra.sweeper.{key}" for key in ("metric=val_loss", "score=best", f"seed={seed}")),
        f"hydra.sweeper.n_trials={POINTS}",
        script=(str(ROOT / "train.py"),),
    )

    def reached() -> list[bool]:
        events = read_lines(project.sweep / "journal.jsonl")
        losses = (event["metrics"]["val_loss"] for event in events if event["event"] == "reported")
        return [isinstance(loss, float) and loss <= LOSS for loss in losses]

    try:
        wait_until(lambda: sweep.process.poll() is not None or any(reached()), 1200)
        sweep.process.send_signal(signal.SIGINT)
        done = sweep.wait()
    finally:
        project.close()
    found = reached()
    if not found:
        sys.exit(done.stderr)
    return (found.index(True) + 1, True) if any(found) else (len(found), False)


def main(arguments: argparse.Namespace) -> None:
    epochs: dict[str, list[int]] = {"asha": [], "freeze_thaw": []}
    with stage({"cpu": 2}) as on:
        for seed in range(arguments.seeds or 6):
            for scheduler, own in epochs.items():
                count, reached = epochs_to_the_loss(on, scheduler, seed)
                own.append(count)
                missed = "" if reached else f", and no loss of {LOSS}"
                print(f"  seed {seed}, {scheduler}: {count} epochs{missed}", flush=True)
    print(f"  ASHA's epochs over ours: {ratio([(epochs['asha'], epochs['freeze_thaw'])])[1]}")
