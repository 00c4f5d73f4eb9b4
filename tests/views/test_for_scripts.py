"""`hetero best`, and `--json` on it and on `status`."""

import json
import math

import pytest

from hetero.cli import main
from hetero.record.checkpoints import Checkpoints
from tests.views import journals
from tests.views.journals import Journal
from tests.views.pages import driven


@pytest.fixture
def printed(capsys):
    def run(*words):
        main(list(map(str, words)))
        return capsys.readouterr().out

    return run


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
def journal(tmp_path):
    """One search is finished, one has a best so far, and one has nothing."""
    searches = [{"for": {"+model": name}, "n_trials": 2 + 2 * (name != "a")} for name in "abc"]
    journal = Journal(tmp_path / "sweep").launch(["+model", "clip"], repeats=2, searches=searches)
    for search, name in enumerate("ab"):
        for seed in (0, 1):
            params = {"+model": name, "clip": math.inf}
            trial = journal.run(params, 1.0 + seed, search=search, seed=seed, repeat_of=2 * search)
            Checkpoints(journal.folder / str(trial), trial).write(1, lambda folder: None)
    return journal


def test_best_gives_each_winner_with_the_documented_fields(journal, printed, monkeypatch):
    monkeypatch.chdir(journal.folder.parent)
    first, second = strict(printed("best", "sweep", "--json"))
    assert first == {
        "for": {"model": "a"},
        "trial": 0,
        "params": {"model": "a", "clip": "inf"},
        "value": 1.5,
        "value_std": pytest.approx(0.5**0.5),
        "metrics": {"loss": 1.5},
        "runs": 2,
        "checkpoints": [f"{journal.folder}/{n}/checkpoints/trial{n}-step000001" for n in (0, 1)],
        "command": "python train.py +model=a clip=inf",
        "folder": f"{journal.folder}/0",
        "finished": True,
        "cut_short": None,
    }
    assert second["finished"] is False


def test_best_prints_the_paths_and_tells_a_winner_from_the_best_so_far(journal, printed):
    lines = printed("best", journal.folder).splitlines()
    assert lines[0] == "+model=a: trial 0, loss=1.5 ± 0.71 (mean of 2 seeds)"
    assert lines[3] == f"  seed 1: {journal.folder}/1/checkpoints/trial1-step000001"
    assert lines[4].endswith("so far") and lines[-1] == "+model=c: no winner so far"


def test_best_lists_a_pareto_front(tmp_path, printed):
    found = strict(printed("best", journals.eventful(tmp_path), "--json"))
    assert [one["value"] for one in found] == [[0.25, 1], [0.5, 5], [0.75, 9]]


def test_status_of_a_running_sweep_and_of_one_whose_driver_died(journal, printed):
    trial = journal.create({"+model": "c"}, search=2)
    journal.start(trial)
    journal.report(trial, {"loss": math.nan})
    with driven(journal.folder):
        status = strict(printed("status", journal.folder, "--json"))
    assert (status["state"], status["finished"]) == ("running", False)
    assert status["trials"] == {"completed": 4, "running": 1}
    assert status["running"] == [
        {"trial": 4, "group": "cpu", "workers": 1, "step": 1, "metrics": {"loss": "nan"}}
    ]
    assert status["best"] == strict(printed("best", journal.folder, "--json"))
    status = strict(printed("status", journal.folder, "--json"))
    assert (status["state"], status["running"], status["seconds"]) == ("died", [], 5)


def test_status_of_a_folder_lists_its_sweeps_with_the_time_of_all_launches(tmp_path, printed):
    journals.eventful(tmp_path / "a")
    Journal(tmp_path / "b").launch()
    (tmp_path / "b/manifest.json").write_text("{")
    whole, damaged = strict(printed("status", tmp_path, "--json"))
    assert (whole["state"], whole["launches"], whole["seconds"]) == ("finished", 2, 20)
    assert damaged["state"] == "unreadable" and "is damaged" in damaged["error"]


@pytest.mark.parametrize("command", ["best", "status"])
def test_a_refusal_leaves_standard_output_empty(tmp_path, capsys, command):
    with pytest.raises(SystemExit, match="2"):
        main([command, str(tmp_path / "nothing"), "--json"])
    assert capsys.readouterr().out == ""
