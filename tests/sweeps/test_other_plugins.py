import pytest

from tests.harness import PEERS, Project

BOTH = ["hydra_plugins.hetero_plugin.config", "hydra_plugins.hydra_optuna_sweeper.config"]


@pytest.mark.parametrize("order", [BOTH, BOTH[::-1]])
@pytest.mark.slow
def test_the_optuna_sweeper_keeps_working_beside_hetero(tmp_path, order):
    project = Project(tmp_path).on_path(PEERS)
    project.app(f"import {order[0]}\nimport {order[1]}\ndef task(cfg): return cfg.x")
    project.write("conf/config.yaml", "x: 0")
    options = ("hydra/sweeper=optuna", "hydra/sweeper/sampler=random", "hydra.sweeper.n_trials=2")
    assert project.run(*options, "x=interval(0,1)").expect(0).best["name"] == "optuna"


def test_a_launcher_that_cannot_be_honoured_is_refused_with_what_to_do(tmp_path):
    project = Project(tmp_path).app("def task(cfg): pass")
    project.write("conf/hydra/launcher/slurm.yaml", "_target_: hydra_plugins.other.SlurmLauncher")
    message = project.run("hydra/launcher=slurm").refusal()
    assert "'slurm'" in message and "hydra/launcher=basic" in message


def test_a_ray_key_that_cannot_be_honoured_is_refused_by_name(tmp_path):
    project = Project(tmp_path).app("def task(cfg): pass")
    key = "+hydra.launcher.ray.init.runtime_env={pip:[x]}"
    project.write("conf/config.yaml", "x: 0")
    message = project.run("hydra/launcher=hetero", key).refusal()
    assert "ray.init.runtime_env is not supported" in message
