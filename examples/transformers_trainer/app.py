"""A Transformers `Trainer` on a tiny model. `callbacks=[Report()]` is all that it has of hetero.

python app.py
python app.py -m args.learning_rate=1e-3,3e-3,1e-2
"""

import hydra
import torch
from omegaconf import DictConfig
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

from hetero.integrations.transformers import Report


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> None:
    tokens = torch.randint(0, 20, (256, 8), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row, "labels": int(row[0] > 9)} for row in tokens]
    set_seed(cfg.args.seed)
    trainer = Trainer(
        BertForSequenceClassification(BertConfig(**cfg.model)),
        TrainingArguments(**cfg.args),
        train_dataset=rows[:128],
        eval_dataset=rows[128:192],
        callbacks=[Report()],
    )
    trainer.train()
    trainer.predict(rows[192:])


if __name__ == "__main__":
    main()
