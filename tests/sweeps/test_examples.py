import shutil

import pytest

from tests.harness import PEERS, ROOT


def example(project, name, *arguments):
    shutil.copytree(ROOT / "examples" / name, project.path, dirs_exist_ok=True)
    return project.run(*project.on_slots(2), *arguments).expect(0)


@pytest.mark.parametrize("hydra", ["pinned", "next"])
def test_the_conditional_space_gives_a_momentum_to_sgd_alone(new_project, hydra):
    done = example(new_project(hydra), "conditional_space", "hydra.sweeper.n_trials=14")
    kinds = {(row["optimizer"], bool(row["optimizer.momentum"])) for row in done.rows}
    assert kinds == {("sgd", True), ("adagrad", False)}


@pytest.mark.slow
def test_xgboost_takes_its_threads_from_its_trials_cores(project):
    done = example(project, "xgboost_threads")
    for row in done.rows:
        assert f"{row['cores']} threads" in (done.folder / row["trial"] / "stdout.log").read_text()
    assert done.column("cores") == ["1", "2", "1", "2"]
    assert done.best["best_value"] > 0.9


OPTUNA_CONFIG = """
defaults:
  - override hydra/sweeper: hetero
  - override hydra/sweeper/sampler: tpe
  - _self_
x: 0
y: 0
hydra:
  sweeper:
    _target_: hydra_plugins.hetero_plugin.sweeper.HeteroSweeper
    sampler: {seed: 123}
    direction: [minimize, maximize]
    study_name: sphere
    storage: null
    n_trials: 8
    n_jobs: 1
    max_failure_rate: 0.0
    params:
      x: range(-5.5, 5.5, step=0.5)
      y: choice(-5, 0, 5)
"""


@pytest.mark.parametrize("beside_the_optuna_sweeper", [False, True])
@pytest.mark.slow
def test_an_optuna_sweeper_config_runs_and_gives_the_pareto_front(
    project, beside_the_optuna_sweeper
):
    if beside_the_optuna_sweeper:
        project.on_path(PEERS)
    project.app("def task(cfg): return cfg.x + cfg.y, cfg.x").write(
        "conf/config.yaml", OPTUNA_CONFIG
    )
    done = project.run(
        *(f"hydra.sweeper.cluster.address='{project.address}'", "hydra.sweeper.preload=[]"),
        "hydra.sweeper.cluster.groups={cpu:{labels:{room:attic}}}",
    ).expect(0)
    points = [(float(row["x"]) + int(row["y"]), float(row["x"])) for row in done.rows]
    front = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)}
    assert len(points) == 8
    assert {tuple(solution["values"]) for solution in done.best["solutions"]} == front
