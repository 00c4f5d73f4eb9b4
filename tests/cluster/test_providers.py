"""What the backend needs of its providers. tests/slurm and tests/hosts have them on real nodes."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray

from hetero.cluster import session
from hetero.cluster.providers import interface
from hetero.cluster.providers.autoscaler import MAX_WORKERS, AutoscalerProvider
from hetero.cluster.providers.interface import choose_providers
from hetero.cluster.providers.slurm.provider import SlurmProvider
from hetero.config.cluster import Cluster, Group, Request
from hetero.config.slurm import Slurm
from hetero.errors import UsageError
from hetero.placement.capacity.nodes import NODE_LABEL

PLAIN = Group("plain")
CLOUD = Group("cloud", autoscale=True)
QUEUED = Group("queued", slurm=Slurm(partition="fast", cpus=2))
PROGRAM = SimpleNamespace(script="/project/train.py", cwd="/project")


def test_a_provider_is_chosen_only_for_the_groups_that_ask_for_it():
    assert choose_providers(Cluster(groups=(PLAIN,))) == []
    chosen = choose_providers(Cluster(groups=(PLAIN, QUEUED, CLOUD)))
    assert [(type(provider), provider.groups) for provider in chosen] == [
        (AutoscalerProvider, [CLOUD]),
        (SlurmProvider, [QUEUED]),
    ]


def test_a_further_provider_is_checked_and_shown_once_it_is_listed(monkeypatch):
    class Rented:
        def __init__(self, groups):
            self.groups = [group for group in groups if group.name == "plain"]

        def check(self, starts_ray):
            raise UsageError(f"no credit, and starts_ray is {starts_ray}")

        def describe(self, folder, program):
            return ["one rented machine"]

    monkeypatch.setattr(interface, "_PROVIDERS", (*interface._PROVIDERS, Rented))
    cluster = Cluster("auto", groups=(PLAIN,))
    assert session.describe_providers(cluster, Path("/sweep"), PROGRAM) == ["one rented machine"]
    with pytest.raises(UsageError, match="no credit, and starts_ray is False"):
        session.check_cluster(cluster, [Request()])


def test_slurm_is_refused_beside_a_ray_that_its_jobs_cannot_join():
    with pytest.raises(UsageError, match=r"queued has slurm.* Set hydra.launcher.ray.init.address"):
        session.check_cluster(Cluster("auto", groups=(QUEUED,)), [Request()])


def test_a_dry_run_gets_each_batch_script_under_its_groups_name():
    lines = session.describe_providers(Cluster(groups=(PLAIN, QUEUED)), Path("/sweep"), PROGRAM)
    assert lines[:2] == ["The batch script of group queued:", "  #!/bin/bash"]
    assert {"  #SBATCH --partition=fast", "  #SBATCH --job-name=train-hetero-LAUNCHID"} < set(lines)


@pytest.mark.parametrize(
    ("group", "ray_runs", "message"),
    [
        (CLOUD, False, "groups.cloud has autoscale, but no autoscaler serves a Ray that hetero"),
        (QUEUED, True, "cluster.groups.queued.slurm starts a Ray of its own"),
    ],
)
def test_a_ray_that_the_provider_cannot_serve_is_refused(monkeypatch, group, ray_runs, message):
    monkeypatch.setattr(session, "_ray_is_running", lambda: ray_runs)
    with pytest.raises(UsageError, match=message):
        session.check_cluster(Cluster(groups=(PLAIN, group)), [Request()])


def test_the_autoscaler_is_asked_for_workers_that_no_known_node_may_take(monkeypatch):
    pending = []

    def ask(bundles, bundle_label_selector):
        pending.append(bundle_label_selector[0][NODE_LABEL])
        return pending[-1]

    monkeypatch.setattr(ray.util, "placement_group", ask)
    monkeypatch.setattr(ray.util, "remove_placement_group", pending.remove)
    pool = SimpleNamespace(known={"a": None})
    supplier = AutoscalerProvider([CLOUD]).start(pool, None, None)
    supplier.ask_for_nodes({CLOUD: 100, QUEUED: 1})
    assert pending == ["!in(a)"] * MAX_WORKERS
    pool.known["b"] = None
    supplier.ask_for_nodes({CLOUD: 2})
    assert pending == ["!in(a,b)"] * 2
    supplier.withdraw()
    assert pending == []


def test_no_provider_imports_ray_before_ray_has_been_started():
    code = "import sys, hetero.cluster.providers.interface; assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
