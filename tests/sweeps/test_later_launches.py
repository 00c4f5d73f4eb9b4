"""What a resume may change about a sweep, and what it must keep."""

import optuna
import pytest

ACCURACY = """
def task(cfg):
    context = hetero.get_context()
    if context.checkpoint:
        (context.checkpoint / "w").read_text()
    for step in range(context.step + 1, 4):
        acc = cfg.x / 10 + (0.5 if (cfg.x, step) == (1, 2) else 0)
        hetero.report({"acc": acc}, save=lambda folder: (folder / "w").write_text("w"))
"""
ON_DATA = "def task(cfg): return {'full': 1.0, 'toy': 0.1}[cfg.data] + cfg.x"
MAXIMIZE = "hydra.sweeper.direction=maximize"
ACCEPT = "hydra.sweeper.accept_changes=DATA"


def test_a_metric_that_is_no_loss_runs_only_with_a_direction(project):
    project.app(ACCURACY, metric="acc")
    assert MAXIMIZE in project.run("x=1,2").refusal()
    assert project.run("x=1,2", MAXIMIZE).expect(0).best["best_params"] == {"x": 2}


@pytest.mark.slow
def test_a_finished_sweep_is_ranked_again_and_stays_so(project):
    url = f"sqlite:///{project.path}/optuna.db"
    project.app(ACCURACY, metric="acc", direction="minimize", storage=url, study_name="s")
    project.run("x=1,2,3", "hydra.sweeper.n_trials=2", "hydra.sweeper.sampler=grid").expect(0)
    done = project.hetero("resume", project.sweep, MAXIMIZE).expect(0)
    assert done.best["best_params"] == {"x": 2} and len(done.events("started")) == 2
    assert optuna.load_study(study_name="s", storage=url).best_params == {"x": 2}

    done = project.run("x=1,2,3", "hydra.sweeper.sampler=grid").expect(0)
    assert done.best["best_params"] == {"x": 3}
    done = project.hetero("resume", project.sweep, "hydra.sweeper.score=best").expect(0)
    assert (done.best["best_params"], done.best["best_value"]) == ({"x": 1}, 0.6)

    longer = project.path / "longer"
    project.hetero(
        "continue", project.sweep, 2, "hydra.sweeper.storage=null", "--to", longer
    ).expect(0)
    assert '"directions": ["maximize"], "score": "best"' in (longer / "journal.jsonl").read_text()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"scheduler": "asha"}, "the scheduler asha has pruned"),
        ({"sampler": "tpe"}, "the sampler tpe has chosen"),
        ({"repeats": 2, "repeat_top": 1}, "repeat_top has chosen"),
    ],
)
def test_a_sweep_whose_objective_was_acted_on_is_not_ranked_again(project, keys, words):
    project.app(ACCURACY, metric="acc", direction="minimize", **keys).run("x=2,3").expect(0)
    assert words in project.hetero("resume", project.sweep, MAXIMIZE).refusal()


def test_a_changed_variable_of_the_config_is_refused_until_it_is_accepted(project):
    config = {"x": 0, "data": "${oc.env:DATA,toy}", "job": "${oc.env:SLURM_JOB_ID,0}"}
    config["token"] = "${oc.env:HUB_TOKEN,none}"
    project.app(ON_DATA, config, sampler="grid", n_jobs="${oc.env:JOBS,1}")
    project.env["DATA"] = "full"
    project.run("x=0,1,2", "hydra.sweeper.n_trials=1").expect(0)
    project.env.update(SLURM_JOB_ID="7", HUB_TOKEN="abcd1234efgh", JOBS="2")
    assert "environment" not in project.hetero("resume", project.sweep).expect(0).stdout

    del project.env["DATA"]
    more = ("resume", project.sweep, "hydra.sweeper.n_trials=2")
    for refused in (project.hetero(*more), project.hetero("reproduce", project.sweep)):
        assert "DATA was set, and is unset" in refused.refusal() and ACCEPT in refused.stderr
    assert project.hetero(*more, ACCEPT).expect(0).column("value") == ["1.0", "1.1"]
    project.hetero("resume", project.sweep).expect(0)
    assert "different values of DATA" in project.hetero("table", project.sweep, "--rows=x").stdout
    assert ACCEPT in project.hetero("reproduce", project.sweep, 0, "--here").refusal()
    project.env["DATA"] = "full"
    assert "DATA was unset, and is set" in project.hetero("resume", project.sweep).refusal()


