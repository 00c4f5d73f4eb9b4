import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from hetero.training import ExperimentError

HYDRA_NEXT = Path(sys.prefix) / "hydra-next"

OWN_CODE = """
import random

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

X, Y = torch.linspace(-1, 1, 48).reshape(12, 4), torch.arange(12) % 3
PLAIN = TensorDataset(X, Y)
splits = []

class Noisy(TensorDataset):
    def __getitem__(self, index):
        return X[index].double().numpy() + random.random() + np.random.rand(), int(Y[index])

class Fixed(nn.Module):
    def __init__(self, **options):
        super().__init__(**options)
        self.layer = nn.Linear(64, 10)

    def forward(self, x):
        return self.layer(x.flatten(1))

def linear(input_shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(input_shape[-1] * 8, classes))

def only_classes(classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))

def shuffled():
    pair = random_split(PLAIN, [8, 4])
    splits.append(pair[1].indices)
    return pair

def quantities(regression):
    return list(zip(X, X.sum(1).tolist())), TensorDataset(X, X.sum(1, keepdim=True))

def data(kind):
    return {
        "tensors": (PLAIN, PLAIN),
        "lists": (list(PLAIN), list(PLAIN)),
        "noisy": (Noisy(X, Y), PLAIN),
        "single": PLAIN,
        "tested": (PLAIN, PLAIN, Noisy(X, Y)),
        "new class": (PLAIN, PLAIN, TensorDataset(X, Y + 1)),
        "arrays": (X, Y),
        "loaders": (DataLoader(PLAIN), DataLoader(PLAIN)),
        "empty": (PLAIN, []),
        "unlabelled": (TensorDataset(X), PLAIN),
        "fractions": (TensorDataset(X, Y / 2), PLAIN),
        "negative": (TensorDataset(X, Y - 1), PLAIN),
        "names": ([(X[0], "cat")], PLAIN),
    }[kind]
"""

SEQUENTIAL = {
    "_target_": "torch.nn.Sequential",
    "_args_": [
        {"_target_": "torch.nn.Flatten"},
        {"_target_": "torch.nn.LazyLinear", "out_features": 10},
    ],
}
OWN_MODELS = [SEQUENTIAL] + [
    {"_target_": f"own_code.{name}"} for name in ("Fixed", "linear", "only_classes")
]


@pytest.fixture(autouse=True)
def own_code(tmp_path, monkeypatch):
    (tmp_path / "own_code.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_code", None)


def own_data(kind):
    return {"_target_": "own_code.data", "kind": kind}


@pytest.mark.parametrize("model", OWN_MODELS, ids=lambda model: model["_target_"])
def test_own_model_learns_with_only_the_arguments_that_it_names(config, run, model):
    first, second = run(config(model=model)).reports
    assert second["val_loss"] < first["val_loss"]


def test_classes_in_the_config_win_over_those_of_the_data(config, run):
    result = run(config(model={"_target_": "own_code.only_classes", "classes": 12}))
    assert result.weights(1)["1.bias"].shape == (12,)


def test_any_map_style_data_set_trains_as_tensors_do(config, run):
    as_lists = run(config(data=own_data("lists")))
    assert as_lists.reports == run(config(data=own_data("tensors"))).reports


def test_random_augmentation_resumes_exactly(config, run):
    cfg = config(data=own_data("noisy"))
    whole = run(cfg)
    resumed = run(cfg, checkpoint=whole.checkpoint(1), step=1)
    torch.testing.assert_close(resumed.weights(2), whole.weights(2), rtol=0, atol=0)
    assert whole.value != run(config(data=own_data("tensors"))).value


def test_third_data_set_is_tested_alike_after_a_resume_even_if_it_is_random(config, run):
    cfg = config(data=own_data("tested"))
    whole = run(cfg)
    assert len(whole.closing) == 1
    assert run(cfg, checkpoint=whole.checkpoint(2), step=2).closing == whole.closing


def test_own_data_can_be_regression(config, run):
    first, second = run(
        config(data={"_target_": "own_code.quantities", "regression": True})
    ).reports
    assert second["val_rmse"] < first["val_rmse"]


def test_own_random_split_is_the_same_for_all_seeds(config, run):
    for seed in (1, 2):
        run(config(f"seed={seed}", data={"_target_": "own_code.shuffled"}))
    first, second = sys.modules["own_code"].splits
    assert first == second


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("single", r"must return a \(train, validation\) pair"),
        ("new class", "test set .* has the label 3, but the training set's labels end at 2"),
        ("arrays", "must be a data set"),
        ("loaders", "DataLoader; it must be a data set"),
        ("empty", "validation set .* is empty"),
        ("unlabelled", r"must yield \(x, y\) pairs"),
        ("fractions", "label 0.5"),
        ("negative", "label -1"),
        ("names", "yields y as .* str"),
    ],
)
def test_wrong_data_is_explained(config, run, kind, message):
    with pytest.raises(ExperimentError, match=message):
        run(config(data=own_data(kind)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"hidden": 3}, "needs a _target_"),
        (own_data("single"), "must return a torch.nn.Module"),
        ({"_target_": "torch.nn.LazyLinear", "out_features": 10}, "must return class scores"),
        ({"_target_": "own_code.only_classes", "classes": 3}, "scores only 3 classes"),
    ],
)
def test_wrong_model_is_explained(config, run, model, message):
    with pytest.raises(ExperimentError, match=message):
        run(config(model=model))


@pytest.mark.skipif(not HYDRA_NEXT.is_dir(), reason="needs Hydra 1.4 in <venv>/hydra-next")
@pytest.mark.slow
def test_hydra_1_4_gives_the_same_results_without_warnings(config, run, tmp_path):
    configs = [config(model=model) for model in ["cnn", *OWN_MODELS]]
    script = (
        "import sys, warnings, hetero, hydra, omegaconf, hetero.training\n"
        "assert not hydra.__version__.startswith('1.3')\n"
        "warnings.simplefilter('error', UserWarning)\n"
        "hetero.get_context = hetero.Context\n"
        "for text in sys.argv[1:]: print(hetero.training.train(omegaconf.OmegaConf.create(text)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *map(OmegaConf.to_yaml, configs)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(HYDRA_NEXT), str(tmp_path)])},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    values = [float(line) for line in done.stdout.split()]
    assert values == pytest.approx([run(cfg).value for cfg in configs])
