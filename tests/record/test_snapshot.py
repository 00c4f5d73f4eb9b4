from pathlib import Path

import pytest

from hetero import own_code
from hetero.record.code.snapshot import take_snapshot


@pytest.fixture
def project(tmp_path):
    return tmp_path.resolve() / "my projé"


def write(project, *names):
    for name in names:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("x")


def take(project):
    return take_snapshot(project / "out" / "code", [], [str(project)], [str(project / "conf")])


def copied(project):
    copy = Path(take(project).snapshot.copy_of(str(project)))
    return {str(file.relative_to(copy)) for file in copy.rglob("*") if file.is_file()}


def test_code_and_configs_are_copied_but_no_data_environment_or_output(project):
    wanted = {"train.py", "src/pkg/a.py", "conf/my-group/b.yaml"}
    write(project, *wanted, "data/x.npz", ".git/hook.py", "env/pyvenv.cfg", "env/lib/c.py")
    write(project, "old/journal.jsonl", "old/d.py", "job/.hydra/config.yaml", "job/e.py")
    assert copied(project) == wanted


def test_a_config_group_that_links_to_another_is_copied_under_both_names(project):
    write(project, "conf/model/a.yaml")
    (project / "conf/teacher").symlink_to("model")
    assert copied(project) == {"conf/model/a.yaml", "conf/teacher/a.yaml"}


def test_a_loop_of_links_is_not_followed(project):
    write(project, "pkg/a.py")
    (project / "pkg/up").symlink_to("..")
    assert copied(project) == {"pkg/a.py"}


def test_too_many_files_are_reported(project, monkeypatch):
    monkeypatch.setattr("hetero.record.code.snapshot.MAX_FILES", 2)
    write(project, "a.py", "b.py", "c.py")
    assert take(project).too_large == [str(project)]


def test_a_huge_file_is_left_out(project, monkeypatch):
    monkeypatch.setattr("hetero.record.code.snapshot.MAX_FILE_BYTES", 1)
    write(project, "a.py")
    (project / "table.py").write_text("xx")
    assert copied(project) == {"a.py"}


def test_the_search_through_data_is_bounded_and_still_finds_code(project, monkeypatch):
    monkeypatch.setattr("hetero.record.code.snapshot.MAX_ENTRIES", 100)
    write(project, *(f"data/a{i}/b{j}/deep/x.py" for i in range(10) for j in range(10)))
    write(project, "pkg/a.py", "pkg/sub/b.py")
    assert copied(project) == {"pkg/a.py", "pkg/sub/b.py"}


def test_edits_since_the_launch_are_listed_and_do_not_reach_the_copy(project):
    write(project, "edited.py", "removed.py", "same.py")
    snapshot = take(project).snapshot
    (project / "edited.py").write_text("new")
    (project / "removed.py").unlink()
    assert [Path(file).name for file in snapshot.changed_files()] == ["edited.py", "removed.py"]
    assert Path(snapshot.frozen(str(project / "edited.py"))).read_text() == "x"


def test_a_folder_with_a_longer_name_is_outside_the_project(project):
    write(project, "a.py")
    assert take(project).snapshot.copy_of(f"{project}2/a.py") is None


def test_all_code_is_found_however_many_data_files_lie_beside_it(project, monkeypatch):
    monkeypatch.setattr("hetero.record.code.snapshot.MAX_ENTRIES", 100)
    wanted = {*(f"mod{k}.py" for k in range(20)), "src/space/pkg/a.py", "conf/a.yaml"}
    write(project, *wanted, *(f"data/a/b{i}/x.png" for i in range(200)))
    for number in range(12_000):
        (project / f"img{number}.png").touch()
    assert copied(project) == wanted


def test_a_clone_gives_its_own_code_but_not_heteros_or_that_of_its_tests(project):
    write(project, "train.py", "hetero/worker/reporting.py", "tests/test_a.py", "src/tests/b.py")
    assert copied(project) == {"train.py", "src/tests/b.py"}


def test_todays_package_is_known_as_heteros_own():
    assert own_code.is_own_package(f"{own_code.ROOT}/hetero")


def test_an_imported_file_is_copied_wherever_it_lies(project):
    write(project, "third-party/.lib/a.py")
    file = str(project / "third-party/.lib/a.py")
    assert take_snapshot(project / "out", [file], [str(project)], []).snapshot.frozen(file) != file


def test_only_the_owner_can_read_the_copy_of_a_secret_or_of_a_private_file(project, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    write(project, "plain.py", "private.py", "conf/secrets.yaml")
    (project / "conf/db.yaml").write_text("db: {user: me, password: hunter2!hunter2}\n")
    (project / "keys.py").write_text("KEY = '0123456789abcdef'")
    for file in project.rglob("*.*"):
        file.chmod(0o600 if file.name == "private.py" else 0o644)
    taken = take(project)
    assert {Path(file).name for file in taken.secret} == {"secrets.yaml", "db.yaml", "keys.py"}
    copies = Path(taken.snapshot.copy_of(str(project))).rglob("*.*")
    assert [file.name for file in copies if file.stat().st_mode & 0o077] == ["plain.py"]
