"""What only a real card can show. On a machine with one, run: python -m pytest -m gpu"""

import json
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

from hetero.placement.capacity.cards import detect_cards
from hetero.settings.schema import Group
from tests.gpu.forks import Forks
from tests.harness import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux preloads and forks")

WHOLE, HALF, CPU = Group("whole", gpu=1), Group("half", gpu=0.5), Group("cpu")
APP = Path(__file__).with_name("app.py")


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA card")
    folder, first = tmp_path_factory.mktemp("card"), detect_cards()[0]
    with closing(Forks(folder, APP, ROOT / "conf", first.id, declared=False)) as forks:
        yield forks


def train(forks, group, workers, *overrides):
    """Each rank's facts, and the validation loss on which they agree."""
    folder = forks.run(group, workers, "trainer.epochs=1", "optimizer=sgd", *overrides)
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(workers)]
    (loss,) = {rank.pop("val_loss") for rank in ranks}
    return ranks, loss


def facts(device, backend=None):
    cards = 0 if device == "cpu" else 1
    return {"devices": [device], "backends": [backend], "can_use_cuda": cards > 0, "cards": cards}


@pytest.mark.gpu
def test_each_fork_of_the_template_can_use_its_card(card):
    # The second shows that the first left the template without CUDA.
    for _ in range(2):
        assert train(card, WHOLE, 1)[0] == [facts("cuda:0")]


@pytest.mark.gpu
def test_cpu_trial_cannot_use_a_card(card):
    assert train(card, CPU, 1)[0] == [facts("cpu")]


@pytest.mark.gpu
@pytest.mark.parametrize("clip", ["null", 1])
def test_two_shares_of_one_card_train_over_gloo_as_one_worker_does(card, clip):
    ranks, loss = train(card, HALF, 2, f"trainer.clip_per_sample={clip}")
    assert ranks == [facts("cuda:0", "gloo")] * 2
    _, expected = train(card, WHOLE, 1, f"trainer.clip_per_sample={clip}")
    assert loss == pytest.approx(expected, rel=1e-3)


def test_the_same_trials_run_on_a_declared_card_and_compute_on_the_cpu(tmp_path):
    # No machine has a card of this number, so the ranks see none wherever this runs.
    with closing(Forks(tmp_path, APP, ROOT / "conf", "999", declared=True)) as forks:
        shares, loss = train(forks, HALF, 2, "trainer.clip_per_sample=1")
        alone, expected = train(forks, CPU, 1, "trainer.clip_per_sample=1")
    assert shares == [facts("cpu", "gloo")] * 2
    assert alone == [facts("cpu")]
    assert loss == pytest.approx(expected, rel=1e-3)
