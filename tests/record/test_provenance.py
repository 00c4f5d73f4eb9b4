import importlib.metadata
import json
import os
import shutil
import subprocess

import pytest

from hetero.cards.nvml import Card
from hetero.record.code.git import record_git_state
from hetero.record.code.provenance import differences, hardware, packages


def git(folder, *arguments):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(repo, files):
    write(repo, files)
    git(repo, "add", "--", *files)
    git(repo, "commit", "-qm", "Add files")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    (tmp_path / "repo/outputs/sweep").mkdir(parents=True)
    git(tmp_path / "repo", "init", "-qb", "main")
    commit(tmp_path / "repo", {"app/train.py": "x = 1\n", ".gitignore": "ignored.py\n"})
    return tmp_path / "repo"


def state_of(repo):
    return record_git_state(repo / "app", repo / "outputs/sweep", "code.patch")


def patch_of(repo):
    return (repo / "outputs/sweep/code.patch").read_text()


def test_a_clean_repository_has_a_commit_and_no_patch(repo):
    os.utime(repo / "app/train.py", (0, 0))
    index, head = (repo / ".git/index").read_bytes(), git(repo, "rev-parse", "HEAD")
    assert state_of(repo) == {"commit": head, "branch": "main", "dirty": False, "patch": None}
    assert not list((repo / "outputs/sweep").iterdir())
    assert (repo / ".git/index").read_bytes() == index
    git(repo, "checkout", "-q", "--detach")
    assert (state_of(repo)["commit"], state_of(repo)["branch"]) == (head, None)


def test_the_patch_turns_the_commit_into_the_working_tree(repo, tmp_path):
    commit(repo, {"gone.py": "1\n", "old.py": "2\n", "table.bin": b"\0\1", "é [x].py": "3\n"})
    git(repo, "config", "diff.noprefix", "true")
    git(repo, "config", "color.ui", "always")
    git(repo, "mv", "old.py", "new.py")
    (repo / "gone.py").unlink()
    files = {
        "app/train.py": b"x = 2\n",
        "table.bin": b"\0\2",
        "é [x].py": b"4\n",
        "app/empty.py": b"",
        "app/run me.sh": b"true\r\n",
        'conf/"ü".yaml': b"a: 1\nb: \xe9",
        "lib/tokenizer.py": b"password = os.environ['PASSWORD']\n",
    }
    write(repo, files)
    (repo / "app/run me.sh").chmod(0o755)
    state = state_of(repo)
    assert (state["dirty"], state["patch"], state["left_out"]) == (True, "code.patch", [])
    git(tmp_path, "clone", "-q", "repo", "clone")
    git(
        clone := tmp_path / "clone",
        "apply",
        "--whitespace=nowarn",
        repo / "outputs/sweep/code.patch",
    )
    assert {name: (clone / name).read_bytes() for name in files} == files
    assert [(clone / name).exists() for name in ("gone.py", "old.py", "new.py")] == [0, 0, 1]
    assert os.access(clone / "app/run me.sh", os.X_OK)


def test_a_repository_without_a_commit_has_all_its_code_in_the_patch(repo):
    git(repo, "checkout", "-q", "--orphan", "fresh")
    assert (state_of(repo)["commit"], state_of(repo)["branch"]) == (None, "fresh")
    assert "+x = 1" in patch_of(repo)


def test_outputs_environments_and_data_are_no_changes(repo):
    names = ["ignored.py", "data.csv", ".env", "venv/pyvenv.cfg", "venv/lib/a.py", ".idea/a.json"]
    names += ["outputs/sweep/code/a.py", "runs/1/multirun.yaml", "runs/2/.hydra/a", "runs/2/a.json"]
    write(repo, dict.fromkeys(names, "1\n"))
    assert state_of(repo)["dirty"] is False


def test_no_secret_is_recorded(repo, monkeypatch, tmp_path):
    monkeypatch.setenv("LAB_TOKEN", "hunter-from-the-shell")
    git(repo, "remote", "add", "origin", "https://me:hunter2@example.org/a.git")
    commit(repo, {".env": "A=1\n", "removed.yaml": "api_key: hunter22\n"})
    write(tmp_path, {"outside.yaml": "hunter"})
    (repo / "link.yaml").symlink_to(tmp_path / "outside.yaml")
    named = {".env.local.yaml", "conf/secrets.yaml", "prod.env.sh", "aws_credentials.json"}
    telling = {
        ".env": "A=hunter\n",
        "removed.yaml": "",
        "url.yaml": "db: postgres://me:hunter@db/x\n",
        "login.py": 'API_KEY = "hunter-hunter"\n',
        "account.json": "-----BEGIN PRIVATE KEY-----hunter",
        "run.sh": "login hunter-from-the-shell\n",
    }
    write(repo, {**dict.fromkeys(named, "hunter"), **telling, "app/train.py": "x = 2\n"})
    state = state_of(repo)
    assert "hunter" not in json.dumps(state) + patch_of(repo) and "+x = 2" in patch_of(repo)
    assert state["left_out"] == sorted([*telling, "link.yaml"])


