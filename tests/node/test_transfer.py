import asyncio
import os
import tracemalloc

from hetero.node.transfer import BATCH_BYTES, Disk, RemoteDisk, copy
from hetero.record.code import snapshot


def send(source, target, files=None, tails=None):
    files = Disk().listing(str(source)) if files is None else files
    return asyncio.run(copy((RemoteDisk(), source), (RemoteDisk(), target), files, tails))


def test_a_folder_arrives_with_its_modes_links_and_empty_parts(tmp_path):
    source, target = tmp_path / "a", tmp_path / "b"
    (source / "empty").mkdir(parents=True)
    (source / "é $x").touch()
    (source / "run.sh").write_text("true")
    (source / "run.sh").chmod(0o750)
    (source / "last").symlink_to("run.sh")
    os.mkfifo(source / "pipe")
    assert not send(source, target)
    assert sorted(path.name for path in target.iterdir()) == ["empty", "last", "run.sh", "é $x"]
    assert (target / "last").is_symlink() and (target / "last").read_text() == "true"
    assert Disk().listing(str(target))["run.sh"] == Disk().listing(str(source))["run.sh"]


def test_a_large_file_is_streamed_and_never_held(tmp_path):
    (source := tmp_path / "a").mkdir()
    with (source / "weights").open("wb") as file:
        file.seek(20 * BATCH_BYTES)
        file.write(b"end")
    tracemalloc.start()
    send(source, tmp_path / "b")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * BATCH_BYTES
    with (tmp_path / "b/weights").open("rb") as file:
        file.seek(20 * BATCH_BYTES)
        assert file.read() == b"end"


def test_a_file_that_shrinks_on_its_way_leaves_the_old_copy_whole(tmp_path):
    source, target = tmp_path / "a", tmp_path / "b"
    for folder, text in ((source, b"n" * (BATCH_BYTES + 9)), (target, b"old")):
        folder.mkdir()
        (folder / "file").write_bytes(text)
    listed = Disk().listing(str(source))
    os.truncate(source / "file", BATCH_BYTES + 1)
    assert send(source, target, listed) == {"file"}
    assert [(path.name, path.read_text()) for path in target.iterdir()] == [("file", "old")]


def test_a_logs_new_lines_are_added_to_those_of_earlier_attempts(tmp_path):
    source, target = tmp_path / "a", tmp_path / "b"
    for folder, text in ((source, "sent\nnew\n"), (target, "earlier\nsent\n")):
        folder.mkdir()
        (folder / "log").write_text(text)
    send(source, target, tails={"log": 5})
    assert (target / "log").read_text() == "earlier\nsent\nnew\n"


def test_a_projects_small_files_go_out_and_its_outputs_and_large_data_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_OTHER_BYTES", 100)
    sizes = {
        ".project-root": 0,
        "words/en": 9,
        "data/part0": 1,
        "data/part1": 200,
        "app.py": 1,
        ".git/HEAD": 1,
    }
    for name, size in {**sizes, "outputs/1/journal.jsonl": 1, "outputs/1/results.csv": 1}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    assert snapshot.other_files(str(tmp_path)) == ([".project-root", "words/en"], ["data"])


def test_a_folder_with_too_many_files_is_named_and_a_linked_one_goes_out(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_MAX_LISTED", 5)
    for name in ("elsewhere/a", *(f"project/images/{n}" for n in range(6))):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "project/linked").symlink_to(tmp_path / "elsewhere")
    assert snapshot.other_files(str(tmp_path / "project")) == (["linked/a"], ["images"])


def test_a_name_may_change_its_kind_and_a_link_within_the_folder_stays_within(tmp_path):
    source, target = tmp_path / "a", tmp_path / "b"
    for folder in (source / "was-a-file", target / "latest/inner"):
        folder.mkdir(parents=True)
    (target / "was-a-file").touch()
    (source / "latest").symlink_to(source / "was-a-file")
    send(source, target)
    assert (target / "latest").resolve() == target / "was-a-file" and (target / "latest").is_dir()
