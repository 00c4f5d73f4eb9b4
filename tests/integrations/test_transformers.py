"""The callback against real trainers. A stand-in for the sweep saves a checkpoint at every step."""

import runpy
import shutil
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from accelerate.utils.deepspeed import DummyOptim, DummyScheduler
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    EarlyStoppingCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.integrations.deepspeed import deepspeed_optim_sched

import hetero
from hetero.integrations.transformers import Report, batch
from hetero.worker.context import SweepInfo
from tests.integrations.tiny_trainer import tiny_trainer

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = torch.randint(0, 20, (40, 4), generator=torch.Generator().manual_seed(0))
ROWS = [{"input_ids": row, "labels": int(row[0] > 9)} for row in TOKENS]
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
BEST = {"load_best_model_at_end": True, "metric_for_best_model": "score", "save_total_limit": 1}


@pytest.fixture
def build(tmp_path):
    def build(callbacks=(Report,), eval_dataset=ROWS[28:], model=None, **options):
        set_seed(0)
        shutil.rmtree(tmp_path / "hf", ignore_errors=True)  # as on another machine
        quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "save_strategy": "no"}
        usual = {"num_train_epochs": 3, "per_device_train_batch_size": 4, "eval_strategy": "epoch"}
        given = {"output_dir": tmp_path / "hf", **quiet, **usual, "learning_rate": 0.01, **options}
        trainer = Trainer(
            model() if model else BertForSequenceClassification(BertConfig(vocab_size=20, **TINY)),
            TrainingArguments(**{"logging_steps": 5, **given}),
            train_dataset=ROWS[:28],
            eval_dataset=eval_dataset,
            callbacks=list(callbacks),
            compute_metrics=lambda _: {"score": -abs(trainer.state.global_step - 7)},
        )
        return trainer

    return build


def weights(trainer):
    return [parameter.tolist() for parameter in trainer.model.parameters()]


