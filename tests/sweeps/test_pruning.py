import pytest

ASHA = {"name": "asha", "max_t": 9, "grace_period": 1, "reduction_factor": 3}
CURVE = """
def task(cfg):
    context = hetero.get_context()
    try:
        for step in range(context.step + 1, cfg.steps + 1):
            note("steps", step=step)
            hetero.report({"loss": cfg.x + 1 / step, "pid": step, "done": True},
                          save=lambda folder: (folder / "step").write_text(str(step)))
        note("after")
    except Exception:
        note("swallowed")
    finally:
        note("unwound")
    return -cfg.x
"""


@pytest.fixture(scope="module")
def asha(new_project):
    config = {"x": 0, "steps": 9}
    project = new_project().app(CURVE, config, metric="loss", scheduler=ASHA, keep_checkpoints=2)
    return project, project.run("x=2,5,1,6,0", "steps=9,12").expect(0)


def test_asha_prunes_the_worse_trials_in_the_report_that_it_judges(asha):
    project, done = asha
    assert (
        done.column("status")
        == ["completed", "completed", "pruned", "pruned"] * 2 + ["completed"] * 2
    )
    assert [note["step"] for note in project.notes("steps") if note["trial"] == 2] == [1]


def test_a_pruned_task_is_unwound_past_its_except_exception(asha):
    assert len(asha[0].notes("unwound")) == 10
    assert not asha[0].notes("swallowed")


def test_report_number_max_t_returns_and_one_more_ends_the_trial_completed(asha):
    project, done = asha
    assert [note["trial"] for note in project.notes("after")] == [0, 4, 8]
    assert done.column("steps")[:2] == ["9", "9"]


def test_the_metric_wins_over_the_return_value_and_keeps_names_that_tune_uses(asha):
    done = asha[1]
    assert done.best["best_value"] == pytest.approx(1 / 9)
    assert done.best["best_params"] == {"x": 0, "steps": 9}
    assert (done.rows[0]["pid"], done.rows[0]["done"]) == ("9", "True")


def test_only_the_best_finished_trials_keep_their_checkpoints(asha):
    kept = sorted(path.parent.name for path in asha[1].folder.glob("*/checkpoints/*/step"))
    assert kept == ["trial8-step000009", "trial9-step000009"]
