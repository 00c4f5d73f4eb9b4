"""LoRA against full fine-tuning, on a pretrained encoder that is cut to one layer.

docs/guides/reviewers.md takes it from the search to the deployed model.
"""

import hydra
import torch
from docstrings import TOPICS, load
from hydra.utils import instantiate
from omegaconf import DictConfig
from peft import get_peft_model
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    EvalPrediction,
    Trainer,
    TrainingArguments,
    set_seed,
)

from hetero.integrations.transformers import Report


def build_model(cfg: DictConfig) -> torch.nn.Module:
    model = AutoModelForSequenceClassification.from_pretrained(
        cfg.model.name,
        num_hidden_layers=cfg.model.layers,
        hidden_dropout_prob=cfg.model.dropout,
        id2label=dict(enumerate(TOPICS)),
    )
    if "lora" in cfg.method:
        return get_peft_model(model, instantiate(cfg.method.lora, _convert_="all"))
    model.get_submodule(cfg.method.frozen).requires_grad_(False)
    return model


def accuracy(predicted: EvalPrediction) -> dict[str, float]:
    return {"accuracy": float((predicted.predictions.argmax(-1) == predicted.label_ids).mean())}


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> None:
    set_seed(cfg.args.seed)
    tokenizer = AutoTokenizer.from_pretrained(cfg.model.name)

    def encoded(part: str) -> list[dict[str, object]]:
        rows = load(part, cfg.data.rows)
        return [
            {**tokenizer(text, truncation=True, max_length=24), "labels": topic}
            for text, topic in rows
        ]

    trainer = Trainer(
        build_model(cfg),
        TrainingArguments(**cfg.args),
        train_dataset=encoded("train"),
        eval_dataset=encoded("validation"),
        processing_class=tokenizer,
        compute_metrics=accuracy,
        callbacks=[Report()],
    )
    trainer.train()
    trainer.predict(encoded(cfg.data.test))


if __name__ == "__main__":
    main()
