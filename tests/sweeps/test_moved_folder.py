"""A sweep whose folder is moved while it runs."""

import shutil

import pytest

# Once, trial 1 waits in its third step until the file `go` is there, and then does `after`.
WAITING = """
def task(cfg):
    context = hetero.get_context()
    total = int((context.checkpoint / "total").read_text()) if context.checkpoint else 0
    if not context.step:
        (context.folder / "model").write_text("first")
    for step in range(context.step + 1, 6):
        if (context.trial, step) == (1, 3) and not (HERE / "go").exists():
            note("waiting")
            wait_until((HERE / "go").exists)
            exec((HERE / "go").read_text())
        total += 1
        note("steps", step=step)
        hetero.report({"loss": 1 / total - cfg.x}, total=5,
                      save=lambda folder: (folder / "total").write_text(str(total)))
"""
HALTED = """wait_until(lambda: '"halting"' in Path({!r}, "journal.jsonl").read_text())
time.sleep(0.3)
"""


def waiting(project, *overrides):
    project.app(WAITING, metric="loss", keep_checkpoints=3)
    sweep = project.start("x=0,1,2", *overrides)
    sweep.until(lambda: project.notes("waiting"))
    sweep.until(lambda: (project.sweep / "journal.jsonl").read_text().count('"reported"') == 7)
    return sweep


def go(project, after=""):
    project.write("go.partial", after)
    (project.path / "go.partial").rename(project.path / "go")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def resumed(project, folder):
    project.sweep = folder
    done = project.hetero("resume", folder).expect(0)
    assert done.column("status") == ["completed"] * 3
    assert list(map(float, done.column("value"))) == pytest.approx([0.2, -0.8, -1.8])
    return done


def steps_of(project, trial):
    return [note["step"] for note in project.notes("steps") if note["trial"] == trial]


def test_it_saves_in_the_new_place_and_the_files_at_the_old_path_stay(project):
    old = project.sweep = project.path / "runs/sweep"
    sweep = waiting(project)
    new = old.parent.rename(project.path / "kept") / "sweep"
    project.write("runs/sweep/notes.txt", "mine")
    saves_a_model = "context.folder.mkdir(); (context.folder / 'model').write_text('second')"
    go(project, HALTED.format(str(new)) + saves_a_model)
    assert f"hetero resume {new}" in sweep.wait().refusal()
    assert set(map(str, contents(old))) == {"notes.txt", "1/model"}
    assert (new / "1/model").read_text() == "second"
    assert (new / "1/model.before-move-1").read_text() == "first"
    assert (new / "report.html").is_file() and not (new / ".requests").exists()
    resumed(project, new)
    assert steps_of(project, 1) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("after", ["(context.folder / 'model').read_text()", "sys.exit(0)"])
def test_a_trial_that_misses_its_folder_does_not_end_on_that(project, after):
    sweep = waiting(project, "hydra.sweeper.checkpoint_every=0")
    sweep.until((project.sweep / "1/checkpoints/trial1-step000002").exists)
    new = project.sweep.rename(project.path / "renamed")
    go(project, after)
    sweep.wait().refusal()
    assert not project.sweep.exists()
    assert not resumed(project, new).events("ended", status="failed")
    assert steps_of(project, 1) == [1, 2, 3, 4, 5]


def test_another_sweep_that_takes_the_old_path_is_left_as_it_is(project):
    sweep = waiting(project)
    other = shutil.copytree(project.sweep, project.path / "other")
    before = contents(other)
    new = project.sweep.rename(project.path / "renamed")
    other.rename(project.sweep)
    go(project, HALTED.format(str(new)))
    assert f"hetero resume {new}" in sweep.wait().refusal()
    assert contents(project.sweep) == before
    resumed(project, new)
    assert steps_of(project, 1) == [1, 2, 3, 4, 5]


def test_a_folder_that_went_to_another_disk_resumes_there(project):
    sweep = waiting(project)
    new = shutil.copytree(project.sweep, project.path / "far")
    shutil.rmtree(project.sweep)
    go(project)
    assert "was moved or deleted" in sweep.wait().refusal()
    assert not project.sweep.exists()
    resumed(project, new)
    assert steps_of(project, 0) == [1, 2, 3, 4, 5]