@pytest.mark.parametrize(
    "config",
    [
        {"name": "TA", "data": "${oc.env:DA${name},toy}"},
        {"defaults": [{"source": "${oc.env:DATA,toy}"}]},
    ],
    ids=["built name", "defaults list"],
)
def test_a_variable_is_found_however_the_config_reads_it(project, config):
    for name in ("full", "toy"):
        project.write(f"conf/source/{name}.yaml", f"# @package _global_\ndata: {name}")
    project.app(ON_DATA, {"x": 0, **config}).run("x=0").expect(0)
    project.env["DATA"] = "full"
    assert ACCEPT in project.run("x=0").refusal()


def test_trials_that_all_failed_for_want_of_a_variable_are_retried_with_it(project):
    project.app(ON_DATA, {"x": 0, "data": "${oc.env:DATA}"}).run("x=0").expect(1)
    project.env["DATA"] = "full"
    done = project.hetero("resume", project.sweep, "--retry-failed").expect(0)
    assert done.column("value") == ["1.0"]
    project.hetero("resume", project.sweep).expect(0)


def test_failed_trials_are_not_retried_on_other_config_values_unasked(project):
    body = "def task(cfg): return 1 / (cfg.epochs - cfg.x)"
    project.app(body, {"x": 0, "epochs": 2}).run("x=1,2").expect(1)
    project.app(body, {"x": 0, "epochs": 4})
    retry = ("resume", project.sweep, "--retry-failed")
    assert "epochs was 2 and is 4" in project.hetero(*retry).refusal()
    done = project.hetero(*retry, "hydra.sweeper.accept_changes=epochs").expect(0)
    assert done.column("value") == ["1.0", "0.5"]


@pytest.mark.slow
def test_one_and_its_twins_stay_apart_in_a_rerun_an_extension_and_the_optuna_study(project):
    url = f"sqlite:///{project.path}/optuna.db"
    body = "def task(cfg): return [float, int, bool].index(type(cfg.x))"
    project.app(body, storage=url, study_name="s").run("x=1,2").expect(0)
    extend = ("resume", project.sweep, "--extend")
    assert "trial 0 has x=1, which" in project.hetero(*extend, "x=1.0,2").refusal()
    done = project.hetero(*extend, "x=1.0,true,1,2").expect(0)
    assert done.column("value") == ["1.0", "1.0", "0.0", "2.0"]
    done = project.hetero("resume", project.sweep, "--rerun", "x=1.0").expect(0)
    assert done.events("launched")[-1]["rerunning"] == [2]
    assert optuna.load_study(study_name="s", storage=url).best_params == {"x": "1.0"}


def test_a_rerun_on_new_code_takes_along_those_that_the_old_results_had_pruned(project):
    body = "def task(cfg):\n for _ in 'abc': hetero.report({{'loss': cfg.x + {} * (cfg.x == 1)}})"
    keys = {"metric": "loss", "scheduler": {"name": "asha", "max_t": 3}}
    done = project.app(body.format(0), **keys).run("x=1,2,3").expect(0)
    assert done.column("status") == ["completed", "pruned", "pruned"]
    project.app(body.format(10), **keys)
    done = project.hetero("resume", project.sweep, "--rerun", "x=1").expect(0)
    assert (done.best["best_params"], done.best["best_value"]) == ({"x": 2}, 2)
    assert done.stdout.count("2 pruned trials that --rerun doesn't name will run again") == 2


def test_a_trial_that_cannot_go_on_from_its_checkpoints_is_not_continued(project):
    project.app(
        """
from hetero.worker.reporting import listener
def task(cfg):
    listener().forbid_restarts("Its teacher isn't saved.")
    hetero.report({"loss": 1}, save=lambda folder: None)
""",
        metric="loss",
    )
    project.run("x=1").expect(0)
    refusal = project.hetero("continue", project.sweep).refusal()
    assert "Trial 0 can't go on from its checkpoints: Its teacher isn't saved." in refusal
