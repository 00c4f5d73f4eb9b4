"""What a dry run prints. It needs no Slurm."""

import pytest

from tests.harness import PEERS

TASK = "def task(cfg): return 0"
SUBMITIT = ("hydra/launcher=submitit_slurm", "hydra.sweeper.dry_run=true")


def test_a_dry_run_prints_each_groups_script_and_makes_nothing(desktop):
    slurm = {"gres": "gpu:2", "time": "4h", "memory": "2GiB", "setup": ["module load cuda"]}
    groups = {name: {"slurm": {"partition": name, **slurm}} for name in ("fast", "slow")}
    project = desktop.app(TASK, cluster={"groups": groups}, dry_run=True)
    lines = [line.strip() for line in project.run().expect(0).stdout.splitlines()]
    options = ("partition=fast", "partition=slow", "gres=gpu:2", "time=240", "mem=2048M")
    assert {f"#SBATCH --{option}" for option in options} <= set(lines)
    assert lines.count("module load cuda") == 2 and not project.sweep.exists()


def test_submitits_keys_are_read_as_one_group(desktop):
    keys = ("partition=fast", "account=lab", "gpus_per_node=2", "cpus_per_task=6", "mem_gb=8")
    keys += ("timeout_min=90", "array_parallelism=5")
    project = desktop.on_path(PEERS).app(TASK)
    shown = project.run(*SUBMITIT, *(f"hydra.launcher.{key}" for key in keys)).expect(0).stdout
    options = ("partition=fast", "account=lab", "gpus-per-node=2", "cpus-per-task=6", "mem=8192M")
    assert all(f"#SBATCH --{option}\n" in shown for option in (*options, "time=90"))
    assert "slurm: 5 trials at once with 1 worker of 2 GPU, 6 cores" in shown


@pytest.mark.parametrize("key", ["nodes=2", "max_num_timeout=3"])
def test_a_key_of_submitit_that_has_no_meaning_is_refused_by_name(desktop, key):
    project = desktop.on_path(PEERS).app(TASK)
    message = project.run(*SUBMITIT, f"hydra.launcher.{key}").refusal()
    assert f"hydra.launcher.{key.partition('=')[0]} has no meaning" in message
