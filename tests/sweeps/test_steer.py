"""`hetero steer` through the real command."""

from tests.harness import HETERO, Running

# Trials wait until the test lets their number pass.
GATED = """
def task(cfg):
    note("ran")
    gate = HERE / "gate"
    wait_until(lambda: gate.exists() and int(gate.read_text() or 0) > hetero.get_context().trial)
    hetero.report({"loss": abs(cfg.x - 3)})
"""


def steer(project, *words):
    words = [f"hydra.sweeper.{word}" if "=" in word else word for word in words]
    return project.hetero("steer", project.sweep, *words)


def test_a_change_holds_after_a_kill_for_the_original_command_and_an_extension(project):
    command = ["x=range(0,20)", "hydra.sweeper.sampler=grid", "hydra.sweeper.n_trials=3"]
    sweep = project.app(GATED, {"x": 0, "least": 10}, metric="loss").start(*command)
    sweep.until(lambda: project.notes("ran"))
    refusal = steer(project, "n_trials=9", "where=y > 1").refusal()
    assert "has no key 'y'" in refusal and "wasn't changed" in refusal
    assert (
        "Write hydra.sweeper.n_jobs=2"
        in project.hetero("steer", project.sweep, "n_jobs=2").refusal()
    )
    said = steer(project, "n_trials=6", "where=x >= least", "enqueue=[{x:17}]").expect(0).stdout
    assert "It has 6 trials in all." in said and "New points must meet: x >= least." in said
    assert "were queued, and are withdrawn: 1." in said and "but go on: 0." in said
    project.write("gate", "4")
    sweep.until(lambda: len(project.notes("ran")) == 4)
    assert [note["trial"] for note in project.notes("ran")] == [0, 2, 3, 4]
    sweep.process.kill()
    sweep.wait()
    assert f"hetero resume {project.sweep} hydra.sweeper.n_trials=7" in (
        steer(project, "n_trials=7").refusal()
    )

    project.write("gate", "99")
    done = project.run(*command).expect(0)
    assert "As it was steered: n_trials=6; new points must meet x >= least" in done.stdout
    assert done.column("x") == ["0", "17", "10", "11", "12", "13"]
    assert done.best["best_trial"] == 0 and done.best["finished"]
    [event] = done.events("steered")
    assert "@" in event["by"]
    for view in (["table", "--rows", "x"], ["appendix"]):
        text = project.hetero(view[0], project.sweep, *view[1:]).expect(0).stdout
        assert (
            "was steered while it ran" in text and "after 1 trial, new points had to meet x" in text
        )
        assert event["by"] not in text
    assert "nothing to run" in project.hetero("resume", project.sweep).expect(0).stdout

    more = ["--extend", "x=range(0,30)", "hydra.sweeper.n_trials=7"]
    assert project.hetero("resume", project.sweep, *more).expect(0).column("x")[6:] == ["14"]
    lifted = ["hydra.sweeper.where=[]", "hydra.sweeper.n_trials=8"]
    assert project.hetero("resume", project.sweep, *lifted).expect(0).column("x")[7:] == ["1"]


def test_a_value_that_is_typed_at_a_resume_takes_the_place_of_the_steered_one(project):
    sweep = project.app(GATED, metric="loss", n_trials=3).start("x=interval(0,5)")
    sweep.until(lambda: project.notes("ran"))
    steer(project, "n_trials=50").expect(0)
    sweep.process.kill()
    sweep.wait()
    project.write("gate", "99")
    done = project.hetero("resume", project.sweep, "hydra.sweeper.n_trials=3").expect(0)
    assert len(done.rows) == 3 and "As it was steered" not in done.stdout


def test_variants_take_only_a_new_pace(project):
    project.write("gate", "99")
    project.app(GATED, {"x": 0, "y": 0}, metric="loss").run("x=1,2").expect(0)
    project.write("gate", "0")
    origin, project.sweep = project.sweep, project.path / "varied"
    varying = Running(
        list(map(str, [HETERO, "vary", origin, "y=1,2", "--to", project.sweep])), project
    )
    varying.until(lambda: len(project.notes("ran")) > 2)
    assert "draws no points" in steer(project, "n_trials=5").refusal()
    steer(project, "n_jobs=1", "time_budget=1h").expect(0)
    project.write("gate", "99")
    assert varying.wait().expect(0).column("status") == ["completed"] * 3


def test_an_extension_that_a_steered_condition_rules_out_is_refused_until_that_is_lifted(project):
    keys = {"metric": "loss", "where": ["x != 2"]}
    sweep = project.app(GATED, {"x": 0, "m": "a"}, **keys).start("x=1,2,3", "m=a,b")
    sweep.until(lambda: project.notes("ran"))
    steer(project, "where=m == 'a'").expect(0)
    project.write("gate", "99")
    assert sweep.wait().expect(0).column("m") == ["a", "a"]
    extend = ["resume", project.sweep, "--extend", "m=a,b,c"]
    assert "adds m=c, which would never run" in project.hetero(*extend).refusal()
    done = project.hetero(*extend, "hydra.sweeper.where=[]").expect(0)
    assert sorted(done.column("m")) == list("aabbcc") and "2" not in done.column("x")
    assert "until that was lifted" in done.stdout


def test_a_new_sweep_refuses_a_condition_that_is_always_true(project):
    done = project.app(GATED, metric="loss", where=["[x > 1]"]).run("x=1,2")
    assert "always true" in done.refusal()
