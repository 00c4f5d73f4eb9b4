import sys

from hetero.record.code.snapshot import Snapshot
from hetero.worker.script import imports


def test_a_missing_module_is_looked_for_again_only_when_the_path_has_changed(tmp_path, monkeypatch):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/late.py").touch()
    finder = imports._Finder(Snapshot(((str(tmp_path / "project"), str(tmp_path / "copy")),)))
    looks = []
    removed = finder._removed
    monkeypatch.setattr(finder, "_removed", lambda *given: looks.append(given) or removed(*given))
    assert [finder.find_spec("late") for _ in range(3)] == [None] * 3 and len(looks) == 1
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "project")])
    assert finder.find_spec("late").origin == str(tmp_path / "project/late.py")
