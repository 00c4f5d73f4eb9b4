"""A Lightning trial's objective, closing metrics and checkpoint are of the same weights."""

import dataclasses
import shutil
from unittest import mock

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch import callbacks as builtin

import hetero
from hetero.record.checkpoints import Checkpoints
from hetero.worker import context
from tests.integrations.lightning_app import Net, fit, trainer_with

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path, tmp_path_factory):
    monkeypatch.setattr(Checkpoints, "path", lambda _, step: tmp_path / str(step))
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    with mock.patch.dict("os.environ"):
        yield


class Passing(pl.LightningModule):
    """Its weight grows by 1 with each of an epoch's 4 batches, and passes the best ones."""

    def __init__(self, target=8.0):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return -self.weight

    def validation_step(self, batch):
        loss = (self.weight - self.hparams.target).abs()
        self.log_dict({"val_loss": loss, "other": (self.weight - 4).abs()})

    def test_step(self, batch):
        self.log("tested", self.weight)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)

    batch_size, data = 2, Net().data
    train_dataloader = Net.train_dataloader
    val_dataloader = Net.val_dataloader
    test_dataloader = Net.test_dataloader


def trained(*callbacks, monitor="val_loss", model=Passing, **options):
    chooser = builtin.ModelCheckpoint(monitor=monitor)
    return fit(chooser, *callbacks, model=model, **{"max_epochs": 4, **options})


def scored(trial):
    """The step that stands for the trial, as the sweep would find it."""
    if trial.delivers_best:
        return max(step for step, is_best in trial.marks.items() if is_best)
    return trial.step + len(trial)


def weight_in(checkpoint):
    return torch.load(checkpoint / "lightning.ckpt")["state_dict"]["weight"].item()


def loaded(trainer):
    return Passing.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)


