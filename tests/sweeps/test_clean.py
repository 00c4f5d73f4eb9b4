"""`hetero clean` deletes the losers' checkpoints, and nothing else."""

import io
import json
import os
import shutil

import pytest

from hetero.cli import main
from hetero.record.checkpoints import Checkpoints
from tests.sweeps.test_from_checkpoint import BEST, retest, study
from tests.views.journals import Journal
from tests.views.pages import driven


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def holders(folder):
    return sorted({int(path.parent.parent.name) for path in folder.glob("*/checkpoints/trial*")})


def sweep(folder, losses=(1, 2, 3), outcome="done"):
    """Trial 0 wins. Each has a checkpoint of 1,000 bytes."""
    journal = Journal(folder).launch(["x"], n_trials=len(losses) + (outcome != "done"))
    for x, loss in enumerate(losses):
        trial = journal.run({"x": x}, *filter(None, [loss]))
        Checkpoints(folder / str(trial), trial).write(
            1, lambda to: (to / "w").write_bytes(b"0" * 1000)
        )
    return journal.finish(outcome)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_all_that_a_paper_needs_works_afterwards(project):
    origin = study(project, after=BEST)
    before = files(origin.folder)
    table = project.hetero("table", origin.folder, "--rows", "x").stdout
    assert "Add --yes" in project.hetero("clean", origin.folder).refusal()
    assert files(origin.folder) == before
    assert (
        "Deleted 2 checkpoints" in project.hetero("clean", origin.folder, "--yes").expect(0).stdout
    )
    gone = before.keys() - files(origin.folder).keys()
    assert all(name.startswith(("1/checkpoints/", "1/.checksums/")) for name in gone)
    assert holders(origin.folder) == [0, 2, 3]
    assert project.hetero("table", origin.folder, "--rows", "x").stdout == table
    assert (
        len(json.loads(project.hetero("best", origin.folder, "--json").stdout)[0]["checkpoints"])
        == 2
    )
    assert retest(project)[0].expect(0).column("test")[2] == "1112"
    project.hetero("reproduce", origin.folder, "1").expect(0)


@pytest.mark.parametrize(("answer", "left"), [("y\n", [0]), ("\n", [0, 1, 2]), ("", [0, 1, 2])])
def test_it_shows_what_it_would_free_and_asks(tmp_path, monkeypatch, capsys, answer, left):
    monkeypatch.setattr("sys.stdin", Terminal(answer))
    with pytest.raises(SystemExit, match="1") if len(left) > 1 else monkeypatch.context():
        main(["clean", str(sweep(tmp_path))])
    assert "Delete 2 checkpoints (2.0 kB)?" in capsys.readouterr().out
    assert holders(tmp_path) == left


def test_a_sweep_that_was_resumed_during_the_question_is_left(tmp_path, monkeypatch):
    def resume_and_agree(question):
        Journal(tmp_path).launch(["x"], n_trials=9)
        return "y"

    monkeypatch.setattr("sys.stdin", Terminal())
    monkeypatch.setattr("builtins.input", resume_and_agree)
    with pytest.raises(SystemExit, match="1"):
        main(["clean", str(sweep(tmp_path))])
    assert holders(tmp_path) == [0, 1, 2]


def test_in_a_folder_only_the_finished_sweeps_with_a_winner_are_cleaned(tmp_path, capsys):
    sweep(tmp_path / "runs/finished")
    left = [
        sweep(tmp_path / "runs/stopped", outcome="interrupted"),
        sweep(tmp_path / "runs/held"),
        sweep(tmp_path / "runs/no objective", losses=[None] * 3),
        sweep(tmp_path / "elsewhere"),
    ]
    (tmp_path / "runs/link").symlink_to(left[-1])
    with driven(left[1]):
        main(["clean", str(tmp_path / "runs"), "--yes"])
    assert holders(tmp_path / "runs/finished") == [0]
    assert list(map(holders, left)) == [[0, 1, 2]] * 4
    said = capsys.readouterr().out
    assert "is running" in said and "is unfinished" in said


@pytest.mark.parametrize("linked", ["1", "1/checkpoints", "1/checkpoints/trial1-step000001"])
def test_nothing_behind_a_link_is_touched(tmp_path, linked):
    folder = sweep(tmp_path / "sweep")
    shutil.move(folder / linked, tmp_path / "archive")
    (folder / linked).symlink_to(tmp_path / "archive")
    before = files(tmp_path / "archive")
    main(["clean", str(folder), "--yes"])
    assert files(tmp_path / "archive") == before and holders(folder) == [0, 1]


def test_a_users_files_stay_also_inside_a_checkpoint(tmp_path, capsys):
    folder = sweep(tmp_path)
    own = ["1/checkpoints/trial1-step000001/model.onnx", "2/checkpoints/last.pt", "2/best.pt"]
    own.append("2/checkpoints/trial2-step000001.bak/w")
    for name in own:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    main(["clean", str(folder), "--yes"])
    left = files(folder)
    assert {*own, "1/checkpoints/trial1-step000001/w"} <= left.keys()
    assert "2/checkpoints/trial2-step000001/w" not in left
    assert "These stay" in capsys.readouterr().out


def test_a_file_that_another_sweep_links_frees_nothing(tmp_path, capsys):
    folder = sweep(tmp_path / "sweep")
    os.link(folder / "1/checkpoints/trial1-step000001/w", tmp_path / "kept")
    main(["clean", str(folder), "--yes"])
    assert "Deleted 2 checkpoints, which freed 1.0 kB." in capsys.readouterr().out
