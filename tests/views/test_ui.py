"""`hetero ui` as a server: what it answers, and to whom."""

import gc
import json
import os
import shutil
import socket

import psutil
import pytest

from hetero.errors import UsageError
from hetero.record import journal as journal_module
from hetero.record.journal import JOURNAL
from hetero.views import live, ui
from hetero.views.live import LiveSweep, SweepIndex
from hetero.views.report import write_report
from hetero.views.report.page import as_json
from tests.views.journals import Journal, search
from tests.views.pages import driven, inside, with_names

PRIVATE = "not of the sweep"


@pytest.fixture(autouse=True)
def without_rests(monkeypatch):
    monkeypatch.setattr(live, "_MOST_OF_A_CORE", 1)


def two_trials(folder):
    journal = Journal(folder).launch(["x"])
    journal.run({"x": 1}, 1.0)
    journal.start(journal.create({"x": 2}))
    return journal


def test_only_the_token_on_its_own_page_gets_in(serve, tmp_path):
    two_trials(tmp_path)
    server = serve(tmp_path, "--port", 0)
    listening = psutil.Process(server.process.pid).net_connections()
    assert [tuple(one.laddr) for one in listening] == [("127.0.0.1", server.port)]
    stop, own = f"/api/stop?sweep=.&token={server.token}", f"http://127.0.0.1:{server.port}"
    with driven(tmp_path) as inbox:
        for path in ("/?", "/api/sweeps?", "/api/stop?sweep=.&", "/nothing?"):
            for token in (
                "",
                "token=",
                "token=wrong",
                f"token={server.token[:-1]}",
                "token=%C3%A9",
            ):
                assert server.request(path + token, "POST" if "stop" in path else "GET")[0] == 403
        for host in ("lab.example", f"localhost.lab.example:{server.port}", ""):
            assert server.request(stop, "POST", Host=host)[0] == 403
        for origin in ("http://lab.example", "null", "http://127.0.0.1:1", f"{own}.lab.example"):
            assert server.request(stop, "POST", Origin=origin)[0] == 403
        assert server.request(stop)[0] == 405 and not inbox.take()
        # As through a tunnel that ends at another port.
        assert (
            server.request(stop, "POST", Host="localhost:9", Origin="http://localhost:9")[0] == 200
        )
        assert [request.trial for request in inbox.take()] == [None]
    assert server.close() == 0


def test_no_path_or_link_leads_out_of_the_record(serve, tmp_path):
    outside, root = tmp_path / "outside", tmp_path / "root"
    two_trials(outside)
    (outside / "stdout.log").write_text(PRIVATE)
    journal = Journal(root / "sweep").launch()
    for number, folder in enumerate(
        ["linked-file", "linked-folder", "../../outside", str(outside), "pipe", "own"]
    ):
        journal.note(
            "created", trial=number, folder=folder, seed=0, point={}, params={}, overrides=[]
        )
    for name in ("linked-file/.hydra", "pipe", "own"):
        (root / "sweep" / name).mkdir(parents=True)
    for name in ("stdout.log", ".hydra/config.yaml"):
        (root / "sweep/linked-file" / name).symlink_to(outside / "stdout.log")
    (root / "sweep/linked-folder").symlink_to(outside)
    os.mkfifo(root / "sweep/pipe/stdout.log")
    (root / "sweep/own/stdout.log").write_text("its own")
    (root / "linked-sweep").symlink_to(outside)
    Journal(root / "linked-journal")
    (root / "linked-journal" / JOURNAL).symlink_to(outside / JOURNAL)
    server = serve(root)
    details = [server.ask("trial", sweep="sweep", trial=number) for number in range(6)]
    assert [[log["text"] for log in one["logs"]] for one in details] == [[]] * 5 + [["its own"]]
    assert details[0]["config"] is None
    for name in ("../outside", str(outside), "linked-sweep", "sweep/../../outside", ".", "\0"):
        assert "has no sweep" in server.ask("sweep", sweep=name)
    assert "is a link" in server.ask("sweep", sweep="linked-journal")
    for path in ("/sweep/journal.jsonl", "/../outside/stdout.log", "/%2e%2e/outside/stdout.log"):
        assert server.request(f"{path}?token={server.token}")[0] == 404
    shutil.rmtree(root / "sweep")
    (root / "sweep").symlink_to(outside)
    assert "has no sweep" in server.ask("sweep", sweep="sweep")


def test_bad_questions_get_a_sentence(serve, tmp_path):
    journal = two_trials(tmp_path)
    journal.end(1, 1.0)
    server = serve(journal.finish())
    assert server.ask("trial", trial="x") == "'x' is no whole number."
    assert server.ask("trial", trial=7) == "The sweep has no trial 7."
    assert server.ask("trial") == "The request lacks 'trial'."
    assert server.ask("curves", metric=9, trials="0") == {}
    assert "is not running: it is finished" in server.ask("stop", "POST")


