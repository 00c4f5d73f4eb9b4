"""`hetero resume --finish`, and `enqueue` at an extension, through the real command."""

import shutil
from pathlib import Path

import pytest

import hetero
from tests.formats import test_formats

# A lower x starts better and ends worse. The sum shows that no step is lost or doubled.
LATE = """
def task(cfg):
    context = hetero.get_context()
    assert cfg.x != 9, "a bad point"
    total = int((context.checkpoint / "sum").read_text()) if context.checkpoint else 0
    for step in range(context.step + 1, 7):
        total += step
        loss = 10 + cfg.x - step if step < 6 else -cfg.x
        hetero.report({"loss": loss, "sum": total}, save=lambda to: (to / "sum").write_text(str(total)))
    hetero.report({"test": cfg.x}, final=True)
"""
ASHA = {"name": "asha", "max_t": 6, "grace_period": 3}


def test_a_finished_trial_wins_and_is_repeated_on_the_code_of_the_launch(project):
    keys = {"repeats": 2, "repeat_top": 1, "keep_checkpoints": 2}
    project.app(LATE, metric="loss", scheduler=ASHA, **keys)
    first = project.run("x=1,2,3").expect(0)
    assert first.column("status") == ["completed", "pruned", "pruned", "completed", "completed"]
    assert "--finish 2" in project.hetero("continue", project.sweep, "2").refusal()

    project.app("def task(cfg): raise ValueError", metric="loss", scheduler=ASHA, **keys)
    done = project.hetero("resume", project.sweep, "--finish", "1,2", "hydra.sweeper.retries=1")
    assert done.expect(0).column("status") == ["completed"] * 7
    assert set(done.column("sum")) == {"21"} and done.column("test")[:3] == ["1", "2", "3"]
    # Only the better of the two had kept a checkpoint.
    assert [done.events("started", trial=n)[-1]["step"] for n in (1, 2)] == [2, 0]
    history = hetero.load(project.sweep).history
    assert history[history["trial"] == 1]["step"].tolist() == [1, 2, 3, 4, 5, 6]
    assert (done.best["best_trial"], done.best["best_value"]) == (2, -3)
    assert [event["repeat_of"] for event in done.events("created")[-2:]] == [2, 2]
    assert "nothing to run" in project.hetero("resume", project.sweep).expect(0).stdout


@pytest.fixture(scope="module")
def mixed(new_project):
    project = new_project().app(LATE, metric="loss", scheduler=ASHA)
    assert project.run("x=1,2,9").expect(1).column("status") == ["completed", "pruned", "failed"]
    return project


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["1", "7"], "has no trial '7'. Its trials are: 0 to 2."),
        (["1", "0"], "Trial 0 can't be finished: it has completed."),
        (
            ["2"],
            "its status is failed. To run it anew and to its end, add --retry-failed at a resume.",
        ),
        (["x=2"], "--finish needs the numbers of trials"),
        (["1", "hydra.sweeper.engine=tuner"], "add hydra.sweeper.engine=queue"),
    ],
)
def test_a_refusal_changes_nothing(mixed, words, said):
    before = (mixed.sweep / "journal.jsonl").read_bytes()
    assert said in mixed.hetero("resume", mixed.sweep, "--finish", *words).refusal()
    assert (mixed.sweep / "journal.jsonl").read_bytes() == before


def test_under_asha_an_enqueued_point_stays_pruned_and_the_user_learns_of_finish(mixed):
    done = mixed.hetero("resume", mixed.sweep, "--extend", "hydra.sweeper.enqueue=[{x:2}]")
    assert "--finish 1" in done.stdout and done.column("status")[1] == "pruned"


def test_freeze_thaw_finishes_a_dropped_point_that_an_extension_names(project):
    steady = LATE.replace("else -cfg.x", "else cfg.x")
    project.app(steady, metric="loss", scheduler={"name": "freeze_thaw", "max_t": 6})
    first = project.run("x=range(1,9)").expect(0)
    dropped = next(row for row in first.rows if row["status"] == "pruned")
    enqueue = f"hydra.sweeper.enqueue=[{{x:{dropped['x']}}}]"
    done = project.hetero("resume", project.sweep, "--extend", enqueue).expect(0)
    row = done.rows[int(dropped["trial"])]
    assert (row["status"], row["sum"], len(done.rows)) == ("completed", "21", 8)
    assert [e["trial"] for e in done.events("finishing", why="enqueued")] == [int(row["trial"])]


def test_a_pruned_trial_of_a_released_folder_is_finished(project):
    shutil.copytree(Path(test_formats.__file__).with_name("1"), project.sweep)
    shutil.copytree(project.sweep / "code/0-study", project.path, dirs_exist_ok=True)
    lab = test_formats.in_the_lab(project)
    project.run(lab).expect(1)
    done = project.hetero("resume", project.sweep, "--finish", "1").expect(1)
    assert done.column("status") == ["completed", "completed", "failed", "completed", "completed"]
    assert done.column("steps")[1] == done.column("steps")[0]


def test_it_combines_with_the_other_flags_and_outlasts_a_rerun(project):
    project.app(LATE, metric="loss", scheduler=ASHA).run("x=1,2,3,9").expect(1)
    project.app(LATE.replace("!= 9", "!= 0"), metric="loss", scheduler=ASHA)
    flags = ("--retry-failed", "--extend", "x=1,2,3,9,4", "--finish", "1", "3")
    done = project.hetero("resume", project.sweep, *flags).expect(0)
    assert done.column("status") == ["completed", "completed", "pruned", "completed", "pruned"]
    assert done.column("code") == ["0", "0", "0", "1", "1"]
    done = project.hetero("resume", project.sweep, "--rerun", "trial=3").expect(0)
    assert (done.column("status")[3], done.column("sum")[3]) == ("completed", "21")
