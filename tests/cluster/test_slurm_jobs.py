"""The SLURM provider's parts, with scripts that stand in for Slurm. tests/slurm has a real one."""

import math
import os
import signal
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from hetero.cluster.providers.slurm import commands, node, supply
from hetero.cluster.providers.slurm.provider import SlurmProvider
from hetero.cluster.providers.slurm.refusals import check, read_refusal
from hetero.cluster.providers.slurm.script import batch_script
from hetero.cluster.providers.slurm.supply import RefusalKind
from hetero.config.cluster import read_cluster
from hetero.engine.backend import JobSeen, Notice
from hetero.errors import UsageError
from tests.harness import wait_until

POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


def group(slurm=None, **keys):
    return read_cluster({"groups": {"g": {"slurm": slurm or {"partition": "p"}, **keys}}}).groups[0]


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Writes commands, which run in `tmp_path`. Slurm's own can't be found."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(**scripts):
        for name, text in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin; cd {tmp_path}\n{text}\n")
            (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        (f"AssocMaxSubmitJobLimit; {POLICY}", RefusalKind.SUBMIT_LIMIT),
        (f"AssocGrpSubmitJobsLimit; {POLICY}", RefusalKind.SUBMIT_LIMIT),
        (f"MaxSubmitJobsPerAccount; {POLICY}", RefusalKind.SUBMIT_LIMIT),
        ("Unable to contact slurm controller (connect failure)", RefusalKind.NO_ANSWER),
        ("Zero Bytes were transmitted or received", RefusalKind.NO_ANSWER),
        ("Required node not available (down, drained or reserved)", RefusalKind.OUT_OF_SERVICE),
        ("System submissions disabled", RefusalKind.OUT_OF_SERVICE),
    ],
)
def test_a_refusal_that_passes_is_not_blamed_on_a_key(said, kind):
    refusal = read_refusal(group(), commands.CommandError(said))
    assert refusal.kind is kind and said in refusal.text and "Change" not in refusal.text


def test_a_launch_is_refused_where_sbatch_cannot_be_run(stand_in, tmp_path):
    stand_in(sbatch="", squeue="", scancel="")
    (tmp_path / "sbatch").write_text("no program")
    with pytest.raises(UsageError, match=r"can't be reached .* group g: sbatch doesn't answer"):
        check(group(), batch_script(group(), "name", tmp_path, "/", ""))


def test_a_job_whose_id_was_lost_with_sbatchs_answer_is_cancelled(stand_in, tmp_path, monkeypatch):
    lost = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
    stand_in(
        sbatch=f"test -e taken || {{ touch taken; {lost}; }}; echo 8",
        squeue="echo '7|PENDING|p|10:00|Priority'",
        scancel='echo "$4" >>cancelled',
    )
    monkeypatch.setattr(supply, "_FIRST_PAUSE", 0)
    program = SimpleNamespace(script="app.py", cwd="/")
    spec = SimpleNamespace(program=program, launch="1", sweep=tmp_path, environment=os.environ)
    ray = SimpleNamespace(address=lambda: "HEAD:PORT", environment={})
    events = []
    with closing(SlurmProvider([group()]).start(SimpleNamespace(known={}), spec, ray)) as supplier:
        supplier.ask_for_nodes({group(): 1})
        wait_until(lambda: events.extend(supplier.poll(set())) or len(events) == 2)
    assert [type(event) for event in events] == [Notice, JobSeen]
    assert (tmp_path / "cancelled").read_text().split() == ["7", "8"]


@pytest.mark.parametrize(
    ("partitions", "limits", "is_too_long"),
    [
        ("short", "exit 1", True),
        ("long,short", "echo 2-00:00:00; echo 10:00", False),
        ("long,short", "echo infinite; echo 10:00", False),
        ("brief,short", "echo 59:00; echo 10:00", True),
        ("brief,short", "exit 1", False),
    ],
)
def test_a_job_is_too_long_only_if_it_is_for_each_partition(
    stand_in, partitions, limits, is_too_long
):
    stand_in(squeue=f"echo '7|PENDING|{partitions}|1:00:00|PartitionTimeLimit'", sinfo=limits)
    assert commands.queue("name")["7"].is_too_long is is_too_long


@pytest.mark.parametrize(
    ("slurm", "keys", "asked"),
    [
        ({"gres": "gpu:2"}, {"memory": "8GiB"}, ["--mem=18432M"]),
        ({"cpus": 16}, {"memory": "1GiB", "slots": 3}, ["--mem=5120M"]),
        ({"gres": "gpu:2", "memory": "9GiB"}, {"memory": "8GiB"}, ["--mem=9216M"]),
        ({"options": {"mem_per_cpu": "9G"}}, {"memory": "8GiB"}, ["--mem-per-cpu=9G"]),
        ({"gres": "gpu:2"}, {}, []),
    ],
)
def test_a_job_asks_for_the_memory_that_its_workers_take(slurm, keys, asked):
    options = batch_script(group(slurm, **keys), "name", Path("/sweep"), "/", "").options
    assert [option for option in options if option.startswith("--mem")] == asked


@pytest.mark.parametrize(("unit", "gib"), [("NODE", 1), ("CPU", 3), ("GPU", 2)])
def test_a_jobs_node_has_only_the_memory_that_slurm_has_given_it(monkeypatch, stand_in, unit, gib):
    given = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "3", "CUDA_VISIBLE_DEVICES": "0,1"}
    for name, value in {**given, f"SLURM_MEM_PER_{unit}": "1024"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(node, "detect_cards", list)
    assert [found.memory for found in node._nodes("pool", "GPU")] == [gib << 30]


@pytest.fixture
def job_end(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    yield lambda: node.JobEnd(tmp_path / "mark")
    signal.signal(signal.SIGTERM, before)


def test_a_grace_time_ends_only_with_the_jobs_own_sigterm(stand_in, job_end):
    stand_in(srun="exit 143")
    end = job_end()
    wait_until(end.check)
    assert end.mark.exists() and end.deadline == math.inf
    signal.raise_signal(signal.SIGTERM)
    assert end.deadline <= time.monotonic() + 25


def test_a_job_goes_on_where_its_step_cannot_start(stand_in, job_end, capsys):
    stand_in(srun="exit 1")
    end = job_end()
    wait_until(lambda: end.check() or "status 1" in capsys.readouterr().out)
    assert not end.mark.exists()
