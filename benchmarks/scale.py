"""The driver's own time and memory at 5,000 trials, beside those at 500."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from benchmarks.stage import Stage, stage, verdict

APP = """
import atexit, resource

def measure():
    used = resource.getrusage(resource.RUSAGE_SELF)
    note("driver", seconds=used.ru_utime + used.ru_stime, mebibytes=used.ru_maxrss / 1024)

if "RANK" not in os.environ:
    atexit.register(measure)

def task(cfg):
    for step in range(3):
        hetero.report({"loss": cfg.x + step})
"""


def measure(
    cluster: Stage,
    trials: int,
    checkout: Path | None = None,
    searches: int = 1,
    beside: Callable[[Path], AbstractContextManager[object]] = nullcontext,
) -> tuple[float, float]:
    """With a `checkout`, the sweep runs the hetero that is there. `beside` gets its folder."""
    keys = {"metric": "loss", "scheduler": "asha", "n_trials": trials // searches}
    outer = [f"+part=range({searches})", "hydra.sweeper.for_each=[part]"] * (searches > 1)
    project = cluster.project().app(APP, slots=2, **keys)
    if checkout:
        # Ray's workers, too, import from the script's folder first.
        (project.path / "hetero").symlink_to(checkout / "hetero")
        project.on_path(checkout / "plugins")
    sweep = project.start("x=interval(0,1)", *outer)
    with beside(sweep.folder):
        sweep.process.wait()
    assert len(sweep.wait().expect(0).rows) == trials
    [used] = project.notes("driver")
    print(
        f"  {trials} trials: {used['seconds']:.1f} s of CPU, {used['mebibytes']:.0f} MiB",
        flush=True,
    )
    return used["seconds"], used["mebibytes"]


def main() -> None:
    with stage({"cpu": 2}) as cluster:
        one, few, many = (measure(cluster, trials) for trials in (1, 500, 5000))
    verdict("time at 5,000 over time at 500", many[0] / few[0], 12)
    verdict("the same for memory above one trial's", (many[1] - one[1]) / (few[1] - one[1]), 12)
