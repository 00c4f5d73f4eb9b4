"""An unprivileged user's sweeps, from the login node of a real Slurm. `fast` is hidden from them."""

import json
import signal
import sys

import psutil
import pytest

from tests.harness import read_lines, wait_until
from tests.slurm.lab import UID

pytestmark = pytest.mark.slow

# A trial goes on until the file `enough` is there.
STEPS = """
def task(cfg):
    context = hetero.get_context()
    context.checkpoint
    names = ("SLURM_JOB_ID", "SLURM_JOB_PARTITION", "SLURMD_NODENAME", "CUDA_VISIBLE_DEVICES", "FROM_SETUP", "SLURM_MEM_PER_NODE")
    note("began", uid=os.getuid(), group=context.group, cpus=context.cpus, **{name: os.environ.get(name) for name in names})
    for step in range(context.step, 3000):
        time.sleep(0.1 if context.group == "fast" else 0.4)
        save = (lambda folder: None) if cfg.x >= 0 else None
        hetero.report({"loss": 1}, save=save, total=3000)
        if (HERE / "enough").exists():
            break
"""
# Makes the check that comes before a launch, for each argument's keys.
CHECK = """
import sys
from pathlib import Path
import yaml
from hetero.cluster.providers.slurm.refusals import check
from hetero.cluster.providers.slurm.script import batch_script
from hetero.config.cluster import read_cluster
from hetero.errors import UsageError

for keys in sys.argv[1:]:
    [group] = read_cluster({"groups": {"g": {"slurm": yaml.safe_load(f"{{{keys}}}")}}}).groups
    try:
        print(check(group, batch_script(group, "name", Path.cwd(), "/", "")) or "taken")
    except UsageError as error:
        print(str(error).splitlines()[-1].replace("cluster.groups.g.slurm.", ""))
"""


def group(partition, **slurm):
    return {"slurm": {"partition": partition, "gres": "gpu:1", "jobs": 1, **slurm}}


def app(project, **groups):
    return project.app(STEPS, metric="loss", cluster={"groups": groups})


def events(project, kind):
    return [
        event for event in read_lines(project.sweep / "journal.jsonl") if event["event"] == kind
    ]


def test_a_trial_starts_on_the_free_partition_and_moves_when_the_other_is_granted(login, lab):
    odd = 'a "b" \\ # $(touch pwned) `x` ; \'c'
    login.sweep = login.path / "100%j of $HOME sweep"
    login.env.update(FROM_SETUP="the shell's", SBATCH_PARTITION="slow")
    fast = group(
        "fast", cpus=3, setup=["export FROM_SETUP=$SLURM_JOB_ID"], options={"comment": odd}
    )
    shared = {**group("home", gres="shard:1"), "memory": "1GiB"}
    other, sweep = lab.block("fast"), app(login, fast=fast, slow=shared).start()
    sweep.until(
        lambda: "of group fast is pending: Resources." in sweep.stdout and login.notes("began")
    )
    assert "1 job pending (Resources)" in login.hetero("status", login.sweep).stdout
    assert odd in lab.slurm("squeue", "-h", "-pfast", "-tPD", "-o%k")
    assert_token_is_hidden(login, lab)

    lab.slurm("scancel", other)
    sweep.until(lambda: len(login.notes("began")) == 2 and "given back" in sweep.stdout)
    login.write("enough", "")
    done = sweep.wait().expect(0)
    first, second = login.notes("began")
    assert (first["SLURM_JOB_PARTITION"], first["SLURMD_NODENAME"]) == ("home", "login")
    assert (first["CUDA_VISIBLE_DEVICES"], first["SLURM_MEM_PER_NODE"]) == ("0", "3072")
    assert first["uid"] == second["uid"] == UID
    assert (second["SLURMD_NODENAME"], second["FROM_SETUP"]) == ("new", second["SLURM_JOB_ID"])
    assert (second["cpus"], second["CUDA_VISIBLE_DEVICES"]) == (3, "0")
    assert done.events("started")[1]["workers"][0]["node"] == f"new.{second['SLURM_JOB_ID']}/GPU"
    steps = [event["step"] for event in done.events("reported")]
    assert steps == list(range(1, len(steps) + 1))
    assert "SLURM: 2 jobs, " in done.stdout and "GPU hours allocated" in done.stdout
    assert set(lab.jobs().values()) <= {"COMPLETING"} and not (login.path / "pwned").exists()


