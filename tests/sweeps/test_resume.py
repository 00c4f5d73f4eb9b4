import hashlib
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.harness import alive, wait_until

# A trial stalls in the step that the file `stall` names, until the sweep is told to stop.
COUNTING = """
import subprocess

def task(cfg):
    context = hetero.get_context()
    total = int((context.checkpoint / "total").read_text()) if context.checkpoint else 0
    for step in range(context.step + 1, 10):
        if (HERE / "stall").exists() and (HERE / "stall").read_text() == f"{context.trial} {step}":
            note("stalled", child=subprocess.Popen(["sleep", "300"], start_new_session=True).pid)
            wait_until(lambda: '"halting"' in (context.folder.parent / "journal.jsonl").read_text()[-500:])
            time.sleep(0.3)
        total += 1
        note("steps", step=step, code="launch")
        hetero.report({"loss": cfg.x + 1 / total},
                      save=lambda folder: (folder / "total").write_text(str(total)))
"""
ASHA = {"name": "asha", "max_t": 9}
POINTS = "x=3,5,2,4,1,2.5"
STEPS = ["9", "1", "9", "1", "9", "1"]


def stalled(project, at, *arguments):
    project.write("stall", at)
    before = len(project.notes("stalled"))
    sweep = project.start(*arguments)
    sweep.until(lambda: len(project.notes("stalled")) > before)
    (project.path / "stall").unlink()
    return sweep


def assert_gone(project):
    note = project.notes("stalled")[-1]
    wait_until(lambda: not alive(note["pid"]) and not alive(note["child"]), seconds=10)


