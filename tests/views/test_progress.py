import signal
import subprocess
import sys
import textwrap

import pytest

from tests.views.scenes import ROOT, Scene, Terminal


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def driver(body):
    return f"""
import logging, signal, sys
from hetero.views.terminal.progress import showing
from tests.views.scenes import Scene

logging.basicConfig(format="%(message)s")
scene = Scene("/sweep")
with showing(scene.folder, scene.state) as scene.show:
    scene.launch(max_t=10)
    scene.end(scene.start(params={{"tag": "[/red]:smile:"}}), 0.5)
    scene.report(scene.start(params={{"tag": "[bold]é"}}), 3, 0.75)
{textwrap.indent(textwrap.dedent(body), "    ")}
assert (sys.stdout, sys.stderr) == (sys.__stdout__, sys.__stderr__)
assert logging.root.handlers[0].stream is sys.stderr
"""


FINISH = 'scene.end(1, 0.25); scene.note("finished", outcome="done")'
PLAIN = """\
hetero: 4 trials, sampler grid, scheduler fifo, in /sweep.
  A  2 slots of 1 core
  B  1 slot of 1 core
trial 0    completed  loss=0.5  0.0s on A  tag=[/red]:smile:"""


def test_a_frame_has_the_bar_the_groups_the_trials_the_moves_and_the_best(scene):
    scene.launch(max_t=10)
    first, second = scene.start(params={"lr": 0.1}, group="B"), scene.start(params={"lr": 0.2})
    scene.now += 10
    scene.report(first, 10)
    scene.end(first, 0.5)
    scene.report(second, 5, 0.75)
    scene.note("measured", speeds=[{"group": "A", "seconds_per_step": 2}, {"restart_seconds": 1}])
    scene.note("moving", trial=second, group="B", reason="B is free")
    assert scene.frame() == [
        "#########---------------  1/4 trials  about 17s left, 10s so far",
        "1 running, 2 waiting, 1 completed",
        "  A  ####----  1/2 slots, 2s a step",
        "  B  --------  0/1 slots, 1 ended",
        "  trial 1  A -> B  step 5/10  loss=0.75  lr=0.2",
        "trial 1    moves from A to B: B is free",
        "Best so far: trial 0, loss=0.5  lr=0.1",
    ]
    scene.note("stopped", trial=second, why="moved", error=None)
    scene.start(second, "B", step=5)
    assert scene.frame()[2:5] == [
        "  A  --------  0/2 slots, 2s a step",
        "  B  ########  1/1 slots, 1 ended",
        "  trial 1  B  step 5/10  loss=0.75  lr=0.2",
    ]


def test_a_node_that_joins_adds_its_slots(scene):
    scene.launch(slots={"A": 2})
    scene.start(workers=2)
    scene.cluster({"A": 4})
    assert "2/4 slots" in scene.frame()[2]


def test_the_time_left_is_unknown_until_there_is_a_pace(scene):
    scene.launch()
    scene.report(scene.start(), 1)
    assert "time left unknown" in scene.frame()[0]


def test_the_slowest_of_the_last_trials_decides_the_time_left(scene):
    scene.launch(n_trials=2)
    fast, slow = scene.start(), scene.start()
    scene.now += 60
    scene.report(fast, 9, total=10)
    scene.report(slow, 1, total=10)
    assert "about 9m 00s left" in scene.frame()[0]


def test_under_pruning_a_trial_is_expected_to_get_as_far_as_those_before_it(scene):
    scene.launch(n_trials=4, max_t=100)
    for steps in (1, 10, 30):
        scene.report(trial := scene.start(), steps)
        scene.end(trial, 1.0, status="pruned")
    trial = scene.start()
    scene.now += 5
    scene.report(trial, 5)
    assert "about 15s left" in scene.frame()[0]


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_pruned_trial_that_goes_on_counts_once(scene, is_resumed):
    scene.launch(max_t=10)
    trial = scene.start()
    scene.now += 5
    scene.report(trial, 5)
    scene.end(trial, 1.0, status="pruned")
    if is_resumed:
        scene.launch(max_t=10)
    scene.note("reopened", trial=trial, code=0)
    scene.start(trial, step=5)
    scene.now += 2
    scene.report(trial, 7)
    assert "about 33s left" in scene.frame()[0]
    scene.end(trial, 1.0)
    ended = "1 ended in launch 2" if is_resumed else "1 ended"
    assert scene.frame()[2].endswith(f"0/2 slots, {ended}")


def test_trials_that_never_report_are_judged_by_those_that_ended(scene):
    scene.launch(n_trials=4, slots={"A": 1})
    trial = scene.start()
    scene.now += 100
    scene.end(trial, 1.0)
    scene.start()
    scene.now += 50
    assert "about 4m 10s left" in scene.frame()[0]


def test_work_from_before_a_resume_does_not_count_as_pace(scene):
    scene.launch(n_trials=4, max_t=10)
    scene.end(scene.start(), 1.0)
    scene.report(trial := scene.start(), 5)
    scene.now += 9999
    scene.launch(n_trials=4, max_t=10)
    assert scene.frame()[1] == "3 waiting, 1 completed"
    scene.start(trial, step=5)
    scene.now += 5
    scene.report(trial, 10)
    scene.end(trial, 1.0)
    assert "2/4 trials  about 20s left, 5s so far" in scene.frame()[0]


