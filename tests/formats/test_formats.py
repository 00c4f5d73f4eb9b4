"""Each folder here was written in its format, and is never changed. Only paths and bulk are cut.

The sweep of format 1 was interrupted: one trial completed, one pruned, one failed, one left at a checkpoint,
and one not started.
"""

import shutil
import tarfile
from pathlib import Path

import pytest

import hetero
from hetero.cli import main
from hetero.record.manifest import FORMAT
from hetero.views.report import write_report

HERE = Path(__file__).parent


def unpack(name, project):
    with tarfile.open(HERE / f"2-{name}.tar.xz") as archive:
        archive.extractall(project.path, filter="data")
    (project.path / name).rename(project.sweep)


def in_the_lab(project):
    group = "{cpu:{slots:1,labels:{room:attic}}}"
    return f"hydra.sweeper.cluster={{emulate:null,address:'{project.address}',groups:{group}}}"


def test_each_format_has_folders_here():
    assert {path.name[0] for path in HERE.glob("[0-9]*")} == set(map(str, range(1, FORMAT + 1)))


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


def test_a_folder_of_format_2_is_read_and_resumes_in_the_middle_of_its_rerun(project):
    unpack("grown", project)
    assert hetero.load(project.sweep).searches["test"].tolist() == [7.5, 6, 7.5]
    [code] = project.sweep.glob("code-1/*-study")
    shutil.copytree(code, project.path, dirs_exist_ok=True)
    done = project.run("model=a,b,c", "x=1,2", in_the_lab(project)).expect(0)
    assert hetero.load(project.sweep).searches["test"].tolist() == [7.5, 13.5, 7.5]
    assert len(done.rows) == 12 and done.events("started")[-3]["step"] == 2


def test_a_folder_of_format_2_keeps_its_cancelled_trial_and_the_steps_of_its_paused_ones(project):
    unpack("paused", project)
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
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for command in (["resume"], ["status"], ["report"], ["reproduce"], ["table", "--rows=x"]):
        with pytest.raises(SystemExit, match="2"):
            main([*command, str(folder)])
        assert words in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
