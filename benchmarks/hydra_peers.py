"""hetero beside hydra-ray-launcher and Hydra's Optuna sweeper, on the same slots."""

from benchmarks.stage import Stage, further_cost, stage, verdict
from tests.harness import PEERS, Project

SLOTS = 4
TRIVIAL = "def task(cfg): note('ran', ended=time.time())"
# Most trials are short and a few are long, as with early stopping or models of unlike size. The
# length goes by the trial's number, so that both sweepers get the same work.
UNEVEN = """
def task(cfg):
    import random
    from hydra.core.hydra_config import HydraConfig
    began = time.time()
    time.sleep(random.Random(HydraConfig.get().job.num).choice([0.5, 0.5, 1, 2, 5]))
    note("ran", began=began, ended=time.time())
    return (cfg.x - 0.3) ** 2
"""


def on_the_ray_launcher(cluster: Stage, task: str, *arguments: str) -> Project:
    project = cluster.project().app(task).on_path(PEERS)
    project.write("conf/config.yaml", "x: 0")
    project.run(
        *("hydra/launcher=ray", f"hydra.launcher.ray.init.address='{cluster.address}'"),
        *("+hydra.launcher.ray.init.object_store_memory=null", *arguments),
    ).expect(0)
    return project


def ends(project: Project) -> list[float]:
    return [note["ended"] for note in project.notes("ran")]


def makespan(project: Project) -> float:
    return max(ends(project)) - min(note["began"] for note in project.notes("ran"))


def main() -> None:
    with stage({"cpu": SLOTS}) as cluster:
        project = cluster.project().app(TRIVIAL, slots=SLOTS)
        project.run("x=range(100)").expect(0)
        ours = further_cost(ends(project), 10)
        theirs = further_cost(ends(on_the_ray_launcher(cluster, TRIVIAL, "x=range(100)")), 10)
        print(f"  seconds a trivial trial: hetero {ours:.3f}, Ray launcher {theirs:.3f}")
        verdict("cost over the Ray launcher's", ours / theirs, 1)

        search = ("x=interval(0,1)", "hydra.sweeper.n_trials=32", f"hydra.sweeper.n_jobs={SLOTS}")
        project = cluster.project().app(UNEVEN, slots=SLOTS, sampler="tpe")
        project.run(*search).expect(0)
        peer = on_the_ray_launcher(cluster, UNEVEN, "hydra/sweeper=optuna", *search)
        ours, theirs = makespan(project), makespan(peer)
    print(f"  TPE, uneven trials: hetero {ours:.1f} s, Optuna sweeper {theirs:.1f} s")
    print(f"  makespan over the Optuna sweeper's: {ours / theirs:.2f}")