def test_a_missing_folder_and_a_taken_port_are_refused(tmp_path):
    with pytest.raises(UsageError, match="doesn't exist"):
        ui.serve(tmp_path / "gone")
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(UsageError, match="is in use"),
    ):
        ui.serve(tmp_path, taken.getsockname()[1])
    (two_trials(tmp_path / "sweep").folder / "0").mkdir()
    with pytest.raises(UsageError, match="is a part of a sweep"):
        ui.serve(tmp_path / "sweep/0")
    with pytest.raises(UsageError, match="ports go from 1"):
        ui.serve(tmp_path, 70000)


def test_an_update_reads_the_new_lines_and_sends_the_changed_rows(tmp_path, monkeypatch):
    journal, sweep, parsed = two_trials(tmp_path), LiveSweep(tmp_path), []
    parse = journal_module.parse_line
    with driven(tmp_path):
        first = sweep.since(None)
        monkeypatch.setattr(
            journal_module, "parse_line", lambda line: parsed.append(line) or parse(line)
        )
        assert "head" not in sweep.since(first["version"])
        journal.report(1, {"loss": 0.5})
        journal.end(1, 0.5)
        with (tmp_path / JOURNAL).open("a") as file:
            file.write('{"event": "fini')
        update = sweep.since(first["version"])
    assert len(first["rows"]) == len(parsed) == 2 and update["order"] == [1, 0]
    assert [(row.number, row.status) for row in update["rows"]] == [(1, "completed")]
    assert update["head"]["winners"][0]["trial"] == 1


def test_a_driver_that_dies_is_noticed_without_a_new_line(tmp_path):
    two_trials(tmp_path)
    sweep = LiveSweep(tmp_path)
    with driven(tmp_path):
        first = sweep.since(None)
    update = sweep.since(first["version"])
    assert (first["head"]["phase"], update["head"]["phase"]) == ("running", "died")
    assert [row.status for row in update["rows"]] == ["interrupted"]


def test_a_folder_that_gets_another_sweep_or_is_mended_is_read_anew(tmp_path):
    two_trials(tmp_path).finish()
    sweep = LiveSweep(tmp_path)
    version = sweep.since(None)["version"]
    (tmp_path / JOURNAL).unlink()
    journal = Journal(tmp_path).launch(["y"])
    for value in (7, 8, 9):
        journal.run({"y": value}, float(value))
    assert [row["params"] for row in with_names(sweep.since(version))["rows"]] == [[7], [8], [9]]
    whole = (tmp_path / JOURNAL).read_text()
    (tmp_path / JOURNAL).write_text(whole + "damage\n")
    for _ in range(2):
        with pytest.raises(UsageError, match="damaged at line 15"):
            sweep.since(None)
    (tmp_path / JOURNAL).write_text(whole)
    assert len(sweep.since(None)["rows"]) == 3


def test_the_server_and_the_mailed_page_have_the_same_data(tmp_path):
    report = write_report(search(tmp_path, 20))
    sweep = SweepIndex(tmp_path).open(".")
    served = with_names(json.loads(as_json(sweep.since(None))))
    assert len(served["rows"]) == 20 and gc.isenabled()
    for part in ("head", "rows"):
        assert served[part] == inside(report)[part]
    assert sweep.paper() and json.loads(as_json(sweep.paper())) == inside(report, "paper")


def test_the_list_has_each_sweep_in_its_state(tmp_path):
    done = two_trials(tmp_path / "a/done")
    done.end(1, 2.0)
    done.finish()
    two_trials(tmp_path / "a/killed")
    two_trials(tmp_path / "damaged").end(9)
    (tmp_path / "new").mkdir()
    with driven(tmp_path / "new"):
        index = SweepIndex(tmp_path)
        lines = {line["name"]: line for line in index.listing()}
        assert index.open("new").since(None) == {"waiting": "The sweep is starting."}
    phases = {name: line["phase"] for name, line in lines.items()}
    assert phases == {
        "a/done": "finished",
        "a/killed": "died",
        "damaged": "unreadable",
        "new": "starting",
    }
    assert lines["a/done"]["best"] == "trial 0, loss=1" and "line 9" in lines["damaged"]["best"]
    assert lines["a/killed"]["best"] == "trial 0, loss=1 so far"


def test_text_that_is_no_unicode_is_served_too(serve, tmp_path):
    Journal(tmp_path).launch().run({}, status="failed", error="bad \udc80")
    assert with_names(serve(tmp_path).ask("sweep"))["rows"][0]["error"] == "bad \udc80"
