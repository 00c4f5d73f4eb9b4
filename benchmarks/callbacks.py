"""A step of about 50 ms with the Transformers and the Lightning callback, beside a plain run."""

import itertools
import statistics

from benchmarks.stage import Stage, stage, verdict

# Each step is one update and one evaluation, so each is a report. The sleep stands for a GPU's work.
TRANSFORMERS = """
def task(cfg):
    import torch
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments
    from hetero.integrations.transformers import Report
    times = []
    class Work(TrainerCallback):
        def on_step_begin(self, *_, **__):
            times.append(time.perf_counter())
            time.sleep(0.04)
    rows = [{"input_ids": torch.arange(4), "labels": n % 2} for n in range(400)]
    sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    args = TrainingArguments(str(HERE / "out"), max_steps=cfg.steps, eval_strategy="steps", eval_steps=1,
                             save_strategy="no", report_to="none", disable_tqdm=True, use_cpu=True)
    Trainer(BertForSequenceClassification(BertConfig(vocab_size=4, **sizes)), args, train_dataset=rows,
            eval_dataset=rows[:2], callbacks=[Work(), *[Report()] * cfg.report]).train()
    note("times", times=times)
"""
LIGHTNING = """
def task(cfg):
    import lightning, torch
    from hetero.integrations.lightning import Report
    times = []
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(4, 1)
        def training_step(self, x):
            times.append(time.perf_counter())
            time.sleep(0.045)
            return self.net(x).square().mean()
        def validation_step(self, x):
            self.log("eval_loss", self.net(x).square().mean())
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer = lightning.Trainer(max_steps=cfg.steps, val_check_interval=1, accelerator="cpu",
                                callbacks=[Report("validation")] * cfg.report, **quiet)
    trainer.fit(Model(), *(torch.utils.data.DataLoader(torch.ones(n, 4), 8) for n in (400, 8)))
    note("times", times=times)
"""
STEPS, ROUNDS, WARM_UP = 110, 5, 10


def step_seconds(cluster: Stage, task: str, keep_checkpoints: int | None) -> float:
    """The mean. Without `keep_checkpoints` it is a plain run, with no callback."""
    in_sweep = keep_checkpoints is not None
    keys = {"metric": "eval_loss", "preload": "auto", "keep_checkpoints": keep_checkpoints}
    project = cluster.project().app(task, {"steps": STEPS, "report": in_sweep}, **keys)
    project.env["OMP_NUM_THREADS"] = "1"
    (project.run() if in_sweep else project.command(project.python, "app.py")).expect(0)
    times = project.notes("times")[0]["times"][WARM_UP:]
    return statistics.fmean(later - earlier for earlier, later in itertools.pairwise(times))


def main() -> None:
    with stage({"cpu": 1}) as cluster:
        for name, task in (("Transformers", TRANSFORMERS), ("Lightning", LIGHTNING)):
            rounds = [[step_seconds(cluster, task, k) for k in (None, 0)] for _ in range(ROUNDS)]
            plain, own = map(statistics.median, zip(*rounds, strict=True))
            print(f"  {name}: a step takes {1000 * own:.1f} ms, and {1000 * plain:.1f} ms alone")
            verdict("step time over a plain run's", own / plain, 1.03)
            saving = step_seconds(cluster, task, 3) / plain
            print(f"  with a checkpoint of each step that is the best so far: {saving:.3f}")
