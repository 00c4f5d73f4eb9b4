"""Whole sweeps on one real card, with hetero's own Ray. Each also runs on a declared card."""

import json

import pytest
import torch

from hetero.cards.nvml import detect_cards

pytestmark = pytest.mark.slow
GIB = 2**30
QUARTER = {"card": {"gpu": 0.25}}


class Site:
    """A project on a machine with one card."""

    def __init__(self, project, is_real):
        self.project = project
        self.is_real = is_real
        self.device = "cuda:0" if is_real else "cpu"

    def sweep(self, body, config, *overrides, groups=QUARTER, preload="auto", **sweeper):
        """Prints all that it has written, since a failure on a card can't be run again here."""
        cluster = {"groups": groups}
        if not self.is_real:
            cluster["emulate"] = [{"cpu": 8, "gpus": ["A"], "card_memory": "16GiB"}]
        self.project.app(body, config, cluster=cluster, preload=preload, **sweeper)
        running = self.project.start(*overrides)
        try:
            return running.wait(120 if self.is_real else 500).expect(0)
        finally:
            for pattern in ("*.txt", "*.jsonl", "sweep/journal.jsonl", "sweep/*/stdout*.log"):
                for file in sorted(self.project.path.glob(pattern)):
                    print(f"--- {file}\n{file.read_text()[-5000:]}")


@pytest.fixture(params=[pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.ray]), "declared"])
def site(request):
    is_real = request.param == "real"
    if is_real != torch.cuda.is_available():
        pytest.skip("needs a CUDA card" if is_real else "a real card runs it")
    if not is_real:
        return Site(request.getfixturevalue("desktop").warm(), is_real)
    project = request.getfixturevalue("alone")
    project.env["CUDA_VISIBLE_DEVICES"] = detect_cards()[0].id
    return Site(project, is_real)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_the_doctor_passes(alone):
    done = alone.command(alone.python, "-m", "hetero", "doctor", "--json", seconds=120)
    print(done.stdout)
    checks = json.loads(done.expect(0).stdout)["checks"]
    passed = {check["name"] for check in checks if check["status"] == "ok"}
    assert {"driver", "ray", f"card {detect_cards()[0].index}", "moved checkpoint"} <= passed


FRAMEWORKS = """
import torch, transformers

TOKENS = torch.randint(5, 20, (16, 4), generator=torch.Generator().manual_seed(0))

def with_accelerate(context):
    from accelerate import Accelerator

    accelerator = Accelerator()
    model = torch.nn.Linear(4, 1)
    loader = torch.utils.data.DataLoader(TOKENS / 20, batch_size=4 // context.world_size)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.2), loader)
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward((model(batch) - batch[:, :1]).square().mean())
        optimizer.step()
    accelerator.wait_for_everyone()
    with torch.no_grad():
        loss = torch.cat([accelerator.gather_for_metrics(model(batch)) for batch in loader]).mean()
    return model, loss.item(), accelerator.is_local_main_process

def with_trainer(context):
    from hetero.integrations.transformers import Report

    config = transformers.BertConfig(
        vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8,
        hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.5,
    )
    arguments = transformers.TrainingArguments(
        context.folder / "hf", per_device_train_batch_size=4 // context.world_size, optim="sgd",
        learning_rate=0.2, num_train_epochs=2, eval_strategy="epoch", report_to="none", disable_tqdm=True,
        average_tokens_across_devices=False,
    )
    rows = [{"input_ids": row, "labels": int(row[0] > 11)} for row in TOKENS]
    model = transformers.BertForSequenceClassification(config)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Report()])
    trainer.train()
    return model, trainer.evaluate()["eval_loss"], trainer.is_local_process_zero()

def task(cfg):
    context = hetero.get_context()
    torch.manual_seed(0)
    model, loss, is_first = globals()[f"with_{cfg.framework}"](context)
    weights = list(model.parameters())[-1]
    note(
        f"{cfg.framework}{cfg.workers}", numbers=[loss, *weights.flatten().tolist()],
        facts=[str(weights.device), is_first],
    )
    return loss
"""


def test_two_ranks_of_accelerate_and_of_a_trainer_share_a_card_and_get_the_result_of_one(site):
    config = {"framework": "", "workers": 1}
    overrides = ("framework=accelerate,trainer", "workers=2,1")
    site.sweep(FRAMEWORKS, config, *overrides, resources={"workers": "${workers}"})
    for framework in ("accelerate", "trainer"):
        [alone] = site.project.notes(f"{framework}1")
        ranks = site.project.by_trial(f"{framework}2")
        assert [rank["facts"] for rank in ranks] == [[site.device, True], [site.device, False]]
        for rank in ranks:
            assert rank["numbers"] == pytest.approx(alone["numbers"], rel=2e-3, abs=1e-5)


