"""From another run's checkpoint, a trainer goes on with what its own config gives."""

import pytest
from transformers import EarlyStoppingCallback

import hetero
from tests.integrations.tiny_trainer import BEST, EPOCHS, SHORT, tiny_trainer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def continued(attempt, tmp_path):
    """Trains to the end, and then on with the arguments in `now`."""

    def run(now, step=None, **then):
        first = attempt(run_id="first")
        tiny_trainer(tmp_path, **then).train()
        second = attempt(step or len(first), run_id="second")
        run.trainer = tiny_trainer(tmp_path, **{**then, **now})
        try:
            run.trainer.train()
        except hetero.Stopped:
            assert second.refusal
        return second

    return run


def column(reports, name):
    return [report[name] for report in reports]


def test_the_intervals_are_those_of_the_config(continued, tmp_path):
    now = {"max_steps": 20, "eval_steps": 10, "logging_steps": 7, "save_steps": 8}
    reports = continued(now, max_steps=4, eval_steps=2, save_strategy="steps", save_steps=2)
    assert (column(reports, "global_step"), column(reports, "total")) == ([10, 20], [4, 4])
    logs = continued.trainer.state.log_history
    assert [logged["step"] for logged in logs if "loss" in logged] == [3, 7, 14]
    saved = {path.name for path in (tmp_path / "hf").iterdir()}
    assert saved == {"checkpoint-8", "checkpoint-16", "checkpoint-20"}


def test_the_first_new_update_has_the_longer_schedules_rate_and_the_jump_is_named(continued):
    reports = continued({"max_steps": 8}, max_steps=4, eval_steps=1, logging_steps=1)
    assert column(reports, "learning_rate") == pytest.approx([0.005, 0.00375, 0.0025, 0.00125])
    assert reports.remarks[0].startswith("The learning rate jumps from 0 to 0.005 ")


def test_an_epoch_that_the_old_end_had_cut_short_is_finished(continued):
    reports = continued({"num_train_epochs": 2}, num_train_epochs=0.5, **EPOCHS)
    assert (column(reports, "global_step"), column(reports, "epoch")) == ([5, 10], [1, 2])


def patience(evaluations):
    return {"callbacks": lambda: [EarlyStoppingCallback(evaluations)]}


@pytest.mark.parametrize("rebuilds", [False, True])
def test_an_early_stop_is_lifted_by_a_higher_patience(continued, rebuilds):
    then = {**SHORT, **BEST, **patience(1), "restore_callback_states_from_checkpoint": rebuilds}
    reports = continued({**patience(3), "num_train_epochs": 5}, best_at=2, **then)
    assert column(reports, "global_step") == [6, 8]
    assert continued.trainer.state.best_model_checkpoint.endswith("checkpoint-2")


def test_an_early_stop_that_stands_is_named(continued):
    reports = continued({"num_train_epochs": 5}, best_at=2, **SHORT, **BEST, **patience(1))
    assert reports == [] and "early_stopping_patience" in reports.remarks[0]


def test_a_plateau_schedule_gets_its_new_patience(continued):
    def waiting(evaluations):
        return {"lr_scheduler_kwargs": {"patience": evaluations, "mode": "max"}}

    plateau = {"lr_scheduler_type": "reduce_lr_on_plateau", "metric_for_best_model": "score"}
    then = {**plateau, **waiting(9), "max_steps": 2, "eval_steps": 1, "logging_steps": 1}
    reports = continued({**waiting(1), "max_steps": 4}, best_at=1, **then)
    assert column(reports, "learning_rate") == pytest.approx([0.01, 0.001])


def test_another_rule_for_the_best_model_forgets_the_old_best(continued):
    reports = continued({"greater_is_better": False, "max_steps": 6}, max_steps=4, **SHORT, **BEST)
    assert reports.marks == {3: True}


@pytest.mark.parametrize(
    ("now", "named"),
    [
        ({"optim": "sgd"}, "(optim)"),
        ({"lr_scheduler_type": "reduce_lr_on_plateau"}, "(lr_scheduler_type)"),
    ],
)
def test_what_a_checkpoint_doesnt_fit_is_refused_by_name(continued, now, named):
    assert named in continued({**now, "max_steps": 8}, max_steps=4).refusal


@pytest.mark.parametrize(("size", "updates"), [(2, [5, 15]), (10, [5, 7])])
def test_another_global_batch_applies_from_the_checkpoint_on(continued, attempt, size, updates):
    reports = continued({"per_device_train_batch_size": size}, step=1, **EPOCHS)
    assert (column(reports, "global_step"), column(reports, "epoch")) == (updates[1:], [2])


def test_another_global_batch_goes_on_within_the_epoch_and_survives_a_restart(attempt, tmp_path):
    attempt(run_id="first", stop_at=1)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path).train()
    found = []
    for step in (1, 2):
        reports = attempt(step, run_id="second")
        trainer = tiny_trainer(tmp_path, per_device_train_batch_size=2)
        found.append(trainer.train()[:2])
    # After 16 of 20 rows, 2 updates finish the epoch, and 10 make the next.
    assert found[0] == found[1] and (trainer.state.global_step, reports[-1]["epoch"]) == (16, 2)
