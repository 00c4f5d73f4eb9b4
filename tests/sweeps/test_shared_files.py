"""Whole sweeps whose trials use the same paths."""

import pytest

# Trial 0 saves, trial 1 overwrites that, and then both load. Run alone, neither waits.
COLLIDING = """
def task(cfg):
    waits = not (HERE / "alone").exists()
    if waits and cfg.x == 2:
        wait_until(lambda: notes("saved"))
    save(cfg.x / 2)
    save(cfg.x)
    note("saved")
    if waits:
        wait_until(lambda: len(notes("saved")) >= 2)
    return load()
"""
TEXT = """
def save(x):
    Path("best.txt").write_text(str(x))
def load():
    return float(Path("best.txt").read_text())
"""


def values_of(done):
    return [float(event["values"][0]) for event in sorted_ends(done)]


def sorted_ends(done):
    return sorted(done.events("ended"), key=lambda event: event["trial"])


@pytest.mark.parametrize("seccomp", ["1", "0"])
def test_a_trial_that_would_load_anothers_file_stops_the_sweep_and_begins_again(project, seccomp):
    project.app(TEXT + COLLIDING, slots=2).env["HETERO_SECCOMP"] = seccomp
    done = project.run("x=1,2").expect(2)
    said = " ".join((done.stdout + done.stderr).split())
    assert f"Trial 0 wrote {project.path / 'best.txt'} and reads it back" in said
    assert "${hetero:folder}" in said and "hydra.sweeper.n_jobs=1" in said
    assert not done.events("ended", trial=0)
    project.write("alone", "")
    assert values_of(project.run("x=1,2", "hydra.sweeper.n_jobs=1").expect(0)) == [1, 2]


@pytest.mark.ray
def test_a_child_process_is_seen_on_ray(project):
    shell = """
import subprocess
def save(x):
    subprocess.run(f"mkdir -p a/b; echo {x} > a/b/new; mv a/b/new a/b/best", shell=True)
def load():
    return float(subprocess.check_output(["cat", "a/b/best"]))
"""
    done = project.app(shell + COLLIDING, slots=2).run("x=1,2").expect(2)
    assert str(project.path / "a/b/best") in done.stdout + done.stderr
    assert not done.events("ended", trial=0)


def test_the_launcher_stops_too(project):
    project.app(TEXT + COLLIDING)
    project.write("conf/config.yaml", "x: 0")
    slots = [key.replace("sweeper", "launcher") for key in project.on_slots(2, "preload=[]")]
    done = project.run("x=1,2", "hydra/launcher=hetero", *slots).expect(2)
    assert str(project.path / "best.txt") in done.stdout + done.stderr


def test_trials_share_data_caches_logs_databases_and_locks_in_silence(project):
    project.write("data.txt", "10")
    body = """
    import sqlite3
    from filelock import FileLock, SoftFileLock

    def task(cfg):
        meet(2, "began")
        data = float(Path("data.txt").read_text())
        Path("cache.txt").write_text("100")
        Path("predictions.txt").write_text(str(cfg.x))
        with open("log.txt", "a") as log:
            print(cfg.x, file=log)
        with sqlite3.connect("runs.db", timeout=60) as database:
            database.execute("create table if not exists runs (x)")
            database.execute("insert into runs values (?)", [cfg.x])
        for turn, lock in enumerate([FileLock("a"), SoftFileLock("b")]):
            with lock:
                table = Path("table.json")
                rows = json.loads(table.read_text()) if table.exists() else []
                table.write_text(json.dumps([*rows, cfg.x]))
            meet(2, f"turn{turn}")
        assert len(json.loads(table.read_text())) == 4
        assert len(Path("log.txt").read_text().split()) == 2
        return cfg.x + data + float(Path("cache.txt").read_text())
    """
    done = project.app(body, slots=2).run("x=1,2").expect(0)
    assert values_of(done) == [111, 112]
    assert len(done.events("started")) == 2
    assert not done.events("warned")


def test_a_trial_that_loses_the_race_to_fill_a_cache_begins_again_in_silence(project):
    body = """
    def task(cfg):
        cache = Path("cache.json")
        if not cache.exists():
            meet(2, "missed")
            wait_until(lambda: len(notes("filled")) == cfg.x - 1)
            cache.write_text(json.dumps({"data": 10, "made_by": os.getpid()}))
            meet(2, "filled")
        return cfg.x + json.loads(cache.read_text())["data"]
    """
    done = project.app(body, slots=2).run("x=1,2").expect(0)
    assert values_of(done) == [11, 12]
    assert not done.events("warned")
