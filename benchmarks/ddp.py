"""A 2-rank trial's start beside TorchTrainer's, its steps beside torchrun's, and its growth."""

import itertools
import statistics

from benchmarks.stage import Stage, stage, verdict
from tests.harness import Project

# The sleep stands for a GPU's work. The gradients are real, and so is their exchange over gloo.
LOOP = """
def train(trial, steps, seconds, report):
    import torch, torch.distributed as dist
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in steps:
        time.sleep(seconds)
        model(torch.ones(64)).sum().backward()
        optimizer.step()
        if dist.get_rank() == 0:
            note("steps", number=trial, ranks=dist.get_world_size(), time=time.time())
        report(step)
"""
HETERO = """
def task(cfg):
    context = hetero.get_context()
    def report(step):
        hetero.report({"loss": 1}, save=lambda folder: None, total=cfg.steps, collective=cfg.grows)
    train(cfg.x, range(context.step, cfg.steps), cfg.seconds / context.world_size, report)
"""
TRAINER = """
def task(cfg):
    import ray, ray.train, ray.train.torch
    from ray import tune
    ray.init(cfg.address)
    def trial(config):
        ray.train.torch.TorchTrainer(
            lambda: train(config["x"], range(1), 0, lambda step: None),
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=str(HERE), name=f"t{config['x']}"),
        ).fit()
    tune.run(trial, config={"x": tune.grid_search([0, 1, 2, 3])}, max_concurrent_trials=1,
             reuse_actors=True, verbose=0, storage_path=str(HERE / "tune"))
"""
# The trial's own actor is rank 0, which spares Tune a process.
RESIZED = """
def rank(number, ranks, steps, report):
    import torch.distributed as dist
    dist.init_process_group("gloo", f"file://{HERE}/ranks{ranks}", rank=number, world_size=ranks)
    train(0, steps, 0.4 / ranks, report)

def task(cfg):
    import ray
    from ray import tune
    from ray.tune.schedulers import ResourceChangingScheduler
    ray.init(cfg.address)
    def trial(config):
        ranks = len(tune.get_context().get_trial_resources().bundles)
        steps = range(3, 6) if ranks == 2 else range(6)
        others = [ray.remote(rank).remote(n, ranks, steps, id) for n in range(1, ranks)]
        (HERE / "state").mkdir(exist_ok=True)
        saved = tune.Checkpoint.from_directory(str(HERE / "state"))
        rank(0, ranks, steps, lambda step: tune.report({"step": step}, checkpoint=saved))
        ray.get(others)
    def allocate(controller, trial, result, scheduler):
        return tune.PlacementGroupFactory([{"CPU": 1}] * (1 + (result["step"] >= 2)))
    tune.run(trial, scheduler=ResourceChangingScheduler(resources_allocation_function=allocate),
             resources_per_trial=tune.PlacementGroupFactory([{"CPU": 1}]), metric="step",
             mode="max", verbose=0, storage_path=str(HERE / "tune"))
"""
STEPS = 60


def ours(cluster: Stage, trials: int, steps: int, seconds: float, **resources: int) -> Project:
    config = {"x": 0, "steps": steps, "seconds": seconds, "grows": "max_workers" in resources}
    keys = {"slots": 2, "preload": "auto", "metric": "loss", "resources": resources}
    project = cluster.project().app(LOOP + HETERO, config, **keys)
    project.run(f"x=range({trials})").expect(0)
    return project


def theirs(cluster: Stage, task: str) -> Project:
    project = cluster.project().app(LOOP + task, {"address": cluster.address})
    project.env["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    project.command(project.python, "app.py").expect(0)
    return project


def under_torchrun(cluster: Stage) -> Project:
    project = cluster.project()
    project.app(LOOP + f"def task(cfg): train(0, range({STEPS}), 0.2, id)")
    project.env.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    options = ("--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=19871")
    project.command(project.python, "-m", "torch.distributed.run", *options, "app.py").expect(0)
    return project


def gaps(project: Project) -> list[float]:
    times = [note["time"] for note in project.notes("steps")]
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def pause(project: Project) -> float:
    """From the last step on one rank to the first on two, less that step's own sleep."""
    grown = [note["ranks"] for note in project.notes("steps")].index(2)
    return gaps(project)[grown - 1] - 0.2


def main() -> None:
    with stage({"cpu": 3}) as cluster:
        starts = (ours(cluster, 12, 1, 0, workers=2), theirs(cluster, TRAINER))
        start, peer = (statistics.median(gaps(project)) for project in starts)
        print(f"  one trial's last step to the next's first: hetero {start:.2f} s, ", end="")
        print(f"TorchTrainer in Tune {peer:.2f} s")
        verdict("start over TorchTrainer's", start / peer, 0.1)

        runs = (ours(cluster, 1, STEPS, 0.4, workers=2), under_torchrun(cluster))
        step, peer = (statistics.fmean(gaps(project)) for project in runs)
        print(f"  a step: hetero {1000 * step:.1f} ms, torchrun {1000 * peer:.1f} ms")
        verdict("step time over torchrun's", step / peer, 1.03)

        grown = (ours(cluster, 1, STEPS, 0.4, max_workers=2), theirs(cluster, RESIZED))
        own, peer = map(pause, grown)
        print(f"  the pause to grow: hetero {own:.2f} s, ResourceChangingScheduler {peer:.2f} s")
        verdict("pause over ResourceChangingScheduler's", own / peer, 0.2)
