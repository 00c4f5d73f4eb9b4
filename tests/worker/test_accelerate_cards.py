"""Which card accelerate gives a rank. Stand-ins note what it asks of CUDA and torch.distributed."""

import os

import accelerate
import pytest
import torch
from accelerate.state import AcceleratorState

from hetero import Context
from hetero.config.cluster import Group
from hetero.node.environments import describe_ranks
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.placement.capacity.nodes import Node
from hetero.worker.processes.rank import adapt_accelerate


@pytest.fixture
def become(monkeypatch):
    """Makes this process one rank of workers with these cards, and gives what is asked for it."""
    asked = {}

    class Parallel(torch.nn.Module):
        def __init__(self, model, **options):
            super().__init__()
            asked["ddp"] = options["device_ids"]

    def become(cards, rank):
        slots = tuple(Slot("n", tuple(own.split(","))) for own in cards)
        nodes = {"n": Node("n", "n", "n", 8)}
        context, variables = describe_ranks(Context(), Placement(Group("g"), slots), nodes, "")[
            rank
        ]
        stand_ins = {
            "os.environ": {**os.environ, **variables},
            "accelerate.state.get_torch_accelerator_backend": lambda: ("cuda", None),
            "accelerate.state.check_cuda_p2p_ib_support": lambda: True,
            "torch.cuda.device_count": lambda: len(context.cards),
            "torch.cuda.set_device": lambda device: asked.update(device=str(device)),
            "torch.distributed.init_process_group": lambda backend: asked.update(backend=backend),
            "torch.distributed.get_world_size": lambda: len(cards),
            "torch.distributed.get_rank": lambda: rank,
            "torch.distributed.barrier": lambda device_ids: asked.update(barrier=device_ids),
            "torch.nn.parallel.DistributedDataParallel": Parallel,
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(name, stand_in)
        for kind in (accelerate.PartialState, accelerate.Accelerator):
            for name in {"__init__", "set_device", "wait_for_everyone", "prepare_model"} & {
                *vars(kind)
            }:
                monkeypatch.setattr(kind, name, vars(kind)[name])  # to have them put back
        adapt_accelerate(context, accelerate)
        return asked

    AcceleratorState._reset_state(reset_partial_state=True)
    yield become
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize(
    ("cards", "backend", "index"),
    [
        (["4", "5"], "nccl", 1),
        (["4", "4"], "gloo", 0),
        (["4", "4", "5", "5"], "gloo", 0),
        (["MIG-a", "MIG-b"], "gloo", 0),
        (["4,5", "6,7"], "nccl", 2),
    ],
)
def test_the_second_rank_stays_on_its_own_card(become, cards, backend, index):
    asked = become(cards, rank=1)
    accelerator = accelerate.Accelerator(device_placement=False)
    accelerator.prepare(torch.nn.Linear(1, 1))
    accelerator.wait_for_everyone()
    device = f"cuda:{index}"
    assert asked == {"backend": backend, "device": device, "ddp": [index], "barrier": [index]}
    assert (str(accelerator.device), accelerator.local_process_index) == (device, 1)
    assert not accelerator.is_local_main_process


def test_one_worker_with_two_cards_may_spread_its_model_over_them(become):
    asked = become(["4,5"], rank=0)
    model = torch.nn.Linear(1, 1)
    model.hf_device_map = {"weight": 0, "bias": 1}
    assert accelerate.Accelerator().prepare(model) is model
    assert not asked and os.environ["LOCAL_RANK"] == "0"
