"""A trial's cards and variables, and a bad card, with declared GPUs."""

import pytest
from omegaconf import OmegaConf

from hetero.worker.processes.inherited import import_variables

HALF = {"accelerator_type": "A", "gpu": 0.5}


def test_a_script_that_sets_the_mask_keeps_its_cards_and_a_share_is_told_to_jax(project):
    body = """
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        AT_THE_TOP = os.popen("echo $CUDA_VISIBLE_DEVICES").read().strip()

        def task(cfg):
            os.environ["CUDA_VISIBLE_DEVICES"] = "7"
            before = dict(os.environ)
            os.environ.clear()  # as every `Accelerator()` does
            assert "CUDA_VISIBLE_DEVICES" in os.environ and "RANK" not in os.environ
            os.environ.update(before)
            names = ("CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION", "TF_FORCE_GPU_ALLOW_GROWTH")
            meet(4, seen=[os.popen(f"echo ${name}").read().strip() for name in names])
    """
    done = project.app(body, cluster={"groups": {"A": HALF}}).run("x=0,1,2,3").expect(0)
    given = {e["trial"]: e["workers"][0]["cards"][0] for e in done.events("started")}
    seen = {note["trial"]: note["seen"] for note in project.notes("met")}
    assert seen == {trial: [card, "0.4500", "true"] for trial, card in given.items()}
    assert done.stdout.partition("Earlier warnings:")[0].count("each trial keeps the cards") == 1


@pytest.mark.ray
def test_a_bad_card_is_left_out_although_ray_goes_on_picking_it(project):
    body = """
        def task(cfg):
            if os.environ["CUDA_VISIBLE_DEVICES"] == "0":
                note("failed")
                raise RuntimeError("something")
            wait_until(lambda: len(notes("failed")) >= 3)
            return cfg.x
    """
    groups = {"A": {"accelerator_type": "A", "gpu": 1}}
    done = project.app(body, cluster={"groups": groups}).run("x=range(8)").expect(0)
    assert done.column("status") == ["completed"] * 8 and len(project.notes("failed")) == 4
    assert done.stdout.count("Card 0 of machine0/A is left out") == 2


@pytest.mark.slow
def test_a_variable_that_torch_reads_at_import_works_for_the_trials_that_set_it(project):
    body = """
        def task(cfg):
            import torch._dynamo
            return float(torch._dynamo.config.disable)
    """
    config = {"x": 0, "hydra": {"job": {"env_set": {"TORCH_COMPILE_DISABLE": "${hydra.job.num}"}}}}
    done = project.app(body, config, preload=["torch._dynamo"]).run("x=0,1").expect(0)
    assert done.column("value") == ["0.0", "1.0"]


@pytest.mark.parametrize(
    ("value", "is_early"), [("backend:cudaMallocAsync", True), ("expandable_segments:True", False)]
)
def test_of_the_allocators_options_only_its_backend_needs_a_new_interpreter(value, is_early):
    wanted = {"PYTORCH_CUDA_ALLOC_CONF": value, "PYTORCH_ALLOC_CONF": value}
    config = OmegaConf.create({"hydra": {"job": {"env_set": wanted}}})
    assert import_variables(config) == (wanted if is_early else {})
