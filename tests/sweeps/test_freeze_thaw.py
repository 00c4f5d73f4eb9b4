"""freeze_thaw and `budget_key` through the real command."""

import json

import pytest

from hetero.record.manifest import FORMAT
from tests.views.pages import inside

SUMS = """
def task(cfg):
    context = hetero.get_context()
    total = float((context.checkpoint / "sum").read_text()) if context.checkpoint else 0.0
    for step in range(context.step + 1, 9):
        total += cfg.x
        save = lambda folder: (folder / "sum").write_text(repr(total))
        hetero.report({"loss": total / step + 1 / step}, save=save)
"""
UNCHANGED = """
def task(cfg):
    note("runs", epochs=cfg.trainer.epochs, half=cfg.half)
    return cfg.x + 1 / cfg.trainer.epochs
"""
CONFIG = {"x": 0, "trainer": {"epochs": 9}, "half": "${trainer.epochs}", "name": "a"}


def test_trials_pause_and_come_back_and_the_report_says_why(project):
    scheduler = {"name": "freeze_thaw", "max_t": 8}
    done = project.app(SUMS, slots=2, metric="loss", scheduler=scheduler).run("x=range(1,9)")
    assert done.expect(0).best["best_params"] == {"x": 1} and done.best["best_value"] == 1.125
    assert set(done.column("status")) == {"completed", "pruned"}
    rows = inside(done.folder / "report.html")["rows"]
    told = [(what, why) for row in rows for _, what, why in row["verdicts"]]
    for verdict, word in (("pause", "paused"), ("recall", "recalled"), ("drop", "dropped")):
        event = done.events("judged", verdict=verdict)[0]
        assert f"{word} at step {event['step']}: {event['reason']}" in done.stdout
        assert (f"{word} at step {event['step']}", event["reason"]) in told


@pytest.mark.slow
def test_an_app_that_never_reports_is_promoted_by_budgets_and_reproduces(project):
    scheduler = {"name": "asha", "max_t": "${trainer.epochs}", "budget_key": "trainer.epochs"}
    done = project.app(UNCHANGED, CONFIG, scheduler=scheduler).run("x=1,2,3").expect(0)
    runs = [(run["trial"], run["epochs"], run["half"]) for run in project.by_trial("runs")]
    assert runs == [(0, 1, 1), (0, 3, 3), (0, 9, 9), (1, 1, 1), (2, 1, 1)]
    assert done.column("status") == ["completed", "pruned", "pruned"]
    assert done.column("budget") == ["9", "1", "1"]
    assert list(map(float, done.column("value"))) == [1 + 1 / 9, 3, 4]
    assert "x=1 trainer.epochs=9" in done.stdout
    assert json.loads((done.folder / "manifest.json").read_text())["format"] == FORMAT
    assert "bit for bit" in project.hetero("reproduce", done.folder, "1").expect(0).stdout


@pytest.mark.parametrize(
    ("key", "sweep", "message"),
    [
        ("trainer.epoch", "x=1,2", "no such key. Did you mean 'trainer.epochs'?"),
        ("trainer.epochs", "trainer.epochs=1,2", "which is swept too"),
        ("name", "x=1,2", "whose value 'a' is no number"),
    ],
)
def test_a_key_that_cant_be_a_budget_is_refused(project, key, sweep, message):
    scheduler = {"name": "asha", "max_t": 9, "budget_key": key}
    assert message in project.app(UNCHANGED, CONFIG, scheduler=scheduler).run(sweep).refusal()
