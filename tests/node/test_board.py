"""The folders through which a machine's sweeps see each other."""

import fcntl
import json
import os
import shutil
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from hetero.node.board import PLACE_VARIABLE, FileBoard, remove_dead_tenants
from hetero.placement.capacity.free import Amount
from hetero.placement.tenants.claims import Claim, Demand, Posting, Reach, Tenant
from hetero.placement.tenants.tenancy import Tenancy
from tests.harness import require

NOBODY = 65534
POSTING = Posting(
    (Claim(3, 7, Amount({"GPU-1": 5000}, 10_000)),), (Demand(1, 5000, ("GPU-1",)),), 2
)
REACH = Reach({"GPU-1": 1}, frozenset({0, 1}), Amount(cores=20_000), 1 << 50, (4, 2))
TENANT = Tenant(os.geteuid(), "launch", 12, "", REACH, POSTING, 5.5, 4.5, (1, 2), "/secret/plans")


@pytest.fixture
def place():
    """As /dev/shm is, where another user can reach it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


@pytest.fixture
def board(place):
    before = os.umask(0o077)
    with closing(FileBoard(place)) as board:
        board.write(TENANT)
        os.umask(before)
        yield board


def test_a_tenant_is_read_as_it_was_written_but_not_by_itself(place, board):
    assert FileBoard(place).read() == [TENANT] and board.read() == []
    board.close()
    assert not list(place.iterdir())


def test_a_dead_tenant_counts_for_nothing_and_is_tidied_away(place, board, monkeypatch):
    [live] = place.iterdir()
    shutil.copytree(live, f"{live}-dead")
    monkeypatch.setenv(PLACE_VARIABLE, str(place))
    remove_dead_tenants()
    assert list(place.iterdir()) == [live]
    shutil.copytree(live, f"{live}-dead")
    assert FileBoard(place).read() == [TENANT]


def test_a_folder_that_the_system_has_removed_comes_back(place, board):
    shutil.rmtree(*place.iterdir())
    board.write(TENANT)
    assert FileBoard(place).read() == [TENANT]


def test_another_user_learns_the_claims_but_no_path_and_can_change_nothing(place, board):
    require(os.geteuid() and "needs root, to become another user")
    [folder] = place.iterdir()
    FileBoard(place).read()  # for its imports, which that user may not be able to read
    os.seteuid(NOBODY)
    try:
        assert FileBoard(place).read() == [replace(TENANT, folder="")]
        assert "secret" not in (folder / "1.json").read_text()
        for attempt in (
            (folder / "folder").read_text,
            (folder / "1.json").unlink,
            (folder / "x").touch,
        ):
            with pytest.raises(PermissionError):
                attempt()
        theirs = FileBoard(place)
        theirs.write(TENANT)  # which says that it is root's
    finally:
        os.seteuid(0)
    with closing(theirs):
        assert board.read() == [replace(TENANT, user=NOBODY, folder="")]


def changed(old, new):
    return lambda path, text: path.write_text(text.replace(old, new))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, text: path.write_text(text[:-9]),
        lambda path, text: path.write_bytes(b"\xff" * 99),
        lambda path, text: path.write_text(json.dumps([text])),
        lambda path, text: os.mkfifo(path),
        lambda path, text: path.mkdir(),
        lambda path, text: path.symlink_to("/dev/zero"),
        changed('"cores": 10000', '"cores": -10000'),
        changed('"cores": 10000', '"cores": 1' + "0" * 400),
        changed('"shares": 1', '"shares": 1000000000'),
        changed("5.5", "NaN"),
    ],
)
def test_what_is_no_tenant_is_passed_over(place, board, damage):
    [live] = place.iterdir()
    other = Path(shutil.copytree(live, f"{live}-other"))
    (other / "1.json").unlink()
    damage(other / "1.json", (live / "1.json").read_text())
    (place / "hetero-claims-file").touch()
    lock = os.open(other, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    assert FileBoard(place).read() == [TENANT]
    os.close(lock)


def test_a_sweep_that_cant_write_there_goes_on_and_says_why(tmp_path):
    tenancy = Tenancy("n", TENANT, {}, FileBoard(tmp_path / "missing"), lambda: 1.0)
    standing = tenancy.post(POSTING)
    assert standing.granted == {3} and "No such file" in standing.error
