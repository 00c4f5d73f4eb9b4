"""A sweep under a user's quota stops, fails no trial, and goes on once there is room.

The quota is the stand-in of rigs/quota.c. The writes that meet it are the libraries' own.
"""

import shutil
import subprocess

import pytest

from tests.harness import ROOT, require

pytestmark = pytest.mark.slow

# The trials wait for each other, and so meet the quota side by side.
SAVES = """
import torch
from safetensors.torch import save_file

BIG = {"weights": torch.ones(2 << 20)}
WRITES = {
    "torch": lambda folder: torch.save(BIG, folder / "state"),
    "safetensors": lambda folder: save_file(BIG, folder / "state"),
}

def task(cfg):
    context = hetero.get_context()
    how, where = cfg.way.split("_")
    meet(5, f"met{context.attempt}")
    if where == "task":  # as a trainer's own checkpoints are written
        WRITES[how](context.folder)
    try:
        hetero.report({"loss": 1}, save=WRITES[how], total=1)
    except Exception:
        if where != "caught":
            raise
"""
PRINTS = """
def task(cfg):
    print("x" * (8 << 20))
    return 1
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require(not shutil.which("cc") and "needs a C compiler: apt-get install gcc")
    built = tmp_path_factory.mktemp("quota") / "quota.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", built, ROOT / "tests/rigs/quota.c"], check=True)
    return built


def under_quota(project, library, limit):
    project.cold().env.update(
        LD_PRELOAD=str(library),
        QUOTA_FOLDER=str(project.sweep),
        QUOTA_FILE=str(project.path / "quota"),
    )
    project.write("quota", str(limit))


def assert_only_stopped(done):
    done.expect(1)
    assert "quota" in (done.stdout + done.stderr).replace(str(done.folder), "")
    assert "Traceback" not in done.stderr
    assert not done.events("ended") and not done.events("left_out")
    assert {event["why"] for event in done.events("stopped")} <= {"disk_full"}


def test_saves_that_meet_the_quota_fail_no_trial_also_at_a_resume(project, library):
    under_quota(project, library, 4 << 20)
    project.app(SAVES, {"way": ""}, slots=5, metric="loss", preload=["torch"])
    ways = "way=torch_save,torch_caught,safetensors_save,safetensors_caught,safetensors_task"
    assert_only_stopped(project.run(ways))
    assert_only_stopped(project.run(ways))


def test_a_log_that_leaves_no_room_for_the_journal_loses_nothing(project, library):
    under_quota(project, library, 4 << 20)
    assert_only_stopped(project.app(PRINTS).run())
    project.write("quota", "none")
    assert project.run().expect(0).column("status") == ["completed"]
