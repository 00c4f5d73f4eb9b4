"""Real sweeps that share this machine, through the real commands. The cards are a stand-in's."""

import getpass
import json
import os
import signal
import socket
from contextlib import closing

import pytest

from hetero.cluster.local.embedded import planned_nodes
from hetero.config.cluster import Cluster
from hetero.node.board import PLACE_VARIABLE
from tests.harness import ROOT, Project, wait_until

# Each trial runs until its file appears.
BODY = """
    def task(cfg):
        note("began", card=os.environ["CUDA_VISIBLE_DEVICES"], time=time.time())
        wait_until(lambda: any(HERE.glob(f"end-[{cfg.x}a]")))
        note("ended", time=time.time())
        return 1.0
"""
ON_CARDS = {"groups": {"A": {"gpu": 1, "cpu": 0.1}}}


@pytest.fixture
def beside(tmp_path):
    """Puts a project on this test's machine, which has two cards."""
    (tmp_path / "claims").mkdir()

    def prepare(project, **keys):
        project.env |= {"CARDS": "A:8192,A:8192", "LOAD": str(tmp_path / "load.json")}
        project.env |= {PLACE_VARIABLE: str(tmp_path / "claims"), "XDG_STATE_HOME": str(tmp_path)}
        project.on_path(ROOT / "tests/hosts/nvml")
        return project.app(BODY, **{"cluster": ON_CARDS, **keys})

    return prepare


def began(project, trials):
    return len(project.notes("began")) >= trials


def cards_of(project):
    return [note["card"] for note in project.by_trial("began")]


def test_the_later_sweep_gets_the_next_card_and_both_say_who_holds_what(
    new_desktop, beside, tmp_path
):
    first = beside(new_desktop())
    later = beside(new_desktop(), cluster={**ON_CARDS, "busy_cards": "avoid"})
    long = first.start("x=0,1,2,3")
    long.until(lambda: began(first, 2))
    load = {note["card"]: [90, {note["pid"]: 7000}] for note in first.notes("began")}
    (tmp_path / "load.json").write_text(json.dumps(load))
    short = later.start("x=0")
    long.until(lambda: "waits for room" in long.stdout and "holds" in short.stdout)
    shown = later.hetero("status", later.sweep).expect(0).stdout
    held = f"Your sweep in {first.sweep} (process {long.process.pid}) holds card 0, card 1 and 0.2"
    assert held in shown and held in short.stdout and "other sweeps have the machine" in shown
    [other] = json.loads(first.hetero("status", first.sweep, "--json").stdout)["other_sweeps"]
    assert (other["user"], other["cards"], other["waits"]) == (getpass.getuser(), {}, True)
    (tmp_path / "load.json").unlink()
    first.write("end-1", "")
    short.until(lambda: began(later, 1))
    assert cards_of(later) == cards_of(first)[1:]
    later.write("end-a", "")
    assert "outside hetero" not in short.wait().expect(0).stdout
    long.until(lambda: began(first, 3) and "No other sweep uses" in long.stdout)
    first.write("end-a", "")
    assert long.wait().expect(0).column("status") == ["completed"] * 4
    assert not list((tmp_path / "claims").iterdir())


@pytest.mark.parametrize(
    "cluster",
    [
        {**ON_CARDS, "other_sweeps": "ignore"},
        {**ON_CARDS, "emulate": [{"cpu": 1, "gpus": ["A", "A"]}]},
    ],
    ids=["ignore", "emulate"],
)
def test_a_sweep_that_takes_no_part_neither_waits_nor_is_waited_for(new_desktop, beside, cluster):
    projects = [beside(new_desktop(), cluster=cluster), beside(new_desktop())]
    projects.append(beside(new_desktop(), cluster=cluster))
    sweeps = []
    for project in projects:
        sweeps.append(project.start("x=0,1"))
        sweeps[-1].until(lambda project=project: began(project, 2))
    for project, sweep in zip(projects, sweeps, strict=True):
        project.write("end-a", "")
        assert not sweep.wait().expect(0).events("shared")


