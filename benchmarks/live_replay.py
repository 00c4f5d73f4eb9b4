"""The replay on real Ray, with declared GPUs and sleeping trials, beside its own simulation."""

import json
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.replay.simulation import CurveSearch, scheduler_of, simulate
from benchmarks.replay.tables import GPUS, data_folder, load_tables
from benchmarks.replay.workload import Workload, draw
from benchmarks.stage import Stage, stage, verdict
from hetero.record.events import AttemptStopped, Ended, Event, Reported, Started
from hetero.record.journal import read_events
from hetero.record.state import SweepState
from hetero.search.interface import Decision, Prune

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


def live(cluster: Stage, workload: Workload, scale: float, move: bool) -> list[Event]:
    """The sweep's journal."""
    scheduler = scheduler_of(workload)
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
    return list(read_events(sweep.wait().expect(0).folder))


class AsItWent(CurveSearch):
    """Each trial is pruned where it was pruned live, since ASHA goes by the order of arrival."""

    def __init__(self, workload: Workload, journal: Sequence[Event]) -> None:
        named = [replace(trial, params={"x": n}) for n, trial in enumerate(workload.trials)]
        super().__init__(replace(workload, trials=tuple(named)))
        self._last = {e.trial: e.step for e in journal if isinstance(e, Reported)}
        self._steps = workload.steps

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        if not isinstance(event, Reported):
            return super().on_event(event, state)
        was_pruned = event.step == self._last[event.trial] and event.step < self._steps
        return [Prune(event.trial)] if was_pruned else []


def attempt_cost(workload: Workload, journal: Sequence[Event], scale: float) -> float:
    """The median of what a live attempt took beyond its steps: its start and its exit."""
    began: dict[int, Started] = {}
    worked = Counter[int]()
    costs = []
    for event in journal:
        if isinstance(event, Started):
            began[event.trial] = event
            worked[event.trial] = 0
        elif isinstance(event, Reported):
            start = began[event.trial]
            trial = workload.trials[event.trial]
            worked[event.trial] += scale * trial.seconds(
                event.step, start.group, len(start.workers)
            )
        elif isinstance(event, AttemptStopped | Ended):
            costs.append(event.time - began[event.trial].time - worked[event.trial])
    return statistics.median(costs)


def first_difference(journal: Sequence[Event], simulated: Sequence[Event]) -> int | None:
    """The first trial that started in another group."""
    ours, theirs = (
        {e.trial: e.group for e in events if isinstance(e, Started) and not e.step}
        for events in (journal, simulated)
    )
    return min((trial for trial in ours if ours[trial] != theirs[trial]), default=None)


def compare(title: str, workload: Workload, journal: Sequence[Event], move: bool) -> float:
    """Prints a run beside its simulation, and gives their relative difference."""
    scale = scale_of(workload)
    cost = attempt_cost(workload, journal, scale)
    search = AsItWent(workload, journal)
    simulated = simulate(workload, move=move, search=search, restart=cost / scale)
    times = [event.time for event in journal if isinstance(event, Started | Ended)]
    makespan = times[-1] - times[0]
    expected = simulated.makespan * scale
    bound = simulated.bound * scale
    parted = first_difference(journal, simulated.events)
    print(
        f"  {title:34}{makespan:6.1f} s{expected:7.1f} s{bound:7.1f} s{makespan / bound:12.2f}"
        f"{simulated.best:12.3f}{cost:10.2f} s{'none' if parted is None else parted:>12}",
        flush=True,
    )
    return abs(makespan / expected - 1)


def scale_of(workload: Workload) -> float:
    return V100_STEP_SECONDS / workload.trials[0].seconds(1, "V100")


def main() -> None:
    tables = load_tables(data_folder())
    print(f"  A replay of {tables.source} with sleeping trials. No GPU is measured.")
    cases = {"24 trials, no pruning": draw(tables, 0, 24)}
    cases |= {f"ASHA, draw {seed}": draw(tables, seed, 32, pruning=True) for seed in range(3)}
    print("  Each run prunes in its own order, so the two of a draw may do different work.")
    print(f"  {'':38}live  simulated    bound  live/bound  best value  an attempt  first apart")
    worst = 0.0
    with stage(*({"cpu": 2, "gpus": [gpu] * 2} for gpu in GPUS)) as cluster:
        for name, workload in cases.items():
            for move in (False, True):
                journal = live(cluster, workload, scale_of(workload), move)
                title = name if move else f"{name}, move=false"
                worst = max(worst, compare(title, workload, journal, move))
    verdict("a run's largest difference from its simulation", worst, 0.15)
