import random
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import hetero
from hetero.training import train

CONF = Path(__file__).parents[2] / "conf"


@dataclass
class Run:
    folder: Path
    value: float | None = None
    reports: list = field(default_factory=list)
    totals: list = field(default_factory=list)
    closing: list = field(default_factory=list)

    def checkpoint(self, step):
        return self.folder / str(step)

    def weights(self, step):
        return torch.load(self.checkpoint(step) / "state.pt", weights_only=True)["model"]


@pytest.fixture(autouse=True)
def restore_process_state():
    threads, python, numpy = torch.get_num_threads(), random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    torch.set_num_threads(threads)
    random.setstate(python)
    np.random.set_state(numpy)


@pytest.fixture
def config():
    """Each group is the name of a file in conf/, or the content of a user's own."""

    def compose(*overrides, model="mlp", data="digits", optimizer="adam"):
        cfg = {"seed": 0, "trainer": {"epochs": 2, "batch_size": 256}}
        for group, choice in {"model": model, "data": data, "optimizer": optimizer}.items():
            named = isinstance(choice, str)
            cfg[group] = OmegaConf.load(CONF / group / f"{choice}.yaml") if named else choice
        return OmegaConf.merge(cfg, OmegaConf.from_dotlist(list(overrides)))

    return compose


@pytest.fixture
def run(monkeypatch, tmp_path_factory):
    """Train in this process, with a checkpoint at each step."""

    def start(cfg, **context):
        result = Run(tmp_path_factory.mktemp("run"))

        def report(metrics, *, save=None, total=None, final=False):
            if final:
                result.closing.append(metrics)
                return
            result.reports.append(metrics)
            result.totals.append(total)
            folder = result.checkpoint(context.get("step", 0) + len(result.reports))
            folder.mkdir()
            save(folder)

        monkeypatch.setattr(hetero, "get_context", lambda: hetero.Context(**context))
        monkeypatch.setattr(hetero, "report", report)
        result.value = train(cfg)
        return result

    return start
