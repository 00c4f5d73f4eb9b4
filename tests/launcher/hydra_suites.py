"""Every launcher suite that Hydra ships. test_launcher.py runs this file in the tests' lab."""

import os

from hydra.core.plugins import Plugins
from hydra.test_utils import launcher_common_tests as suites
from pytest import mark

Plugins.instance()  # before a fixture saves Hydra's state, which it restores after each test

OPTIONS = [
    f"hydra.launcher.cluster.address='{os.environ['CLUSTER_ADDRESS']}'",
    "hydra.launcher.cluster.groups={cpu:{slots:2,labels:{room:attic}}}",
    "hydra.launcher.preload=[]",
]


@mark.parametrize("launcher_name, overrides", [("hetero", OPTIONS)])
class TestLauncher(suites.LauncherTestSuite):
    pass


@mark.parametrize(
    "launcher_name, overrides", [("hetero", [*OPTIONS, "hydra.sweeper.max_batch_size=2"])]
)
class TestBatches(suites.BatchedSweeperTestSuite):
    pass


@mark.parametrize(
    "task_launcher_cfg, extra_flags", [({}, ["-m", "hydra/launcher=hetero", *OPTIONS])]
)
class TestIntegration(suites.IntegrationTestSuite):
    pass
