"""Two sweeps on one real card, whose trials take the memory that they have asked for."""

from contextlib import closing

import pytest
import torch

from hetero.cards.nvml import detect_cards
from tests.harness import Project

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card"),
]

# Three such trials would run out of memory.
BODY = """
    def task(cfg):
        import torch
        total = torch.cuda.get_device_properties(0).total_memory
        block = torch.ones(int(0.4 * total), dtype=torch.uint8, device="cuda")
        note("held", time=time.time(), change=1)
        time.sleep(5)
        note("held", time=time.time(), change=-1)
        return block[0].item()
"""


def test_two_sweeps_never_overfill_a_card_and_dont_take_each_other_for_outsiders(
    no_other_ray, tmp_path
):
    card = detect_cards()[0]
    resources = {"gpu_memory": f"{int(0.45 * card.memory) >> 20}MiB"}
    with closing(Project(tmp_path / "one")) as one, closing(Project(tmp_path / "two")) as two:
        for project in (one, two):
            project.env["CUDA_VISIBLE_DEVICES"] = card.id
            project.app(BODY, resources=resources, preload=["torch"])
        for sweep in [one.start("x=0,1,2"), two.start("x=0,1,2")]:
            done = sweep.wait().expect(0)
            assert done.column("value") == ["1.0"] * 3 and len(done.events("started")) == 3
            assert "of card" in done.stdout and "outside hetero" not in done.stdout, done.stdout
    notes = sorted(one.notes("held") + two.notes("held"), key=lambda note: note["time"])
    changes = [note["change"] for note in notes]
    assert max(sum(changes[:end]) for end in range(len(changes))) == 2
