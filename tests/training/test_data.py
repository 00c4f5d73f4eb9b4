import re

import numpy as np
import pytest
import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from hetero.training import ExperimentError
from hetero.training.data import bundled, load_bundled, load_digits, load_npz

X, Y = np.random.default_rng(0).normal(size=(20, 3)), np.arange(20) % 2


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "own.npz", **arrays)
        return tmp_path / "own.npz"

    return write


def test_digits_file_holds_what_scikit_learn_loads(monkeypatch):
    direct = bundled.read_digits()
    monkeypatch.setattr(bundled, "find_spec", lambda name: None)
    imported = bundled.read_digits()
    assert np.array_equal(direct.x, imported.x)
    assert np.array_equal(direct.y, imported.y)


def test_digits_split_is_stratified_and_ignores_global_seeds():
    np.random.seed(1)
    training, validation = load_digits()
    np.random.seed(2)
    assert torch.equal(load_digits()[1].tensors[0], validation.tensors[0])
    assert len(training) + len(validation) == 1797
    assert set(validation.tensors[1].bincount().tolist()) <= {35, 36, 37}


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet"])
@pytest.mark.parametrize("shape", [(), (5,), (7, 9), (3, 7, 9), (7, 9, 3)], ids=str)
def test_vectors_and_images_are_learnt(config, run, npz, model, shape):
    x = np.random.default_rng(0).integers(0, 50, (20, *shape), dtype=np.uint8)
    x[Y == 1] += 200
    overrides = f"data.path={npz(x=x, y=Y)}", "trainer.batch_size=2", "trainer.epochs=3"
    assert run(config(*overrides, data="npz", model=model)).reports[-1]["val_accuracy"] == 1


@pytest.mark.parametrize(
    ("shape", "channels", "expected"),
    [
        ((7, 9), "auto", (1, 7, 9)),
        ((7, 9, 3), "auto", (3, 7, 9)),
        ((3, 7, 9), "auto", (3, 7, 9)),
        ((1, 4, 4), "auto", (1, 4, 4)),
        ((7, 9, 8), "last", (8, 7, 9)),
        ((7, 9, 3), "first", (7, 9, 3)),
    ],
)
def test_images_come_out_channels_first(npz, shape, channels, expected):
    training, _ = load_npz(npz(x=np.zeros((20, *shape)), y=Y), channels=channels)
    assert torch.equal(training[0][0], torch.zeros(expected))


@pytest.mark.parametrize(
    "names", [(-1, 7), (1.0, 2.0), ("cat", "dog"), (b"a", b"b"), (False, True)]
)
def test_labels_are_numbered_alike_in_both_sets(npz, names):
    y = np.array(names)[Y]
    training, validation = load_npz(npz(x=X, y=y[:, None], x_val=X[1:2], y_val=y[1:2]))
    assert training.tensors[1].tolist() == Y.tolist()
    assert validation.tensors[1].tolist() == [1]


def test_validation_set_is_scaled_by_the_training_set(npz):
    _, validation = load_npz(npz(x=X, y=Y, x_val=X + 5, y_val=Y))
    assert validation.tensors[0].numpy() == pytest.approx((X + 5 - X.mean(0)) / X.std(0))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X, "y": Y}, "no array 'x'"),
        ({"x": X, "y": Y, "x_val": X}, "no array 'y_val'"),
        ({"x": X, "y": Y[:5]}, "x has 20 samples but y has 5"),
        ({"x": X[:0], "y": Y[:0]}, "a row for each sample"),
        ({"x": X * np.nan, "y": Y}, "x has NaN"),
        ({"x": X.astype(str), "y": Y}, "real numbers"),
        ({"x": X, "y": Y / 2}, "label 0.5"),
        ({"x": X, "y": np.eye(2)[Y]}, "one-hot"),
        ({"x": X, "y": Y.astype(object)}, "Pickles are never loaded"),
        ({"x": X, "y": np.arange(20)}, "no label occurs twice"),
        ({"x": X, "y": Y, "x_val": X[:, :2], "y_val": Y}, "one of x_val has"),
        ({"x": X, "y": Y, "x_val": X, "y_val": Y.astype(str)}, "both hold strings"),
    ],
)
def test_bad_arrays_are_refused_with_the_file_and_its_content(npz, arrays, message):
    path = npz(**arrays)
    with pytest.raises(ExperimentError, match=message) as error:
        load_npz(path)
    assert str(path) in str(error.value)
    assert f"The file has: {', '.join(arrays)}." in str(error.value)


def rows(dataset):
    return {tuple(row) for row in dataset.tensors[0].tolist()}