def assert_token_is_hidden(login, lab):
    processes = [
        p for p in lab.first.children(recursive=True) if p.status() != psutil.STATUS_ZOMBIE
    ]
    processes += [
        p for started in login.started[:1] for p in psutil.Process(started.pid).children(True)
    ]
    seen = [p.as_dict(["environ", "cmdline"]) for p in processes if p.is_running()]
    [token] = {(found["environ"] or {}).get("RAY_AUTH_TOKEN") for found in seen} - {None}
    files = [
        path for folder in (login.path, lab.folder) for path in folder.rglob("*") if path.is_file()
    ]
    shared = [
        path
        for path in files
        if path.stat().st_mode & 0o044 and token.encode() in path.read_bytes()
    ]
    assert not shared and token not in json.dumps([found["cmdline"] for found in seen])


@pytest.mark.parametrize("lab", ["linuxproc", "cgroup"], indirect=True)
def test_a_cancelled_job_costs_no_step_that_could_be_saved_and_no_retry(login, lab):
    sweep = app(login, fast=group("fast", gres="gpu:2")).start("x=0,-1")
    sweep.until(lambda: {event["trial"] for event in events(login, "reported")} == {0, 1})
    lab.slurm("scancel", *lab.jobs())
    sweep.until(lambda: len(login.notes("began")) == 4)
    login.write("enough", "")
    done = sweep.wait().expect(0)
    steps = [event["step"] for event in done.events("reported", trial=0)]
    assert steps == list(range(1, len(steps) + 1)) and done.column("status") == ["completed"] * 2
    assert [event["why"] for event in done.events("stopped", trial=1)] == ["preempted"]
    assert len({note["SLURM_JOB_ID"] for note in login.notes("began")}) == 2
    assert "Raylet" not in done.stdout and not list(login.sweep.glob("slurm/*.jobs"))


def test_a_sweep_outlasts_drains_a_submit_limit_and_a_preemption(login, lab):
    lab.drain("old")
    others = [lab.block("fast"), lab.ask_for_all("fast")]
    hold = ("sbatch", "--parsable", "--qos=two", "--hold", "--wrap=true")
    own = [login.command(*hold).expect(0).stdout.strip() for _ in range(2)]
    # `short` doesn't allow an hour, and Slurm gives that as the reason while the job is behind another.
    fast = group(["fast", "short"], time="1h", qos="two")
    sweep = app(login, fast=fast, drained=group("slow"), closed=group("closed")).start()
    sweep.until(lambda: "QOSMaxSubmitJobPerUserLimit" in sweep.stdout)
    lab.slurm("scancel", *own)
    sweep.until(lambda: "of group fast is pending: PartitionTimeLimit" in sweep.stdout)
    lab.slurm("scancel", *reversed(others))
    sweep.until(lambda: events(login, "reported"))

    # The grace time is longer than the test waits, so the job's own SIGTERM can't be the cause.
    urgent = lab.ask_for_all("urgent")
    sweep.until(lambda: lab.jobs().get(urgent) == "RUNNING")
    lab.undrain("old")
    sweep.until(lambda: len(login.notes("began")) == 2)
    login.write("enough", "")
    done = sweep.wait().expect(0)
    assert [note["group"] for note in login.notes("began")] == ["fast", "drained"]
    assert "is being ended by Slurm" in done.events("moving")[0]["reason"]
    assert [event["why"] for event in done.events("stopped")] == ["moved"]
    steps = [event["step"] for event in done.events("reported")]
    assert steps == list(range(1, len(steps) + 1))
    assert "No node that is in service can run the jobs of group drained" in done.stdout
    assert "Slurm takes no jobs of group closed for now" in done.stdout
    assert "more are submitted" not in done.stdout


def test_a_trial_saves_before_the_time_limit_and_goes_on_in_a_new_job(login, lab):
    sweep = app(login, slow=group("slow", time="1m")).start()
    sweep.until(lambda: login.notes("began"))
    sweep.until(lambda: len(login.notes("began")) == 2)
    login.write("enough", "")
    done = sweep.wait().expect(0)
    assert "near its time limit" in done.events("moving")[0]["reason"]
    steps = [event["step"] for event in done.events("reported")]
    assert steps == list(range(1, len(steps) + 1))
    assert [event["why"] for event in done.events("stopped")] == ["moved"]


