from hetero.cluster.local.embedded import SPEED_LABEL, node_spec, planned_nodes
from hetero.config.cluster import read_cluster
from hetero.placement.capacity.groups import node_fields
from hetero.record.hardware import stretch_notice
from hetero.record.results import table
from hetero.record.state import read_state
from hetero.views.runs.protocol import caveats
from hetero.views.runs.sweeps import Sweeps, read_histories
from hetero.views.terminal.status import show_status
from tests.views.journals import LAPTOP, Journal, node, on

NOTICE = "Speeds are emulated: steps are stretched to speed 0.25 on machine1."
MIXED = {**LAPTOP, "nodes": [node("laptop"), {**node("machine1/Old"), "speed": 0.25}]}


def sweep_with_a_move(folder):
    journal = Journal(folder).launch(cluster=MIXED)
    moved = journal.create()
    journal.start(moved, workers=[on("laptop"), on("machine1/Old")])
    journal.stop(moved, "moved")
    journal.start(moved)
    journal.end(moved, 1.0)
    journal.run({}, 2.0)
    return journal


def test_only_a_slowed_machine_has_a_speed_in_ray_and_in_the_record():
    nodes = planned_nodes(read_cluster({"emulate": [{"cpu": 1}, {"cpu": 1, "speed": 0.3}]}))
    assert [node_fields(one).get("speed") for one in nodes] == [None, 0.3]
    assert [node_spec(one)["labels"].get(SPEED_LABEL) for one in nodes] == [None, "0.3"]


def test_the_notice_names_each_machine_once():
    assert stretch_notice([]) == []
    assert stretch_notice([("m2", 0.5), ("m1/A", 0.25), ("m1/B", 0.25)]) == [
        "Speeds are emulated: steps are stretched to speed 0.25 on m1; 0.5 on m2."
    ]


def test_results_have_the_lowest_speed_of_each_trial(tmp_path):
    rows = table(read_state(sweep_with_a_move(tmp_path).finish()))
    assert [row[-1] for row in rows] == ["emulated_speed", 0.25, 1]


def test_status_says_so_while_the_sweep_runs_and_after_its_driver_died(
    tmp_path, capsys, monkeypatch
):
    sweep_with_a_move(tmp_path)
    for running in (True, False):
        monkeypatch.setattr("hetero.record.reader.driver_is_running", lambda _, r=running: r)
        show_status(tmp_path)
        assert capsys.readouterr().out.count(NOTICE) == 1


def test_the_notice_outlasts_a_resume_at_full_speed(tmp_path, capsys):
    sweep_with_a_move(tmp_path).launch(cluster=LAPTOP).finish()
    show_status(tmp_path)
    assert capsys.readouterr().out.count(NOTICE) == 1
    sweeps = Sweeps(read_histories([tmp_path], lambda metrics, state: metrics))
    assert caveats(sweeps, sweeps.runs) == [NOTICE]
