import shlex

import pytest

from tests.harness import alive

WAYS = {
    "fine": ("completed", ""),
    "nothing": ("failed", "returned None"),
    "raises": ("failed", 'ValueError: =bad, "quoted"'),
    "exits": ("failed", "sys.exit(3)"),
    "segfaults": ("failed", "SIGSEGV"),
    "vanishes": ("failed", "exit status 7"),
    "terminated": ("failed", "SIGTERM"),
    "hangs": ("timed_out", "trial_timeout"),
    "text": ("failed", "'0.5', which is not a number"),
    "two": ("failed", "2 numbers"),
    "nan": ("diverged", ""),
    "minus_infinity": ("diverged", ""),
    "numpy": ("completed", ""),
    "zero": ("completed", ""),
    "huge_report": ("failed", "limits are"),
}


@pytest.fixture(scope="module")
def returned(new_project):
    project = new_project().app(
        """
import signal, subprocess

def task(cfg):
    if cfg.x == "fine": wait_until(lambda: '"remark"' in (HERE / "sweep/journal.jsonl").read_text())
    if cfg.x == "raises": raise ValueError('=bad, "quoted"\\nsecond line')
    if cfg.x == "exits": sys.exit(3)
    if cfg.x == "segfaults": signal.raise_signal(signal.SIGSEGV)
    if cfg.x == "vanishes": os._exit(7)
    if cfg.x == "terminated": signal.raise_signal(signal.SIGTERM)
    if cfg.x == "hangs":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note("hung", child=subprocess.Popen(["sleep", "300"]).pid)
        time.sleep(300)
    if cfg.x == "huge_report": hetero.report({"text": "x" * 2_000_000})
    if cfg.x == "numpy": return __import__("numpy").float32(0.5)
    return {"fine": 1, "text": "0.5", "two": (1, 2), "nan": float("nan"),
            "minus_infinity": -float("inf"), "zero": 0.0}.get(cfg.x)
""",
        {"x": 0, "label": ""},
        slots=2,
        trial_timeout="4s",
        max_failure_rate=0.7,
    )
    values = ",".join(f"'{way}'" for way in WAYS)
    return project, project.run(f"x={values}", r"label='é $HOME; \'q\''")


@pytest.mark.parametrize("way", WAYS)
def test_a_bad_trial_costs_itself_alone_with_its_status_and_reason(returned, way):
    done, (status, reason) = returned[1], WAYS[way]
    [row] = [row for row in done.rows if row["x"] == way]
    assert row["status"] == status
    assert reason in row["error"] and bool(reason) == bool(row["error"])
    assert reason in done.stdout.partition("15 trials:")[0]


def test_a_traceback_is_in_the_trials_folder_and_a_hung_trial_leaves_nothing(returned):
    project, done = returned
    assert 'in task\n    if cfg.x == "raises"' in (done.folder / "2/stdout.log").read_text()
    [hung] = project.notes("hung")
    assert not alive(hung["pid"]) and not alive(hung["child"])


def test_zero_wins_over_minus_infinity_and_failures_within_the_rate_exit_0(returned):
    assert returned[1].expect(0).best["best_params"] == {"x": "zero"}


def test_the_printed_command_survives_a_shell(returned):
    project, done = returned
    [line] = [line for line in done.stdout.splitlines() if line.startswith("  python")]
    shown = project.command("bash", "-c", f"{shlex.quote(project.python)} {line[9:]} --cfg job")
    assert "label: é $HOME; 'q'" in shown.expect(0).stdout


def test_odd_reports_neither_win_nor_change_how_others_are_pruned_nor_stall_them(project):
    project.app(
        """
def task(cfg):
    if cfg.x == "floods":
        for step in range(5000):
            print("noise" * 200)
            hetero.report({"other": step})
        return
    hetero.report({"warmup": True})
    for _ in range(3):
        hetero.report({"loss": {"nan": float("nan"), "low": -float("inf"), "none": None}.get(cfg.x, cfg.x)})
""",
        metric="loss",
        scheduler={"name": "asha", "reduction_factor": 2},
    )
    done = project.run("x='low','nan',2,1,3,floods,none").expect(1)
    statuses = ["diverged", "diverged", "completed", "completed", "pruned", "failed", "failed"]
    assert done.column("status") == statuses
    assert done.column("steps") == ["2", "2", "4", "4", "2", "5000", "4"]
    assert "never reported the metric 'loss' (it reported: other)" in done.rows[5]["error"]
    assert done.best["best_value"] == 1


@pytest.mark.slow
def test_five_failures_at_the_start_stop_the_sweep_and_are_retried_on_the_fixed_code(project):
    project.write("model.py", "def loss(x): raise ImportError('no such layer')")
    project.app("import model\ndef task(cfg): return model.loss(cfg.x)")
    done = project.run("x=range(8)").expect(1)
    assert done.column("status")[:5] == ["failed"] * 5 and not done.events("started", trial=5)
    assert "5 failed with: ImportError: no such layer" in done.stdout
    assert "hetero resume --retry-failed" in done.stdout

    project.write("model.py", "def loss(x): return x")
    done = project.hetero("resume", "--retry-failed", project.sweep).expect(0)
    assert done.column("status") == ["completed"] * 8
    again = done.events("launched")[-1]
    assert again["retrying"] == [0, 1, 2, 3, 4]
    assert again["changed_files"] == [str(project.path / "model.py")]


@pytest.mark.slow
def test_a_grid_that_returns_nothing_is_fine(project):
    done = project.app("def task(cfg): pass").run("x=1,2").expect(0)
    assert (done.column("status"), done.best["best_trial"]) == (["completed"] * 2, None)
