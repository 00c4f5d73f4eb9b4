import errno
import os
import re
import shutil
import subprocess
import sys

import pytest

import hetero
from hetero.errors import UsageError
from hetero.launch.folder import claimed
from hetero.views.terminal.status import show_status
from tests.views.scenes import ROOT, Scene, Terminal

WATCH = """
import pathlib, sys
from hetero.views.terminal.status import show_status
show_status(pathlib.Path(sys.argv[1]), watch=sys.argv[2] == "watch")
assert "ray" not in sys.modules and ("rich" in sys.modules) == sys.stdout.isatty()
"""


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """One trial has ended, and one is running."""
    monkeypatch.setattr("os.fsync", lambda file: None)
    (tmp_path / "my sweep").mkdir()
    scene = Scene(tmp_path / "my sweep", recorded=True)
    scene.now -= 20
    scene.launch(n_trials=2, max_t=10)
    scene.start(params={"lr": 0.1}, group="B")
    scene.start(params={"lr": 0.2})
    scene.now += 10
    scene.end(0, 0.5)
    scene.report(1, 3, 0.75)
    return scene


@pytest.fixture
def status(capsys):
    def run(folder, watch=False):
        show_status(folder, watch)
        return capsys.readouterr().out

    return run


def finish(scene):
    scene.now += 10
    scene.end(1, 0.25)
    scene.note("finished", outcome="done")


def contents(folder):
    return {
        p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes())
        for p in [folder, *folder.iterdir()]
    }


def test_a_running_sweep_shows_its_trials_and_keeps_its_lock_and_files(scene, status):
    with claimed(scene.folder):
        before = contents(scene.folder)
        text = status(scene.folder)
        assert contents(scene.folder) == before
        with pytest.raises(UsageError, match="Another sweep is running"), claimed(scene.folder):
            pass
    assert "is running" in text and "resume" not in text
    assert "trial 1  A  step 3/10  loss=0.75  lr=0.2" in text
    assert "Best so far: trial 0, loss=0.5" in text


def test_a_wait_that_the_sweep_cant_end_is_shown_until_the_trial_starts(scene, status):
    scene.create()
    scene.note("held", trial=2, reason="the free cards are drained", outside=True)
    with claimed(scene.folder):
        assert "trial 2    waits: the free cards are drained" in status(scene.folder)
        scene.start(2)
        assert "waits" not in status(scene.folder)


@pytest.mark.parametrize("watch", [False, True])
def test_a_dead_driver_is_named_with_the_way_to_resume(scene, status, watch):
    with (scene.folder / "journal.jsonl").open("a") as journal:
        journal.write('{"event": "rep')
    before = contents(scene.folder)
    text = status(scene.folder, watch)
    assert "its driver died" in text and "1 unfinished, 1 completed" in text
    assert text.endswith(f"To carry on:\n  hetero resume '{scene.folder}'\n")
    assert " left" not in text and contents(scene.folder) == before


def test_a_finished_sweep_shows_each_groups_use_and_the_summary(scene, status):
    finish(scene)
    assert status(scene.folder).splitlines()[1:6] == [
        "########################  2/2 trials  ran for 20s",
        "  A  ####----  2 slots, 50% held, 1 ended",
        "  B  ####----  1 slot, 50% held, 1 ended",
        "2 trials: 2 completed.",
        "Best: trial 1, loss=0.25 (lowest wins)",
    ]


def test_an_interrupted_sweep_is_not_taken_for_a_dead_one(scene, status):
    scene.note("finished", outcome="interrupted")
    text = status(scene.folder)
    assert "has stopped early" in text and "hetero resume" in text and "died" not in text
    with claimed(scene.folder):
        assert "is starting" in status(scene.folder)


def test_a_sweep_that_waits_for_ray_is_starting(tmp_path, status):
    with claimed(tmp_path):
        assert status(tmp_path) == f"The sweep in {tmp_path} is starting.\n"


