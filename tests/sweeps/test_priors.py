"""Priors through the real command: a launch, its plan, a resume and an extension."""

import json
import shutil

from hetero.record.manifest import MANIFEST
from tests.views.journals import Journal

TASK = """
def task(cfg):
    for step in (1, 2):
        hetero.report({"loss": abs(cfg.x - 0.8) + 1 / step})
"""
KEYS = {"metric": "loss", "scheduler": {"name": "freeze_thaw", "max_t": 2}}


def test_a_prior_outlasts_its_earlier_sweep_and_an_edit_of_the_config(project):
    project.app(TASK, {"x": 0.25, "kind": "a"}, **KEYS)
    old = Journal(project.path / "old").launch(["x"])
    old.run({"x": 0.5}, 2)
    old.run({"x": 0.75}, 1)
    keys = ("n_trials=2", "warm_start=old", "for_each=kind")
    command = ["x=interval(0,1)", "kind=a", *(f"hydra.sweeper.{key}" for key in keys)]
    plan = project.run(*command, "hydra.sweeper.dry_run=true").expect(0).stdout
    assert "Prior: near the config's x=0.25" in plan and "what 2 trials of old found" in plan
    done = project.run(*command).expect(0)
    assert done.column("x") == ["0.25", "0.75"]

    shutil.rmtree(project.path / "old")
    project.app(TASK, {"x": 0.125, "kind": "a"}, **KEYS)
    refusal = project.hetero("resume", done.folder, "hydra.sweeper.prior=none").refusal()
    assert "prior: was its default, is none" in refusal
    project.hetero("resume", done.folder, "hydra.sweeper.n_trials=3").expect(0)
    project.hetero("resume", done.folder, "--extend", "kind=a,b").expect(0)
    first, second = ({"defaults": {"x": x}, "warm_start": ["old"]} for x in (0.25, 0.125))
    assert [one["priors"] for one in done.events("launched")] == [[first], [first], [first, second]]
    assert done.events("created", search=1)[0]["params"] == {"x": 0.125, "kind": "b"}


def test_a_sweep_that_began_without_priors_goes_on_without_whatever_the_setting(project):
    project.app(TASK, {"x": 0.25}, n_trials=1, prior="none", **KEYS)
    done = project.run("x=interval(0,1)").expect(0)
    manifest = json.loads((done.folder / MANIFEST).read_text())
    del manifest["takes_priors"], manifest["identity"]["prior"]
    (done.folder / MANIFEST).write_text(json.dumps(manifest))
    project.hetero("resume", done.folder, "hydra.sweeper.prior=none").expect(0)
    keys = ("hydra.sweeper.n_trials=2", "hydra.sweeper.prior=defaults")
    project.hetero("resume", done.folder, *keys).expect(0)
    points = [event["params"]["x"] for event in done.events("created")]
    assert len(points) == 2 and 0.25 not in points
    assert not any("priors" in launch for launch in done.events("launched"))