def test_no_job_outlives_a_killed_or_an_interrupted_driver_and_no_other_is_cancelled(login, lab):
    other = lab.block("fast")
    app(login, fast=group("fast"), slow=group("slow"))
    for number, began in ((signal.SIGKILL, 1), (signal.SIGINT, 2)):
        sweep = login.start()
        sweep.until(lambda count=began: len(login.notes("began")) == count and len(lab.jobs()) == 3)
        login.signal(sweep, number)
        sweep.wait()
        wait_until(lambda: lab.jobs() == {other: "RUNNING"})


def test_without_the_janitor_a_late_job_exits_and_a_resume_cancels_a_pending_one(login, lab):
    others = [lab.block("fast"), lab.block("slow")]
    sweep = app(login, fast=group("fast"), slow=group("slow")).start()
    sweep.until(lambda: len(events(login, "job")) >= 2)
    under = psutil.Process(sweep.process.pid).children(recursive=True)
    for process in reversed(under):
        process.kill()
    late, pending = (event["job"] for event in events(login, "job")[:2])
    lab.slurm("scancel", others[0])
    wait_until(lambda: lab.jobs().keys() == {others[1], pending})
    assert "can't reach the sweep's head" in (login.sweep / f"slurm/{late}.log").read_text()

    login.write("enough", "")
    login.hetero("resume", login.sweep).expect(0)
    wait_until(lambda: lab.jobs() == {others[1]: "RUNNING"})


@pytest.mark.parametrize(
    ("slurm", "key"),
    [({"partition": "fats"}, "partition"), ({"gres": "gpu:9"}, "gres")],
)
def test_what_sbatch_refuses_is_shown_with_the_key_to_change(login, slurm, key):
    message = app(login, fast=group(**{"partition": "fast", **slurm})).run().refusal()
    assert f"Change cluster.groups.fast.slurm.{key}" in message and not login.sweep.exists()


def test_a_launch_is_refused_only_for_a_wrong_key_and_that_is_named(login, lab):
    answers = {
        "qos: strict, gres: gpu, time: 20m": "Change time.",
        "qos: strict, time: 5m": "Change gres.",
        "qos: strict, gres: 'gpu:3', time: 5m": "Change gres.",
        "qos: lax": "Change qos.",
        "account: other": "Change account.",
        "partition: qos-test": "Change partition.",
        "partition: fast, memory: 1000GiB": "Change gres, cpus, memory or constraint.",
        "partition: slow": "No node that is in service can run the jobs of group g.",
        "partition: closed": "taken",
        "qos: pooled": "taken",
    }
    lab.drain("old")
    login.command("sbatch", "--qos=pooled", "--hold", "--wrap=true").expect(0)
    lines = login.command(sys.executable, "-c", CHECK, *answers).expect(0).stdout.splitlines()
    assert [line.partition(" They")[0] for line in lines] == list(answers.values())


def test_a_job_that_is_longer_than_its_partition_allows_is_not_waited_for(login, lab):
    groups = {"fast": group("fast", time="2d"), "both": group(["fast", "short"], time="2d")}
    done = app(login, **groups).run().expect(1)
    for name in groups:
        assert f"(PartitionTimeLimit). Change cluster.groups.{name}.slurm.time" in done.stdout
    assert len({event["job"] for event in done.events("job")}) == 2 and not lab.jobs()


def test_a_job_that_dies_before_it_joins_shows_its_log_and_is_tried_three_times(login, lab):
    done = (
        app(login, fast=group("fast", setup="echo no module cuda >&2; exit 3", jobs=4))
        .run()
        .expect(1)
    )
    assert "no module cuda" in done.stdout and "no more are submitted" in done.stdout
    assert len({event["job"] for event in done.events("job")}) == 3


def test_two_sweeps_share_the_login_node_and_a_compute_node_without_meeting(login, lab):
    app(login, fast=group("fast"))
    first = login.start()
    login.sweep = login.path / "second"
    second = login.start()
    second.until(lambda: len(login.notes("began")) == 2)
    assert {note["CUDA_VISIBLE_DEVICES"] for note in login.notes("began")} == {"0", "1"}
    login.signal(first, signal.SIGINT)
    first.wait()
    wait_until(lambda: len(lab.jobs()) == 1)
    login.write("enough", "")
    done = second.wait().expect(0)
    assert len(done.events("started")) == len({event["job"] for event in done.events("job")}) == 1
