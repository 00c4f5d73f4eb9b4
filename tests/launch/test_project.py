"""Which project a command on a recorded sweep means."""

import json
import shutil

import pytest

from hetero.launch.project import read_located

SCRIPT = "import hydra\ndef task(cfg):\n    return cfg.x\nhydra.main()(task)()\n"


@pytest.fixture
def top(tmp_path, monkeypatch):
    (tmp_path / "first/src").mkdir(parents=True)
    (tmp_path / "first/src/app.py").write_text(SCRIPT)
    (tmp_path / "library").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def record(top, name, released=False):
    """A sweep of `python src/app.py`, typed in first/."""
    folder = top / name
    shutil.copytree(top / "first/src", folder / "code/0-src")
    roots = {str(top / "first/src"): "code/0-src", str(top / "library"): "code/1-library"}
    command = {
        "script": str(top / "first/src/app.py"),
        "cwd": str(top / "first"),
        "argv": ["src/app.py", "-m"],
        "sys_path": list(roots),
    }
    manifest = {"format": 2, "command": command, "identity": {}, "code": [roots]}
    if released:
        (folder / "0/.hydra").mkdir(parents=True)
        (folder / "0/.hydra/hydra.yaml").write_text(f"  runtime:\n    output_dir: {folder}/0\n")
    else:
        manifest["folder"] = str(folder)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def project_of(folder, todays_code=True):
    return read_located(folder, todays_code)["command"]["cwd"].rpartition("/")[2]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("bring", [shutil.copytree, shutil.move])
def test_the_project_that_came_along_with_the_folder_is_the_one(top, bring, released):
    record(top, "first/runs/a", released)
    bring(top / "first", top / "second")
    folder = (top / "second/runs/a").rename(top / "second/runs/renamed")
    manifest = read_located(folder, todays_code=False)
    assert manifest["command"]["cwd"] == str(top / "second")
    assert manifest["command"]["script"] == str(top / "second/src/app.py")
    roots = [str(top / "second/src"), str(top / "library")]
    assert manifest["command"]["sys_path"] == list(manifest["code"][0]) == roots


def test_a_copy_in_which_the_command_is_typed_gives_todays_code_only(top, monkeypatch):
    folder = record(top, "scratch/a")
    assert project_of(folder) == "first"
    shutil.copytree(top / "first", top / "second")
    monkeypatch.chdir(top / "second/src")
    assert project_of(folder) == "second"
    assert project_of(folder, todays_code=False) == "first"
    shutil.rmtree(top / "first")
    assert project_of(folder, todays_code=False) == "second"


def test_another_project_with_a_script_of_that_name_is_not_taken(top, monkeypatch):
    folder = record(top, "first/runs/a")
    (top / "other/src").mkdir(parents=True)
    (top / "other/src/app.py").write_text("print('something else')\n")
    monkeypatch.chdir(top / "other")
    assert project_of(folder) == "first"
    assert project_of(shutil.copytree(folder, top / "other/runs/a")) == "first"
    shutil.rmtree(top / "first")
    assert project_of(top / "other/runs/a") == "first"


def test_a_folder_that_was_launched_into_a_copy_keeps_its_own_project(top):
    shutil.copytree(top / "first", top / "second")
    assert project_of(record(top, "second/runs/a")) == "first"