def test_sweeps_that_were_given_a_card_each_leave_each_other_cores(new_desktop, beside):
    if len(os.sched_getaffinity(0)) < max(2, os.cpu_count()):
        pytest.skip("needs all of the machine's cores, and at least two")
    projects = [beside(new_desktop(), cluster={}) for _ in "01"]
    for card, project in enumerate(projects):
        project.env["CUDA_VISIBLE_DEVICES"] = str(card)
    sweeps = [project.start("x=0") for project in projects]
    wait_until(lambda: all(began(project, 1) for project in projects))
    for project, sweep in zip(projects, sweeps, strict=True):
        project.write("end-a", "")
        sweep.wait().expect(0)
    assert [cards_of(project) for project in projects] == [["0"], ["1"]]


def test_a_sweep_that_a_trial_starts_doesnt_wait_for_that_trial(desktop):
    body = """
        def task(cfg):
            if cfg.x == 0:
                import subprocess
                command = [sys.executable, "app.py", "-m", "x=1", f"hydra.sweep.dir={HERE}/inner"]
                subprocess.run(command, check=True, timeout=100)
            return 1.0
    """
    everything = {"groups": {"cpu": {"cpu": planned_nodes(Cluster())[0].cpu}}}
    done = desktop.app(body, cluster=everything).run("x=0").expect(0)
    assert done.column("status") == ["completed"] and (desktop.path / "inner/results.csv").exists()


@pytest.fixture
def new_alone(no_other_ray, tmp_path):
    projects = [Project(tmp_path / name) for name in ("first", "later")]
    with closing(projects[0]), closing(projects[1]):
        yield projects


@pytest.mark.slow
def test_beside_a_node_a_frozen_sweep_keeps_only_its_live_trial_and_a_dead_one_nothing(
    new_alone, beside
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    first = beside(new_alone[0], cluster={**ON_CARDS, "address": "auto"})
    first.env["RAY_AUTH_TOKEN"] = "a" * 64
    later = beside(new_alone[1])
    first.hetero("node", "start", "--head", "--ip", "127.0.0.1", "--port", port).expect(0)
    try:
        on_node = first.start("x=0,1,2")
        on_node.until(lambda: began(first, 2))
        own = later.start("x=0,1")
        own.until(lambda: "holds card 0, card 1" in own.stdout)
        on_node.process.send_signal(signal.SIGSTOP)
        first.write("end-0", "")
        own.until(lambda: began(later, 1))
        freed_at = first.notes("ended")[0]["time"]
        assert cards_of(later) == cards_of(first)[:1] and later.notes("began")[0]["time"] > freed_at
        on_node.process.kill()
        own.until(lambda: began(later, 2))
        later.write("end-a", "")
        assert own.wait().expect(0).column("status") == ["completed"] * 2
        assert sorted(cards_of(later)) == ["0", "1"]
    finally:
        first.hetero("node", "stop")
    assert not list(first.path.parent.glob("claims/*"))


@pytest.mark.slow
def test_the_tuner_waits_for_all_of_the_machine_and_keeps_it(new_alone, beside):
    first, tuner = beside(new_alone[0]), beside(new_alone[1], engine="tuner")
    long = first.start("x=0,1,2")
    long.until(lambda: began(first, 2))
    sweep = tuner.start("x=0")
    long.until(lambda: "waits for room" in long.stdout)
    first.write("end-0", "")
    long.until(lambda: first.notes("ended"))
    first.write("end-1", "")
    sweep.until(lambda: began(tuner, 1))
    assert len(first.notes("ended")) == len(first.notes("began")) == 2
    tuner.write("end-a", "")
    first.write("end-a", "")
    assert "needs all of a machine" in sweep.wait().expect(0).stdout
    assert long.wait().expect(0).column("status") == ["completed"] * 3
    assert first.by_trial("began")[2]["time"] > tuner.notes("ended")[0]["time"]
