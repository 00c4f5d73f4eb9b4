"""The variables of a trial's ranks inside Slurm's jobs."""

import pytest

from hetero import Context
from hetero.config.cluster import Group
from hetero.node.environments import describe_ranks
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.placement.capacity.nodes import Node


@pytest.mark.parametrize(
    ("workers", "hosts"),
    [
        ([("a.1", "10.0.0.1"), ("a.2", "10.0.0.1")], ["a.1", "a.2"]),
        ([("a.1", "10.0.0.1"), ("a.1", "10.0.0.1"), ("a.2", "10.0.0.1")], ["a.1", "a.1", "a.2"]),
        ([("a.1", "10.0.0.1"), ("a.1", "10.0.0.1")], [None, None]),
        ([("a.1", "10.0.0.1"), ("b.2", "10.0.0.2")], [None, None]),
    ],
)
def test_nccl_takes_two_jobs_on_one_host_for_two_hosts(workers, hosts):
    nodes = {job: Node(job, job, job, 2, address=address) for job, address in workers}
    slots = tuple(Slot(job, (str(rank),)) for rank, (job, _) in enumerate(workers))
    described = describe_ranks(Context(), Placement(Group("g", gpu=1), slots), nodes, "")
    assert [variables.get("NCCL_HOSTID") for _, variables in described] == hosts


@pytest.mark.slow
def test_lightning_starts_its_own_ranks_inside_a_job(project):
    body = """
        import lightning, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def training_step(self, batch):
                note("stepped", place=[self.global_rank, self.trainer.world_size])
                return self.weight.sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        def task(cfg):
            quiet = {"logger": False, "enable_checkpointing": False, "max_steps": 1}
            trainer = lightning.Trainer(accelerator="cpu", strategy="ddp_fork", devices=2, **quiet)
            trainer.fit(Model(), torch.utils.data.DataLoader([0, 1]))
    """
    job = {"JOB_ID": 7, "JOB_NAME": "train", "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    project.env |= {f"SLURM_{name}": str(value) for name, value in job.items()}
    resources = {"runner": "process", "workers": 2}
    project.warm().app(body, slots=2, resources=resources).run("x=0").expect(0)
    assert sorted(note["place"] for note in project.notes("stepped")) == [[0, 2], [1, 2]]