def test_a_file_system_without_locks_gives_no_verdict(scene, status, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    (scene.folder / ".lock").touch()
    monkeypatch.setattr("fcntl.flock", unsupported)
    text = status(scene.folder)
    assert "can't be tested" in text and "step 3/10" in text
    finish(scene)
    assert "is finished" in status(scene.folder, watch=True)


@pytest.mark.parametrize(
    "path, words",
    [
        ("nowhere", "doesn't exist"),
        (".", "--watch follows one sweep.*such as .*my sweep,"),
        ("my sweep/0", "is not a sweep's folder.*Did you mean .*my sweep\\?"),
        ("my sweep/journal.jsonl", "is not a sweep's folder"),
    ],
)
def test_a_folder_that_is_no_sweep_is_refused(scene, tmp_path, path, words):
    (scene.folder / "0").mkdir()
    with pytest.raises(UsageError, match=words):
        show_status(tmp_path / path, watch=True)


def test_a_folder_of_sweeps_has_a_line_for_each_whatever_its_state(scene, status, tmp_path):
    for name in ("day/running", "day/finished", "damaged"):
        shutil.copytree(scene.folder, tmp_path / name)
    (tmp_path / "damaged/manifest.json").write_text("{")
    scene.folder = tmp_path / "day/finished"
    finish(scene)
    with claimed(tmp_path / "day/running"), claimed(tmp_path / "starting"):
        heading, _, *lines = status(tmp_path).splitlines()
    rows = {name: rest for name, *rest in (re.split(" {2,}", line) for line in lines)}
    assert heading == f"5 sweeps in {tmp_path}:"
    assert rows["day/finished"][:2] == ["finished", "2/2"]
    assert rows["day/finished"][-1] == "trial 1, loss=0.25"
    assert rows["day/running"][0] == "running" and rows["starting"] == ["starting"]
    assert rows["my sweep"][0] == "driver died" and rows["my sweep"][-1].endswith("0.5 so far")
    assert rows["damaged"][0] == "unreadable" and "is damaged" in rows["damaged"][1]


def test_a_copied_sweep_is_listed_with_the_age_of_its_last_event(scene, status, tmp_path):
    os.utime(scene.folder / "journal.jsonl", (0, 0))
    assert re.search(r"\ds ago", status(tmp_path))


def test_a_killed_drivers_trial_is_loaded_as_interrupted(scene):
    with claimed(scene.folder):
        assert list(hetero.load(scene.folder).results["status"]) == ["completed", "running"]
    (scene.folder / ".lock").touch()
    assert list(hetero.load(scene.folder).results["status"]) == ["completed", "interrupted"]


def test_every_launchs_command_is_shown(scene, status):
    scene.launch(arguments=["-m", "lr=0.1,0.2", "hydra.sweep.dir='/a/b'"], retrying=[0])
    scene.launch(arguments=["-m", "hydra.sweeper.n_trials=9"], rerun=["python", "-m", "lab.train"])
    lines = (
        "  2. python train.py -m lr=0.1,0.2 hydra.sweep.dir=/a/b  # with --retry-failed\n"
        "  3. python -m lab.train -m hydra.sweeper.n_trials=9\n"
    )
    with claimed(scene.folder):
        assert lines in status(scene.folder)
    assert lines in status(scene.folder)
    finish(scene)
    assert lines in status(scene.folder)


@pytest.mark.parametrize("line", ["nonsense", "[]", '{"event": "ended", "trial": 9}'])
def test_a_damaged_journal_is_refused_with_its_line(scene, line):
    with (scene.folder / "journal.jsonl").open("a") as journal:
        print(line, file=journal)
    with pytest.raises(UsageError, match="damaged at line 9"):
        show_status(scene.folder, watch=False)


def test_a_piped_watch_prints_lines_until_the_sweep_ends(scene):
    command = [sys.executable, "-c", WATCH, scene.folder, "watch"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as watch:
        with claimed(scene.folder):
            assert any(line.startswith("Best so far") for line in watch.stdout)
            finish(scene)
        lines = watch.stdout.read().splitlines()
    assert watch.returncode == 0 and lines[0].startswith("trial 1    completed  loss=0.25")
    assert lines.count("Best: trial 1, loss=0.25 (lowest wins)") == 1


def test_a_watch_in_a_terminal_follows_steps_and_notices_the_drivers_death(scene):
    with claimed(scene.folder):
        terminal = Terminal(WATCH, scene.folder, "watch", columns=200)
        terminal.wait_for("step 3/10")
        scene.report(1, 4)
        terminal.wait_for("step 4/10")
    with terminal:
        assert terminal.wait() == 0
        assert "its driver died" in terminal.screen and "step 4/10" not in terminal.screen


def test_ctrl_c_ends_a_watch_quietly(scene):
    with claimed(scene.folder), Terminal(WATCH, scene.folder, "watch", columns=200) as terminal:
        terminal.wait_for("Best so far")
        terminal.type("\x03")
        assert terminal.wait() == 0
        assert len(terminal.screen.splitlines()) == 1 and terminal.cursor_is_visible