def test_the_best_follows_the_direction_and_prefers_a_trial_that_has_ended(scene):
    scene.launch(directions=["maximize"])
    for loss in (float("nan"), 2.0, 1.0):
        scene.report(scene.start(), 1, loss)
    assert scene.frame()[-1] == "Best so far: trial 1, still running, loss=2"
    scene.end(2, 1.0)
    assert scene.frame()[-1] == "Best so far: trial 2, loss=1"


def test_several_objectives_show_their_front(scene):
    scene.launch(metrics=["loss", "size"], directions=["minimize"] * 2)
    for values in ((1, 3), (2, 2), (3, 3)):
        scene.end(scene.start(), *values)
    assert scene.frame()[-1] == "Pareto front so far, 2 trials: 0, 1"


def test_a_thousand_running_trials_fit_any_height(scene):
    scene.launch(2000, {f"g{number}": 50 for number in range(20)}, declared=True)
    for number in range(1000):
        scene.report(scene.start(group=f"g{number % 20}"), 1)
    for number in (997, 998, 999):
        scene.note("moving", trial=number, group="g0")
    for height in range(1, 50):
        frame = scene.frame(height=height)
        assert len(frame) <= height and "0/2000 trials" in frame[0]
    text = "\n".join(scene.frame(height=20))
    for part in ("trial 999  g19 -> g0", "more groups", "more running trials", "Best", "declared"):
        assert part in text


def test_a_pipe_gets_plain_lines_and_neither_rich_nor_ray_is_imported():
    script = driver("assert not {'rich', 'ray'} & set(sys.modules)")
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (PLAIN + "\n", "")


def test_a_dumb_terminal_gets_plain_lines():
    with Terminal(driver(""), TERM="dumb") as terminal:
        assert terminal.wait() == 0
        assert terminal.raw.decode().splitlines() == PLAIN.splitlines()


def test_lines_scroll_above_the_frame_and_only_they_remain():
    body = f"""
    sys.stdin.read()
    print("[printed]"); logging.warning("logged")
    {FINISH}
    """
    with Terminal(driver(body)) as terminal:
        screen = terminal.wait_for("step 3/10", "Best so far: trial 0, loss=0.5  tag=[/red]:smile:")
        assert screen.startswith(PLAIN + "\n━")
        assert "  trial 1  A  step 3/10  loss=0.75  tag=[bold]é\n" in screen
        assert terminal.cursor_is_visible
        terminal.type("\x04")
        assert terminal.wait() == 0
        assert terminal.screen.splitlines() == [
            *PLAIN.splitlines(),
            "[printed]",
            "logged",
            "trial 1    completed  loss=0.25  3 steps  0.0s on A  tag=[bold]é",
            "",
            "2 trials: 2 completed.",
            "Best: trial 1, loss=0.25 (lowest wins)",
            "  python train.py 'tag=[bold]é'",
            "Results: /sweep/results.csv",
        ]


def test_ctrl_c_leaves_a_clean_terminal():
    with Terminal(driver("import time\nwhile True: time.sleep(0.01)")) as terminal:
        terminal.wait_for("step 3/10", "Best so far")
        terminal.type("\x03")
        assert terminal.wait() != 0
        assert terminal.screen.startswith(PLAIN + "\nTraceback") and terminal.cursor_is_visible
        assert terminal.screen.endswith("KeyboardInterrupt")


def test_an_exception_loses_no_line():
    with Terminal(driver("raise ValueError('broken')")) as terminal:
        assert terminal.wait() == 1
        assert terminal.screen.startswith(PLAIN + "\nTraceback") and terminal.cursor_is_visible


def test_a_small_ascii_terminal_holds_a_thousand_trials_and_keeps_no_trace_of_them():
    body = """
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    for _ in range(999):
        scene.report(scene.start(params={"long": "é" * 200}), 1)
    import time
    while True: time.sleep(0.01)
    """
    with Terminal(driver(body), rows=8, columns=36, PYTHONIOENCODING="ascii") as terminal:
        terminal.wait_for("1000 running", "more running trials", "Best so far")
        terminal.process.send_signal(signal.SIGUSR1)
        assert terminal.wait() == 0
        assert "".join(terminal.screen.split()) == "".join(PLAIN.split())


def test_a_background_job_draws_no_frame_over_the_prompt():
    background = """
import os, sys, time
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
os.setpgid(0, 0)"""
    body = "scene.note('node_joined')\nwhile os.get_terminal_size().lines > 1: time.sleep(0.01)"
    with Terminal(background + driver(body)) as terminal:
        terminal.wait_for("A node has joined.")
        terminal.resize(1, 100)
        assert terminal.wait() == 0 and b"so far" not in terminal.raw


def test_errors_that_go_to_a_file_stay_there(tmp_path):
    script = driver("logging.warning('logged')")
    with (tmp_path / "log").open("w") as log, Terminal(script, stderr=log) as terminal:
        assert (terminal.wait(), terminal.screen) == (0, PLAIN)
    assert (tmp_path / "log").read_text() == "logged\n"


def test_a_lost_terminal_does_not_stop_the_sweep():
    body = f"""
    import os, threading, time
    while threading.active_count() > 1: time.sleep(0.01)
    {FINISH}
    os._exit(7)
    """
    script = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)" + driver(body)
    with Terminal(script) as terminal:
        terminal.wait_for("Best so far")
        terminal.hang_up()
        assert terminal.process.wait() == 7