def fingerprint(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [(p.name, p.stat().st_mtime_ns, hashlib.md5(p.read_bytes()).digest()) for p in files]


def assert_as_if_uninterrupted(project, done):
    assert done.column("steps") == STEPS
    assert done.best["best_value"] == pytest.approx(1 + 1 / 9)
    steps = [(note["trial"], note["step"]) for note in project.notes("steps")]
    assert len(steps) == len(set(steps)) == sum(map(int, STEPS))
    assert {note["code"] for note in project.notes("steps")} == {"launch"}


@pytest.mark.ray
def test_a_sweep_carries_on_after_ctrl_c_kill_9_an_edit_and_a_move(project):
    project.app(COUNTING, metric="loss", scheduler=ASHA, keep_checkpoints=6)
    sweep = stalled(project, "2 4", POINTS)
    assert "Another sweep is running" in project.run(POINTS).refusal()
    sweep.process.send_signal(signal.SIGINT)
    done = sweep.wait().expect(130)
    assert f"hetero resume {project.sweep}" in done.stdout and "HydraTask" not in done.stdout
    assert done.column("status")[:3] == ["completed", "pruned", "interrupted"]
    assert_gone(project)
    first = fingerprint(project.sweep / "0")

    message = project.run("x=3,5", "hydra.sweeper.direction=max").refusal()
    assert "override x: was 3,5,2,4,1,2.5, is 3,5" in message and "direction" in message

    sweep = stalled(project, "4 6", POINTS, "hydra.sweeper.checkpoint_every=0")
    sweep.process.kill()
    assert_gone(project)

    project.write("app.py", "raise SystemExit('edited')")
    shutil.rmtree(project.path / "conf")
    project.sweep = project.sweep.rename(project.path / "moved é")
    elsewhere = "hydra.sweeper.cluster.groups.cpu.cpu=2"
    done = project.hetero("resume", project.sweep, f"+{elsewhere}").expect(0)
    assert "trials use the code of the launch" in done.stdout
    assert [(e["step"], e["cpu"]) for e in done.events("started", trial=4)] == [(0, 1), (5, 2)]
    assert_as_if_uninterrupted(project, done)
    assert fingerprint(project.sweep / "0") == first

    journal = (project.sweep / "journal.jsonl").read_bytes()
    assert "nothing to run" in project.hetero("resume", project.sweep).expect(0).stdout
    assert (project.sweep / "journal.jsonl").read_bytes() == journal


@pytest.mark.slow
def test_sigterm_to_every_process_at_once_saves_the_step_that_was_running(alone):
    alone.app(COUNTING, metric="loss", scheduler=ASHA, n_jobs=1, keep_checkpoints=0)
    sweep = stalled(alone, "2 4", POINTS)
    driver = psutil.Process(sweep.process.pid)
    everything = [*driver.children(recursive=True), driver]
    for process in everything:
        process.terminate()
    assert "hetero resume" in sweep.wait().expect(143).stdout
    assert not [process for process in everything if alive(process.pid)]

    sweep = stalled(alone, "4 1", POINTS)
    everything = psutil.Process(sweep.process.pid).children(recursive=True)
    sweep.process.kill()
    wait_until(lambda: not any(alive(process.pid) for process in everything), seconds=10)
    assert_as_if_uninterrupted(alone, alone.run(POINTS).expect(0))


def test_a_trial_that_returned_just_before_the_driver_died_does_not_run_again(project):
    project.app(
        """
import atexit

def task(cfg):
    note("ran")
    if cfg.x == 2: atexit.register(lambda: (note("uploading"), time.sleep(300)))
    return cfg.x
"""
    )
    sweep = project.start("x=2,1")
    sweep.until(lambda: project.notes("uploading"))
    sweep.process.kill()
    assert project.run("x=2,1").expect(0).column("value") == ["2.0", "1.0"]
    assert len(project.notes("ran")) == 2


@pytest.mark.slow
def test_a_spent_time_budget_exits_0_and_more_trials_are_new_points(project):
    project.app(COUNTING, metric="loss", n_trials=3, time_budget="8s")
    done = stalled(project, "1 2", "x=range(6)").wait().expect(0)
    assert "time budget is spent" in done.stdout
    before = done.column("x")
    config = project.path / "conf/config.yaml"
    config.write_text(config.read_text().replace("n_trials: 3", "n_trials: 6").replace("8s", "1h"))
    done = project.run("x=range(6)").expect(0)
    assert done.column("x")[:3] == before and sorted(done.column("x")) == list("012345")
    assert len(project.notes("steps")) == 6 * 9


@pytest.mark.slow
def test_a_lost_nodes_trial_goes_on_elsewhere_from_its_checkpoint_without_a_retry(alone):
    groups = {"A": {"accelerator_type": "A", "gpu": 1}, "B": {"accelerator_type": "B", "gpu": 1}}
    machines = [{"cpu": 1, "gpus": ["B"]}, {"cpu": 1, "gpus": ["A"]}]
    alone.app(COUNTING, metric="loss", cluster={"emulate": machines, "groups": groups})
    sweep = stalled(alone, "0 5", "x=1")
    under = psutil.Process(sweep.process.pid).children(recursive=True)
    raylets = [process for process in under if process.name() == "raylet"]
    next(raylet for raylet in raylets if "machine1" in " ".join(raylet.cmdline())).kill()
    done = sweep.wait().expect(0)
    assert [(e["group"], e["step"]) for e in done.events("started")] == [("A", 0), ("B", 4)]
    assert [event["why"] for event in done.events("stopped")] == ["lost"]
    assert done.best["best_value"] == pytest.approx(1 + 1 / 9)
    assert_gone(alone)


@pytest.fixture
def small_disk(project):
    folder = project.path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk can't be mounted here")
    yield folder
    project.close()
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("filled_by", ["a checkpoint", "something else"])
@pytest.mark.slow
def test_a_full_disk_stops_the_sweep_and_leaves_it_resumable(project, small_disk, filled_by):
    project.sweep = small_disk / "sweep"
    project.app(
        f"""
import shutil

def task(cfg):
    fill = cfg.x == 1 and not notes("filled")
    if fill: note("filled")
    if fill: (HERE / "disk/filler").write_bytes(bytes(shutil.disk_usage(HERE / "disk").free - 700_000))
    if fill and {filled_by == "something else"}:
        os.system(f"cat /dev/zero > {{HERE}}/disk/filler")
        hetero.report({{"padding": "x" * 10000}})
    hetero.report({{"loss": cfg.x}}, save=lambda f: (f / "state").write_bytes(bytes(9**8 if fill else 1)))
""",
        metric="loss",
    )
    done = project.run("x=0,1,2").expect(1)
    assert "is full" in done.stdout + done.stderr and "Traceback" not in done.stderr
    (small_disk / "filler").unlink(missing_ok=True)
    assert not list(project.sweep.glob("1/checkpoints/*"))
    assert project.hetero("resume", project.sweep).expect(0).column("status") == ["completed"] * 3


@pytest.mark.slow
def test_a_checkpoint_that_stops_the_sweep_again_after_a_resume_fails_its_trial(
    project, small_disk
):
    project.sweep = small_disk / "sweep"
    (small_disk / "filler").write_bytes(bytes((8 << 20) - 800_000))
    save = "lambda folder: (folder / 'state').write_bytes(bytes(9**8 if cfg.x == 1 else 1))"
    project.app(f"def task(cfg): hetero.report({{'loss': cfg.x}}, save={save})", metric="loss")
    assert "is full" in project.run("x=0,1,2").expect(1).stdout
    done = project.hetero("resume", project.sweep).expect(1)
    assert done.column("status") == ["completed", "failed", "completed"]
