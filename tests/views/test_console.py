import io

import pytest

from hetero.text import say
from tests.views.scenes import Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def repeat(scene, lr, *values):
    first = len(scene.state.trials)
    for seed, value in enumerate(values):
        trial = scene.start(params={"lr": lr}, seed=seed, repeat_of=first)
        lines = scene.end(trial, status="diverged") if value is None else scene.end(trial, value)
    return lines


def test_a_launch_and_a_trial_have_a_line_each(scene):
    assert scene.launch() == [f"hetero: 4 trials, sampler grid, scheduler fifo, in {scene.folder}."]
    assert scene.lines == ["  A  2 slots of 1 core", "  B  1 slot of 1 core"]
    trial = scene.start(params={"lr": 0.1})
    scene.now += 2
    scene.report(trial, 1)
    assert scene.end(trial, 0.25) == ["trial 0    completed  loss=0.25  1 step  2.0s on A  lr=0.1"]


@pytest.mark.parametrize(
    "top, line",
    [
        (None, "  Each point is run with 5 seeds."),
        (3, "  After the search, the best 3 points are run with 5 fresh seeds."),
    ],
)
def test_a_launch_announces_its_repeats(scene, top, line):
    assert scene.launch(repeats=5, repeat_top=top)[1:] == [line]


def test_repeats_are_summed_up_by_mean_and_spread(scene):
    scene.launch(repeats=3)
    repeat(scene, 0.1, 0.0, 4.0, 5.0)
    assert repeat(scene, 0.2, 1.0, 2.0, 3.0)[0].endswith("lr=0.2  (seed 2, repeat of trial 3)")
    repeat(scene, 0.3, 0.5, None, None)
    assert scene.note("finished", outcome="done")[2:-1] == [
        "Best: trial 3, loss=2 ± 1 (mean of 3 seeds) (lowest wins)",
        "  python train.py lr=0.2",
        "  then trial 0, loss=3 ± 2.6 (mean of 3 seeds): lr=0.1",
        "  then trial 6, loss=0.5 (mean of 1 seed of 3): lr=0.3",
        "Passed over for lacking runs, despite a better mean: lr=0.3 (loss=0.5 in 1 of 3 runs).",
    ]


@pytest.mark.parametrize("last, warned", [(2.0, True), (2.5, False)])
def test_an_app_that_ignores_its_seed_is_told_so(scene, last, warned):
    scene.launch(repeats=2)
    repeat(scene, 0.1, 1.0, 1.0)
    repeat(scene, 0.2, 2.0, last)
    assert ("ignore ${hetero:seed}" in "".join(scene.note("finished", outcome="done"))) == warned


def test_a_move_and_a_growth_say_where_to_and_why(scene):
    scene.launch()
    trial = scene.start()
    assert scene.note("moving", trial=trial, group="B", workers=1, cpu=4, reason="B is faster") == [
        "trial 0    moves from A to B (1 worker of 4 cores): B is faster"
    ]
    assert scene.note("stopped", trial=trial, why="moved", error=None) == []
    scene.start(trial, "B")
    assert scene.note("moving", trial=trial, group="B", workers=2) == [
        "trial 0    grows on B (2 workers)"
    ]


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"reason": "it ran out of memory", "error": "OutOfMemoryError"}, "it ran out of memory"),
        ({"reason": "it ran out of memory on A"}, "it ran out of memory on A"),
        ({}, "out of memory"),
    ],
)
def test_a_trial_that_ran_out_of_memory_goes_again(scene, fields, cause):
    scene.launch()
    lines = scene.note("stopped", trial=scene.start(), why="out_of_memory", **fields)
    assert lines == [f"trial 0    goes again  {cause}"]


def test_each_kind_of_speed_is_told_once(scene):
    scene.launch()
    a = {"group": "A", "workers": 1, "cpu": 2, "seconds_per_step": 0.5, "samples": 3}
    assert scene.note("measured", speeds=[a]) == [
        "Measured: 0.5s a step on A (1 worker of 2 cores)."
    ]
    again = [{**a, "seconds_per_step": 0.6}, {"restart_seconds": 1.5}]
    assert scene.note("measured", speeds=again) == ["Measured: 1.5s for a restart."]
    assert scene.note("measured", speeds=again) == []


def test_a_node_that_joins_is_named(scene):
    assert scene.note("node_joined", node="attic") == ["The node attic has joined."]


def test_unknown_events_and_missing_fields_are_passed_over(scene):
    scene.launch()
    trial = scene.start()
    for event in ("see", "folder", "novel", "measured", "cluster", "halting", "held"):
        assert scene.note(event, trial=trial) == []
    assert scene.note("moving", trial=trial) == ["trial 0    leaves A"]
    assert scene.note("node_joined") == ["A node has joined."]
    assert "trial 0" in "".join(scene.frame())


def test_users_text_has_no_control_characters(scene):
    scene.launch()
    trial = scene.start(params={"name": "a\x1b[2J\nb"})
    assert all(map(str.isprintable, scene.end(trial, status="failed", error="x\x1b[1A\rz")))


def test_text_that_the_output_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    say("1 ± 2")
    assert stream.buffer.getvalue() == b"1 \\xb1 2\n"


def test_a_rerun_counts_the_repeats_that_it_withdraws(scene):
    scene.launch()
    repeat(scene, 0.1, 1, 2, 3)
    assert "The old results of 3 trials" in scene.launch(rerunning=[0], withdrawn=[1, 2])[1]


def test_a_resume_never_has_more_ended_trials_than_trials(scene):
    scene.launch(n_trials=2)
    repeat(scene, 0.1, 1, 2, 3)
    [line] = scene.launch(n_trials=2)
    assert line.startswith("hetero: at least 3 trials") and line.endswith("3 have ended.")
