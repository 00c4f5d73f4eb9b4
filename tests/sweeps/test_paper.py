import json
import secrets
import statistics
import subprocess

import pytest

import hetero

NOISY = """
import random

def task(cfg):
    note("ran", seed=cfg.seed)
    noise = random.Random(cfg.seed).random() / 10
    for step in range(1, 4):
        hetero.report({"val/loss": cfg.model.size + noise, "pid": step + NUDGE, "clock": time.time()})

NUDGE = float(os.environ.get("NUDGE", 0))
"""
SECRET = secrets.token_hex(8)
CONFIG = {"model": {"size": 0}, "seed": "${hetero:seed}"}


@pytest.fixture(scope="module")
def study(new_desktop):
    project = new_desktop()
    trackers = {"tensorboard": {}, "mlflow": {"tracking_uri": f"file:{project.path}/mlruns"}}
    keys = {
        "metric": "val/loss",
        "scheduler": "asha",
        "repeats": 3,
        "repeat_top": 2,
        "seed": 10,
        "n_jobs": 1,
    }
    project.app(NOISY, CONFIG, trackers=trackers, **keys)
    project.env.update(MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_DISABLE_TELEMETRY="true")
    project.env["LAB_TOKEN"] = SECRET
    for command in ("init -q", "add app.py", "-c user.name=x -c user.email=x@x commit -qm x"):
        subprocess.run(["git", *command.split()], cwd=project.path, check=True)
    project.write("app.py", "# an edit\n" + (project.path / "app.py").read_text())
    return project, project.run("model.size=2,1,3,4").expect(0)


def test_the_best_points_of_a_search_are_repeated_on_fresh_seeds_and_never_pruned(study):
    project, done = study
    assert done.column("status")[2:] == ["pruned"] * 2 + ["completed"] * 6
    assert done.column("repeat_of") == [""] * 4 + ["1"] * 3 + ["0"] * 3
    assert [note["seed"] for note in project.by_trial("ran")] == [10] * 4 + [11, 12, 13] * 2
    values = list(map(float, done.column("value")[4:7]))
    assert done.best["best_value"] == pytest.approx(statistics.fmean(values))
    assert (done.best["best_trial"], done.best["best_count"]) == (1, 3)


def test_the_report_the_table_the_status_and_the_frames_read_a_real_sweep(study):
    project, done = study
    assert "model.size=1" in (done.folder / "report.html").read_text()
    table = project.hetero("table", done.folder, "--rows", "model.size").expect(0).stdout
    assert table.count("±") >= 2
    assert "Best: trial 1" in project.hetero("status", done.folder).expect(0).stdout
    sweep = hetero.load(done.folder)
    assert (len(sweep.results), len(sweep.history), sweep.best["trial"]) == (10, 26, 1)


def test_the_manifest_has_code_packages_and_hardware_and_no_secret(study):
    manifest = json.loads((study[1].folder / "manifest.json").read_text())
    assert manifest["git"]["dirty"] and len(manifest["git"]["commit"]) == 40
    assert "+# an edit" in (study[1].folder / manifest["git"]["patch"]).read_text()
    assert manifest["packages"]["ray"] and manifest["hardware"][0]["cores"]
    files = [path for path in study[1].folder.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


def test_tensorboard_and_mlflow_see_the_users_own_names(study):
    from tensorboardX.proto.event_pb2 import Event

    project, done = study
    [file] = (done.folder / "4").glob("events.out.tfevents.*")
    data, scalars = file.read_bytes(), []
    assert b"model.size" in data
    while data:
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        scalars += [(value.tag, event.step) for value in event.summary.value]
    assert [step for tag, step in scalars if tag == "ray/tune/val/loss"] == [1, 2, 3]
    read = f"""
import json, mlflow
client = mlflow.MlflowClient("file:{project.path}/mlruns")
runs = client.search_runs([client.get_experiment_by_name("hetero").experiment_id])
print(json.dumps({{r.info.run_name: [r.info.status, r.data.params, r.data.metrics] for r in runs}}))
"""
    runs = json.loads(project.command(project.python, "-c", read).expect(0).stdout.splitlines()[-1])
    status, params, metrics = runs["trial 4"]
    assert (len(runs), status, params) == (10, "FINISHED", {"model.size": "1", "seed": "11"})
    assert (metrics["val/loss"], metrics["pid"]) == (float(done.column("value")[4]), 3)


def test_a_rerun_that_differs_is_named_with_what_else_differs_and_exits_1(study):
    project, done = study
    assert "no trial '77'" in project.hetero("reproduce", done.folder, "77").refusal()
    project.write("app.py", "raise SystemExit('today it is broken')")
    project.env["NUDGE"] = "0.5"
    again = project.hetero("reproduce", done.folder, "2", "--ignore", "clock").expect(1)
    assert "pid differs at step 1: was 1.0, is 1.5" in again.stdout
    assert "val/loss" not in again.stdout and "clock" not in again.stdout
    assert "app.py has changed since" in again.stdout
    assert "rerun of one trial" in project.hetero("resume", f"{done.folder}-trial2").refusal()