WAYS = {
    "ckpt_path": lambda trainer: trainer.test(ckpt_path="best"),
    "no model": lambda trainer: trainer.test(),
    "loaded": lambda trainer: trainer.test(loaded(trainer)),
    "another trainer": lambda trainer: trainer_with().test(loaded(trainer)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("monitor", "step"), [("val_loss", 2), ("other", 1)])
def test_a_task_that_tests_its_best_is_scored_at_that_step(attempt, tmp_path, way, monitor, step):
    trial = attempt(metrics=("val_loss",))
    WAYS[way](trained(monitor=monitor))
    assert (scored(trial), len(trial), trial.remarks) == (step, 4, [])
    assert trial.closing == {"tested": 4 * step} == {"tested": weight_in(tmp_path / str(step))}


def test_a_restart_keeps_which_step_is_the_best(attempt):
    attempt(metrics=("val_loss",))
    trained()
    for step in range(1, 5):
        trial = attempt(step, metrics=("val_loss",))
        trained().test(ckpt_path="best")
        assert trial.marks == {later: later == 2 for later in range(step + 1, 5)}
        assert (trial.delivers_best, trial.closing) == (True, {"tested": 8})


def test_a_task_that_tests_what_an_early_stop_leaves_is_scored_at_its_last_step(attempt):
    trial = attempt(metrics=("val_loss",))
    trainer = trained(builtin.EarlyStopping("val_loss", patience=1))
    trainer.test(trainer.model)
    assert (scored(trial), trial[-1]["total"], trial.closing) == (3, 3, {"tested": 12})


def test_validate_chooses_the_step_unless_a_test_has(attempt):
    trial = attempt(metrics=("val_loss",))
    trained().validate(ckpt_path="best")
    assert (scored(trial), trial.closing) == (2, {})
    trial = attempt(metrics=("val_loss",))
    trainer = trained()
    trainer.test(trainer.model)
    trainer.validate(ckpt_path="best")
    assert (scored(trial), trial.closing) == (4, {"tested": 16})


def test_a_callback_that_puts_the_best_weights_back_delivers_them(attempt):
    trial = attempt(metrics=("val_loss",))
    put_back = builtin.LambdaCallback(on_train_end=lambda _, module: module.weight.data.fill_(8))
    trained(put_back, monitor=None)
    assert (trial.delivers_best, trial.marks) == (True, {})


@pytest.mark.parametrize("ckpt_path", [None, "best"])
def test_with_score_best_a_test_is_of_the_best_step(attempt, monkeypatch, tmp_path, ckpt_path):
    trial = attempt(metrics=("val_loss",), score="best")
    monkeypatch.setattr(context, "_find_best", lambda: tmp_path / "2")
    trainer = trained(monitor="other")
    trainer.test(trainer.model, ckpt_path=ckpt_path)
    assert trial.closing == {"tested": 8}
    assert trainer.model.weight == (4 if ckpt_path else 16), "the task keeps its own weights"


def test_with_score_best_a_best_between_two_updates_has_a_checkpoint(attempt, tmp_path):
    def run():
        options = {"val_check_interval": 1, "accumulate_grad_batches": 2, "max_epochs": 1}
        return fit(model=Passing, every="validation", **options).model.weight

    attempt(metrics=("val_loss",), score="best")
    assert (run(), weight_in(tmp_path / "1")) == (2, 0)
    attempt(1, metrics=("val_loss",), score="best")
    assert run() == 2


def test_with_score_last_a_test_is_of_the_last_step(attempt, tmp_path):
    trial = attempt(metrics=("val_loss",), score="last")
    trainer = trained()
    trainer.test(ckpt_path="best")
    assert (trial.closing, trial.delivers_best) == ({"tested": 16}, False)
    assert "score is last" in trial.remarks[0]
    shutil.rmtree(tmp_path / "4")
    with pytest.raises(hetero.Stopped):
        trainer.test(ckpt_path="best")
    assert "Raise keep_checkpoints" in trial.refusal


def test_weights_that_were_never_validated_stop_the_sweep_until_they_are(attempt):
    trial = attempt(metrics=("val_loss",))
    model = trained().model
    model.weight.data.fill_(9)
    with pytest.raises(hetero.Stopped):
        trainer_with().test(model)
    assert "Call trainer.validate" in trial.refusal and not trial.closing
    trainer_with().validate(model)
    trainer_with().test(model)
    assert (scored(trial), trial[-1]["val_loss"], trial.closing) == (5, 1, {"tested": 9})


def test_weights_of_any_earlier_validation_are_known_without_a_file(attempt):
    trial = attempt(metrics=("val_loss",))
    trainer = fit(model=Passing, max_epochs=4)
    trainer.model.weight.data.fill_(12)
    trainer.test(trainer.model)
    assert (scored(trial), trial[-1]["val_loss"], trial.closing) == (5, 4, {"tested": 12})


def test_a_released_sweep_tests_any_weights_as_it_did(attempt):
    trial = attempt(metrics=("val_loss",))
    trial.sweep = dataclasses.replace(trial.sweep, follows_task=False)
    trainer = trained()
    trainer.model.weight.data.fill_(9)
    trainer.test(trainer.model)
    assert (len(trial), trial.closing) == (4, {"tested": 9})


def test_the_scripts_own_steps_count_towards_the_total(attempt):
    trial = attempt(metrics=("val_loss",))
    hetero.report({"val_loss": 99})
    trained(max_epochs=2)
    assert [report["total"] for report in trial] == [None, 3, 3]


@pytest.mark.parametrize(("epochs", "max_t"), [(3, None), (9, 3)])
def test_the_last_epoch_does_not_repeat_the_score_of_older_weights(attempt, epochs, max_t):
    trial = attempt(metrics=("val_loss",))
    trial.sweep = dataclasses.replace(trial.sweep, max_t=max_t)
    trainer = trained(max_epochs=epochs, check_val_every_n_epoch=2)
    assert [report.get("val_loss") for report in trial[:3]] == [None, 0, 4]
    if not max_t:
        assert trainer.callback_metrics["val_loss"] == 0, "the script sees what it would see alone"


# The options, the callbacks, what is tested, and which weight that is.
NO_STEPS = {
    "a best within an epoch": (
        {"val_check_interval": 2, "model": lambda: Passing(6.0)},
        list,
        "best",
        6,
    ),
    "trained on": ({"every": "validation", "max_steps": 14}, list, None, 14),
    "averaged": ({}, lambda: [builtin.StochasticWeightAveraging(1.0, 3)], None, 10),
}


@pytest.mark.parametrize("name", NO_STEPS)
def test_tested_weights_that_no_step_had_get_one(attempt, tmp_path, name):
    options, callbacks, ckpt_path, weight = NO_STEPS[name]
    trial = attempt(metrics=("val_loss",))
    trainer = trained(*callbacks(), **options)
    steps = len(trial)
    trainer.test(trainer.model, ckpt_path=ckpt_path)
    assert scored(trial) == steps + 1 == trial[-1]["total"]
    assert trial[-1]["val_loss"] == abs(weight - trainer.model.hparams.target)
    assert trial.closing["tested"] == weight == weight_in(tmp_path / str(steps + 1))


def test_a_trial_trains_on_from_a_step_that_its_test_has_added(attempt):
    options = NO_STEPS["a best within an epoch"][0]
    attempt(metrics=("val_loss",))
    trained(**options).test(ckpt_path="best")
    again = attempt(5, metrics=("val_loss",))
    trained(**options).test(ckpt_path="best")
    assert (len(again), again.closing) == (0, {"tested": 6})
    continued = attempt(5, metrics=("val_loss",))
    trained(**options, max_epochs=5)
    assert [report["val_loss"] for report in continued] == [14]


def test_a_test_that_finds_no_room_for_its_step_is_of_the_last_step(attempt):
    trial = attempt(metrics=("val_loss",))
    trial.sweep = dataclasses.replace(trial.sweep, max_t=4)
    trained(**NO_STEPS["a best within an epoch"][0]).test(ckpt_path="best")
    assert (len(trial), trial.closing) == (4, {"tested": 16})
    assert "raise max_t by one" in trial.remarks[0]