def test_a_changed_submodule_is_named_and_left_out(repo):
    git(repo, "init", "-q", "library")
    commit(repo / "library", {"a.py": "x = 1\n"})
    git(repo, "-c", "advice.addEmbeddedRepo=false", "add", "library")
    git(repo, "commit", "-qm", "Add a submodule")
    write(repo, {"library/a.py": "x = 2\n"})
    assert (state_of(repo)["left_out"], state_of(repo)["patch"]) == (["library"], None)


def test_large_files_and_too_many_files_are_left_out(repo, monkeypatch):
    monkeypatch.setattr("hetero.record.code.git.MAX_FILES", 5)
    commit(repo, {"data.txt": "1\n"})
    write(repo, {"data.txt": "1\n" * 2**20, "app/big.json": "1" * 2**19, "app/new.py": "mine\n"})
    write(repo, {f"a/{number}.json": "{}" for number in range(20)})
    assert state_of(repo)["left_out"] == ["app/big.json", "data.txt", "..."]
    assert patch_of(repo).count("diff --git") == 3 and "+mine" in patch_of(repo)


def test_a_git_that_hangs_is_given_up(repo, monkeypatch, tmp_path):
    stub = f'#!/bin/sh\ncase "$*" in *status*) sleep 600;; esac\nexec {shutil.which("git")} "$@"\n'
    write(tmp_path, {"bin/git": stub})
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr("hetero.record.code.git.MAX_SECONDS", 1.0)
    state = state_of(repo)
    assert state["commit"] and state["dirty"] is None


def test_outside_a_repository_or_without_git_there_is_no_state(repo, monkeypatch, tmp_path):
    (tmp_path / "plain").mkdir()
    assert record_git_state(tmp_path / "plain", tmp_path, "code.patch") is None
    monkeypatch.setenv("PATH", str(tmp_path / "plain"))
    assert state_of(repo) is None


def test_packages_has_the_version_that_would_be_imported(tmp_path, monkeypatch):
    metadata = "Metadata-Version: 2.1\nName: PyTest\nVersion: 0.1\n\nVersion: 9\n"
    write(tmp_path, {"pytest-0.1.dist-info/METADATA": metadata, "torn-1.dist-info/RECORD": ""})
    monkeypatch.syspath_prepend(tmp_path)
    found = packages()
    assert found["pytest"] == "0.1" and found["python"].startswith("3.") and "torn" not in found
    assert found["hydra-core"] == importlib.metadata.version("hydra-core")


def test_hardware_describes_this_machine(monkeypatch):
    monkeypatch.setattr("hetero.record.code.provenance.detect_cards", lambda: [Card("0", "A100")])
    found = json.loads(json.dumps(hardware()))
    assert list(found) == ["cpu_model", "cores", "memory", "cards", "system"]
    assert all(found.values()) and found["cards"] == ["A100"] and found["memory"] > 2**28


def node(name, **other):
    usual = {"cpu_model": "Xeon", "cores": 8, "memory": 2**34, "cards": ["A"], "system": "Linux"}
    return {"node": name, **usual, **other}


def test_differences_name_the_commit_and_the_files(repo):
    write(repo, {"app/train.py": "x = 2\n", "a.py": "", "same.py": ""})
    then = {"git": state_of(repo)}
    assert differences(then, {"git": state_of(repo)}) == []
    commit(repo, {"a.py": ""})
    write(repo, {"app/train.py": "x = 3\n", "b.py": ""})
    now = {"git": state_of(repo)}
    old, new = then["git"]["commit"][:10], now["git"]["commit"][:10]
    assert differences(then, now) == [
        f"code: was commit {old} on main, is commit {new} on main",
        "code: uncommitted changes then, and not now: a.py",
        "code: uncommitted changes now, and not then: b.py",
        "code: other uncommitted changes now: app/train.py",
    ]


def test_differences_name_each_package():
    then, now = {"torch": "2.4", "a": "1", "b": "1"}, {"torch": "2.5", "b": "1", "c": "1"}
    assert differences({"packages": then}, {"packages": now}) == [
        "packages: a was 1, is not installed",
        "packages: c was not installed, is 1",
        "packages: torch was 2.4, is 2.5",
    ]


@pytest.mark.parametrize(
    "now, lines",
    [
        ([node("b", cores=4), node("renamed", memory=2**34 - 4096)], []),
        ([node("a", cards=["B", "B"]), node("b", cores=4)], ["a: had 1 x A, has 2 x B"]),
        ([node("a"), node("c", cores=2)], ["b then, c now: had 4 cores, has 2 cores"]),
        ([node("a")], ["only then: b with Xeon, 4 cores, 16 GiB of memory, 1 x A, Linux"]),
    ],
)
def test_differences_pair_the_nodes(now, lines):
    then = {"hardware": [node("a"), node("b", cores=4)]}
    assert differences(then, {"hardware": now}) == [f"hardware: {line}" for line in lines]


def test_what_one_manifest_lacks_is_not_taken_to_be_the_same():
    assert differences({"git": {"commit": "a"}}, {"git": None, "hardware": [node("a")]}) == [
        "code: can't be compared, no git commit is known now",
        "hardware: can't be compared, none recorded for then",
    ]
