"""Every launcher suite that Hydra ships. test_launcher.py runs this file in the tests' lab."""

import os
from contextlib import closing
from types import SimpleNamespace

from hydra.core.plugins import Plugins
from hydra.test_utils import launcher_common_tests as suites
from hydra.test_utils import test_utils
from pytest import MonkeyPatch, fixture, mark

from tests.rigs.labs import Forks

Plugins.instance()  # before a fixture saves Hydra's state, which it restores after each test

OPTIONS = [
    f"hydra.launcher.cluster.address='{os.environ['CLUSTER_ADDRESS']}'",
    "hydra.launcher.cluster.groups={cpu:{slots:2,labels:{room:attic}}}",
    "hydra.launcher.preload=[]",
]


@fixture(scope="class")
def forked_scripts(tmp_path_factory):
    """Starts the scripts that Hydra's tests write as the lab's other commands start."""

    def check_call(command, env):
        log = tmp_path_factory.mktemp("script") / "log.txt"
        status = forks.start(command, os.getcwd(), env, [log, log]).wait()
        assert status == 0, log.read_text()

    with closing(Forks()) as forks, MonkeyPatch.context() as patch:
        patch.setattr(test_utils, "subprocess", SimpleNamespace(check_call=check_call))
        yield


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
@mark.usefixtures("forked_scripts")
class TestIntegration(suites.IntegrationTestSuite):
    pass
