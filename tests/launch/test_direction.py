import pytest

from hetero.config.metric_names import is_loss
from hetero.errors import UsageError
from hetero.launch.checks.direction import check_direction
from hetero.launch.checks.mistakes import check_headers
from tests.config.space.conftest import app  # noqa: F401

GLOBAL = "# @package _global_\n"
METRIC = "hydra.sweeper.metric="
FILES = {
    "goal/loss.yaml": "hydra: {sweeper: {metric: val_loss, direction: minimize}}",
    "goal/acc.yaml": "hydra: {sweeper: {metric: val_acc, direction: maximize}}",
    "goal/attack.yaml": "hydra: {sweeper: {metric: val_acc, direction: minimize}}",
    "goal/returned.yaml": "hydra: {sweeper: {direction: minimize}}",
    "goal/named.yaml": "name: loss\nhydra: {sweeper: {metric: 'val_${name}', direction: min}}",
    "goal/both.yaml": "name: loss\nway: min\nhydra: {sweeper: {metric: '${name}', direction: '${way}'}}",
    "later/acc.yaml": "hydra: {sweeper: {metric: val_acc}}",
    "later/name.yaml": "name: acc",
    "later/max.yaml": "hydra: {sweeper: {direction: maximize}}",
}


@pytest.fixture
def checked(app):  # noqa: F811
    app.write({name: GLOBAL + text for name, text in FILES.items()})

    def check(*arguments):
        study = app.study(*arguments)
        check_direction(study)
        check_headers(study)
        return study.settings.objective.directions

    check.write = app.write
    return check


@pytest.mark.parametrize(
    "name",
    [
        *("loss", "val/loss", "valLoss", "eval_loss_epoch", "dice_loss", "top1_error", "val_rmse"),
        *("val_cross_entropy", "negative_log_likelihood", "brier_score", "mean_absolute_error"),
    ],
)
def test_a_loss_is_known_by_its_name(name):
    assert is_loss(name)


@pytest.mark.parametrize(
    "name", ["val_acc", "score", "total", "latency", "neg_log_loss", "loss_drop", "acc_at_min_loss"]
)
def test_no_other_name_passes_for_a_loss(name):
    assert not is_loss(name)


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ([METRIC + "val_accuracy"], "hydra.sweeper.direction=maximize"),
        ([METRIC + "latency"], "hydra.sweeper.direction=minimize"),
        ([METRIC + "[acc,loss]"], "'hydra.sweeper.direction=[maximize,minimize]'"),
        (["+goal=loss", METRIC + "val_r2"], "hydra.sweeper.direction=maximize"),
        (["+goal=acc", METRIC + "val_loss"], "hydra.sweeper.direction=minimize"),
        (["+goal=returned", METRIC + "val_acc"], "hydra.sweeper.direction=maximize"),
        (["+goal=loss", "+later=acc"], "hydra.sweeper.direction=maximize"),
        (["+goal=named", "name=acc"], "hydra.sweeper.direction=maximize"),
        (["+goal=named", "+later=name"], "hydra.sweeper.direction=maximize"),
    ],
)
def test_a_metric_without_a_direction_of_its_own_is_refused(checked, arguments, line):
    with pytest.raises(UsageError) as refusal:
        checked(*arguments)
    assert f"\n  {line}\n" in str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "direction"),
    [
        ([], "minimize"),
        ([METRIC + "val_loss"], "minimize"),
        (["+goal=attack"], "minimize"),
        (["+goal=attack", METRIC + "val_acc"], "minimize"),
        (["+goal=acc", METRIC + "total"], "maximize"),
        (["+goal=loss", "+later=max"], "maximize"),
        (["+goal=loss", METRIC + "val_acc", "hydra.sweeper.direction=minimize"], "minimize"),
        (["+goal=both", "name=acc", "way=min"], "minimize"),
    ],
)
def test_a_direction_that_was_given_for_its_metric_stands(checked, arguments, direction):
    assert checked(*arguments) == (direction,)


def test_a_package_line_that_hydra_ignores_is_refused_if_the_keys_go_astray(checked):
    checked.write({"size/a.yaml": GLOBAL + "lr: 1", "size/b.yaml": f"# big\n{GLOBAL}lr: 2"})
    with pytest.raises(UsageError, match=r"size/b.yaml, line 2\..* under size"):
        checked("+size=a,b")


@pytest.mark.parametrize(
    ("line", "override"),
    [
        ("# @package size", "+size=a"),
        ("# # @package _global_", "+size=a"),
        ("# @package other", "+size@_global_=a"),
    ],
)
def test_an_ignored_package_line_that_changes_nothing_is_let_be(checked, line, override):
    checked.write({"size/a.yaml": f"# a licence\n{line}\nlr: 1"})
    assert checked(override) == ("minimize",)
