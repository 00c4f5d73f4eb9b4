"""What only a real card can show. On a machine with one, run: python -m pytest -m gpu"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from hetero.cards.nvml import Card, detect_cards
from hetero.doctor.checks import trial_checks
from hetero.doctor.trials import CheckTrial, trial_runner
from hetero.node.local import local_backend
from hetero.placement.capacity.nodes import Node
from tests.harness import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux preloads and forks")

# No machine has cards of these numbers, so the ranks see none wherever this runs.
DECLARED = [Card("998", "A", index=998), Card("999", "A", index=999)]


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.gpu), "declared"])
def cards(request):
    if request.param == "real" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA card")
    return detect_cards() if request.param == "real" else DECLARED


def without_ray(cards):
    node = Node(
        "node", "node", "machine", 2, tuple(c.id for c in cards), declared=cards is DECLARED
    )
    return partial(local_backend, nodes=[node], variables={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})


def test_the_doctors_trials_pass_on_declared_cards(tmp_path):
    found = list(trial_checks(tmp_path, DECLARED, without_ray(DECLARED), declared=True))
    assert [finding for finding in found if finding.status != "ok"] == []
    assert {"share", "moved checkpoint", "nccl ranks", "card 998"} <= {f.name for f in found}


@pytest.mark.slow
def test_two_shares_of_a_card_train_the_ready_made_model_as_one_worker_does(cards, tmp_path):
    card, declared = cards[0].id, cards is DECLARED
    script = Path(shutil.copy(Path(__file__).with_name("app.py"), tmp_path))
    overrides = ["trainer.epochs=1", "optimizer=sgd", "trainer.clip_per_sample=1"]
    preload = ("numpy", "torch", "torch._dynamo")
    with trial_runner(tmp_path, script, ROOT / "conf", preload, without_ray(cards)) as forks:
        [shared] = forks.run(CheckTrial([card, card], overrides, share=0.5))
        [alone] = forks.run(CheckTrial([card], overrides))
    files = [
        shared.folder / "rank0.json",
        shared.folder / "rank1.json",
        alone.folder / "rank0.json",
    ]
    first, second, one = (json.loads(file.read_text()) for file in files)
    assert first == second and first["val_loss"] == pytest.approx(one["val_loss"], rel=1e-3)
    assert first["devices"] == one["devices"] == ["cpu" if declared else "cuda:0"]
    assert (first["backends"], one["backends"]) == (["gloo"], [None])
