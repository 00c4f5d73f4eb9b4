"""Schedulers that pause, clone or stop, on real trials over two groups."""

import pytest

GROUPS = {
    "B": {"accelerator_type": "B", "gpu": 1, "slots": 1},
    "A": {"accelerator_type": "A", "gpu": 0.5, "slots": 1},
}
# The state is the sum of x over all steps, so a lost or repeated step shows in the result.
SUMMING = """
def task(cfg):
    context = hetero.get_context()
    total = float((context.checkpoint / "total").read_text()) if context.checkpoint else 0.0
    for step in range(context.step + 1, cfg.steps + 1):
        total += cfg.x
        note("steps", step=step, group=context.group)
        save = lambda folder: (folder / "total").write_text(repr(total))
        hetero.report({"total": total}, save=save if cfg.saves else None)
    note("after")
"""
# Trial 13 holds one slot while 14, 15 and 16 start in the other. Those three survive, and two of
# them come back at once, so one has to change its group.
CROWDED = """
def task(cfg, run=task):
    context = hetero.get_context()
    if context.trial == 13:
        wait_until(lambda: any(seen["trial"] == 16 for seen in notes("steps")))
    elif context.trial > 13 and context.step == 1:
        meet(2)
    run(cfg)
"""


def summing(project, steps, scheduler, body=SUMMING, **sweeper):
    config = {"x": 0, "steps": steps, "saves": True}
    keys = {"metric": "total", "direction": "maximize", "cluster": {"groups": GROUPS}, **sweeper}
    return project.app(body, config, scheduler=scheduler, **keys)


@pytest.fixture(scope="module")
def hyperband(new_project):
    project = summing(new_project(), 9, {"name": "hyperband", "max_t": 9}, SUMMING + CROWDED)
    return project, project.run("x=range(1,18)").expect(0)


def test_hyperband_halves_each_bracket_and_its_survivors_reach_the_end(hyperband):
    project, done = hyperband
    assert list(map(int, done.column("steps"))) == [9] * 3 + [3] * 3 + [9] * 2 + [1] * 6 + [3, 3, 9]
    completed = [int(row["trial"]) for row in done.rows if row["status"] == "completed"]
    assert completed == [note["trial"] for note in project.by_trial("after")] == [0, 1, 2, 6, 7, 16]
    assert done.best["best_value"] == 17 * 9


def test_a_paused_trial_repeats_no_step_and_may_come_back_in_another_group(hyperband):
    project, done = hyperband
    steps = [(note["trial"], note["step"]) for note in project.notes("steps")]
    assert len(steps) == len(set(steps))
    groups = [{event["group"] for event in done.events("started", trial=n)} for n in range(17)]
    assert {"A", "B"} in groups


def test_pbt_clones_checkpoints_and_records_the_schedule_that_gives_the_winners_value(project):
    scheduler = {"name": "pbt", "max_t": 12, "perturbation_interval": 2, "quantile_fraction": 0.5}
    done = summing(project, 12, scheduler, n_trials=4).run("x=interval(0.1,1)").expect(0)
    assert done.column("status") == ["completed"] * 4
    schedules = {}
    for event in done.events():
        if event["event"] == "created":
            schedules[event["trial"]] = [event["params"]["x"]] * 12
        elif event["event"] == "cloned":
            step, x = event["step"], event["params"]["x"]
            assert 0.1 <= x <= 1
            schedules[event["trial"]] = schedules[event["donor"]][:step] + [x] * (12 - step)
    assert done.events("cloned")
    values = list(map(float, done.column("value")))
    assert values == pytest.approx([sum(schedules[trial]) for trial in range(4)])
    recorded = done.best.get("best_schedule") or [{"step": 0, "params": done.best["best_params"]}]
    at = [[s["params"]["x"] for s in recorded if s["step"] <= step][-1] for step in range(12)]
    assert at == schedules[done.best["best_trial"]]


@pytest.mark.slow
def test_a_task_that_never_saves_fails_under_hyperband_with_the_reason(project):
    done = summing(project, 9, {"name": "hyperband", "max_t": 9}).run("saves=true,false").expect(1)
    assert done.column("status") == ["completed", "failed"]
    assert "pass save= to hetero.report" in done.rows[1]["error"]


@pytest.mark.parametrize(
    "scheduler",
    [
        {"name": "median", "min_samples_required": 2},
        {"_target_": "ray.tune.schedulers.ASHAScheduler", "max_t": 4, "reduction_factor": 2},
    ],
)
@pytest.mark.slow
def test_median_stopping_and_a_tune_scheduler_by_target_prune_the_worst(project, scheduler):
    done = summing(project, 4, scheduler, n_jobs=1).run("x=5,6,1,7").expect(0)
    assert done.column("status") == ["completed", "completed", "pruned", "completed"]
    assert len(project.notes("after")) == 3
