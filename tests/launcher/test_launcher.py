import re
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from tests.harness import PEERS, ROOT

GROUPS = "{A:{accelerator_type:A,gpu:0.5,slots:1},B:{accelerator_type:B,gpu:1,slots:1}}"


def plain(project, body):
    """An app that chooses no sweeper."""
    project.app(body).write("conf/config.yaml", "{x: 0, where: null}")
    return [f"hydra.launcher.cluster.address='{project.address}'", "hydra.launcher.preload=[]"]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("hydra", ["pinned", "next"])
def test_the_launcher_passes_every_suite_that_hydra_ships(new_project, hydra):
    project = new_project(hydra).on_path(ROOT)
    project.env["CLUSTER_ADDRESS"] = project.address
    shutil.copy(Path(__file__).with_name("hydra_suites.py"), project.path / "test_suites.py")
    options = ("-q", "--tb=short", "--basetemp=temporary")
    done = project.command(project.python, "-m", "pytest", *options, seconds=800).expect(0)
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 21


def test_each_batch_runs_on_one_cluster_and_the_first_failure_is_raised_at_the_end(project):
    options = plain(project, "def task(cfg):\n    note('ran', x=cfg.x)\n    return 1 / cfg.x")
    done = project.run(
        "hydra/launcher=hetero", *options, "hydra.sweeper.max_batch_size=2", "x=1,2,0"
    )
    assert "ZeroDivisionError" in done.expect(1).stderr and "Job #2 failed" in done.stdout
    assert [note["x"] for note in project.by_trial("ran")] == [1, 2, 0]
    assert done.stdout.count("Launching ") == 2 and done.stdout.count("Group A: 2 slots") == 1


def test_ctrl_c_names_the_jobs_that_did_not_finish(project):
    options = plain(project, "def task(cfg):\n    note('ran')\n    wait_until(lambda: cfg.x == 0)")
    sweep = project.start("hydra/launcher=hetero", *options, "hydra.launcher.n_jobs=1", "x=0,1,2")
    sweep.until(lambda: len(project.notes("ran")) == 2)
    sweep.process.send_signal(signal.SIGINT)
    assert "Interrupted, with 2 jobs unfinished: #1, #2" in sweep.wait().expect(130).stdout


@pytest.mark.ray
@pytest.mark.slow
def test_under_the_optuna_sweeper_jobs_share_the_mixed_queue_and_return_in_order(project):
    options = plain(
        project.on_path(PEERS),
        """
def task(cfg):
    context = hetero.get_context()
    meet(context.trial // 2 * 2 + 2, group=context.group)
    if context.trial % 2 == 0:
        wait_until(lambda: any(n["trial"] == context.trial + 1 for n in notes("done")))
    note("done", x=cfg.x)
    return cfg.x
""",
    )
    done = project.run(
        *("hydra/sweeper=optuna", "hydra/launcher=hetero", "hydra.sweeper.n_trials=4"),
        *(*options, f"hydra.launcher.cluster.groups={GROUPS}", "x=interval(0,1)"),
    ).expect(0)
    assert sorted(note["group"] for note in project.notes("met")) == ["A", "A", "B", "B"]
    assert len({note["pid"] for note in project.notes("met")}) == 4
    least = min(note["x"] for note in project.notes("done"))
    assert done.best == {"name": "optuna", "best_params": {"x": least}, "best_value": least}


@pytest.mark.ray
@pytest.mark.slow
def test_the_launcher_reuses_the_scripts_ray_takes_ray_remote_keys_and_raises_a_failure(project):
    plain(
        project,
        f"""
import atexit
if "RANK" not in os.environ:
    import ray
    ray.init("{project.address}")
    atexit.register(lambda: note("driver", connected=ray.is_initialized()))

class Own(Exception): pass

def task(cfg):
    note("ran", cpus=hetero.get_context().cpus, cards=os.environ["CUDA_VISIBLE_DEVICES"])
    if cfg.x == 1: raise Own("the second job fails")
""",
    )
    remote = "+hydra.launcher.ray.remote={num_cpus:3,num_gpus:1,accelerator_type:C}"
    done = project.run("hydra/launcher=hetero", "hydra.launcher.preload=[]", remote, "x=0,1,2")
    assert "Own: the second job fails" in done.expect(1).stderr
    assert [(note["cpus"], note["cards"]) for note in project.notes("ran")] == [(3, "0")] * 3
    assert project.notes("driver")[0]["connected"]


@pytest.mark.slow
@pytest.mark.ray
def test_the_sweeper_adopts_the_ray_launchers_settings(project):
    project.on_path(PEERS).app("def task(cfg): return hetero.get_context().cpus")
    config = yaml.safe_load((project.path / "conf/config.yaml").read_text())
    del config["hydra"]["sweeper"]["cluster"]
    project.write("conf/config.yaml", yaml.safe_dump(config))
    done = project.run(
        *("hydra/launcher=ray", f"hydra.launcher.ray.init.address='{project.address}'"),
        "+hydra.launcher.ray.remote={num_cpus:2,num_gpus:0.5,accelerator_type:B}",
    ).expect(0)
    assert done.events("cluster")[0]["groups"][0]["slots"] == 2
    assert done.column("value") == ["2.0"]
