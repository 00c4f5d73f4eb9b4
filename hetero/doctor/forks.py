"""Runs trials through a node's real agent and template, with this process in place of Ray."""

import asyncio
import itertools
import os
import pickle
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hydra import compose, initialize_config_dir

from hetero.cards.cuda import Check
from hetero.node.agent import Agent
from hetero.node.environments import ranks
from hetero.node.info import AgentSpec
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.placement.capacity.nodes import Node
from hetero.record.checkpoints import Checkpoints
from hetero.record.code.snapshot import Snapshot
from hetero.settings.schema import Group
from hetero.space.composing import number_job
from hetero.worker.context import Context
from hetero.worker.messages import Program, RankSpec, Recorded, Report, Result, Rules
from hetero.worker.pickling import dump
from hetero.worker.script.call import Call, Wanted

_TRIAL_SECONDS = 180


class TrialFailed(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    """`cards` has one entry for each worker: a card's name, or None on the CPU."""

    cards: Sequence[str | None]
    overrides: Sequence[str] = ()
    share: float = 1
    # The earlier trial that it carries on, and from which step.
    goes_on: tuple[int, int] | None = None


class Forks:
    """Every trial runs `script`, with the file config.yaml in `conf`."""

    def __init__(
        self, folder: Path, script: Path, conf: Path, node: Node, preload: tuple[str, ...]
    ) -> None:
        self._folder, self._conf, self._node = folder, conf, node
        self._numbers = itertools.count()
        self._program = Program(
            cwd=str(folder),
            argv=(str(script),),
            sys_path=tuple(map(os.path.abspath, sys.path)),
            snapshot=Snapshot(),
            wanted=Wanted(Call("__main__.main", None, ())),
            whitelist=pickle.dumps(None),
            script=str(script),
        )
        # The order in which hetero numbers the cards that it finds.
        environment = {**os.environ, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        agent_spec = AgentSpec(self._program, preload, environment, str(folder), launch="")
        self._loop = asyncio.new_event_loop()
        self._agent = Agent(agent_spec, node, same_machine=True)

    def check_cards(self) -> Mapping[str, Check]:
        return self._loop.run_until_complete(self._agent.check_cards(self._node)).checks

    def run(self, *trials: Trial) -> list[Context]:
        """All at once. Gives each one's context, when all of their ranks have returned."""
        gangs = [self._ranks(trial) for trial in trials]

        async def run_all() -> list[str | None]:
            return await asyncio.gather(*map(self._run, gangs))

        for error in filter(None, self._loop.run_until_complete(run_all())):
            raise TrialFailed(error)
        return [gang[0].context for gang in gangs]

    def close(self) -> None:
        self._agent.close()
        self._loop.close()

    def _ranks(self, trial: Trial) -> list[RankSpec]:
        number, step = trial.goes_on or (next(self._numbers), 0)
        node, name = self._node, uuid.uuid4().hex
        with initialize_config_dir(str(self._conf), version_base="1.3"):
            config = compose("config", list(trial.overrides), return_hydra_config=True)
        config.hydra.sweep.dir = str(self._folder)
        folder = number_job(config, number, self._folder / str(number))
        checkpoint = Checkpoints(folder, number).path(step) if step else None
        context = Context(number, folder=folder, checkpoint=checkpoint, step=step)
        group = Group("doctor", gpu=trial.share * (trial.cards[0] is not None))
        slots = tuple(Slot(node.id, (card,) if card else ()) for card in trial.cards)
        rules = Rules(listening=True, checkpoint_every=0, measures_memory=True)
        spec = RankSpec("", self._program, context, {}, dump(config), 0, rules, gpu=group.gpu)
        described = ranks(context, Placement(group, slots), {node.id: node}, name)
        return [
            replace(spec, name=f"{name}/{own.rank}", context=own, environment=variables)
            for own, variables in described
        ]

    async def _run(self, gang: list[RankSpec]) -> str | None:
        """The first error."""
        port, errors = await self._agent.free_port(), list[str]()

        async def stop_all(error: str) -> None:
            errors.append(error)
            for spec in gang:
                await self._agent.kill(spec.name)

        async def run_rank(spec: RankSpec) -> None:
            result: Result = await self._agent.run(spec, port)
            if result.how != "returned":
                await stop_all(result.detail or result.how)

        running = asyncio.gather(self._acknowledge(gang[0].name), *map(run_rank, gang))
        if not (await asyncio.wait([running], timeout=_TRIAL_SECONDS))[0]:
            await stop_all(f"it hadn't ended after {_TRIAL_SECONDS} s")
        await running
        return errors[0] if errors else None

    async def _acknowledge(self, name: str) -> None:
        orders: list[Recorded] = []
        while not (batch := await self._agent.listen(name, orders)).last:
            orders = [Recorded(each.step) for each in batch.messages if isinstance(each, Report)]
