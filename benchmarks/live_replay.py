"""The replay on real Ray, with declared GPUs and sleeping trials, beside its own simulation."""

import json
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.replay.simulation import CurveSearch, scheduler_of
from benchmarks.replay.tables import GPUS
from benchmarks.replay.workload import Workload
from benchmarks.stage import Stage
from hetero.record.events import Event, Reported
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

    def hear(self, event: Event, state: SweepState) -> list[Decision]:
        if not isinstance(event, Reported):
            return super().hear(event, state)
        return [Prune(event.trial)] * (event.step == self._last[event.trial] < self._steps)
