import json
import signal

import pytest

pytestmark = pytest.mark.slow

NOTICE = "Speeds are emulated: steps are stretched to speed 0.25 on machine1."
STEPS = """
def task(cfg):
    for step in range(3):
        time.sleep(0.1)
        hetero.report({"loss": 1.0}, collective=True)
"""


def test_a_trial_runs_at_the_speed_of_its_slowest_machine_and_every_output_says_so(alone):
    cluster = {"emulate": [{"cpu": 1}, {"cpu": 1, "speed": 0.25}]}
    alone.app(STEPS, cluster=cluster, resources={"workers": 2}, metric="loss")
    assert NOTICE in alone.run("hydra.sweeper.dry_run=true").expect(0).stdout

    done = alone.run().expect(0)
    first, second, third = (event["time"] for event in done.events("reported"))
    assert min(second - first, third - second) > 0.39

    assert done.stdout.count(NOTICE) == 2 and "on cpu (stretched)" in done.stdout
    assert NOTICE in alone.hetero("status", done.folder).expect(0).stdout
    assert NOTICE in (done.folder / "report.html").read_text()
    assert done.best["note"] == NOTICE and done.column("emulated_speed") == ["0.25"]
    manifest = json.loads((done.folder / "manifest.json").read_text())
    for described in (done.events("cluster")[0], manifest["cluster"]):
        assert [node.get("speed") for node in described["nodes"]] == [None, 0.25]


def fast_and_slow(speed):
    machines = [{"cpu": 1, "gpus": ["New"]}, {"cpu": 1, "gpus": ["Old"], "speed": speed}]
    groups = {"fast": "New", "slow": "Old"}
    groups = {name: {"accelerator_type": model, "gpu": 1} for name, model in groups.items()}
    return {"emulate": machines, "groups": groups}


def test_the_policy_measures_the_slow_machine_and_moves_the_last_trial_off_it(desktop):
    task = """
def task(cfg):
    context = hetero.get_context()
    context.checkpoint
    # The short trial can't save, so the two are never swapped.
    total, save = (100, lambda folder: None) if context.trial else (40, None)
    if not context.step:
        meet(2)
    for step in range(context.step, total):
        time.sleep(0.1)
        hetero.report({"loss": 1.0}, save=save, total=total)
"""
    desktop.app(task, cluster=fast_and_slow(0.25), metric="loss")
    done = desktop.run("x=0,1").expect(0)
    assert [event["group"] for event in done.events("started", trial=1)] == ["slow", "fast"]
    assert [event["step"] for event in done.events("reported", trial=1)] == list(range(1, 101))
    rows = done.events("measured")[-1]["speeds"]
    seconds = {row["group"]: row["seconds_per_step"] for row in rows if "group" in row}
    assert 3 < seconds["slow"] / seconds["fast"] < 5
    assert done.column("emulated_speed") == ["1", "0.25"]


def test_ctrl_c_wakes_all_ranks_from_a_long_stretch_and_the_sweep_resumes_at_full_speed(desktop):
    task = """
def task(cfg):
    context = hetero.get_context()
    context.checkpoint
    for step in range(context.step, 2):
        time.sleep(0.1)
        note("computed")
        hetero.report({"loss": 1.0}, save=lambda folder: None, collective=True)
"""
    cluster = {"emulate": [{"cpu": 2, "speed": 0.0001}]}
    desktop.app(task, cluster=cluster, resources={"workers": 2}, metric="loss")
    sweep = desktop.start()
    sweep.until(lambda: len(desktop.notes("computed")) == 2)
    sweep.process.send_signal(signal.SIGINT)
    [reported] = sweep.wait(60).expect(130).events("reported")
    assert reported["cut"] > 900

    full_speed = "hydra.sweeper.cluster.emulate=[{cpu:2}]"
    done = desktop.hetero("resume", desktop.sweep, full_speed).expect(0)
    assert [event["step"] for event in done.events("started")] == [0, 1]
    assert done.column("emulated_speed") == ["0.0001"]
