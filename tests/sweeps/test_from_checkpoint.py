"""`hetero vary --from-checkpoint`: the weights that scored each run are tested, and none train."""

import json
import shutil
from dataclasses import replace

import pytest

import hetero
from hetero.views.table import make_table
from tests.harness import ROOT
from tests.sweeps.test_vary import resume, vary

# Its weights are a number, which is best after the second of four steps.
LOOP = """
def task(cfg):
    context = hetero.get_context()
    own_best = {own_best}
    weights = {load} if context.checkpoint else 0
    for step in range({start}, cfg.epochs):
        note("ran")
        weights = 100 * cfg.x + 10 * context.seed + step + 1
        if step < 2:
            with open(own_best, "wb") as file:
                file.write(b"%d" % weights)
        save = lambda folder: (folder / "w").write_text(str(weights))
        hetero.report({{"loss": cfg.x + abs(step - 1)}}, save=save, total=cfg.epochs)
        if step + 1 == cfg.patience:
            break
    {after}
    note("tested", step=context.step, eval_only=context.eval_only)
    hetero.report({{"test": weights + cfg.shift, "loss": cfg.shift}}, final=True)
"""
PARTS = {
    "own_best": "context.folder / 'best.pt'",
    "load": "int((context.checkpoint / 'w').read_text())",
    "start": "context.step",
    "after": "",
}
BEST = "weights = int((context.best_checkpoint / 'w').read_text())"
OWN_BEST = "weights = int(open(own_best, 'rb').read())"


def study(project, *arguments, sweeper=None, **parts):
    keys = {"metric": "loss", "repeats": 2, "repeat_top": 1, **(sweeper or {})}
    config = {"x": 1, "epochs": 4, "shift": 0, "patience": 0}
    project.app(LOOP.format(**{**PARTS, **parts}), config, **keys)
    return project.run("x=1,2", *arguments).expect(0)


def retest(project, *words):
    return vary(project, "--from-checkpoint", *(words or ["shift=1000"]), to="retest")


@pytest.mark.parametrize(
    ("after", "score", "step"),
    [("", None, 4), (BEST, None, 2), (BEST, "best", 2), (OWN_BEST, None, 2)],
    ids=["last", "best checkpoint", "score best", "own file"],
)
def test_an_own_loop_tests_the_weights_that_scored_it(project, after, score, step):
    study(project, after=after, sweeper={"score": score})
    done, ran = retest(project)
    assert not ran
    expected = [shift + 100 + 10 * seed + step for shift in (0, 1000) for seed in (1, 2)]
    assert list(map(int, done.expect(0).column("test"))) == expected
    assert [(n["step"], n["eval_only"]) for n in project.notes("tested")[-2:]] == [(4, True)] * 2


@pytest.fixture(scope="module")
def retested(new_project):
    project = new_project()
    origin = study(project, after=BEST)
    done, _ = retest(project)
    shutil.rmtree(origin.folder)
    return project, done.expect(0)


def test_no_metric_of_a_step_passes_for_a_new_one(retested):
    project, done = retested
    assert done.column("loss") == ["1", "1", "", ""]
    assert done.column("value") == ["1.0", "1.0", "", ""]
    _, tested = json.loads(project.hetero("best", done.folder, "--json").stdout)
    assert (tested["value"], tested["metrics"]) == (None, {"test": 1117, "final/loss": 1000})
    assert done.column("final/loss") == ["0", "0", "1000", "1000"]
    table = project.hetero("table", done.folder, "--rows", "variant", "--metric", "loss").stdout
    assert "2 that only tested a checkpoint" in table
    assert "1117" in project.hetero("table", done.folder, "--rows", "variant").expect(0).stdout
    with pytest.warns(UserWarning, match="only their closing metrics are new"):
        assert hetero.load(done.folder).searches["command"].isna().tolist() == [False, True]


@pytest.mark.parametrize("how", [(), ("--here",)])
def test_a_test_reproduces_without_its_origin(retested, how):
    project, done = retested
    again = project.hetero("reproduce", done.folder, "3", *how)
    assert "reproduced bit for bit: 2 values" in again.expect(0).stdout


