"""The batch scripts of docs/guides/slurm.md, as they are printed there."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT, Done, wait_until
from tests.slurm.test_jobs import events

pytestmark = pytest.mark.slow

SCRIPTS = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/guides/slurm.md").read_text(), re.DOTALL)
# Only a save that the job's end asks for leaves a checkpoint.
TASK = """
def task(cfg):
    context = hetero.get_context()
    context.checkpoint
    for step in range(context.step, 3000):
        time.sleep(0.5)
        hetero.report({"loss": 1}, save=lambda folder: None)
"""
both_trackings = pytest.mark.parametrize("lab", ["linuxproc", "cgroup"], indirect=True)


def submit(login, name, *arguments, options=()):
    login.app(TASK, metric="loss", keep_checkpoints=0)
    login.write("train.py", (login.path / "app.py").read_text())
    config = "defaults: [_self_, {cluster: local}, override hydra/sweeper: hetero]\nx: 0\n"
    sweeper = "{metric: loss, keep_checkpoints: 0, preload: [], cluster: '${cluster}'}"
    login.write("conf/config.yaml", f"{config}hydra: {{sweeper: {sweeper}}}")
    cores = len(os.sched_getaffinity(0))  # the lab binds no job to its cores
    login.write("conf/cluster/local.yaml", f"{{address: null, groups: {{cpu: {{cpu: {cores}}}}}}}")
    login.write("conf/cluster/uni.yaml", "groups: {new: {slurm: {partition: fast, gres: gpu}}}")
    [script] = [script for script in SCRIPTS if f"--job-name={name} " in script]
    login.write("job.sh", script)
    login.env["PATH"] = f"{Path(sys.executable).parent}:{login.env['PATH']}"
    login.sweep = login.path / "outputs" / {"driver": "uni"}.get(name, name)
    return (
        login.command("sbatch", "--parsable", *options, "job.sh", *arguments)
        .expect(0)
        .stdout.strip()
    )


def wait_for_steps(login, trials):
    wait_until(lambda: len({event["trial"] for event in events(login, "reported")}) == trials)


def assert_all_have_saved(login, lab, trials):
    wait_until(lambda: not lab.jobs())
    done = Done(0, "", "", login.sweep)
    assert done.events("finished")[0]["outcome"] == "interrupted"
    last = {event["trial"]: event["step"] for event in done.events("reported")}
    assert {event["trial"]: event["step"] for event in done.events("stopped")} == last
    assert len(last) == trials
    return done


@both_trackings
def test_one_node_saves_on_scancel_or_at_its_limit(login, lab, request):
    job = submit(login, "one-node", options=["-pfast"])
    wait_for_steps(login, 1)
    at_limit = request.node.callspec.params["lab"] == "cgroup"
    lab.slurm(
        *(("scontrol", "update", f"job={job}", "EndTime=now+1") if at_limit else ("scancel", job))
    )
    done = assert_all_have_saved(login, lab, 1)
    assert done.events("started")[0]["workers"][0]["node"] == "new"


@both_trackings
def test_several_nodes_all_get_time_to_save(login, lab):
    job = submit(login, "several-nodes", "x=0,1,2")
    wait_for_steps(login, 3)
    lab.slurm("scancel", job)
    done = assert_all_have_saved(login, lab, 3)
    assert {event["workers"][0]["node"] for event in done.events("started")} == {
        "login",
        "new",
        "old",
    }


def test_a_driver_that_is_a_job_submits_others_and_takes_them_along(login, lab):
    job = submit(login, "driver", options=["-pslow"])
    wait_for_steps(login, 1)
    assert len(lab.jobs()) == 2
    lab.slurm("scancel", job)
    done = assert_all_have_saved(login, lab, 1)
    assert done.events("started")[0]["workers"][0]["node"].startswith("new.")
