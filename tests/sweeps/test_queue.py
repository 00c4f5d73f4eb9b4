from collections import Counter

import pytest

from tests.harness import Running

A = {"accelerator_type": "A", "gpu": 0.5}
B = {"accelerator_type": "B", "gpu": 1}
LOOK = """
def look():
    c = hetero.get_context()
    return dict(group=c.group, cards=os.environ["CUDA_VISIBLE_DEVICES"], device=c.device,
                cpus=c.cpus, omp=os.environ["OMP_NUM_THREADS"])
"""


def most_at_once(done):
    running, most = 0, 0
    for event in done.events():
        running += (event["event"] == "started") - (event["event"] == "ended")
        most = max(most, running)
    return most


@pytest.fixture(scope="module")
def mixed(new_project):
    """Six trials meet. Then only those in B end, so the other three can only run there."""
    project = new_project(on_ray=True).app(
        LOOK
        + """
def task(cfg):
    scaling = hetero.get_context().scaling_config if cfg.x == 0 else None
    meet(6, **look(), scaling=scaling and {"type": type(scaling).__name__, **vars(scaling)})
    if look()["group"] == "A":
        wait_until(lambda: len(notes("met")) == 9)
""",
        cluster={"groups": {"A": A, "B": B}},
    )
    return project, project.run("x=range(9)").expect(0)


@pytest.mark.ray
def test_half_and_whole_cards_run_six_trials_each_seeing_only_its_card(mixed):
    project, done = mixed
    first = Counter((note["group"], note["cards"]) for note in project.notes("met")[:6])
    assert first == {("A", "0"): 2, ("A", "1"): 2, ("B", "0"): 1, ("B", "1"): 1}
    assert most_at_once(done) == 6


@pytest.mark.ray
def test_a_trial_gets_its_group_when_a_slot_frees(mixed):
    assert mixed[1].column("group")[6:] == ["B", "B", "B"]


@pytest.mark.ray
def test_the_task_gets_the_scaling_config_that_placed_it(mixed):
    scaling = mixed[0].by_trial("met")[0]["scaling"]
    assert scaling["type"] == "ScalingConfig"
    assert scaling["resources_per_worker"] == {"CPU": 1, "GPU": 0.5}
    assert (scaling["num_workers"], scaling["use_gpu"]) == (1, True)


@pytest.mark.ray
def test_declared_gpus_compute_on_the_cpu_and_every_output_says_so(mixed):
    project, done = mixed
    assert {note["device"] for note in project.notes("met")} == {"cpu"}
    assert "declared, not real" in done.stdout
    assert set(done.column("gpus")) == {"declared"}
    assert "declared" in done.best["note"]


def test_cpu_trials_use_spare_cores_see_no_gpu_and_leave_the_gpu_slot_its_cores(project):
    hall = {"labels": {"room": "hall"}}
    groups = {"cpu": {"cpu": 2, **hall}, "gpu": {"gpu": 1, "cpu": 4, **hall}}
    project.app(
        LOOK + "def task(cfg): meet(3, **look())",
        {"where": "cpu"},
        cluster={"groups": groups},
        resources={"groups": "${where}"},
    )
    # The GPU trial comes last, after three CPU trials could have taken all the cores.
    done = project.run("where=cpu,cpu,cpu,gpu").expect(0)
    first = {n["trial"]: (n["cards"], n["cpus"], n["omp"]) for n in project.notes("met")[:3]}
    assert first == {0: ("", 2, "2"), 1: ("", 2, "2"), 3: ("0", 4, "4")}
    assert done.events("held", trial=2, reason="the free cores are kept for GPU slots")


@pytest.mark.parametrize("share, slots", [(0.6, 2), ("1/3", 6)])
@pytest.mark.slow
@pytest.mark.ray
def test_shares_are_counted_per_card(project, share, slots):
    project.app(
        LOOK + f"def task(cfg): meet({slots}, **look())",
        cluster={"groups": {"A": {**A, "gpu": share}}},
    )
    done = project.run(f"x=range({slots + 1})").expect(0)
    cards = Counter(note["cards"] for note in project.notes("met")[:slots])
    assert cards == {"0": slots // 2, "1": slots // 2}
    assert most_at_once(done) == slots


@pytest.mark.slow
def test_resources_follow_the_composed_config_and_nothing_waits_behind_a_blocked_trial(project):
    project.write("conf/model/large.yaml", "# @package _global_\nneeds: {groups: [B], cpu: 3}")
    project.write("conf/model/small.yaml", "# @package _global_\nneeds: {groups: [A], cpu: null}")
    project.app(
        LOOK
        + """
def task(cfg):
    note("ran", **look())
    wait_until(lambda: sum(n["group"] == "A" for n in notes("ran")) >= 1)
""",
        {"x": 0, "defaults": [{"model": "small"}]},
        cluster={"groups": {"A": {**A, "slots": 1}, "B": B}},
        resources={"groups": "${needs.groups}", "cpu": "${needs.cpu}"},
    )
    project.run("model=large,small", "x=range(3)").expect(0)
    ran = [(note["group"], note["cpus"]) for note in project.by_trial("ran")]
    assert ran == [("B", 3)] * 3 + [("A", 1)] * 3


@pytest.mark.parametrize("backend", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_a_preload_that_fails_is_refused_before_any_trial_starts(project, backend):
    done = project.app("def task(cfg): pass", preload=["no_such_module"]).run("x=1,2")
    assert "preload fails on machine3: 'no_such_module' can't be imported" in done.refusal()
    assert not done.events("started")


def test_a_request_that_no_node_meets_is_refused_with_what_the_cluster_has(project):
    project.app(
        "def task(cfg): note('ran')", cluster={"groups": {"X": {**B, "accelerator_type": "b"}}}
    )
    message = project.run("x=1,2").refusal()
    assert "A (2 cards), B (2 cards), C (1 card)" in message
    assert "Did you mean 'B'?" in message
    assert not project.notes("ran")
    assert not project.sweep.exists()


@pytest.mark.slow
@pytest.mark.ray
def test_capacity_that_another_job_holds_is_waited_for_and_the_cluster_is_left_as_found(project):
    project.write(
        "other.py",
        f"""
        import os, time, ray
        ray.init("{project.address}")
        card = ray.util.placement_group([{{"GPU": 1}}], bundle_label_selector=[{{"room": "hall"}}])
        card.wait(60)
        open("holding", "w").close()
        while not os.path.exists("let_go"): time.sleep(0.05)
        ray.util.remove_placement_group(card)
        while not os.path.exists("look"): time.sleep(0.05)
        while ray.available_resources().get("GPU") != ray.cluster_resources()["GPU"]: time.sleep(0.05)
        """,
    )
    other = Running(["timeout", "120", project.python, "other.py"], project)
    other.until((project.path / "holding").exists)
    project.app("def task(cfg): pass", cluster={"groups": {"C": {**B, "accelerator_type": "C"}}})
    sweep = project.start("x=1,2")
    sweep.until(lambda: "other Ray jobs hold the capacity of group C" in sweep.stdout)
    project.write("let_go", "")
    assert sweep.wait().expect(0).column("status") == ["completed"] * 2
    project.write("look", "")
    other.wait().expect(0)