def test_a_preloaded_module_that_looks_at_the_cards_gets_each_trials_own_answer(site):
    driver = (
        "import contextlib, ctypes\nwith contextlib.suppress(OSError): ctypes.CDLL('libcuda.so.1')"
    )
    site.project.cold()  # the lab's templates don't see a project's modules
    site.project.write("loads_driver.py", driver)
    site.project.write("starts_driver.py", f"{driver}.cuInit(0)")
    site.project.write(
        "devices.py", "import torch\nDEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'"
    )
    body = """
        def task(cfg):
            names = ("starts_driver", "torch._dynamo", "loads_driver", "devices")
            there = [name for name in names if name in sys.modules]
            import devices, torch
            ones = torch.ones(2, device=devices.DEVICE)
            note("ran", there=there, device=str(ones.device))
            return ones.sum().item()
    """
    done = site.sweep(
        body,
        {"group": ""},
        "group=card,cpu",
        groups={**QUARTER, "cpu": {"cpu": 1}},
        preload=["starts_driver", "auto", "loads_driver", "devices"],
        resources={"groups": ["${group}"]},
    )
    on_card, on_cpu = site.project.by_trial("ran")
    assert (on_card["device"], on_cpu["device"]) == (site.device, "cpu")
    assert done.column("value") == ["2.0", "2.0"] and "torch can't use" not in done.stdout
    if site.is_real:
        assert on_card["there"] == ["torch._dynamo", "loads_driver"]
        assert "'devices' looks at the cards" in done.stdout


def test_a_spawned_rank_that_runs_out_of_memory_goes_again_with_a_larger_share(site):
    body = """
        import torch

        class Greedy(torch.nn.Module):
            def forward(self, share):
                if torch.cuda.is_available():
                    torch.cuda.set_per_process_memory_fraction(share)
                    size = torch.cuda.get_device_properties(0).total_memory
                    torch.empty(int(0.3 * size), dtype=torch.uint8, device="cuda")
                elif share < 0.3:
                    raise torch.OutOfMemoryError("CUDA out of memory. This stands in for a card.")

        def rank(index, share):
            model = Greedy()
            for _ in range(5):
                model = torch.nn.Sequential(model)
            model(share)

        def task(cfg):
            share = hetero.get_context().scaling_config.resources_per_worker["GPU"]
            torch.multiprocessing.spawn(rank, (share,))
            return share
    """
    done = site.sweep(body, {"x": 0}, "x=0", resources={"runner": "process"})
    [stopped] = done.events("stopped")
    assert stopped["why"] == "out_of_memory" and "CUDA out of memory" in stopped["error"][1000:]
    assert float(*done.column("value")) == pytest.approx(0.5)


def test_a_trial_gets_the_allocator_that_its_env_set_names(site):
    body = """
        def task(cfg):
            was_preloaded = "torch" in sys.modules
            import torch
            ones = torch.ones(2, device=hetero.get_context().device)
            backend = torch.cuda.get_allocator_backend() if ones.is_cuda else None
            note("ran", backend=backend, was_preloaded=was_preloaded)
            return ones.sum().item()
    """
    wanted = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    done = site.sweep(body, {"x": 0, "hydra": {"job": {"env_set": wanted}}}, "x=0")
    [ran] = site.project.notes("ran")
    assert done.column("value") == ["2.0"] and not ran["was_preloaded"]
    assert ran["backend"] == ("cudaMallocAsync" if site.is_real else None)


def test_auto_memory_measures_what_a_trial_holds(site):
    body = """
        def task(cfg):
            import torch
            held = torch.empty(3 << 30, dtype=torch.uint8, device=hetero.get_context().device)
            for _ in range(3):
                hetero.report({"loss": held[:8].zero_().sum().item()})
    """
    keys = {"metric": "loss", "resources": {"gpu_memory": "auto"}}
    done = site.sweep(body, {"x": 0}, "x=0,1,2", groups=None, **keys)
    [packed] = done.events("packed")
    assert 3 * GIB < packed["peak"] < 4.5 * GIB if site.is_real else packed["peak"] == 0
    assert done.column("status") == ["completed"] * 3 and done.events("started")[0]["gpu"] == 1
