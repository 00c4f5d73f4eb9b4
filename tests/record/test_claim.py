"""One driver at a time, on a file system whose locks are local to each machine.

A machine here is a process with another host name, whose `flock` does nothing.
"""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from hetero.errors import UsageError
from hetero.launch.folder import claimed
from hetero.record import claim, requests
from hetero.record.events import Warned
from hetero.record.journal import JOURNAL, Journal, read_events
from hetero.views.steering import ask_to_stop
from tests.harness import alive, wait_until

ELSEWHERE = """
import fcntl, os, socket
fcntl.flock = lambda *_: None
socket.gethostname = lambda: os.environ["HOST"]
"""
# It claims each folder that it is given, and holds them all.
CLAIMER = f"""{ELSEWHERE}
import sys
from contextlib import ExitStack
from pathlib import Path
from hetero.record import claim, requests
claim._BEAT_SECONDS = 0.05
claim._LEASE_SECONDS = 0.1
requests.Driver.is_here = property(lambda driver: driver.host == "dead")
with ExitStack() as stack:
    print("ready", flush=True)
    for line in sys.stdin:
        try:
            stack.enter_context(claim.announced(Path(line.strip())))
            print("got", flush=True)
        except claim.FolderTaken:
            print("refused", flush=True)
"""


@pytest.fixture
def machine():
    started = []

    def start(host):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        environment = {**os.environ, "HOST": host}
        started.append(subprocess.Popen([sys.executable, "-c", CLAIMER], env=environment, **pipes))
        assert answer(started[-1]) == "ready"
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def impatient(monkeypatch):
    """Only for a driver that gives no sign of life."""
    monkeypatch.setattr(requests, "_SILENT_SECONDS", 0.2)
    monkeypatch.setattr(claim, "_LEASE_SECONDS", 0.1)


def answer(process):
    return process.stdout.readline().strip()


def hold(process, folder):
    print(folder, file=process.stdin)
    assert answer(process) == "got"
    return process


def leave_driver(folder, **fields):
    (folder / ".requests").mkdir(parents=True)
    (folder / ".requests/driver").write_text(json.dumps({"token": "t", "pid": 1, **fields}))


@pytest.mark.parametrize("ahead", [-86400, 86400])
def test_another_machines_driver_keeps_its_folder_whatever_the_clocks_say(
    tmp_path, machine, monkeypatch, ahead
):
    """It runs no trials, like a driver that is still composing configs, or `hetero clean`."""
    other = hold(machine("login1"), tmp_path)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + ahead)
    with pytest.raises(UsageError, match=f"as process {other.pid} on login1"), claimed(tmp_path):
        pass
    assert ask_to_stop(tmp_path, None).driver.pid == other.pid


@pytest.mark.parametrize("after_a_kill", [False, True])
def test_of_drivers_that_start_at_one_moment_only_one_gets_the_folder(
    tmp_path, machine, after_a_kill
):
    """Both know at once that the killed one is dead, so they set it aside at one moment too."""
    machines = [machine(f"login{n}") for n in range(2)]
    for number in range(20):
        folder = tmp_path / str(number)
        folder.mkdir()
        if after_a_kill:
            leave_driver(folder, host="dead")
        for one in machines:
            print(folder, file=one.stdin)
        assert sorted(map(answer, machines)) == ["got", "refused"]


def test_a_driver_that_was_killed_on_this_machine_is_not_waited_for(tmp_path, machine, monkeypatch):
    killed = hold(machine(os.uname().nodename), tmp_path)
    killed.kill()
    killed.wait()
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    with claimed(tmp_path):
        assert requests.read_driver(tmp_path).pid == os.getpid()


def test_a_machine_of_the_same_name_is_watched_too(tmp_path, impatient, capsys):
    leave_driver(tmp_path, host=os.uname().nodename, boot="another")
    with claimed(tmp_path):
        assert "to be sure that it is gone" in capsys.readouterr().out


@pytest.mark.parametrize("left", [{}, {"driver": ""}, {"1.json": "{}"}, {"driver": '{"token": 1}'}])
def test_what_a_crash_has_left_of_the_requests_keeps_no_driver_out(tmp_path, left):
    (tmp_path / ".requests").mkdir()
    for name, text in left.items():
        (tmp_path / ".requests" / name).write_text(text)
    with claimed(tmp_path):
        assert os.listdir(tmp_path / ".requests") == ["driver"]


def test_a_folder_that_is_restored_from_one_backup_twice_is_claimed_twice(tmp_path):
    for _ in range(2):
        leave_driver(tmp_path, host=os.uname().nodename)
        with claimed(tmp_path):
            assert requests.read_driver(tmp_path).pid == os.getpid()


def test_a_write_that_a_frozen_driver_had_begun_misses_the_journal(tmp_path, impatient):
    old = Journal(tmp_path)
    old.write(Warned(text="before"))
    old.make_private()
    leave_driver(tmp_path, host="login1")
    with claimed(tmp_path):
        old.write(Warned(text="after"))
    old.close()
    assert [event.text for event in read_events(tmp_path)] == ["before"]
    assert (tmp_path / JOURNAL).stat().st_mode & 0o777 == 0o600


def test_room_can_be_freed_where_none_is_left_but_not_under_a_running_driver(
    tmp_path, machine, monkeypatch
):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(claim, "write_whole", over_quota)
    with pytest.raises(UsageError, match="quota"), claimed(tmp_path):
        pass
    with claimed(tmp_path, to_free_room=True):
        assert os.listdir(tmp_path) == [".lock"]
    hold(machine("login1"), tmp_path)
    with pytest.raises(UsageError, match="Another sweep"), claimed(tmp_path, to_free_room=True):
        pass


TASK = f"""
if "HOST" in os.environ:
    exec({ELSEWHERE!r})
    from hetero.record import claim, requests
    requests._SILENT_SECONDS = float(os.environ["SILENCE"])

def task(cfg):
    context = hetero.get_context()
    context.checkpoint
    for step in range(context.step + 1, 5):
        hetero.report({{"loss": 1 / step}}, save=lambda folder: (folder / "state").touch())
        if step == 2 and not context.attempt:
            note("waits")
            wait_until((HERE / "go").exists)
"""


def test_a_frozen_driver_that_wakes_after_a_takeover_changes_nothing(desktop):
    def files():
        paths = (path for path in desktop.sweep.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in paths if path.suffix != ".log"}

    desktop.env.update(HOST="login1", SILENCE="15")
    first = desktop.app(TASK, metric="loss", checkpoint_every=0).start()
    first.until(lambda: desktop.notes("waits"))
    desktop.env.update(HOST="login2")
    assert "on login1" in desktop.run().refusal()

    first.process.send_signal(signal.SIGSTOP)
    desktop.env.update(SILENCE="0.2")
    second = desktop.run().expect(0)
    assert second.column("status") == ["completed"]
    before = files()
    (desktop.path / "go").touch()
    first.process.send_signal(signal.SIGCONT)
    assert "has taken over" in first.wait().refusal()
    wait_until(lambda: not alive(desktop.notes("waits")[0]["pid"]))
    assert files() == before
