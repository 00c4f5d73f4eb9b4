"""A model with adapters survives a restart at any step, and ends on its whole best model."""

import re
from pathlib import Path

import peft
import pytest
import torch
from peft.tuners.adamss.asa_callback import AdamssAsaCallback
from transformers import TrainerCallback

import hetero
from hetero.integrations.transformers import weights as weights_module
from tests.integrations.tiny_trainer import (
    BEST,
    assert_restarts_change_nothing,
    bert,
    outcome,
    tiny_trainer,
    weights,
)

pytestmark = pytest.mark.filterwarnings("ignore")

TARGETS = {"target_modules": ["query", "value"], "task_type": "SEQ_CLS"}
PROMPT = {"num_virtual_tokens": 2, "task_type": "SEQ_CLS"}


def adapted(config, **options):
    return {"model": lambda: peft.get_peft_model(bert(), config(**options))}


def two_adapters():
    model = peft.get_peft_model(bert(), peft.LoraConfig(r=2, target_modules=["query"]))
    model.add_adapter("other", peft.LoraConfig(r=2, target_modules=["value"]))
    model.base_model.set_adapter(["default", "other"])
    return model


def added_in_place():
    model = bert()
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["query"]))
    return model


def with_trained_base():
    """Its norm's statistics and its pooler change, and neither is a part of the adapter."""
    model = bert()
    model.dropout = torch.nn.BatchNorm1d(8)
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, **TARGETS))
    model.base_model.model.bert.pooler.requires_grad_(True)
    return model


class Allocate(TrainerCallback):
    def on_optimizer_step(self, args, state, control, model, **_):
        model.base_model.update_and_allocate(state.global_step)


LORA = adapted(peft.LoraConfig, r=2, lora_dropout=0.3, modules_to_save=["pooler"], **TARGETS)
ADALORA = {"init_r": 4, "target_r": 2, "tinit": 1, "tfinal": 3, "deltaT": 2, "total_step": 10}
ASA = {"r": 4, "num_subspaces": 2, "use_asa": True, "asa_target_subspaces": 2}
ASA_STEPS = {"init_warmup": 1, "final_warmup": 7, "mask_interval": 3}
CASES = {
    "LoRA": LORA,
    "LoRA's best": LORA | BEST,
    "DoRA": adapted(peft.LoraConfig, r=2, use_dora=True, **TARGETS),
    "AdaLoRA": adapted(peft.AdaLoraConfig, **ADALORA, **TARGETS)
    | {"callbacks": lambda: [Allocate()]},
    "AdamssAsaCallback": adapted(peft.AdamssConfig, **ASA, **ASA_STEPS, **TARGETS)
    | {"callbacks": lambda: [AdamssAsaCallback()]},
    "IA3": adapted(peft.IA3Config, task_type="SEQ_CLS"),
    "VeRA": adapted(peft.VeraConfig, r=2, save_projection=False, **TARGETS),
    "prompt tuning": adapted(peft.PromptTuningConfig, **PROMPT),
    "prompt encoder": adapted(peft.PromptEncoderConfig, encoder_hidden_size=4, **PROMPT),
    "prefix tuning": adapted(peft.PrefixTuningConfig, prefix_projection=True, **PROMPT),
    "two adapters": {"model": two_adapters},
    "added in place": {"model": added_in_place},
    "trained base": {"model": with_trained_base},
}


def test_every_built_in_callback_is_listed():
    texts = (path.read_text() for path in Path(peft.__file__).parent.rglob("*.py"))
    found = {name for text in texts for name in re.findall(r"(?m)^class (\w+)\(.*Callback\b", text)}
    assert found and found <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_restart_at_any_step_changes_nothing(attempt, tmp_path, name):
    assert_restarts_change_nothing(attempt, tmp_path, **CASES[name])


@pytest.mark.parametrize("name", ["trained base", "two adapters", "prompt encoder", "AdaLoRA"])
def test_the_best_model_is_loaded_whole(attempt, tmp_path, name):
    attempt(stop_at=1)
    at_best = tiny_trainer(tmp_path, **CASES[name], **BEST)
    with pytest.raises(hetero.Stopped):
        at_best.train()
    for step in (0, 2):
        attempt(step)
        trainer = tiny_trainer(tmp_path, **CASES[name], **BEST)
        trainer.train()
        assert weights(trainer) == weights(at_best)


def base_of_seed(seed):
    def model():
        torch.manual_seed(seed)
        return LORA["model"]()

    return model


def test_a_random_base_comes_back_from_the_checkpoint(attempt, tmp_path):
    attempt()
    expected = outcome(tiny_trainer(tmp_path, base_of_seed(1)))
    attempt(1)
    assert outcome(tiny_trainer(tmp_path, base_of_seed(2))) == expected


def test_a_random_base_too_large_to_save_makes_it_begin_again(attempt, tmp_path, monkeypatch):
    monkeypatch.setattr(weights_module, "_FROZEN_BYTES", 1000)
    attempt()
    tiny_trainer(tmp_path, base_of_seed(1)).train()
    trial = attempt(1)
    with pytest.raises(hetero.Stopped):
        tiny_trainer(tmp_path, base_of_seed(2)).train()
    assert "word_embeddings.weight isn't in the checkpoint" in trial.began_again