STEPS = {"eval_strategy": "steps", "eval_steps": 4}
RUNS = {
    "epochs": ({}, 3),
    "a part of an epoch": ({"num_train_epochs": 1.5}, 2),
    "steps": ({**STEPS, "max_steps": 17}, 5),
    "accumulated": ({**STEPS, "eval_steps": 3, "gradient_accumulation_steps": 2}, 4),
    "late and at the start": ({**STEPS, "eval_delay": 10, "eval_on_start": True}, 4),
    "grouped": ({**STEPS, "max_steps": 12, "train_sampling_strategy": "group_by_length"}, 3),
    "plateau": (
        {
            "lr_scheduler_type": "reduce_lr_on_plateau",
            "lr_scheduler_kwargs": {"patience": 0, "mode": "max"},
            "metric_for_best_model": "score",
        },
        3,
    ),
    "best": ({**BEST, "save_strategy": "epoch", "save_only_model": True}, 3),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_restart_at_any_step_gives_the_reports_and_the_weights_of_an_unbroken_run(
    attempt, build, name
):
    options, steps = RUNS[name]
    plain = build(callbacks=(), **options)
    expected = plain.train()
    unbroken = attempt()
    build(**options).train()
    assert [report["total"] for report in unbroken] == [steps] * steps
    for step in range(steps + 1):
        reports, trainer = attempt(step), build(**options)
        output = trainer.train()
        assert reports == unbroken[step:], step
        assert (output[:2], weights(trainer)) == (expected[:2], weights(plain)), step


@pytest.mark.parametrize("rows", [12, 14])
def test_a_stream_goes_on_in_the_pass_that_it_had_reached(attempt, build, rows):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(ROWS[:rows])

    found = []
    for step in range(5):
        attempt(step)
        trainer = build(eval_strategy="steps", eval_steps=2, max_steps=10)
        trainer.train_dataset = Stream()
        trainer.train()
        found.append(weights(trainer))
    assert found == found[:1] * 5


def test_an_early_stop_and_the_best_model_survive_a_restart_at_any_step(attempt, build):
    options = {**STEPS, **BEST, "eval_steps": 3, "save_steps": 3, "save_strategy": "steps"}
    plain = build([EarlyStoppingCallback(2)], **options)
    plain.train()
    assert plain.state.global_step == 12
    for step in range(5):
        reports, trainer = attempt(step), build([Report(), EarlyStoppingCallback(2)], **options)
        trainer.train()
        assert (step + len(reports), trainer.state.global_step) == (4, 12)
        assert trainer.state.best_model_checkpoint.endswith("checkpoint-6")
        assert weights(trainer) == weights(plain)


def test_only_evaluations_in_training_are_steps_and_later_ones_close(attempt, build):
    reports, trainer = attempt(), build(callbacks=(), eval_dataset={"a": ROWS[28:], "b": ROWS[:4]})
    trainer.add_callback(Report())
    trainer.evaluate(metric_key_prefix="untrained")
    trainer.train()
    trainer.evaluate(ROWS[28:])
    trainer.predict(ROWS[28:])
    assert len(reports) == 3 and {"eval_a_loss", "eval_b_loss", "loss"} <= reports[-1].keys()
    assert reports.closing.keys() == {"eval_loss", "eval_score", "test_loss", "test_score"}
    assert reports.closing["eval_loss"] == reports[-1]["eval_a_loss"]


def test_a_checkpoint_loads_as_a_pretrained_model(attempt, build, tmp_path):
    attempt()
    trainer = build()
    trainer.train()
    loaded = BertForSequenceClassification.from_pretrained(tmp_path / "3")
    assert [parameter.tolist() for parameter in loaded.parameters()] == weights(trainer)


def test_a_changed_learning_rate_scales_the_schedule_from_the_checkpoint_on(attempt, build):
    unbroken = attempt()
    build().train()
    reports = attempt(1)
    build(learning_rate=0.02).train()
    expected = [2 * report["learning_rate"] for report in unbroken[1:]]
    assert [report["learning_rate"] for report in reports] == pytest.approx(expected)


def test_more_epochs_go_on_from_the_last_checkpoint(attempt, build):
    attempt()
    build().train()
    reports = attempt(3)
    build(num_train_epochs=5).train()
    assert [(report["epoch"], report["total"]) for report in reports] == [(4, 5), (5, 5)]


def test_trials_keep_their_own_checkpoints_apart_in_a_shared_output_dir(
    attempt, build, tmp_path_factory
):
    shared = tmp_path_factory.mktemp("shared")
    for run in "ab":
        attempt(run_id=run * 32)
        build(output_dir=shared, save_strategy="epoch", num_train_epochs=1).train()
    found = sorted(str(path.relative_to(shared)) for path in shared.glob("*/*"))
    assert found == ["run-aaaaaaaa/checkpoint-7", "run-bbbbbbbb/checkpoint-7"]


@pytest.mark.parametrize("kind", ["mean", "counted"])
def test_updates_keep_their_scale_when_two_workers_become_one(attempt, build, kind, monkeypatch):
    monkeypatch.setattr(batch, "has_read", lambda name: False)

    class Model(torch.nn.Linear):
        def forward(self, input_ids, labels, num_items_in_batch=None, **_):
            errors = (super().forward(input_ids / 20)[:, 0] - labels).square()
            return {"loss": errors.mean() if kind == "mean" else errors.sum() / num_items_in_batch}

    def change(workers):
        trial = attempt()
        trial.sweep = SweepInfo(first_workers=workers)
        sgd = {"optim": "sgd", "max_grad_norm": 0, "max_steps": 1, "eval_strategy": "no"}
        trainer = build(model=lambda: Model(4, 1), per_device_train_batch_size=8 // workers, **sgd)
        before = trainer.model.bias.item()
        trainer.train()
        return trainer.model.bias.item() - before

    # On two workers the Trainer doubles a loss that is a mean.
    assert change(2) == pytest.approx(change(1) * (2 if kind == "mean" else 1), rel=1e-4)


def test_an_older_transformers_is_refused_at_the_import(monkeypatch):
    monkeypatch.setattr("transformers.__version__", "4.57.1")
    with pytest.raises(ImportError, match=r"5\.27 or later, but this is 4\.57\.1"):
        runpy.run_path(sys.modules[Report.__module__].__file__)


def test_the_tries_of_the_loss_add_nothing_to_the_metrics_that_trl_gathers(
    attempt, tmp_path, monkeypatch
):
    monkeypatch.setattr(batch, "has_read", lambda name: False)

    class Gathering(Trainer):
        """Like TRL's trainers, it notes each batch under the model's mode."""

        def compute_loss(self, model, inputs, *given, **named):
            self._metrics["train" if model.training else "eval"].append(len(inputs["input_ids"]))
            return super().compute_loss(model, inputs, *given, **named)

    attempt().sweep = SweepInfo(first_workers=2)
    trainer = tiny_trainer(tmp_path, kind=Gathering, max_steps=1, eval_strategy="no")
    trainer._metrics = {"train": [], "eval": []}
    trainer.train()
    assert trainer.compute_loss._factors, "the loss was tried"
    assert trainer._metrics == {"train": [4, 4], "eval": []}


def test_deepspeed_gets_a_real_scheduler_where_its_config_has_only_an_optimizer(attempt, tmp_path):
    """DeepSpeed is absent. Transformers' side of it runs while the callback follows `train`."""
    made = []

    class AsUnderDeepSpeed(Trainer):
        def _prepare_for_training(self, *given, **named):
            config = SimpleNamespace(config={"optimizer": {"type": "AdamW"}})
            parameters = list(self.model.parameters())
            classes = {"DummyOptim": DummyOptim, "DummyScheduler": DummyScheduler}
            with patch.multiple("accelerate.utils", create=True, **classes):
                dummies = deepspeed_optim_sched(self, config, self.args, 10, parameters)
            with patch.multiple(self, optimizer=dummies[0], lr_scheduler=dummies[1]):
                made.append(dummies[1].lr_scheduler_callable(torch.optim.AdamW(parameters)))
            return super()._prepare_for_training(*given, **named)

    attempt()
    tiny_trainer(tmp_path, kind=AsUnderDeepSpeed, max_steps=1).train()
    assert [type(scheduler) for scheduler in made] == [torch.optim.lr_scheduler.LambdaLR]


def test_a_plain_run_trains_and_saves_as_without_the_callback(build, tmp_path):
    plain = build(callbacks=(), save_strategy="epoch")
    plain.train()
    files = sorted(tmp_path.rglob("*"))
    trainer = build(save_strategy="epoch")
    trainer.train()
    assert (weights(trainer), sorted(tmp_path.rglob("*"))) == (weights(plain), files)


def test_a_stop_leaves_train_at_its_step(attempt, build):
    attempt(stop_at=2)
    trainer = build()
    with pytest.raises(hetero.Stopped):
        trainer.train()
    assert trainer.state.global_step == 14


def test_a_trainer_that_never_evaluates_is_named(attempt, build):
    reports = attempt()
    build(eval_strategy="no", max_steps=1).train()
    assert "eval_strategy" in reports.remarks[0]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"gradient_accumulation_steps": 3}, (1, 2, 3, 4, 6, 12)),
        ({"gradient_accumulation_steps": 3, "dataloader_drop_last": True}, (1, 2, 4)),
        ({"train_sampling_strategy": "group_by_length"}, (1,)),
    ],
)
def test_the_sweep_is_told_the_sizes_that_keep_the_global_batch(attempt, build, options, counts):
    reports = attempt()
    build(max_steps=1, **options).train()
    assert reports.counts == counts


@pytest.mark.parametrize(
    ("then", "workers", "now"),
    [
        ((16, 1, 1), 2, (8, 1)),
        ((1, 16, 1), 4, (1, 4)),
        ((8, 1, 4), 1, (8, 4)),
        ((4, 3, 1), 6, (2, 1)),
    ],
)
def test_other_workers_get_the_same_global_batch_and_no_larger_a_pass(
    attempt, build, then, workers, now
):
    attempt(workers=workers)
    trainer = build()
    trainer.args = SimpleNamespace(**vars(trainer.args), world_size=workers, n_gpu=0)
    assert batch.fit_to_devices(trainer, batch.GlobalBatch(*then, then[:2], (1, 1)))[:2] == now
    with pytest.raises(ValueError, match=r"global batch of 7 has to be .*workers to one of 1, 7"):
        trainer.args.world_size = 2
        attempt(workers=2)
        batch.fit_to_devices(trainer, batch.GlobalBatch(7, 1, 1, (7, 1), (1, 1)))
