"""A trial's scored step and its closing metrics are of the same weights."""

import pytest
from transformers import TrainerCallback

import hetero
from tests.integrations.tiny_trainer import BEST, SHORT, tiny_trainer

pytestmark = pytest.mark.filterwarnings("ignore")

SAVING = {**BEST, "save_strategy": "steps"}


def close(trainer):
    trainer.train()
    trainer.predict(trainer.eval_dataset)


@pytest.mark.parametrize(
    ("options", "best"),
    [
        (BEST, 2),
        ({**BEST, "greater_is_better": False}, 4),
        ({**SAVING, "save_steps": 2, "save_total_limit": 1}, 2),
        # The best is at the update 6, which isn't saved.
        ({**SAVING, "save_steps": 4, "best_at": 6}, 2),
    ],
)
def test_the_step_that_the_trainer_delivers_is_marked(attempt, tmp_path, options, best):
    marks = {}
    for step in (0, 3):
        trial = attempt(step, metrics=("eval_loss",))
        close(tiny_trainer(tmp_path, **SHORT, **options))
        if not step:
            losses = [report["eval_loss"] for report in trial]
        marks.update(trial.marks)
        assert trial.delivers_best and max(step for step in marks if marks[step]) == best
        assert trial.closing["test_loss"] == losses[best - 1]


def test_a_trainer_that_has_saved_no_best_delivers_its_last(attempt, tmp_path):
    trial = attempt(metrics=("eval_loss",))
    close(tiny_trainer(tmp_path, **SHORT, **SAVING, save_steps=4, best_at=2))
    assert trial.delivers_best is False and trial.closing["test_loss"] == trial[-1]["eval_loss"]


@pytest.mark.parametrize("options", [{}, BEST])
def test_under_score_best_it_ends_on_the_sweeps_best_step(attempt, tmp_path, monkeypatch, options):
    monkeypatch.setattr(hetero.Context, "best_checkpoint", tmp_path / "3")
    unbroken = attempt(metrics=("eval_loss",), score="best")
    close(tiny_trainer(tmp_path, **SHORT, **options))
    restarted = attempt(4, metrics=("eval_loss",), score="best")
    close(tiny_trainer(tmp_path, **SHORT, **options))
    assert unbroken.closing["test_loss"] == restarted.closing["test_loss"]
    assert unbroken.closing["test_loss"] == unbroken[2]["eval_loss"] != unbroken[3]["eval_loss"]


def test_under_score_best_a_later_train_doesnt_get_an_earlier_ones_weights(
    attempt, tmp_path, monkeypatch
):
    monkeypatch.setattr(hetero.Context, "best_checkpoint", tmp_path / "1")
    trial = attempt(metrics=("eval_loss",), score="best")
    for _ in range(2):
        close(tiny_trainer(tmp_path))
    assert trial.closing["test_loss"] == trial[-1]["eval_loss"]
    assert "of another model" in trial.remarks[0]


def test_under_score_best_a_model_that_trains_twice_ends_on_its_best_of_both(
    attempt, tmp_path, monkeypatch
):
    monkeypatch.setattr(hetero.Context, "best_checkpoint", tmp_path / "1")
    trial = attempt(metrics=("eval_loss",), score="best")
    trainer = tiny_trainer(tmp_path)
    trainer.train()
    close(trainer)
    assert trial.closing["test_loss"] == trial[0]["eval_loss"] != trial[-1]["eval_loss"]


def test_score_last_with_load_best_model_at_end_stops_the_sweep_before_an_update(attempt, tmp_path):
    trial = attempt(metrics=("eval_loss",), score="last")
    trainer = tiny_trainer(tmp_path, **BEST)
    with pytest.raises(hetero.Stopped):
        trainer.train()
    assert "turn load_best_model_at_end off" in trial.refusal and trainer.state.global_step == 0


def test_score_best_by_a_closing_metric_cant_follow_load_best_model_at_end(attempt, tmp_path):
    trial = attempt(metrics=("test_loss",), score="best")
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, **BEST).train()
    assert "Leave score unset" in trial.refusal and trial == []


def test_a_run_that_a_callback_stops_between_evaluations_is_scored_there(attempt, tmp_path):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 6

    trial = attempt()
    close(tiny_trainer(tmp_path, callbacks=lambda: [Stop()]))
    assert [report["global_step"] for report in trial] == [4, 6]
    assert trial.closing["test_loss"] == trial[-1]["eval_loss"]