def test_a_test_is_rerun_and_extended_without_its_origin(retested, tmp_path):
    project, done = retested
    copy = replace(done, folder=shutil.copytree(done.folder, tmp_path / "copy"))
    again, ran = resume(project, copy, "--extend", "shift=2000", "--rerun", "trial=2")
    assert again.expect(0).column("test") == ["112", "122", "1112", "1122", "2112", "2122"]
    more = resume(project, copy, "--extend", "hydra.sweeper.repeats=3")[0]
    assert "have weights for fewer seeds" in more.refusal() and not ran


@pytest.mark.parametrize(
    ("parts", "arguments", "error"),
    [
        ({"start": "0"}, [], "reported a step"),
        ({}, ["patience=3", "hydra.sweeper.checkpoint_every=0"], "0 if context.eval_only else"),
        ({"own_best": "HERE / 'best.pt'", "after": OWN_BEST}, [], "other trials have written too"),
    ],
    ids=["from its start", "stopped early", "shared file"],
)
def test_a_task_that_would_test_other_weights_fails_with_the_cure(project, parts, arguments, error):
    study(project, *arguments, **parts)
    done, _ = retest(project)
    assert done.expect(1).column("status") == ["completed"] * 2 + ["failed"] * 2
    assert error in done.rows[2]["error"]
    if "step" in error:
        line = int(done.rows[2]["error"].partition(" ")[0].removeprefix("app.py:"))
        assert "hetero.report" in (project.path / "app.py").read_text().splitlines()[line - 1]


def test_a_task_that_never_loads_the_checkpoint_fails(project):
    study(project)
    source = (project.path / "app.py").read_text()
    project.write("app.py", source.replace("if context.checkpoint else", "if False else"))
    done, _ = retest(project)
    assert {row["status"] for row in done.expect(1).rows} == {"failed"}
    assert "never asked for context.checkpoint" in done.rows[0]["error"]


def test_after_a_change_of_the_code_base_is_tested_anew_and_not_trained(project):
    study(project)
    source = (project.path / "app.py").read_text()
    project.write("app.py", source.replace("weights + cfg.shift", "-weights - cfg.shift"))
    done, ran = retest(project)
    assert sorted(map(int, done.expect(0).column("test"))) == [-1124, -1114, -124, -114] and not ran


def test_a_missing_or_damaged_checkpoint_is_refused(project):
    origin = study(project)
    [winner] = json.loads(project.hetero("best", origin.folder, "--json").stdout)
    first, second = winner["checkpoints"]
    with open(f"{second}/w", "w") as file:
        file.write("999")
    assert "w has changed since it was saved" in retest(project)[0].refusal()
    shutil.rmtree(first)
    done, _ = retest(project)
    assert "has no checkpoint of the step that scored it" in done.refusal()
    assert not done.folder.exists()


def test_an_early_stop_that_is_not_announced_is_warned_of_and_its_cure_works(project):
    assert "couldn't know that it was the last" in study(project, "patience=3").stdout
    refusal = retest(project)[0].refusal()
    assert "about to stop early" in refusal
    source = (project.path / "app.py").read_text()
    source = source.replace("total=cfg.epochs", "total=3 if step == 2 else cfg.epochs")
    project.write("app.py", source.replace(", cfg.epochs):", ", 0 if context.eval_only else 4):"))
    project.hetero(*refusal.split()[-4:]).expect(0)
    assert retest(project)[0].expect(0).column("test") == ["113", "123", "1113", "1123"]


def test_another_split_is_warned_of(project):
    study(project, "+split_seed=0")
    done, _ = retest(project, "split_seed=1")
    assert "rows that these weights were trained on" in done.stdout
    assert "rows that these weights were trained on" in make_table(done.folder, ["variant"])


