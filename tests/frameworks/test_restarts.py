"""Each framework's example in real sweeps: unbroken, restarted, and on another number of workers."""

import shutil
import signal

import pytest

from tests.harness import ROOT

pytestmark = pytest.mark.slow

# In its first attempt, a trial with +crash=N fails after step N, and one with +stall=N waits there.
FAULTS = """
import time, hetero
from hydra.core.hydra_config import HydraConfig
report, steps = hetero.report, []

def faulty(*given, **named):
    report(*given, **named)
    steps.append(None)
    overrides, context = HydraConfig.get().overrides.task, hetero.get_context()
    assert context.attempt or f"+crash={len(steps)}" not in overrides
    while not (context.attempt or context.trial) and f"+stall={len(steps)}" in overrides:
        (context.folder / "stalled").touch()
        time.sleep(0.1)

hetero.report = faulty
"""


def example(project, name, script="app.py", warm=True):
    shutil.copytree(ROOT / "examples" / name, project.path, dirs_exist_ok=True)
    project.write("app.py", FAULTS + (project.path / script).read_text())
    if warm:
        project.warm()


def curve(done, metric, trial=0):
    return [event["metrics"][metric] for event in done.events("reported", trial=trial)]


def assert_restart_changes_nothing(project, metric, weights, *overrides):
    """On two workers. Gives the sweep, whose trial 0 was unbroken."""
    sweeper = project.on_slots(2, "resources.workers=2", "retries=1", "checkpoint_every=0")
    done = project.run("+crash=0,2", *overrides, *sweeper).expect(0)
    assert [event["step"] for event in done.events("started")] == [0, 0, 2]
    assert curve(done, metric, 1) == curve(done, metric, 0)
    last = [max(done.folder.glob(f"{n}/checkpoints/*")) / weights for n in (0, 1)]
    assert not done.events("warned")
    return done, last


def interrupted(project, *overrides):
    """Trial 0, after its step 2 on one worker."""
    sweep = project.start("+stall=2", *overrides, *project.on_slots(1, "checkpoint_every=0"))
    sweep.until((project.sweep / "0/stalled").exists)
    for _ in range(2):
        sweep.process.send_signal(signal.SIGINT)
        sweep.until(lambda: "halting" in (project.sweep / "journal.jsonl").read_text())
    sweep.wait().expect(130)


def resume_on(project, workers):
    return project.hetero(
        "resume", project.sweep, *project.on_slots(workers, f"resources.workers={workers}")
    )


def test_transformers_ends_on_the_same_weights_after_a_restart(project):
    example(project, "transformers_trainer")
    best = ("args.save_strategy=epoch", "+args.load_best_model_at_end=true")
    done, last = assert_restart_changes_nothing(project, "eval_loss", "model.safetensors", *best)
    assert last[0].read_bytes() == last[1].read_bytes()
    assert curve(done, "global_step") == [4, 8, 12, 16, 20, 24]
    assert len(set(done.column("test_loss"))) == 1 and done.column("test_loss")[0]


def test_transformers_keeps_its_global_batch_on_two_workers_and_refuses_three(project):
    example(project, "transformers_trainer")
    no_dropout = ("model.hidden_dropout_prob=0", "model.attention_probs_dropout_prob=0")
    interrupted(project, *no_dropout, "+copy=1,2")
    assert "global batch of 16" in resume_on(project, 3).refusal()
    done = resume_on(project, 2).expect(0)
    assert [len(event["workers"]) for event in done.events("started")] == [1, 2, 2]
    for trial in (0, 1):
        assert curve(done, "global_step", trial) == [8, 16, 24, 32, 40, 48]
    assert curve(done, "eval_loss") == pytest.approx(curve(done, "eval_loss", 1), rel=1e-3)
    assert "New trials keep the global batch of 16" in done.stdout


def test_accelerate_ends_on_the_same_weights_after_a_restart(project):
    example(project, "accelerate_loop", warm=False)  # so that the ranks import it themselves
    _, last = assert_restart_changes_nothing(project, "val_loss", "model.safetensors")
    assert last[0].read_bytes() == last[1].read_bytes()
    assert last[0].with_name("random_states_1.pkl").exists()


def test_accelerate_goes_on_with_two_workers_as_one_trial(project):
    example(project, "accelerate_loop")
    interrupted(project, "dropout=0", "+copy=1,2")
    done = resume_on(project, 2).expect(0)
    assert [event["step"] for event in done.events("started")] == [0, 2, 0]
    assert curve(done, "val_loss") == pytest.approx(curve(done, "val_loss", 1), rel=1e-4)


def test_lightning_by_steps_ends_on_the_same_weights_after_a_restart_within_an_epoch(project):
    import torch

    example(project, "lightning_project", "train.py")
    steps = (
        "+trainer.max_steps=30",
        "+trainer.val_check_interval=5",
        "+trainer.check_val_every_n_epoch=null",
    )
    every = "+callbacks.report.every=validation"
    done, last = assert_restart_changes_nothing(
        project, "val_loss", "lightning.ckpt", every, *steps
    )
    one, other = (torch.load(path, weights_only=False)["state_dict"] for path in last)
    assert all(torch.equal(one[name], other[name]) for name in one)
    assert done.column("steps") == ["6", "6"] and len(done.events("closed")) == 2


def test_lightning_with_devices_that_are_not_the_workers_is_told_what_to_set(project):
    example(project, "lightning_project", "train.py")
    refusal = project.run("trainer.devices=2", *project.on_slots(1)).refusal()
    assert "trainer has devices=2 and num_nodes=1, but a trial has 1 worker" in refusal


def test_lightning_that_runs_the_command_again_starts_no_second_sweep(project):
    example(project, "lightning_project", "train.py")
    sweeper = project.on_slots(2, "resources.runner=process")
    done = project.run("workers=2", "trainer.devices=2", *sweeper).expect(1)
    assert "Set resources.runner=ranks" in done.column("error")[0]