@pytest.mark.parametrize("regression", [False, True])
def test_three_sets_share_no_sample_and_none_moves_with_the_size_of_another(npz, regression):
    options = {"path": npz(x=X, y=Y), "standardize": False, "regression": regression}
    training, validation, test = map(rows, load_npz(**options, test_fraction=0.3))
    assert [len(training), len(validation), len(test)] == [10, 4, 6]
    assert len(training | validation | test) == 20
    assert rows(load_npz(**options)[1]) == validation
    assert rows(load_npz(**options, validation_fraction=0.4, test_fraction=0.3)[2]) == test
    assert rows(load_npz(**options, test_fraction=0.3, split_seed=1)[2]) != test


def test_test_arrays_are_used_only_on_request_and_scaled_by_the_training_set(npz):
    path = npz(x=X, y=Y, x_val=X + 1, y_val=Y, x_test=X + 5, y_test=Y)
    assert len(load_npz(path)) == 2
    test = load_npz(path, test_fraction=0.2)[2]
    assert test.tensors[0].numpy() == pytest.approx((X + 5 - X.mean(0)) / X.std(0))


@pytest.mark.parametrize(("own", "sizes"), [("val", [14, 2, 6]), ("test", [16, 4, 2])])
def test_set_that_the_file_lacks_is_held_out_of_x(npz, own, sizes):
    path = npz(x=X, y=Y, **{f"x_{own}": X[:2], f"y_{own}": Y[:2]})
    assert [len(part) for part in load_npz(path, test_fraction=0.3)] == sizes


def test_class_that_only_the_test_set_has_is_refused(npz):
    with pytest.raises(ExperimentError, match="test set has the label 2, which the training"):
        load_npz(npz(x=X, y=Y, x_test=X, y_test=Y + 1), test_fraction=0.2)


@pytest.mark.parametrize("test_fraction", [0, 0.2])
@pytest.mark.parametrize(("shift", "unlearnt"), [(-1, 0), (1, 2)])
def test_class_that_only_the_validation_set_has_gets_an_output_and_a_warning(
    config, run, npz, caplog, test_fraction, shift, unlearnt
):
    path = npz(x=X, y=Y, x_val=X, y_val=Y + shift)
    overrides = f"data.path={path}", f"data.test_fraction={test_fraction}"
    result = run(config(*overrides, data="npz", model="linear"))
    assert result.weights(1)["layer.bias"].shape == (3,)
    assert caplog.text.count(f"has class {unlearnt} (counted from 0), which the training") == 1


@pytest.mark.parametrize(
    ("regression", "validation", "test"),
    [(False, [4, 7, 11, 16], [0, 9, 10, 15]), (True, [1, 8, 18, 19], [0, 3, 12, 15])],
)
def test_seed_holds_out_the_rows_that_stored_sweeps_were_scored_on(
    npz, regression, validation, test
):
    """With other rows, a resumed sweep would rank its new trials against unlike old ones."""
    path = npz(x=np.arange(20), y=Y)
    parts = load_npz(path, standardize=False, test_fraction=0.2, regression=regression)
    assert [part.tensors[0].flatten().tolist() for part in parts[1:]] == [validation, test]


@pytest.mark.parametrize("fraction", [-0.1, 0.8, 20, "a fifth", float("nan")])
def test_bad_test_fraction_is_refused_by_its_key(fraction):
    with pytest.raises(ExperimentError, match=r"data\.test_fraction is .* below 0\.8"):
        load_digits(test_fraction=fraction)


@pytest.mark.parametrize(
    ("name", "samples", "features"),
    [("iris", 150, 4), ("wine", 178, 13), ("breast_cancer", 569, 30), ("diabetes", 442, 10)],
)
def test_bundled_table_is_whole_and_scaled_by_its_training_set(name, samples, features):
    parts = load_bundled(name, test_fraction=0.2, regression=name == "diabetes")
    x = parts[0].tensors[0]
    assert sum(map(len, parts)) == samples
    torch.testing.assert_close(x.mean(0), torch.zeros(features))
    torch.testing.assert_close(x.std(0, correction=0), torch.ones(features))


def test_missing_file_is_refused_with_its_neighbours(npz):
    path = npz(x=X, y=Y).with_name("onw.npz")
    with pytest.raises(ExperimentError, match=f"{re.escape(str(path))}.*own.npz"):
        load_npz(path)


def test_file_of_another_format_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(ExperimentError, match=r"x\.npy can't be read as an \.npz"):
        load_npz(tmp_path / "x.npy")


def test_relative_path_starts_where_the_command_was_typed(npz, monkeypatch):
    hydra = OmegaConf.create({"hydra": {"runtime": {"cwd": str(npz(x=X, y=Y).parent)}}})
    monkeypatch.setattr(HydraConfig.instance(), "cfg", hydra)
    assert [len(part) for part in load_npz("own.npz")] == [16, 4]


def test_unset_path_is_asked_for_by_its_key(config, run):
    with pytest.raises(ExperimentError, match=r"data\.path has no value"):
        run(config(data="npz"))