TRANSFORMERS = """
from transformers import EarlyStoppingCallback
from peft import LoraConfig, get_peft_model
from tests.integrations.tiny_trainer import BEST, ROWS, bert, tiny_trainer

def task(cfg):
    def model():
        return get_peft_model(bert(), LoraConfig(task_type="SEQ_CLS")) if cfg.kind == "lora" else bert()
    own = BEST if cfg.kind in ("own best", "lora") else {}
    callbacks = lambda: [EarlyStoppingCallback(2)] if own else []
    folder = hetero.get_context().folder
    trainer = tiny_trainer(folder, model, callbacks, num_train_epochs=4, eval_steps=3, best_at=6, **own)
    trainer.train()
    note("updates", made=trainer.state.global_step, eval_only=hetero.get_context().eval_only)
    trainer.evaluate(ROWS[: cfg.rows], metric_key_prefix="test")
    trainer.evaluate(ROWS[:8], metric_key_prefix="other")
"""
LIGHTNING = """
import lightning, torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, WeightAveraging
from torch.utils.data import DataLoader
from hetero.integrations.lightning import Report

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch, index):
        note("ran")
        return self.layer(batch).square().mean()
    def validation_step(self, batch, index):
        self.log("eval_score", -abs(self.current_epoch - 1.0), batch_size=1)
    def test_step(self, batch, index):
        self.log(f"{self.name}_loss", self.layer(batch).square().mean(), batch_size=1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)

def task(cfg):
    lightning.seed_everything(0)
    rows = torch.linspace(0, 1, 24).reshape(-1, 1)
    chooser = ModelCheckpoint(monitor="eval_score", mode="max")
    callbacks = {
        "own best": [chooser, EarlyStopping("eval_score", patience=2, mode="max")],
        "loaded": [chooser],
        "averaged": [WeightAveraging()],
    }.get(cfg.kind, [])
    trainer = lightning.Trainer(
        max_epochs=6, callbacks=[Report(), *callbacks], default_root_dir=hetero.get_context().folder,
        logger=False, enable_progress_bar=False, enable_model_summary=False, accelerator="cpu",
    )
    model = Model()
    trainer.fit(model, DataLoader(rows[: 2 * cfg.rows], 4), DataLoader(rows, 24))
    if cfg.kind == "loaded":
        model = Model.load_from_checkpoint(chooser.best_model_path)
    for model.name, count in (("test", cfg.rows), ("other", 8)):
        best = "best" if cfg.kind == "own best" else None
        trainer.test(model, DataLoader(rows[:count], 24), ckpt_path=best, verbose=False)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("app", "kind"),
    [
        *((TRANSFORMERS, kind) for kind in ("last", "score best", "own best", "lora")),
        *((LIGHTNING, kind) for kind in ("last", "score best", "own best", "loaded", "averaged")),
    ],
    ids=lambda value: {TRANSFORMERS: "transformers", LIGHTNING: "lightning"}.get(value),
)
def test_a_callback_gives_the_numbers_that_the_run_would_have_given(project, app, kind):
    score = "best" if kind == "score best" else None
    keys = {"metric": "eval_score", "direction": "maximize", "score": score}
    project.app(app, {"kind": kind, "rows": 4}, **keys).warm().on_path(ROOT)
    [origin] = project.run().expect(0).rows
    done, ran = retest(project, "rows=8")
    base, tested = done.expect(0).rows
    assert tested["test_loss"] == tested["other_loss"] == origin["other_loss"] != base["test_loss"]
    assert not ran and not done.events("reported", trial=1)


@pytest.mark.slow
@pytest.mark.parametrize("score", ["last", "best"])
def test_the_ready_made_experiment_tests_the_epoch_that_scored(project, score):
    shutil.copy(ROOT / "train.py", project.warm().path)
    shutil.copytree(ROOT / "conf", project.path / "conf")
    fixed = ["data=wine", "optimizer.lr=0.3", "trainer.epochs=6", f"hydra.sweeper.score={score}"]
    [origin] = project.run(*fixed, *project.on_slots(1), script=["train.py"]).expect(0).rows
    done, _ = retest(project, "--each", "trainer.epochs=9", "data.split_seed=1")
    _, longer, other = done.expect(0).rows
    assert longer["test_loss"] == origin["test_loss"] != other["test_loss"]
    assert [event["trial"] for event in done.events("reported")] == [0] * 6
