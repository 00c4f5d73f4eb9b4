import errno
import os
from contextlib import nullcontext

import pytest

from hetero.record.events import Finished, Halting, Launched
from hetero.record.journal import JOURNAL
from hetero.record.reader import Liveness, SweepReader
from hetero.record.recorder import Recorder
from hetero.record.requests import DRIVER, REQUESTS
from hetero.record.state import read_state
from tests.views.journals import Journal
from tests.views.pages import driven


def without_locks(*arguments):
    raise OSError(errno.ENOLCK, "no locks")


@pytest.mark.parametrize(
    ("last", "has_driver", "liveness", "expects_more"),
    [
        (None, True, Liveness.STARTING, True),
        (None, None, Liveness.STARTING, True),
        (None, False, Liveness.DIED, False),
        ("launched", True, Liveness.RUNNING, True),
        ("launched", None, Liveness.RUNNING, True),
        ("launched", False, Liveness.DIED, False),
        ("interrupted", True, Liveness.STARTING, True),
        ("interrupted", None, Liveness.STOPPED, False),
        ("interrupted", False, Liveness.STOPPED, False),
        ("done", True, Liveness.FINISHED, True),
        ("done", False, Liveness.FINISHED, False),
    ],
)
def test_liveness_follows_from_the_journal_and_the_lock(
    tmp_path, monkeypatch, last, has_driver, liveness, expects_more
):
    journal = Journal(tmp_path)
    if last:
        journal.launch()
    if last in ("interrupted", "done"):
        journal.finish(last)
    if has_driver is None:
        (tmp_path / ".lock").touch()
        monkeypatch.setattr("fcntl.flock", without_locks)
    reader = SweepReader(tmp_path)
    with driven(tmp_path) if has_driver else nullcontext():
        assert reader.catch_up() == liveness
    assert reader.has_driver is has_driver
    assert reader.expects_more is expects_more


def launch_for_real(folder, *events):
    recorder = Recorder(folder, read_state(folder))
    for event in (Launched(), *events):
        recorder.append(event)
    recorder.close()


@pytest.mark.parametrize(
    ("events", "liveness"),
    [
        ([], Liveness.RUNNING),
        ([Halting()], Liveness.STOPPING),
        ([Halting(), Finished(outcome="interrupted")], Liveness.STOPPED),
        ([Finished(outcome="done")], Liveness.FINISHED),
    ],
)
def test_the_next_driver_is_starting_until_it_launches(tmp_path, events, liveness):
    reader = SweepReader(tmp_path)
    with driven(tmp_path):
        launch_for_real(tmp_path, *events)
        assert reader.catch_up() == liveness
    with driven(tmp_path):
        assert reader.catch_up() == Liveness.STARTING
        launch_for_real(tmp_path)
        assert reader.catch_up() == Liveness.RUNNING


def test_without_locks_a_driver_that_has_fallen_silent_is_dead(tmp_path, monkeypatch):
    Journal(tmp_path).launch()
    (tmp_path / ".lock").touch()
    announcement = tmp_path / REQUESTS / DRIVER
    announcement.parent.mkdir()
    announcement.write_text('{"token": "a", "host": "elsewhere", "pid": 1}')
    monkeypatch.setattr("fcntl.flock", without_locks)
    assert SweepReader(tmp_path).catch_up() == Liveness.RUNNING
    os.utime(announcement, (0, 0))
    assert SweepReader(tmp_path).catch_up() == Liveness.DIED


def test_a_dead_drivers_trials_are_interrupted_until_the_next_launch(tmp_path):
    journal = Journal(tmp_path).launch()
    journal.start(journal.create())
    reader = SweepReader(tmp_path)
    reader.catch_up()
    assert reader.state.status_of(reader.state.trials[0]) == "interrupted"
    with driven(tmp_path):
        journal.launch()
        reader.catch_up()
    assert reader.state.status_of(reader.state.trials[0]) == "waiting"


def test_each_whole_line_is_read_once(tmp_path):
    journal = Journal(tmp_path).launch()
    reader = SweepReader(tmp_path)
    seen = []
    reader.read(seen.append)
    journal.create()
    with (tmp_path / JOURNAL).open("a") as file:
        file.write('{"event": "fini')
    reader.read(seen.append)
    assert [event.kind for event in seen] == ["launched", "cluster", "created"]
    assert reader.last_event == seen[-1]


def test_reading_alone_never_touches_the_lock(tmp_path, monkeypatch):
    """The Optuna mirror reads inside the driver, which holds it."""
    Journal(tmp_path).launch()
    (tmp_path / ".lock").touch()
    monkeypatch.setattr("fcntl.flock", lambda *arguments: pytest.fail("it was tested"))
    reader = SweepReader(tmp_path)
    reader.read()
    assert reader.liveness == Liveness.RUNNING
