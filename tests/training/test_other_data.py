"""A checkpoint that is tested on other data gets them in the form that it was trained on."""

import numpy as np
import pytest
import torch

from hetero.training import ExperimentError


@pytest.fixture
def on_csv(run, config, tmp_path):
    """Trains on the first rows, and gives the test's metrics on the second."""

    def train_and_test(rows, other_rows, *overrides, other_header="size,city,kind"):
        def cfg(header, lines):
            (tmp_path / "own.csv").write_text("\n".join([header, *lines]))
            own = [f"data.path={tmp_path / 'own.csv'}", "data.target=kind", "optimizer.lr=0.3"]
            return config(*own, "trainer.epochs=60", *overrides, data="csv", model="linear")

        trained = run(cfg("size,city,kind", rows))
        context = {"checkpoint": trained.checkpoint(60), "step": 60, "eval_only": True}
        return run(cfg(other_header, other_rows), **context).closing[0]

    return train_and_test


def rows(sizes, kind, cities=("Oslo", "Rome")):
    return [f"{size},{cities[i % len(cities)]},{kind}" for i, size in enumerate(sizes)]


SMALL, MIDDLE, LARGE = (np.arange(20) / 20 + start for start in (0, 10, 20))
THREE_KINDS = rows(SMALL, "a") + rows(MIDDLE, "b") + rows(LARGE, "c")


@pytest.mark.parametrize("left", [slice(0, 40), slice(20, 60)])
def test_classes_keep_their_numbers_and_features_their_scales(on_csv, left):
    assert on_csv(THREE_KINDS, THREE_KINDS[left])["test_accuracy"] == 1


def test_a_shift_of_the_data_is_not_scaled_away(on_csv):
    trained = rows(SMALL, "a") + rows(MIDDLE, "b")
    assert on_csv(trained, rows(MIDDLE, "a") + rows(LARGE, "b"))["test_accuracy"] == 0.5


def test_categories_keep_their_places(on_csv):
    trained = rows(SMALL, "a", ["Oslo"]) + rows(SMALL, "b", ["Rome"])
    other = rows(SMALL, "a", ["Oslo"]) + rows(SMALL, "b", ["Rome"]) + rows(SMALL[:2], "a", ["Bern"])
    assert on_csv(trained, other)["test_accuracy"] == 1


def test_a_regressor_predicts_in_the_unit_that_it_has_learnt(on_csv):
    def line(offset):
        return [f"{x},Oslo,{2 * x + offset}" for x in np.arange(50) / 7]

    tested = on_csv(line(0), line(100), "data.regression=true")
    assert tested["test_mae"] == pytest.approx(100, abs=1)


def test_an_unknown_class_or_a_missing_column_is_refused(on_csv):
    with pytest.raises(ExperimentError, match="has the label 'd', which the training set lacks"):
        on_csv(THREE_KINDS, rows(SMALL, "a") + rows(MIDDLE, "b") + rows(LARGE, "d"))
    with pytest.raises(ExperimentError, match="trained on a column 'size' of numbers"):
        on_csv(THREE_KINDS, THREE_KINDS, other_header="width,city,kind")


def test_other_shapes_and_a_checkpoint_without_its_scales_are_refused(run, config):
    folder = run(config(data="wine")).checkpoint(2)
    context = {"checkpoint": folder, "step": 2, "eval_only": True}
    with pytest.raises(ExperimentError, match=r"a sample has the shape \(4,\)"):
        run(config(data="iris"), **context)
    state = torch.load(folder / "state.pt")
    del state["encoding"]
    torch.save(state, folder / "state.pt")
    with pytest.raises(ExperimentError, match="lacks the scales of its training set"):
        run(config(data="wine"), **context)
