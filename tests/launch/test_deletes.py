"""What hetero removes or writes over is its own."""

import pytest
from omegaconf import OmegaConf

from hetero.launch import folder as folders
from hetero.launch.folder import claimed, copy_project
from hetero.node.transfer import Disk
from hetero.record.checkpoints import Checkpoints
from hetero.record.code.snapshot import PROBE
from hetero.record.held_folder import HeldFolder


def test_a_refused_launch_removes_its_folder_but_not_what_another_has_put_there(tmp_path):
    for name in ("unused", "used"):
        with claimed(tmp_path / name / "sweep"):
            (tmp_path / name / "sweep/ray.log").touch()
            if name == "used":
                (tmp_path / "used/sweep/notes.txt").touch()
    left = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))
    assert left == ["used", "used/sweep", "used/sweep/notes.txt"]


def test_a_new_copy_of_the_code_leaves_an_earlier_one_of_that_name(tmp_path, monkeypatch):
    script = tmp_path / "project/app.py"
    script.parent.mkdir()
    monkeypatch.setattr(folders, "project_folders", lambda *_: ([str(script.parent)], []))
    (tmp_path / "sweep").mkdir()
    copies = []
    for text in ("first", "second"):
        script.write_text(text)
        copies.append(copy_project(tmp_path / "sweep", "code", None, OmegaConf.create()))
    frozen = [tmp_path / copy.snapshot.frozen(str(script)) for copy in copies]
    assert [file.read_text() for file in frozen] == ["first", "second"]


def test_files_that_a_task_moved_behind_a_link_are_not_removed_through_it(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/weights").touch()
    (tmp_path / "sweep/0").mkdir(parents=True)
    (tmp_path / "sweep/0/scratch").touch()
    (tmp_path / "sweep/0/out").symlink_to(tmp_path / "store")
    Disk().remove(str(tmp_path / "sweep"), ["0/out/weights", "0/scratch"])
    assert (tmp_path / "store/weights").exists() and not (tmp_path / "sweep/0/scratch").exists()


def test_a_nodes_checkpoints_follow_the_folder_and_spare_one_at_its_old_path(tmp_path):
    old = tmp_path / "sweep"
    old.mkdir()
    (old / PROBE).touch()
    disk = Disk(str(old))
    new = old.rename(tmp_path / "renamed")
    at_old = Checkpoints(old / "0", 0)
    at_old.write(1, lambda folder: None)
    disk.commit(at_old, 2, str(at_old.path(2).with_suffix(".arriving")))
    disk.mirror(at_old, [2])
    assert at_old.steps() == [1] and Checkpoints(new / "0", 0).steps() == [2]


def test_nothing_can_be_written_to_a_folder_that_was_emptied(tmp_path):
    (tmp_path / "journal").touch()
    held = HeldFolder(tmp_path)
    held.identify_by("journal")
    (tmp_path / "journal").unlink()
    assert held.has_moved and held.find() is None
    with pytest.raises(OSError, match="Not a directory"):
        held.follow(tmp_path / "0").mkdir(parents=True)


def test_the_users_copy_of_a_checkpoint_stays(tmp_path):
    checkpoints = Checkpoints(tmp_path, 0)
    checkpoints.write(1, lambda folder: None)
    for name in ("trial0-step000001.bak", "trial0-step000001-good"):
        (tmp_path / "checkpoints" / name).mkdir()
    checkpoints.remove_all()
    assert checkpoints.steps() == [] and len(list((tmp_path / "checkpoints").iterdir())) == 2
