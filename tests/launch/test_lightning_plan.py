import pytest
from omegaconf import OmegaConf

from hetero.config.cluster import Group, Request
from hetero.config.space import lightning
from hetero.launch.checks.dry_run import lightning_warnings
from hetero.placement.capacity.groups import checked_ledger
from hydra_plugins.hetero_plugin import resolver  # noqa: F401
from tests.placement.rig import node


@pytest.mark.parametrize(
    ("trainer", "request_", "is_named"),
    [
        ({"devices": 2}, Request(), True),
        ({"devices": [0, 1]}, Request(workers=2), False),
        ({"devices": 1}, Request(max_workers=2), True),
        ({"devices": 2, "num_nodes": 2}, Request(workers=4), False),
        ({"devices": 2, "num_nodes": "${hetero:nodes}"}, Request(workers=4), False),
        ({"devices": 2, "num_nodes": "${hetero:nodes}"}, Request(), True),
        ({"devices": "${hetero:local_world_size}"}, Request(workers=3), False),
        ({"devices": "auto"}, Request(), False),
        ({"devices": 2}, Request(runner="process"), False),
    ],
)
def test_fixed_devices_that_are_not_the_workers_are_named(trainer, request_, is_named):
    config = OmegaConf.create(
        {"a": {"b": {"_target_": "lightning.pytorch.trainer.Trainer", **trainer}}}
    )
    found = lightning.mismatch(config, request_)
    assert bool(found and "a.b.devices" in found and "resources.workers" in found) == is_named


def test_a_second_trainer_may_test_on_one_device():
    trainer = {"_target_": "lightning.Trainer", "devices": 2}
    config = OmegaConf.create({"tester": {**trainer, "devices": 1}, "trainer": trainer})
    assert lightning.mismatch(config, Request(workers=2)) is None


@pytest.mark.parametrize(
    ("gpu", "workers", "words"), [(0.25, 2, ["share a card"]), (1, 3, ["split 2 + 1"]), (1, 4, [])]
)
def test_the_plan_names_the_placements_that_lightning_refuses(tmp_path, gpu, workers, words):
    (script := tmp_path / "app.py").write_text("def main():\n    import hetero, lightning as L\n")
    requests = [Request(workers=workers)]
    ledger = checked_ledger([node("a", 2), node("b", 2)], [Group("g", gpu=gpu)], requests)
    study = type("Study", (), {"requests": requests})
    found = lightning_warnings(study, ledger, str(script))
    assert len(found) == len(words) and all(map(str.__contains__, found, words))
