"""A Transformers `Trainer` that trains in a moment, and what a run of it comes to."""

import shutil

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

from hetero.integrations.transformers import Report

TOKENS = torch.randint(5, 20, (24, 4), generator=torch.Generator().manual_seed(0))
ROWS = [{"input_ids": row, "labels": int(row[0] > 11)} for row in TOKENS]
TINY = {
    "vocab_size": 20,
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
# Two epochs of five updates, with steps in the midst of an epoch and at the end of the last.
USUAL = {
    "num_train_epochs": 2,
    "per_device_train_batch_size": 4,
    "eval_strategy": "steps",
    "eval_steps": 4,
    "logging_steps": 3,
    "save_strategy": "no",
    "learning_rate": 0.01,
    "report_to": "none",
    "disable_tqdm": True,
    "use_cpu": True,
}
EPOCHS = {"eval_strategy": "epoch"}
# With steps after each second update, one lies at the end of the first epoch too.
SHORT = {"eval_steps": 2, "per_device_train_batch_size": 5}
BEST = {"load_best_model_at_end": True, "metric_for_best_model": "score", "save_strategy": "best"}


def bert():
    return BertForSequenceClassification(BertConfig(**TINY))


def tiny_trainer(folder, model=bert, callbacks=list, parts=dict, best_at=4, kind=Trainer, **args):
    """`model`, `callbacks` and `parts`, which are more of the trainer's arguments, are factories.

    Its metric `score` is highest after the update `best_at`.
    """
    set_seed(0)
    shutil.rmtree(folder / "hf", ignore_errors=True)  # as on another machine
    given = {"train_dataset": ROWS[:20], "eval_dataset": ROWS[20:], **parts()}
    trainer = kind(
        model(),
        TrainingArguments(**{"output_dir": folder / "hf", **USUAL, **args}),
        callbacks=[Report(), *callbacks()],
        compute_metrics=lambda _: {"score": -abs(trainer.state.global_step - best_at)},
        **given,
    )
    return trainer


def weights(trainer):
    return {name: value.tolist() for name, value in trainer.model.state_dict().items()}


def outcome(trainer):
    """Trains, and gives all that a script could go on to use."""
    output = trainer.train()
    timings = ("runtime", "second", "time")
    logs = [
        {name: value for name, value in logged.items() if not name.endswith(timings)}
        for logged in trainer.state.log_history
    ]
    return output[:2], logs, weights(trainer), torch.rand(1).item()


def assert_restarts_change_nothing(attempt, folder, **options):
    """Restarts at every step, and compares with an unbroken trial, and that with a plain run."""
    plain = tiny_trainer(folder, **options)
    plain.remove_callback(Report)
    expected = outcome(plain)
    unbroken = attempt()
    assert outcome(tiny_trainer(folder, **options)) == expected
    assert len(unbroken) > 1 and not unbroken.forbidden
    for step in range(1, len(unbroken) + 1):
        reports = attempt(step)
        assert outcome(tiny_trainer(folder, **options)) == expected, step
        assert (reports, reports.forbidden) == (unbroken[step:], None), step
