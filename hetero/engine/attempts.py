"""The running attempts: starts them, answers their messages, and has them stop or leave."""

import math
from collections.abc import Callable, Iterable

from hetero.engine.backend import Backend, Kill
from hetero.engine.cards import Cordons
from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import End, Requeue
from hetero.engine.shutdown import GRACE_SECONDS, HALT_SECONDS
from hetero.engine.trial import Attempt, Phase, Trial
from hetero.engine.trials import Trials
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.policy import Move, Policy
from hetero.record.events import Checkpointed, Moving
from hetero.record.statuses import Outcome, Status, StopReason
from hetero.worker.messages import (
    EXIT_SECONDS,
    Leave,
    LeaveAnswer,
    Message,
    NoRestarts,
    Recorded,
    Remark,
    Save,
    SaveAnswer,
    StepReport,
    Stop,
)


class Attempts:
    """The driver's side of the report protocol, with each attempt's deadlines."""

    def __init__(self, backend: Backend, ledger: Ledger, trials: Trials, options: LoopOptions):
        self._backend = backend
        self._ledger = ledger
        self._trials = trials
        self._timeout = options.settings.trial_timeout or math.inf
        self._running: dict[Trial, Attempt] = {}
        # No deadline comes before this time.
        self.next_deadline = math.inf

    def __len__(self) -> int:
        return len(self._running)

    def trials(self) -> Iterable[Trial]:
        return list(self._running)

    def start(self, trial: Trial, placement: Placement, reason: str) -> None:
        assert trial.job
        context, rules = self._trials.prepare(trial)
        self._trials.record_start(trial, context.step, placement, self._ledger.nodes, reason)
        self._backend.start(trial.number, trial.job, context, rules)
        now = self._backend.now()
        attempt = Attempt(placement, now, can_save=context.step > 0, began=now)
        self._running[trial] = trial.attempt = attempt
        trial.enter(Phase.RUNNING)
        trial.job = None
        self._track_deadlines(trial)

    def on_message(self, trial: Trial, message: Message) -> None:
        attempt = self._running[trial]
        if self._is_void(attempt) and not isinstance(message, Remark):
            return
        if isinstance(message, LeaveAnswer):
            if trial.phase is Phase.RUNNING:
                self.stop(trial, Requeue(StopReason.MOVED))
        elif isinstance(message, SaveAnswer):
            if trial.phase is Phase.SAVING:
                self.stop(trial, Requeue(StopReason.PAUSED))
            if message.step is not None:
                self._trials.record(Checkpointed(trial=trial.number, step=message.step))
        else:
            verdict = self._trials.record_message(trial, message)
            if isinstance(message, StepReport):
                self._on_report(trial, message)
            elif isinstance(message, NoRestarts):
                attempt.can_save = False
            if verdict:
                self.stop(trial, verdict)

    def _on_report(self, trial: Trial, report: StepReport) -> None:
        """Moves the attempt's deadlines on."""
        attempt = self._running[trial]
        attempt.heard_at = self._backend.now()
        attempt.has_reported = True
        if report.can_save and not attempt.can_save and not trial.state.cannot_restart:
            attempt.can_save = True
            attempt.kill_at = max(attempt.kill_at, attempt.may_save_until)
        self._track_deadlines(trial)

    def acknowledge(self, trial: Trial) -> None:
        """Lets the task go on, unless it is to stay in the report that it waits in.

        Before its first report, the trial's steps are an earlier attempt's. A task that begins
        again would take them for its own.
        """
        attempt = self._running[trial]
        if attempt.has_reported and trial.phase is not Phase.SAVING and not self._is_void(attempt):
            self._backend.tell(trial.number, Recorded(trial.state.steps))

    def save(self, trial: Trial, then_pause: bool) -> None:
        if trial.phase is Phase.RUNNING:
            self._backend.tell(trial.number, Save())
            if then_pause:
                trial.enter(Phase.SAVING)
                self._running[trial].verdict = Requeue(StopReason.PAUSED)

    def stop(
        self,
        trial: Trial,
        verdict: End | Requeue,
        seconds: float = EXIT_SECONDS,
        save: bool = False,
    ) -> None:
        """Unwinds the task at its current or next report, and kills it after `seconds`."""
        attempt = self._running[trial]
        if not isinstance(attempt.verdict, End):
            trial.enter(Phase.STOPPING)
            attempt.verdict = verdict
            self._backend.tell(trial.number, Stop(save))
        self._kill_after(trial, seconds)

    def halt(self, reason: Outcome) -> None:
        """Stops every attempt, and gives those that can save the time for that."""
        for trial, attempt in self._running.items():
            if attempt.verdict:
                self._kill_after(trial, HALT_SECONDS)
            else:
                # Only a task that saves has something to gain from reaching its next report.
                save = reason != Outcome.DISK_FULL
                seconds = HALT_SECONDS if save and attempt.can_save else GRACE_SECONDS
                self.stop(trial, Requeue(StopReason(reason)), seconds, save)
                attempt.may_save_until = self._backend.now() + (HALT_SECONDS if save else 0)

    def kill_all(self) -> None:
        for trial, attempt in self._running.items():
            attempt.may_save_until = 0
            self._kill_after(trial, 0)

    def finish(self, trial: Trial) -> Attempt:
        trial.attempt = None
        return self._running.pop(trial)

    def enforce_deadlines(self) -> None:
        now = self._backend.now()
        if now < self.next_deadline:
            return
        self.next_deadline = math.inf
        for trial, attempt in self._running.items():
            if now >= self._times_out_at(trial):
                error = f"it ran for longer than trial_timeout ({self._timeout:g} s)"
                self.stop(trial, End(Status.TIMED_OUT, error=error), GRACE_SECONDS)
            if now >= attempt.kill_at:
                attempt.kill_at = math.inf
                attempt.killed = True
                self._backend.tell(trial.number, Kill())
            self._track_deadlines(trial)

    def _times_out_at(self, trial: Trial) -> float:
        attempt = self._running[trial]
        if trial.phase is Phase.STOPPING:
            return math.inf
        # The journal has its running time up to its last report, less its waits for the driver.
        return attempt.heard_at + self._timeout - trial.state.seconds

    def _kill_after(self, trial: Trial, seconds: float) -> None:
        attempt = self._running[trial]
        attempt.kill_at = min(attempt.kill_at, self._backend.now() + seconds)
        self._track_deadlines(trial)

    def _track_deadlines(self, trial: Trial) -> None:
        deadlines = (self._running[trial].kill_at, self._times_out_at(trial))
        self.next_deadline = min(self.next_deadline, *deadlines)

    @staticmethod
    def _is_void(attempt: Attempt) -> bool:
        """Whether nothing that it says can count any more."""
        return isinstance(attempt.verdict, End) or attempt.verdict == Requeue(StopReason.CLONED)


