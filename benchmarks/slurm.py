"""hetero beside hydra-submitit-launcher, on the tests' real Slurm with its declared cards."""

import tempfile
import time
from datetime import datetime
from pathlib import Path

from benchmarks.stage import verdict
from tests.harness import PEERS, wait_until
from tests.slurm.lab import Lab, LoginProject, why_impossible

TRIALS, CARDS = 48, 4
# Each trial has a level of its own, which its loss falls to, so early steps tell of the last.
TASK = """
def task(cfg):
    import random
    context = hetero.get_context()
    context.checkpoint
    chance = random.Random(cfg.x)
    seconds = {"fast": 30, "slow": 60}[os.environ["SLURM_JOB_PARTITION"]]
    level, rate = chance.random(), chance.uniform(0.5, 1.5)
    for step in range(context.step, 27):
        time.sleep(seconds / 27)
        hetero.report({"loss": level + rate / (step + 1)}, save=lambda folder: None, total=27)
"""
GROUPS = {
    name: {"slurm": {"partition": name, "gres": "gpu:2", "time": "1h", "jobs": CARDS // 2}}
    for name in ("fast", "slow")
}
SUBMITIT = ("partition=fast", "gres=gpu:1", f"array_parallelism={CARDS}")


def measure(project: LoginProject, *arguments: str) -> tuple[float, float]:
    """The command's seconds, and the GPU seconds that Slurm says its jobs have held."""
    lab, began = project.lab, time.monotonic()
    lab.ended_jobs.write_text("")
    project.start(f"x=range({TRIALS})", *arguments).wait(1500).expect(0)
    seconds = time.monotonic() - began
    wait_until(lambda: not lab.jobs())
    held = 0.0
    for line in lab.ended_jobs.read_text().splitlines():
        job = dict(field.split("=", 1) for field in line.split() if "=" in field)
        start, end = (datetime.fromisoformat(job[key]) for key in ("StartTime", "EndTime"))
        held += (end - start).total_seconds() * (1 if "ArrayJobId" in job else 2)
    return seconds, held


def main() -> None:
    if why := why_impossible():
        print(f"  not run: {why}")
        return
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))

        def project(**keys: object) -> LoginProject:
            made = LoginProject(lab)
            made.app(TASK, metric="loss", cluster={"groups": GROUPS}, **keys)
            return made

        try:
            pruned = measure(project(scheduler={"name": "asha", "max_t": 27}))
            whole = measure(project())
            peer = project().on_path(PEERS)
            peer.write("conf/config.yaml", "x: 0")
            keys = (f"hydra.launcher.{key}" for key in SUBMITIT)
            theirs = measure(peer, "hydra/launcher=submitit_slurm", *keys)
        finally:
            lab.close()
    for name, (seconds, held) in (("submitit", theirs), ("hetero", whole), ("with ASHA", pruned)):
        print(f"  {name}: {seconds:.0f} s, {held:.0f} GPU seconds allocated")
    verdict("makespan over submitit's", whole[0] / theirs[0], 0.8)
    verdict("allocated GPU time under ASHA over submitit's", pruned[1] / theirs[1], 0.5)
