import numpy as np
import pytest
import torch
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from hetero.training import ExperimentError
from hetero.training.data import load_bundled
from hetero.training.models import Linear

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X @ [1.0, -2.0, 0.5]


@pytest.fixture
def own(config, tmp_path):
    def compose(y, *overrides, model="linear"):
        np.savez(tmp_path / "own.npz", x=X, y=y)
        data = f"data.path={tmp_path}/own.npz", "data.regression=true", "data.test_fraction=0.2"
        return config(*data, *overrides, data="npz", model=model)

    return compose


def test_metrics_are_scikit_learns_in_the_unit_of_the_target(config, run):
    overrides = "trainer.epochs=1", "trainer.batch_size=8", "optimizer.lr=0.03"
    result = run(config(*overrides, model="linear", data="diabetes"))
    training, _, test = load_bundled("diabetes", test_fraction=0.2, regression=True)
    known, (x, y) = training.tensors[1].numpy(), test.tensors
    state = torch.load(result.checkpoint(1) / "state.pt", weights_only=True)
    assert state["target"] == pytest.approx({"mean": known.mean(), "scale": known.std()})
    model = Linear((10,), 1)
    model.load_state_dict(state["model"])
    predicted = model(x).detach().numpy()[:, 0] * known.std() + known.mean()
    rmse = root_mean_squared_error(y, predicted)
    expected = {
        "test_loss": rmse**2 / known.var(),
        "test_rmse": rmse,
        "test_mae": mean_absolute_error(y, predicted),
        "test_r2": r2_score(y, predicted),
    }
    assert result.closing == [pytest.approx(expected, rel=1e-5)]
    assert set(result.reports[0]) == {"train_loss", "val_loss", "val_rmse", "val_mae", "val_r2"}


@pytest.mark.parametrize("model", ["linear", "mlp", "cnn", "resnet"])
@pytest.mark.parametrize("clip", ["null", 1])
def test_each_model_learns_a_quantity(own, run, model, clip):
    rate = 0.1 if model == "linear" else 0.005
    overrides = "trainer.epochs=12", "trainer.batch_size=12", f"trainer.clip_per_sample={clip}"
    assert run(own(Y, *overrides, f"optimizer.lr={rate}", model=model)).closing[0]["test_r2"] > 0.8


def test_unit_and_offset_of_the_target_change_only_the_unit_of_the_errors(own, run):
    [plain], [large] = run(own(Y)).closing, run(own(Y * 1000 + 1e12)).closing
    expected = {**plain, **{name: plain[name] * 1000 for name in ("test_rmse", "test_mae")}}
    assert large == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("y", "override", "message"),
    [
        (np.ones(60), "seed=0", "every training sample has the target 1"),
        (Y.astype(str), "seed=0", "regression needs real numbers"),
        (Y, "data.regression=false", "add data.regression=true"),
        (Y, "data.regression=maybe", "must be true or false"),
        (Y, "model.classes=2", "gives 2 numbers for each sample"),
    ],
)
def test_what_is_no_regression_is_explained(own, run, y, override, message):
    with pytest.raises(ExperimentError, match=message):
        run(own(y, override))
