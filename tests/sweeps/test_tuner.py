"""`engine=tuner`: the same sweep through a stock `tune.Tuner`."""

import signal

import pytest

import hetero

pytestmark = [pytest.mark.ray, pytest.mark.slow]

TUNER = "hydra.sweeper.engine=tuner"
B = {"accelerator_type": "B", "gpu": 1}
CURVE = """
def task(cfg):
    context = hetero.get_context()
    note("ran", cards=os.environ["CUDA_VISIBLE_DEVICES"], ranks=context.world_size)
    if cfg.x == 4:
        raise ValueError("x is 4")
    for step in range(context.step + 1, 10):
        wait_until(lambda: step < 3 or not (HERE / "hold").exists())
        loss = float("nan") if cfg.x == 7 else cfg.x + 1 / step
        hetero.report({"loss": loss, "pid": step}, save=lambda folder: None)
"""


def test_it_writes_the_record_that_the_queue_writes(new_project):
    keys = {"metric": "loss", "scheduler": {"name": "asha", "max_t": 9}, "n_jobs": 1}
    records = []
    for engine in ("queue", "tuner"):
        project = new_project().app(CURVE, cluster={"groups": {"B": B}}, **keys)
        done = project.run("x=2,5,4,7,1", f"hydra.sweeper.engine={engine}").expect(1)
        history = hetero.load(done.folder).history[["trial", "step", "loss", "pid"]]
        rows = [{**row, "seconds": None} for row in done.rows]
        records.append((rows, done.best, history.to_csv()))
    assert records[0] == records[1]
    assert done.column("status") == ["completed", "pruned", "failed", "diverged", "completed"]
    assert (done.folder / "tune/tuner.pkl").exists() and "engine tuner" in done.stdout


def test_each_trial_gets_the_bundles_of_its_own_scaling_config(project):
    project.app(CURVE, cluster={"groups": {"B": B}}, resources={"workers": "${x}"}, metric="loss")
    assert project.run("x=1,2", TUNER).expect(0).column("workers") == ["1", "2"]
    ran = [(note["ranks"], len(note["cards"].split(","))) for note in project.by_trial("ran")]
    assert ran == [(1, 1), (2, 2), (2, 2)]


def test_an_interrupted_sweep_is_carried_on_by_the_queue(project):
    project.app(CURVE, metric="loss", repeats=2).write("hold", "")
    sweep = project.start("x=1,2", TUNER)
    sweep.until(lambda: list(project.sweep.glob("0/checkpoints/trial0-step000002")))
    sweep.process.send_signal(signal.SIGINT)
    assert "hydra.sweeper.engine=queue" in sweep.wait().expect(130).stdout
    assert "can't resume" in project.hetero("resume", project.sweep).refusal()
    (project.path / "hold").unlink()
    done = project.hetero("resume", project.sweep, "hydra.sweeper.engine=queue").expect(0)
    assert done.column("status") == ["completed"] * 4
    assert [event["step"] for event in done.events("started", trial=0)] == [0, 2]
    assert [(e["why"], e["step"]) for e in done.events("stopped", trial=0)] == [("interrupted", 2)]