class Evictions:
    """Asks running trials to save and leave: for a better place, or because theirs is needed."""

    def __init__(
        self, backend: Backend, ledger: Ledger, policy: Policy, cordons: Cordons, trials: Trials
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._policy = policy
        self._cordons = cordons
        self._trials = trials

    def send(self, moves: Iterable[Move], running: Callable[[], Iterable[Trial]]) -> None:
        """Orders the policy's moves, and clears the cards that are barred or too full."""
        for move in moves:
            self._ask(Moving(**vars(move)))
        if any(cordon.barred for cordon in self._ledger.cordons.values()):
            for trial in running():
                if trial.attempt and self._ledger.bars(trial.attempt.placement):
                    self.evict(trial, self._cordons.why_to_leave(trial.attempt.placement))
        if self._policy.packing and self._policy.may_move:
            for number, why in self._policy.packing.sharing.one_too_many():
                if self._trials.live[number].request.auto_memory:
                    self.evict(self._trials.live[number], why)

    def before_lease_ends(self, trial: Trial, why: str) -> None:
        """Asks also a trial that hasn't offered a checkpoint, since its first may be its last."""
        attempt = trial.attempt
        if not attempt or attempt.asked_to_leave or trial.phase is not Phase.RUNNING:
            return
        if attempt.can_save:
            self.evict(trial, why)
        elif self._policy.evict(trial.number):
            attempt.asked_to_leave = True
            self._backend.tell(trial.number, Leave())

    def evict(self, trial: Trial, why: str | None) -> None:
        """Asks a trial to leave, unless it has never offered a checkpoint and would lose work."""
        attempt = trial.attempt
        can_leave = attempt and attempt.can_save and not attempt.asked_to_leave
        if why and can_leave and self._policy.evict(trial.number):
            self._ask(Moving(trial=trial.number, reason=why))

    def _ask(self, moving: Moving) -> None:
        trial = self._trials.live[moving.trial]
        if trial.phase is Phase.RUNNING and trial.attempt:
            trial.attempt.asked_to_leave = True
            self._trials.record(moving)
            self._backend.tell(trial.number, Leave())
