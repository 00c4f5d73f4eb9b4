"""The environment variables and the context of each rank."""

import json
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

import psutil

from hetero.cards.nvml import is_mig
from hetero.node.machine import JOB_END_VARIABLE
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from hetero.worker.context import Context
from hetero.worker.processes.inherited import THREAD_VARIABLES
from hetero.worker.script.script_state import Program
from hetero.worker.trainer import ACCELERATOR_VARIABLE, SNAPSHOT_VARIABLE

# These describe a machine or a login, so another machine keeps its own.
_LOCAL_NAMES = ("HOME", "HOSTNAME", "USER", "LOGNAME", "SHELL", "TMPDIR", "DISPLAY", "VIRTUAL_ENV")
_LOCAL_PREFIXES = re.compile(
    "PATH|PYTHONHOME|LD_|CUDA_|NVIDIA_|CONDA_|SLURM|SSH_|XDG_|RAY_|KUBERNETES_|(NCCL|GLOO)_SOCKET_"
)
_TORCHRUN = re.compile(
    "((LOCAL|GROUP|NODE|ROLE)_)?(RANK|WORLD_SIZE)$|MASTER_(ADDR|PORT)$|TORCHELASTIC_"
)
# By these, Lightning would take every rank that a task starts for the job's one Slurm task.
_SLURM_TASK = ("SLURM_NTASKS", "SLURM_PROCID")


def node_environment(
    driver: Mapping[str, str], node: Mapping[str, str], same_machine: bool
) -> dict[str, str]:
    """What a node's trials start from: the launching shell's variables, as far as they apply."""
    if same_machine:
        merged = dict(driver)
    else:
        portable = {
            name: value
            for name, value in driver.items()
            if name not in _LOCAL_NAMES and not _LOCAL_PREFIXES.match(name)
        }
        # A job has the launch's variables already, as its `setup` has left them.
        merged = dict(node) if JOB_END_VARIABLE in node else {**node, **portable}
    # The node's cards were numbered in this order.
    order = node.get("CUDA_DEVICE_ORDER")
    if order:
        merged["CUDA_DEVICE_ORDER"] = order
    return merged


def socket_interfaces(address: str) -> dict[str, str]:
    """The variables that keep Gloo and NCCL on the interface with that address.

    Gloo would go by the host's name, which many desktops resolve to 127.0.1.1.
    """
    for name, addresses in psutil.net_if_addrs().items():
        if any(found.address == address for found in addresses):
            return {"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": f"={name}"}
    return {}


