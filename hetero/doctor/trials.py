"""The doctor's trials, on the cards that it names, through a sweep's backend."""

import itertools
import os
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hydra import compose, initialize_config_dir

from hetero.cards.cuda import Check
from hetero.config.cluster import Cluster, Group, Request
from hetero.config.space.composing import number_job
from hetero.engine.backend import CardsChecked, Job
from hetero.errors import UsageError
from hetero.node.backend import AgentBackend, BackendSpec, OpenBackend
from hetero.node.placed import PlacedAttempt, run_placed
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.placement.capacity.nodes import Node
from hetero.record.checkpoints import Checkpoints
from hetero.record.code.snapshot import Snapshot
from hetero.worker.context import Context
from hetero.worker.messages import Ending, ReportRules
from hetero.worker.pickling import dump
from hetero.worker.script.script_state import MainCall, Program, WantedCall

_TRIAL_SECONDS = 180
# So little that two workers fit a node with one core.
_CORES = 0.5


class TrialFailed(Exception):
    """A check's trial didn't return, or gave a wrong result."""


@dataclass(frozen=True)
class CheckTrial:
    """What to run for a check, and on which cards."""

    # One entry for each worker: a card's name, or None on the CPU.
    cards: Sequence[str | None]
    overrides: Sequence[str] = ()
    share: float = 1
    # The earlier trial that it carries on, and from which step.
    goes_on: tuple[int, int] | None = None


@contextmanager
def trial_runner(
    folder: Path, script: Path, conf: Path, preload: tuple[str, ...], open_backend: OpenBackend
) -> Iterator["TrialRunner"]:
    """Opens the default cluster. Its trials all run `script`, with config.yaml from `conf`."""
    program = Program(
        cwd=str(folder),
        argv=(str(script),),
        sys_path=tuple(map(os.path.abspath, sys.path)),
        snapshot=Snapshot(),
        wanted=WantedCall(MainCall("__main__.main", None, ())),
        whitelist=pickle.dumps(None),
        script=str(script),
    )
    spec = BackendSpec(Cluster(), folder, [Request()], program, preload)
    with open_backend(spec) as backend:
        yield TrialRunner(backend, spec, conf)


class TrialRunner:
    """Runs trials on this machine, each on the cards that it names, with no queue and no record."""

    def __init__(self, backend: AgentBackend, spec: BackendSpec, conf: Path) -> None:
        self._backend = backend
        self._spec = spec
        self._conf = conf
        self._numbers = itertools.count()
        # As their agents have described them.
        self.nodes = list(backend.pool.nodes.values())
        # What a sweep would be told of them at its start.
        self.warnings = backend.pool.warnings

    def node_of(self, card: str | None) -> Node | None:
        """The node that has the card. Any will do for a trial on the CPU."""
        return next((node for node in self.nodes if card is None or card in node.cards), None)

    def check_cards(self) -> Mapping[str, Check]:
        """Waits for the checks that a node's cards get before its first trial."""
        pool = self._backend.pool
        checks: dict[str, Check] = {}
        while any(pool.keeps(node.id) and not pool.has_warmed(node.id) for node in self.nodes):
            for event in self._backend.poll(1):
                if isinstance(event, CardsChecked):
                    checks.update(event.checks)
        return checks

    def run(self, *trials: CheckTrial) -> list[Context]:
        """Runs them at once, and gives each one's context when all ranks have returned."""
        attempts = [self._attempt(trial) for trial in trials]
        try:
            results = run_placed(self._backend, attempts, seconds=_TRIAL_SECONDS)
        except UsageError as error:
            self._backend.clear()
            raise TrialFailed(str(error)) from None
        for result in results:
            if result.how != Ending.RETURNED:
                raise TrialFailed(result.detail or str(result.how))
        return [attempt.context for attempt in attempts]

    def _attempt(self, trial: CheckTrial) -> PlacedAttempt:
        from hetero.launch.jobs import scaling_config  # it imports Ray, which is checked by now

        number, step = trial.goes_on or (next(self._numbers), 0)
        with initialize_config_dir(str(self._conf), version_base="1.3"):
            config = compose("config", list(trial.overrides), return_hydra_config=True)
        config.hydra.sweep.dir = str(self._spec.folder)
        folder = number_job(config, number, self._spec.folder / str(number))
        checkpoint = Checkpoints(folder, number).path(step) if step else None
        group = Group("doctor", cpu=_CORES, gpu=trial.share if trial.cards[0] else 0)
        slots = tuple(map(self._slot, trial.cards))
        request = Request(len(slots))
        return PlacedAttempt(
            Job(request, scaling_config(request, [group]), self._spec.program, dump(config)),
            Placement(group, slots),
            Context(number, folder=folder, checkpoint=checkpoint, step=step),
            ReportRules(listening=True, checkpoint_every=0, measures_memory=True),
        )

    def _slot(self, card: str | None) -> Slot:
        node = self.node_of(card)
        assert node
        return Slot(node.id, (card,) if card else ())
