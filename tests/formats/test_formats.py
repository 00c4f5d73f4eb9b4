"""Each folder here was written in its format, and is never changed. Only paths and bulk are cut.

The sweep of format 1 was interrupted: one trial completed, one pruned, one failed, one left at a checkpoint,
and one not started. An archive with a commit in its name was written by that release.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import hetero
from hetero.cli import main
from hetero.record.manifest import FORMAT, read_manifest
from hetero.views.report import write_report
from tests.release import extract

HERE = Path(__file__).parent
LAST_RELEASE = "2-4e7dbc6.tar.xz"
ARCHIVES = sorted(path.name for path in HERE.glob("*.tar.xz"))


def unpack(archive, name, project):
    extract(HERE / archive, project.path, name)
    (project.path / name).rename(project.sweep)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def in_the_lab(project):
    group = "{cpu:{slots:1,labels:{room:attic}}}"
    return f"hydra.sweeper.cluster={{emulate:null,address:'{project.address}',groups:{group}}}"


def test_each_format_has_folders_here():
    assert {path.name[0] for path in HERE.glob("[0-9]*")} == set(map(str, range(1, FORMAT + 1)))


@pytest.mark.parametrize("archive", ARCHIVES)
def test_opening_a_folder_changes_nothing_in_it(archive, tmp_path):
    extract(HERE / archive, tmp_path)
    before = contents(tmp_path)
    for folder in tmp_path.iterdir():
        assert read_manifest(folder)["format"] == int(archive[0])
        assert len(hetero.load(folder).results)
        for command in (["status"], ["status", "--json"], ["best"], ["appendix"]):
            main([*command, str(folder)])
        write_report(folder).unlink()
    after = contents(tmp_path)
    # The report that was asked for has left its digest.
    assert before == {
        path: after[path] for path in after if path in before or ".written" not in path.parts
    }


def test_a_new_folder_has_the_current_format(project):
    project.app("def task(cfg): return cfg.x").run().expect(0)
    assert read_manifest(project.sweep)["format"] == FORMAT


def test_a_folder_of_format_1_is_read(tmp_path):
    shutil.copytree(HERE / "1", tmp_path / "sweep")
    sweep = hetero.load(tmp_path / "sweep")
    assert list(sweep.results["status"]) == ["completed", "pruned", "failed", *["interrupted"] * 2]
    assert sweep.best["params"] == {"x": 2}
    assert "x is 5" in write_report(tmp_path / "sweep").read_text()


def test_a_folder_of_format_1_resumes_on_another_cluster(project):
    shutil.copytree(HERE / "1", project.sweep)
    shutil.copytree(project.sweep / "code/0-study", project.path, dirs_exist_ok=True)
    done = project.run(in_the_lab(project)).expect(1)
    assert done.column("status") == ["completed", "pruned", "failed", "completed", "completed"]
    assert [(e["trial"], e["step"]) for e in done.events("started")[-2:]] == [(3, 2), (4, 0)]
    assert done.column("total")[3] == "6"
    assert read_manifest(project.sweep)["format"] == FORMAT


@pytest.mark.parametrize("archive", ["2-grown.tar.xz", LAST_RELEASE, "3-grown.tar.xz"])
def test_a_folder_is_read_and_resumes_in_the_middle_of_its_rerun(archive, project):
    unpack(archive, "grown", project)
    assert hetero.load(project.sweep).searches["test"].tolist() == [7.5, 6, 7.5]
    [code] = project.sweep.glob("code-1/*-study")
    shutil.copytree(code, project.path, dirs_exist_ok=True)
    done = project.run("model=a,b,c", "x=1,2", in_the_lab(project)).expect(0)
    assert hetero.load(project.sweep).searches["test"].tolist() == [7.5, 13.5, 7.5]
    assert len(done.rows) == 12 and done.events("started")[-3]["step"] == 2


@pytest.mark.parametrize("archive", ["2-paused.tar.xz", LAST_RELEASE])
def test_a_folder_of_format_2_keeps_its_cancelled_trial_and_the_steps_of_its_paused_ones(
    archive, project
):
    unpack(archive, "paused", project)
    statuses = list(hetero.load(project.sweep).results["status"])
    assert statuses == ["interrupted", "cancelled", *["interrupted"] * 3]
    [code] = project.sweep.glob("code/*-study")
    shutil.copytree(code, project.path, dirs_exist_ok=True)
    done = project.run(in_the_lab(project)).expect(0)
    assert len(done.rows) == 8 and len(done.events("started", trial=1)) == 1
    assert done.column("status")[1] == "cancelled"
    assert set(done.column("status")) == {"completed", "pruned", "cancelled"}
    assert len(done.events("reported")) == sum(map(int, done.column("steps")))
    assert done.best["best_value"] == pytest.approx(9 * done.best["best_params"]["x"])


def test_the_winners_of_a_releases_folder_are_varied_without_running_again(project):
    unpack(LAST_RELEASE, "paused", project)
    [code] = project.sweep.glob("code/*-study")
    shutil.copytree(code, project.path, dirs_exist_ok=True)
    origin = project.run(in_the_lab(project)).expect(0)
    done = replace(project.hetero("vary", "sweep", "x=2"), folder=project.path / "sweep-varied")
    assert list(map(float, done.expect(0).column("value"))) == [origin.best["best_value"], 18]
    assert [event.get("copied") for event in done.events("started")][-2:] == [True, None]


def test_a_sweep_from_python_resumes_and_returns_the_jobs_that_the_release_pickled(project):
    """A pickle that doesn't load gives way to the record, which has none of these objects."""
    unpack(LAST_RELEASE, "jobs", project)
    [script] = project.sweep.glob("code/*-study/api.py")
    shutil.copy(script, project.path)
    done = project.command(project.python, "api.py", in_the_lab(project)).expect(0)
    assert done.stdout.splitlines()[-5:] == [
        "returned named Model(kind='named')",
        "returned nameless (Model(kind='nameless'), <Speed.FAST: 1>)",
        "raised raises KeyError('no such kind')",
        "raised exits TaskExit('the task called sys.exit(3)')",
        "returned last Model(kind='last')",
    ]
    assert [event["trial"] for event in done.events("started")] == [0, 1, 2, 3, 4, 4]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("journal.jsonl", '{"event": "laun\n{}\n', "damaged at line 1"),
        ("manifest.json", "{", "manifest.json is damaged"),
        ("manifest.json", '{"format": 99}', "Upgrade hetero"),
    ],
)
def test_damage_is_named_by_each_command_and_nothing_is_overwritten(
    name, text, words, tmp_path, capsys
):
    shutil.copytree(HERE / "1", folder := tmp_path / "sweep")
    (folder / name).write_text(text)
    before = contents(folder)
    for command in (["resume"], ["status"], ["report"], ["reproduce"], ["table", "--rows=x"]):
        with pytest.raises(SystemExit, match="2"):
            main([*command, str(folder)])
        assert words in capsys.readouterr().err
    assert before == contents(folder)
