"""The replay on real Ray, with declared GPUs and sleeping trials, beside its own simulation."""

import json
import math
from dataclasses import replace

from benchmarks.replay.simulation import simulate
from benchmarks.replay.tables import GPUS, data_folder, load_tables
from benchmarks.replay.workload import REDUCTION_FACTOR, Workload, draw
from benchmarks.stage import Stage, stage, verdict

V100_STEP_SECONDS = 0.25
TASK = """
def task(cfg):
    context, due = hetero.get_context(), time.time()
    trial = json.loads((HERE / "trials.json").read_text())[cfg.x]
    seconds = trial["seconds"][f"{context.group} {context.world_size}"]
    for loss in trial["losses"][context.step:]:
        due += seconds
        time.sleep(max(0, due - time.time()))
        hetero.report({"loss": loss}, save=lambda folder: None, collective=True)
        due = max(due, time.time() - 0.002)  # only the sleep's own lateness is made up for
"""


def live(
    cluster: Stage, workload: Workload, scale: float, move: bool
) -> tuple[float, float, list[int]]:
    """The makespan from the first start, the best value, and each trial's steps."""
    scheduler: dict[str, object] = {"name": "fifo", "max_t": workload.steps}
    if workload.rungs:
        rungs = {"grace_period": workload.rungs[0], "reduction_factor": REDUCTION_FACTOR}
        scheduler.update(name="asha", **rungs)
    project = cluster.project().app(
        TASK,
        cluster={"groups": {gpu: {"accelerator_type": gpu, "gpu": 1} for gpu in GPUS}},
        resources={"max_workers": 4},
        metric="loss",
        scheduler=scheduler,
        move=move,
        keep_checkpoints=0,
    )
    trials = [
        {
            "losses": trial.losses,
            "seconds": {
                f"{g} {n}": s * scale for (g, n, apart), s in trial.speeds.items() if not apart
            },
        }
        for trial in workload.trials
    ]
    project.write("trials.json", json.dumps(trials))
    sweep = project.start(f"x=range({len(trials)})")
    sweep.process.wait()
    done = sweep.wait().expect(0)
    makespan = done.events("ended")[-1]["time"] - done.events("started")[0]["time"]
    return makespan, done.best["best_value"], list(map(int, done.column("steps")))


def as_it_went(workload: Workload, steps: list[int]) -> Workload:
    """Each trial is pruned where it was pruned live, since ASHA goes by the order of arrival."""
    trials = [
        replace(
            trial,
            losses=tuple(math.inf if s == last else 0 for s in range(1, workload.steps + 1)),
            params={"x": number},
        )
        for number, (trial, last) in enumerate(zip(workload.trials, steps, strict=True))
    ]
    return replace(workload, trials=tuple(trials))


def main() -> None:
    tables = load_tables(data_folder())
    print(f"  A replay of {tables.source} with sleeping trials. No GPU is measured.")
    cases = {"24 trials, no pruning": draw(tables, 0, 24)}
    cases |= {f"ASHA, draw {seed}": draw(tables, seed, 32, pruning=True) for seed in range(3)}
    print("  Each run prunes in its own order, so the two of a draw may do different work.")
    print(f"  {'':38}live  simulated    bound  live/bound  best value")
    worst = 0.0
    with stage(*({"cpu": 2, "gpus": [gpu] * 2} for gpu in GPUS)) as cluster:
        for name, workload in cases.items():
            scale = V100_STEP_SECONDS / workload.trials[0].seconds(1, "V100")
            for move in (False, True):
                makespan, best, steps = live(cluster, workload, scale, move)
                simulated = simulate(as_it_went(workload, steps), move=move)
                expected, bound = simulated.makespan * scale, simulated.bound * scale
                worst = max(worst, abs(makespan / expected - 1))
                title = name if move else f"{name}, move=false"
                print(
                    f"  {title:34}{makespan:6.1f} s{expected:7.1f} s{bound:7.1f} s"
                    f"{makespan / bound:12.2f}{best:12.3f}",
                    flush=True,
                )
    verdict("a run's largest difference from its simulation", worst, 0.15)
