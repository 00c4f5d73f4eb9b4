import pytest
from omegaconf import OmegaConf

from hetero.config.settings import read_settings
from hetero.config.space.headers import ignored_header
from hetero.launch.checks.mistakes import _directions


def warned(metric, direction, *typed):
    config = OmegaConf.create({"hydra": {"overrides": {"hydra": list(typed), "task": []}}})
    return bool(_directions(read_settings({"metric": metric, "direction": direction}), config))


@pytest.mark.parametrize(
    "name", ["neg_loss", "val/acc", "valAccuracy", "acc1", "test_mAP", "F1", "roc_auc"]
)
def test_an_accuracy_that_is_minimized_is_named_unless_the_command_says_so(name):
    assert warned(name, "minimize") and not warned(name, "maximize")
    assert not warned(name, "minimize", "hydra.sweeper.direction=minimize")


@pytest.mark.parametrize(
    "name", ["val_loss", "dice_loss", "eval/error", "rmse", "mae", "perplexity"]
)
def test_a_loss_that_is_maximized_is_named(name):
    assert warned(name, "maximize") and not warned(name, "minimize")


@pytest.mark.parametrize(
    "name", ["neg_acc", "accuracy_gap", "acc_at_min_loss", "accumulated", "value"]
)
def test_a_name_that_leaves_it_open_is_let_be(name):
    assert not warned(name, "minimize") and not warned(name, "maximize")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("# notes\r\n# @package _global_\r\n", 2),
        ("---\n# @package model\n", 2),
        ("## @package _global_\n", 1),
        ("# @package: _global_\n", 1),
        ("# package _global_\n", 1),
        ("# no @package line is needed here\n", None),
        ("# package versions are pinned\n", None),
    ],
)
def test_a_package_line_that_hydra_passes_over_is_found(tmp_path, text, line):
    (tmp_path / "a.yaml").write_text(f"{text}x: 1\n")
    found = ignored_header(str(tmp_path / "a.yaml"), "a.yaml")
    assert f"a.yaml, line {line}." in str(found) if line else found is None