def describe_ranks(
    trial: Context, placement: Placement, nodes: Mapping[str, Node], run_id: str
) -> list[tuple[Context, dict[str, str]]]:
    """For each worker, its context and the variables that torchrun would give it."""
    slots = placement.slots
    machines = [nodes[slot.node].machine for slot in slots]
    order = list(dict.fromkeys(machines))
    cards = [
        (machine, card)
        for machine, slot in zip(machines, slots, strict=True)
        for card in slot.cards
    ]
    real = bool(cards) and not any(nodes[slot.node].declared for slot in slots)
    addresses = {nodes[slot.node].address for slot in slots}
    cpus = max(1, math.floor(placement.group.cpu))
    has_mig = any(is_mig(card) for _, card in cards)
    # NCCL refuses two ranks on one card, and doesn't join MIG instances.
    backend = "nccl" if real and len(set(cards)) == len(cards) and not has_mig else "gloo"
    described = []
    for rank, (slot, machine) in enumerate(zip(slots, machines, strict=True)):
        if has_mig:
            # CUDA shows a process only the first MIG instance.
            visible = list(slot.cards)
        else:
            # Every rank sees all of the trial's cards on its machine, as NCCL and Lightning need.
            visible = list(dict.fromkeys(card for owner, card in cards if owner == machine))
        context = replace(
            trial,
            group=placement.group.name,
            device=f"cuda:{visible.index(slot.cards[0])}" if real else "cpu",
            accelerator="gpu" if real else "cpu",
            cpus=cpus,
            rank=rank,
            local_rank=machines[:rank].count(machine),
            world_size=len(slots),
            local_world_size=machines.count(machine),
            nodes=len(order),
            workers=len(slots),
            cards=tuple(visible),
            backend=backend,
        )
        variables = {
            **dict.fromkeys(THREAD_VARIABLES, cpus),
            "CUDA_VISIBLE_DEVICES": ",".join(visible),
            "RANK": rank,
            "LOCAL_RANK": context.local_rank,
            "WORLD_SIZE": len(slots),
            "LOCAL_WORLD_SIZE": context.local_world_size,
            "GROUP_RANK": order.index(machine),
            "NODE_RANK": order.index(machine),
            "GROUP_WORLD_SIZE": len(order),
            "ROLE_RANK": rank,
            "ROLE_WORLD_SIZE": len(slots),
            "MASTER_ADDR": "127.0.0.1" if len(addresses) == 1 else nodes[slots[0].node].address,
            "TORCHELASTIC_RUN_ID": run_id,
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
            "TORCHELASTIC_USE_AGENT_STORE": False,
        }
        if len(addresses) == 1 and sys.platform == "linux":
            variables["GLOO_SOCKET_IFNAME"] = "lo"
        if len(addresses) < len(order):
            # Two jobs on one host may not see each other's cards, which NCCL would try to open.
            variables["NCCL_HOSTID"] = machine
        described.append((context, {name: str(value) for name, value in variables.items()}))
    return described


def as_one_process(
    described: Sequence[tuple[Context, dict[str, str]]], placement: Placement
) -> tuple[Context, dict[str, str]]:
    """For `runner: process`: all that the ranks would have, and none of torchrun's variables."""
    first, variables = described[0]
    cards = tuple(dict.fromkeys(card for context, _ in described for card in context.cards))
    cpus = max(1, math.floor(placement.group.cpu * len(described)))
    kept = {name: value for name, value in variables.items() if not _TORCHRUN.match(name)}
    own = {**dict.fromkeys(THREAD_VARIABLES, str(cpus)), "CUDA_VISIBLE_DEVICES": ",".join(cards)}
    context = replace(first, cpus=cpus, cards=cards, world_size=1, local_world_size=1)
    return context, {**kept, **own}


def with_port(node: Mapping[str, str], own: Mapping[str, str], port: int) -> dict[str, str]:
    """All of a rank's variables. `port` is free, and the same for all of its trial's ranks."""
    if "RANK" in own or ACCELERATOR_VARIABLE in own:
        return {**node, **own, "MASTER_PORT": str(port)}
    inherited = {
        name: value
        for name, value in node.items()
        if not _TORCHRUN.match(name) and name not in _SLURM_TASK
    }
    # A torchrun that the task starts takes this for its --master-port.
    return {**inherited, **own, "PET_MASTER_PORT": str(port)}


def for_trainer(context: Context, program: Program, access: Mapping[str, str]) -> dict[str, str]:
    """The variables of a task that starts its own workers through Ray Train.

    It is a Ray driver of its own, so what it has reserved is freed however its process ends.
    """
    cores = dict.fromkeys(THREAD_VARIABLES, str(context.cpus))
    for_workers = {
        **cores,
        # Ray Train would pass on a report only every two seconds.
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.05",
        ACCELERATOR_VARIABLE: context.accelerator,
        SNAPSHOT_VARIABLE: json.dumps(program.snapshot.roots),
        "PYTHONPATH": os.pathsep.join(program.sys_path),
    }
    runtime = {
        "env_vars": for_workers,
        "worker_process_setup_hook": "hetero.worker.trainer.set_up",
    }
    return {
        **access,
        **for_workers,
        "CUDA_VISIBLE_DEVICES": "",
        "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": runtime}),
        "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
    }
