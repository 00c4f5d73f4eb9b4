"""For `engine=tuner`: a trainable that runs a trial's ranks in the bundles that Tune gave it."""

import math
import time
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from hetero.cluster.reservations import GroupReservation, ask_for_cards
from hetero.cluster.transport import RayCalls
from hetero.config.cluster import Group
from hetero.config.space.param_space import SCALING
from hetero.engine.backend import Job, Kill, RankCommand
from hetero.engine.shutdown import GIVE_UP_SECONDS, GRACE_SECONDS
from hetero.node.attempt import Ranks, ReportQueue
from hetero.node.transport import NodeHandle
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.record.trial import Objective
from hetero.worker.context import Context
from hetero.worker.messages import (
    EXIT_SECONDS,
    ClosingMetrics,
    Delivery,
    Message,
    Remark,
    ReportRules,
    StepReport,
    Stop,
)

# Tune overwrites metrics with names like `pid`, so it gets only these keys.
TRIAL_SPEC = "__hetero__"
MESSAGE = "hetero_message"
_PASSED_ON = StepReport | ClosingMetrics | Delivery | Remark
STEP = "hetero_step"
OBJECTIVE = "hetero_objective"
# Tune can stop a trial only between two of its steps.
_STEP_SECONDS = 0.5


@dataclass(frozen=True)
class TrialSpec:
    """What a trial's config holds besides its point and its `ScalingConfig`."""

    job: Job
    context: Context
    rules: ReportRules
    group: Group
    handles: dict[str, NodeHandle]
    objective: Objective
    # False for a repeat, which the scheduler must not see.
    judged: bool

    def __deepcopy__(self, memo: object) -> "TrialSpec":
        return self

    def __repr__(self) -> str:
        return f"<trial {self.context.trial}>"


class HydraTask(tune.Trainable):
    """Runs one trial under Tune's controller.

    Each of its results has one message: the `Placement`, a rank's own, the `Result`, or None.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self._spec: TrialSpec = config[TRIAL_SPEC]
        self._scaling = config[SCALING]
        self._calls = RayCalls()
        self._ranks: Ranks | None = None
        self._queue = ReportQueue(self._tell)
        self._judged: dict[str, Any] = {STEP: 0, OBJECTIVE: math.nan}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The actor can serve the next trial, since ranks are processes of their own."""
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._ranks is None:
            return {MESSAGE: self._start()}
        ranks = self._ranks
        deadline = time.monotonic() + _STEP_SECONDS
        self._queue.acknowledge()  # Tune asks for more, so it has judged the last report
        ranks.send()
        while not self._queue and not ranks.gone and time.monotonic() < deadline:
            self._follow(ranks)
        if self._queue:
            return self._result_for(self._queue.take())
        if not ranks.gone:
            return {MESSAGE: None}
        return {MESSAGE: ranks.result(), "done": True, **self._judged}

    def cleanup(self) -> None:
        if self._ranks is None:
            return
        ranks = self._ranks
        self._ranks = None
        # A task that waits in a report unwinds at once, and its exit handlers get their time.
        seconds = EXIT_SECONDS if self._queue.owes_answer else GRACE_SECONDS
        for command, patience in ((Stop(), seconds), (Kill(), GIVE_UP_SECONDS)):
            ranks.tell(command)
            deadline = time.monotonic() + patience
            while not ranks.gone and time.monotonic() < deadline:
                self._follow(ranks)
        ranks.forget()

    def _start(self) -> Placement:
        spec = self._spec
        group = ray.util.get_current_placement_group()
        assert group
        nodes = ray.util.placement_group_table(group)["bundles_to_node_id"]
        slots = tuple(Slot(nodes[bundle]) for bundle in sorted(nodes))
        held = GroupReservation(self._scaling, Placement(spec.group, slots), group)
        if self._scaling.use_gpu:
            for bundle in nodes:
                held.learn_cards(bundle, ray.get(ask_for_cards(group, bundle, self._scaling)))
        handles = {node: spec.handles[node] for node in nodes.values()}
        for handle in handles.values():
            ray.get(handle.agent.warm.remote())
        self._ranks = Ranks(self._calls, handles, held, spec.job, spec.context, spec.rules)
        return held.placement

    def _tell(self, command: RankCommand) -> None:
        assert self._ranks
        self._ranks.tell(command)

    def _follow(self, ranks: Ranks) -> None:
        ranks.send()
        self._calls.wait(0.1)
        messages = ranks.take_messages()
        self._queue.put(message for message in messages if isinstance(message, _PASSED_ON))

    def _result_for(self, report: Message) -> dict[str, Any]:
        if not isinstance(report, StepReport):
            return {MESSAGE: report}
        spec = self._spec
        values = spec.objective.values_in(report.metrics)
        if values and not all(map(math.isfinite, values)):
            return {MESSAGE: report, "done": True, **self._judged}
        if not values or not spec.judged:
            return {MESSAGE: report}
        self._judged = {STEP: report.step, OBJECTIVE: values[0]}
        # Nothing is saved by stopping a trial in its last report, and the code after it must run.
        if report.step in (spec.rules.max_t, report.total):
            return {MESSAGE: report}
        return {MESSAGE: report, **self._judged}
