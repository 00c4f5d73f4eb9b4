"""A trial is one run in a tracker, over its attempts and the sweep's launches."""

import signal
from contextlib import closing

import pytest

from tests.rigs.tracking_server import TrackingServer

pytestmark = pytest.mark.slow

# The first lines are those of docs/guides/trackers.md.
TASK = """
def task(cfg):
    import mlflow, wandb
    context = hetero.get_context()
    mlflow.set_experiment("own")
    earlier = mlflow.search_runs(filter_string=f"run_name = '{context.run_id}'", output_format="list")
    with (
        mlflow.start_run(earlier[0].info.run_id if earlier else None, run_name=context.run_id),
        wandb.init(id=context.run_id, resume="allow", project="own", dir=HERE),
    ):
        context.checkpoint
        note("began", run_id=context.run_id, attempt=context.attempt)
        for step in range(context.step + 1, context.step + 3 if context.attempt else 10**6):
            mlflow.log_metric("loss", 1, step=step)
            wandb.log({"loss": 1}, step=step)
            hetero.report({"loss": 1}, save=lambda folder: None)
            note("stepped")
            time.sleep(0.2)
"""


def test_the_apps_trackers_and_heteros_each_keep_one_run_across_a_resume(desktop, monkeypatch):
    from mlflow import MlflowClient

    store = f"file:{desktop.path}/mlruns"
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    desktop.env.update(MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_TRACKING_URI=store)
    desktop.env.update(
        {f"WANDB_{kind}_DIR": str(desktop.path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    )
    trackers = {"mlflow": {}, "wandb": {"project": "sweep"}}
    sweep = desktop.app(TASK, metric="loss", trackers=trackers).start()
    sweep.until(lambda: desktop.notes("stepped"))
    sweep.process.send_signal(signal.SIGINT)
    sweep.wait().expect(130)
    client = MlflowClient(store)
    [cut] = client.search_runs([client.get_experiment_by_name("hetero").experiment_id])
    assert (cut.info.status, cut.data.tags["hetero_cut_short"]) == ("KILLED", "interrupted")
    done = desktop.hetero("resume", desktop.sweep).expect(0)

    first, second = desktop.notes("began")
    assert (first["attempt"], second["attempt"], first["run_id"]) == (0, 1, second["run_id"])
    assert not done.events("warned")
    steps = [event["step"] for event in done.events("reported")]
    for name in ("own", "hetero"):
        [run] = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        assert [
            metric.step for metric in client.get_metric_history(run.info.run_id, "loss")
        ] == steps
        assert run.info.status == "FINISHED" and "hetero_cut_short" not in run.data.tags
    for folder in (desktop.path, desktop.sweep / "0"):
        one, other = (path.name for path in folder.glob("wandb/offline-run-*/*.wandb"))
        assert one == other and first["run_id"][:12] in one


REPORTS_LATE = """
if "RANK" not in os.environ:
    from hetero.launch.trackers import feed
    feed.PATIENCE_SECONDS = 600

def task(cfg):
    meet(1)
    wait_until((HERE / "down").exists)
    hetero.report({"loss": 1})
"""


def test_a_server_that_is_down_holds_no_cluster_and_ctrl_c_ends_the_wait_for_it(desktop):
    with closing(TrackingServer()) as server:
        trackers = {"mlflow": {"tracking_uri": server.url}}
        sweep = desktop.app(REPORTS_LATE, metric="loss", trackers=trackers).start()
        sweep.until(lambda: desktop.notes("met"))
        assert (desktop.sweep / ".hetero-probe").exists(), "as long as the backend is open"
        server.status = 503
        (desktop.path / "down").touch()
        sweep.until(lambda: "Waiting for the tracker" in sweep.stdout)
        assert not (desktop.sweep / ".hetero-probe").exists()
        sweep.process.send_signal(signal.SIGINT)
        done = sweep.wait(seconds=120).expect(130)
    assert "MLflowTracker lacks results" in done.stdout and "Traceback" not in done.stderr
    assert done.column("status") == ["completed"] and done.events("finished", outcome="done")
