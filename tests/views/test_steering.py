"""Requests and logs, with the test in the driver's place."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
from filelock import FileLock

from hetero.cli import main
from hetero.errors import UsageError
from hetero.launch.folder import claimed
from hetero.record.requests import Inbox, StopRequest, read_driver, send
from hetero.views.steering import ask_to_stop
from tests.harness import wait_until
from tests.views.journals import Journal

HETERO = Path(sys.executable).with_name("hetero")


@pytest.fixture
def journal(tmp_path):
    """Trial 0 has ended, 1 is running, and 2 waits."""
    journal = Journal(tmp_path / "sweep").launch(["x"], n_trials=4)
    journal.run({"x": 0}, 1.0)
    journal.start(journal.create({"x": 1}))
    journal.create({"x": 2})
    (journal.folder / "1").mkdir()
    return journal


def test_requests_reach_the_driver_once_and_in_order(journal):
    with claimed(journal.folder):
        inbox = Inbox(journal.folder)
        for trial in (2, 1, None):
            ask_to_stop(journal.folder, trial)
        (journal.folder / ".requests/half.json").write_text("{")
        assert [request.trial for request in inbox.take()] == [2, 1, None]
        assert not inbox.take()


def test_a_request_for_an_earlier_driver_means_nothing_to_the_next(journal):
    with claimed(journal.folder):
        earlier = read_driver(journal.folder)
    with claimed(journal.folder):
        send(journal.folder, earlier, StopRequest(None))
        assert not Inbox(journal.folder).take()


@pytest.mark.parametrize(
    "outcome, words",
    [("done", "it is finished"), ("interrupted", "stopped already"), (None, "driver died")],
)
def test_a_sweep_that_isnt_running_says_so_and_gets_no_file(journal, outcome, words):
    if outcome == "done":
        journal.end(1, 1.0)
        journal.end(2, 1.0)
    if outcome:
        journal.finish(outcome)
    with pytest.raises(UsageError, match=f"is not running: .*{words}"):
        ask_to_stop(journal.folder, None)
    assert not (journal.folder / ".requests").exists()


@pytest.mark.parametrize("trial, words", [(0, "has ended already"), (7, "go from 0 to 2")])
def test_only_a_trial_that_has_yet_to_end_can_be_cancelled(journal, trial, words):
    with claimed(journal.folder), pytest.raises(UsageError, match=words):
        ask_to_stop(journal.folder, trial)


def test_the_tuner_engine_cancels_no_trial(journal):
    journal.launch(engine="tuner")
    with claimed(journal.folder), pytest.raises(UsageError, match="engine is tuner"):
        ask_to_stop(journal.folder, 1)


def test_a_driver_that_doesnt_announce_itself_is_refused(journal):
    with FileLock(journal.folder / ".lock"), pytest.raises(UsageError, match="read requests"):
        ask_to_stop(journal.folder, None)


def test_the_launchers_folder_is_named(tmp_path):
    (tmp_path / ".code").mkdir()
    with pytest.raises(UsageError, match=r"launcher.*Ctrl-C"):
        ask_to_stop(tmp_path, None)


def test_stop_says_so_if_the_trial_ends_first(journal, capsys):
    def complete():
        wait_until(Inbox(journal.folder).take)
        journal.end(1, 0.5)

    with claimed(journal.folder):
        threading.Thread(target=complete).start()
        main(["stop", str(journal.folder), "--trial", "1"])
    assert "has ended first: its status is completed" in capsys.readouterr().out


def test_stop_gives_up_on_a_driver_that_reads_nothing(journal, capsys, monkeypatch):
    monkeypatch.setattr("hetero.views.steering._PATIENCE_SECONDS", 0.1)
    with claimed(journal.folder), pytest.raises(SystemExit, match="1"):
        main(["stop", str(journal.folder)])
    assert "hasn't read the request" in capsys.readouterr().err


def test_a_log_is_printed_byte_for_byte(journal, capsysbinary):
    (journal.folder / "1/stdout.log").write_bytes(b"10%\r20%\xff")
    main(["logs", str(journal.folder), "1", "-f"])
    assert capsysbinary.readouterr().out == b"10%\r20%\xff"


@pytest.mark.parametrize(
    "words, said", [(["9"], "has no trial 9"), (["1", "--rank", "1"], "has 1 worker")]
)
def test_a_log_that_cant_exist_is_refused(journal, capsys, words, said):
    with pytest.raises(SystemExit, match="2"):
        main(["logs", str(journal.folder), *words])
    assert said in capsys.readouterr().err


def test_a_trial_that_waits_has_no_log_yet(journal, capsys):
    main(["logs", str(journal.folder), "2"])
    assert capsys.readouterr() == ("", "hetero: trial 2 has yet to start.\n")


def test_a_log_is_followed_until_its_trial_ends(journal):
    log, command = journal.folder / "1/stdout.log", [HETERO, "logs", journal.folder, "1", "-f"]
    log.write_text("one\n")
    with claimed(journal.folder), subprocess.Popen(command, stdout=subprocess.PIPE) as logs:
        assert logs.stdout.readline() == b"one\n"
        with log.open("a") as file:
            file.write("two\n")
        journal.end(1, 0.5)
        assert logs.stdout.read() == b"two\n" and logs.wait() == 0


def test_a_followed_log_says_why_it_ends_before_its_trial(journal, capfd):
    main(["logs", str(journal.folder), "1", "-f"])
    assert "the sweep's driver died before trial 1 ended." in capfd.readouterr().err


@pytest.mark.parametrize("words", [["logs", "2"], ["stop", "--trial", "2"]])
def test_a_withdrawn_trial_is_called_so(journal, capsys, words):
    journal.launch(withdrawn=[2])
    with claimed(journal.folder), pytest.raises(SystemExit, match="2"):
        main([words[0], str(journal.folder), *words[1:]])
    assert "Trial 2 was withdrawn" in capsys.readouterr().err
