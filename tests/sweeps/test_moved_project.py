"""Commands on a sweep whose project has been copied or moved."""

import shutil

TASK = """
BUG = 100

def task(cfg):
    note("ran", x=cfg.x)
    return cfg.x + BUG + int(Path("offset").read_text())
"""


def first_sweep(project, *overrides, outside=False):
    top = project.path
    project.path = top / "original"
    project.sweep = (top if outside else project.path) / "sweep"
    project.app(TASK).write("offset", "0")
    return top, project.run(*overrides)


def mend(project):
    project.write("app.py", (project.path / "app.py").read_text().replace("BUG = 100", "BUG = 0"))


def test_a_copy_with_its_sweep_reruns_its_own_code_and_then_moves_on(project):
    top, _ = first_sweep(project, "x=1,2")
    project.path = shutil.copytree(project.path, top / "copy")
    project.sweep = project.path / "sweep"
    mend(project)
    done = project.hetero("resume", "sweep", "--rerun", "x=1").expect(0)
    assert done.column("value") == ["1.0", "102.0"]
    assert f"using the project of {top}/copy/app.py" in done.stdout

    project.sweep = project.path.rename(top / "third") / "sweep"
    project.path = top  # the command is typed outside the project
    done = project.hetero("resume", project.sweep, "--extend", "x=1,2,3").expect(0)
    assert done.column("value") == ["1.0", "102.0", "3.0"]
    assert "was reproduced" in project.hetero("reproduce", project.sweep, 1).expect(0).stdout
    assert len((top / "original/ran.jsonl").read_text().splitlines()) == 2


def test_a_project_that_moved_without_its_sweep_is_the_one_in_which_the_command_is_typed(project):
    top, done = first_sweep(project, "x=1,oops", outside=True)
    assert done.column("status") == ["completed", "failed"]
    moved = project.path.rename(top / "moved")
    project.path = top
    refusal = project.hetero("resume", project.sweep, "--retry-failed").refusal()
    assert "Run this command in the folder that holds app.py now" in refusal
    project.path = moved
    project.write("app.py", (moved / "app.py").read_text().replace("cfg.x + BUG", "BUG"))
    done = project.hetero("resume", project.sweep, "--retry-failed").expect(0)
    assert done.column("value") == ["101.0", "100.0"]
