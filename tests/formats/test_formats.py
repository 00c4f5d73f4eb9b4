"""Each folder here was written in its format, and is never changed. Only paths and bulk are cut.

Its sweep was interrupted: one trial completed, one pruned, one failed, one left at a checkpoint,
and one not started.
"""

import shutil
from pathlib import Path

import pytest

import hetero
from hetero.cli import main
from hetero.record.manifest import FORMAT
from hetero.views.report import write_report

HERE = Path(__file__).parent
FORMATS = range(1, FORMAT + 1)


def copy_of(version, project):
    shutil.copytree(HERE / str(version), project.sweep)
    shutil.copytree(project.sweep / "code/0-study", project.path, dirs_exist_ok=True)


@pytest.mark.parametrize("version", FORMATS)
def test_a_folder_of_each_format_is_read(version, tmp_path):
    shutil.copytree(HERE / str(version), tmp_path / "sweep")
    sweep = hetero.load(tmp_path / "sweep")
    assert list(sweep.results["status"]) == ["completed", "pruned", "failed", *["interrupted"] * 2]
    assert sweep.best["params"] == {"x": 2}
    assert "x is 5" in write_report(tmp_path / "sweep").read_text()


@pytest.mark.parametrize("version", FORMATS)
def test_a_folder_of_each_format_resumes_on_another_cluster(version, project):
    copy_of(version, project)
    cluster = f"{{emulate:null,address:'{project.address}',groups:{{cpu:{{slots:1,labels:{{room:attic}}}}}}}}"
    done = project.run(f"hydra.sweeper.cluster={cluster}").expect(1)
    assert done.column("status") == ["completed", "pruned", "failed", "completed", "completed"]
    assert [(e["trial"], e["step"]) for e in done.events("started")[-2:]] == [(3, 2), (4, 0)]
    assert done.column("total")[3] == "6"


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
