"""Runs trials through a node's real agent and template, with this process in place of Ray."""

import asyncio
import itertools
import os
import pickle
import sys
from dataclasses import replace

from hydra import compose, initialize_config_dir

from hetero.cluster.agent import Agent
from hetero.cluster.environments import ranks
from hetero.cluster.node_info import AgentSpec
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.placement.capacity.nodes import Node
from hetero.record.snapshot import Snapshot
from hetero.space.composing import number_job
from hetero.worker.context import Context
from hetero.worker.messages import Program, RankSpec, Rules, dump

PRELOAD = ("numpy", "torch", "torch._dynamo")


class Forks:
    """A node with one card, on which every trial runs `script` with a config from `conf`."""

    def __init__(self, folder, script, conf, card, declared):
        self._folder, self._conf, self._numbers = folder, conf, itertools.count()
        self._node = Node("node", "node", "machine", cpu=2, cards=(card,), declared=declared)
        self._program = Program(
            cwd=str(folder),
            argv=(str(script),),
            sys_path=(str(script.parent), *map(os.path.abspath, sys.path)),
            snapshot=Snapshot(),
            task_name="main",
            whitelist=pickle.dumps(None),
            script=str(script),
        )
        # The order in which hetero numbers the cards that it finds.
        environment = {**os.environ, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        agent_spec = AgentSpec(self._program, PRELOAD, environment, str(folder), launch="")
        self._loop = asyncio.new_event_loop()
        self._agent = Agent(agent_spec, self._node, same_machine=True)

    def run(self, group, workers, *overrides):
        """Returns the trial's folder once all of its ranks have returned."""
        number = next(self._numbers)
        with initialize_config_dir(str(self._conf), version_base="1.3"):
            overrides = [*overrides, f"hydra.sweep.dir='{self._folder}'"]
            config = compose("config", overrides, return_hydra_config=True)
        trial = Context(trial=number, folder=number_job(config, number, self._folder / str(number)))
        slot = Slot(self._node.id, self._node.cards if group.gpu else ())
        placement = Placement(group, (slot,) * workers)
        spec = RankSpec("", self._program, trial, {}, dump(config), rng_seed=0, rules=Rules())
        specs = [
            replace(spec, name=f"{number}/{context.rank}", context=context, environment=variables)
            for context, variables in ranks(trial, placement, {slot.node: self._node}, str(number))
        ]
        results = self._loop.run_until_complete(self._run(specs))
        logs = "\n".join(log.read_text() for log in sorted(trial.folder.glob("stdout*.log")))
        assert [result.how for result in results] == ["returned"] * workers, f"{results}\n{logs}"
        return trial.folder

    def close(self):
        # Under Ray the agent's process just ends, and the template follows when its socket closes.
        self._agent._template.close()
        self._loop.close()

    async def _run(self, specs):
        port = await self._agent.free_port()
        return await asyncio.gather(*(self._run_rank(spec, port, specs) for spec in specs))

    async def _run_rank(self, spec, port, gang):
        result = await self._agent.run(spec, port)
        if result.how != "returned":
            for other in gang:
                await self._agent.kill(other.name)
        return result
