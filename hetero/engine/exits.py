"""The rules that decide, once an attempt's ranks are gone, whether its trial ends or goes on."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from hetero.engine.backend import Backend
from hetero.engine.fault_attribution import FaultAttribution
from hetero.engine.leases import Leases
from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import MAX_LOSSES, End, Requeue, conclude
from hetero.engine.partial_returns import find_partial_return
from hetero.engine.placing import Placing
from hetero.engine.shutdown import Shutdown
from hetero.engine.trial import Attempt, AttemptExit, Phase, Trial
from hetero.engine.trials import Trials
from hetero.record.files import free_bytes
from hetero.record.recorder import Recorder
from hetero.record.statuses import Status, StopReason
from hetero.worker.messages import Ending, Result


class _Rule(NamedTuple):
    # Gives an outcome in place of the one so far, or None if the rule doesn't apply.
    apply: Callable[[AttemptExit], End | Requeue | None]
    # If it applies, no later rule is asked.
    is_final: bool = False


class ExitRules:
    """Applies the rules for an attempt's end, in the order in which `__init__` lists them."""

    def __init__(
        self,
        trials: Trials,
        leases: Leases,
        faults: FaultAttribution,
        placing: Placing,
        backend: Backend,
        recorder: Recorder,
        shutdown: Shutdown,
        options: LoopOptions,
    ) -> None:
        self._trials = trials
        self._backend = backend
        self._recorder = recorder
        self._shutdown = shutdown
        self._options = options
        self._rules = (
            # The sweep's folder has moved under it, so neither its failure nor its return stands.
            _Rule(self._void_after_move, is_final=True),
            # It was lost because its node's lease has ended. That uses no retry.
            _Rule(leases.settle_lost_lease, is_final=True),
            # It failed on a card that is known to be bad. Nor does that.
            _Rule(faults.settle_bad_card, is_final=True),
            # Another process had taken its card. Nor does that.
            _Rule(self._excuse_taken_card, is_final=True),
            # What the result and the sweep's verdict say by themselves. This always applies.
            _Rule(self._conclude),
            # What it returned covers only the steps since its restart.
            _Rule(self._redo_partial_return, is_final=True),
            # It ran out of memory or failed after a move, and gets another place.
            _Rule(placing.give_second_chance),
            # A failure counts against its card, and ends the trial only once the card is cleared.
            _Rule(faults.weigh),
            # A run with a partial budget returned just past its timeout, which then stands.
            _Rule(self._uphold_timeout),
            # It left for another place, but its search has paused it since.
            _Rule(self._pause_in_place_of_move),
            # It was stopped to be pruned, but is to be finished since.
            _Rule(self._spare_finishing),
        )

    def decide(self, trial: Trial, attempt: Attempt, result: Result) -> End | Requeue:
        """Once for each attempt, since the rules also keep what they learn from it."""
        ended = AttemptExit(trial, attempt, result)
        for rule in self._rules:
            outcome = rule.apply(ended)
            if outcome is not None:
                ended.outcome = outcome
                if rule.is_final:
                    break
        assert ended.outcome
        return ended.outcome

    def waited(self, trial: Trial, attempt: Attempt, result: Result) -> float:
        """The seconds that the attempt has waited for the driver since its last report.

        A rank that is stopped or lost may never tell of its wait, so that stretch counts for no
        more than it took on the backend's clock.
        """
        since = trial.state.running_since
        if since is None or not (attempt.verdict or result.how in (Ending.LOST, Ending.CRASHED)):
            return result.waited
        suspended = (self._recorder.clock() - since) - (self._backend.now() - attempt.heard_at)
        return max(result.waited, suspended)

    def _void_after_move(self, ended: AttemptExit) -> Requeue | None:
        held = self._recorder.held
        verdict = ended.attempt.verdict
        if isinstance(verdict, End) or not (held and held.has_moved):
            return None
        self._shutdown.refuse(held.describe_move())
        return verdict or Requeue(StopReason.REFUSED)

    def _excuse_taken_card(self, ended: AttemptExit) -> Requeue | None:
        """Not for ever: the other process may be the trial's own, or the card may be broken."""
        is_taken = ended.is_own_failure and ended.result.card_taken
        if is_taken and ended.trial.state.losses < MAX_LOSSES:
            return Requeue(StopReason.CARD_TAKEN, ended.result.detail)
        return None

    def _conclude(self, ended: AttemptExit) -> End | Requeue:
        trial = ended.trial
        result = ended.result
        verdict = ended.attempt.verdict
        if (
            trial.phase is Phase.SAVING
            and result.how == Ending.CRASHED
            and not ended.attempt.killed
        ):
            result = replace(result, in_save=True)
        if verdict is None and self._shutdown.reason:
            verdict = Requeue(StopReason(self._shutdown.reason))
        if result.disk_full and not result.over_quota and self._fills_the_disk(trial):
            error = "its files don't fit on the disk, also after a resume"
            result = replace(result, how=Ending.RAISED, detail=error, disk_full=False, in_save=True)
        schedule = self._trials.schedule(trial)
        return conclude(trial.state, result, verdict, self._options, schedule)

    def _fills_the_disk(self, trial: Trial) -> bool:
        """It has stopped the sweep before, from the same checkpoint, and others would have room."""
        free, total = free_bytes(self._recorder.folder)
        step = self._trials.resume_step(trial)
        return trial.state.full_disk_at == step and free > min(0.01 * total, 1 << 30)

    def _redo_partial_return(self, ended: AttemptExit) -> Requeue | None:
        state = ended.trial.state
        outcome = ended.outcome
        if self._options.settings.objective.metrics or state.taken_over_at:
            return None
        if not (isinstance(outcome, End) and outcome.status == Status.COMPLETED):
            return None
        for value in outcome.values or ():
            if reason := find_partial_return(self._recorder.folder, state, value):
                return Requeue(StopReason.NOT_RESTORED, reason=reason)
        return None

    def _uphold_timeout(self, ended: AttemptExit) -> End | None:
        outcome = ended.outcome
        verdict = ended.attempt.verdict
        if not (isinstance(outcome, End) and isinstance(verdict, End)):
            return None
        if not self._trials.is_a_rung(ended.trial, outcome):
            return None
        return replace(verdict, values=outcome.values)

    def _pause_in_place_of_move(self, ended: AttemptExit) -> Requeue | None:
        if ended.requeues_as(StopReason.MOVED) and ended.trial.number in self._trials.on_hold:
            return Requeue(StopReason.PAUSED)
        return None

    def _spare_finishing(self, ended: AttemptExit) -> Requeue | None:
        if ended.trial.state.finishing and ended.attempt.verdict == End(Status.PRUNED):
            return Requeue(StopReason.PAUSED)
        return None


def may_have_returned(attempt: Attempt, result: Result) -> bool:
    """Whether the task may have returned, although the loop hasn't taken in all that it said."""
    died = result.how in (Ending.LOST, Ending.CRASHED)
    if not isinstance(attempt.verdict, End):
        return died and result.rank == 0  # another rank's own crash must stand
    # Its reports have been void since the timeout.
    cut_off = died and (result.rank == 0 or attempt.killed)
    return attempt.verdict.status == Status.TIMED_OUT and (cut_off or result.how == Ending.RETURNED)
