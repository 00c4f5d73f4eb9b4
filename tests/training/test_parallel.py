import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the interface lo")


@pytest.mark.slow
def test_workers_agree_resume_and_stop(config, run, tmp_path):
    """One test, because each start of the ranks costs an import of torch."""
    # Batches of 8, 8 and 1, and 2 samples to validate: shards are uneven, and some are empty.
    x, y = np.random.default_rng(0).normal(size=(19, 5)), np.arange(19) % 3
    np.savez(tmp_path / "own.npz", x=x[2:], y=y[2:], x_val=x[:2], y_val=y[:2])
    overrides = f"data.path={tmp_path}/own.npz", "trainer.batch_size=8"
    plain = config(*overrides, data="npz", optimizer="sgd")
    noisy = config(*overrides, "model.dropout=0.3", data="npz")
    clipped = config(*overrides, "trainer.clip_per_sample=0.5", data="npz", optimizer="sgd")
    # A larger eps, or Adam would blow the rounding of a vanishing gradient up to a whole step.
    adam = config(*overrides, "optimizer.eps=1e-4", model="cnn", data="npz")
    alone = run(plain)
    np.savez(tmp_path / "quantities.npz", x=x, y=x[:, 0] * 50)
    tested = config(
        *overrides, "data.test_fraction=0.3", model="resnet", data="npz", optimizer="sgd"
    )
    quantities = f"data.path={tmp_path}/quantities.npz", "data.regression=true"
    regression = OmegaConf.merge(tested, OmegaConf.from_dotlist(list(quantities)))

    def job(name, workers, cfg, checkpoint=None, stop=False):
        (tmp_path / name).mkdir()
        return {
            "folder": str(tmp_path / name),
            "workers": workers,
            "cfg": OmegaConf.to_container(cfg),
            "checkpoint": str(checkpoint),
            "step": 1 if checkpoint else 0,
            "stop": stop,
        }

    def outcome(name, rank=0):
        return json.loads((tmp_path / name / f"rank{rank}.json").read_text())

    def weights(name):
        return torch.load(tmp_path / name / "2" / "state.pt", weights_only=True)["model"]

    jobs = [
        job("two", 2, plain),
        job("three", 3, plain),
        job("grown", 3, plain, checkpoint=tmp_path / "two" / "1"),
        job("clipped_two", 2, clipped),
        job("clipped_three", 3, clipped),
        job("adam_two", 2, adam, stop=True),
        job("adam_grown", 3, adam, checkpoint=tmp_path / "adam_two" / "1"),
        job("tested", 3, tested),
        job("regression", 2, regression),
        job("whole", 3, noisy),
        job("stopped", 3, noisy, stop=True),
        job("resumed", 3, noisy, checkpoint=tmp_path / "stopped" / "1"),
    ]
    script = Path(__file__).with_name("ranks.py")
    subprocess.run([sys.executable, script], input=json.dumps(jobs), text=True, check=True)

    on_one_worker = {
        **dict.fromkeys(["two", "three", "grown"], alone),
        **dict.fromkeys(["clipped_two", "clipped_three"], run(clipped)),
        "adam_grown": run(adam),
    }
    assert on_one_worker["clipped_two"].value != pytest.approx(alone.value, rel=1e-3)
    for name, expected in on_one_worker.items():
        torch.testing.assert_close(weights(name), expected.weights(2))
        assert outcome(name)["reports"][-1] == pytest.approx(expected.reports[-1], rel=1e-5)
        assert outcome(name, rank=1) == outcome(name)
    for name, cfg in {"tested": tested, "regression": regression}.items():
        assert outcome(name)["reports"][-1] == pytest.approx(run(cfg).closing[0], rel=1e-4)
        assert outcome(name, rank=1) == outcome(name)
    shrunk = run(plain, checkpoint=tmp_path / "three" / "1", step=1)
    torch.testing.assert_close(shrunk.weights(2), alone.weights(2))

    torch.testing.assert_close(weights("resumed"), weights("whole"), rtol=0, atol=0)
    first, second = outcome("whole")["reports"]
    assert outcome("stopped") == {"reports": [first], "group_left": False}
    assert outcome("resumed") == {"reports": [second], "group_left": False}
