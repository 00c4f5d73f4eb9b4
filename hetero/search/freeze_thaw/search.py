"""`scheduler=freeze_thaw` behind the loop's interface.

Its verdicts go through the journal, so a replay only listens, and computes no forecast.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from hetero.config.settings import Settings
from hetero.config.space.dimensions import Point, has
from hetero.config.space.param_space import ParamSpace
from hetero.config.space.searches import SearchPlan
from hetero.record.events import (
    BeganAgain,
    Checked,
    Created,
    Ended,
    Event,
    Finishing,
    Halting,
    Judged,
    Launched,
    Reopened,
    Reported,
    RestartsForbidden,
    Started,
    TrialEvent,
    Warned,
)
from hetero.record.state import SweepState
from hetero.record.statuses import FinishReason, Judgement, Outcome, Status
from hetero.record.trial import TrialState
from hetero.search.budgets import doubling_rungs
from hetero.search.freeze_thaw.acquisition import Candidates
from hetero.search.freeze_thaw.audits import Audits
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Encoding
from hetero.search.freeze_thaw.model import Model, ProcessModel
from hetero.search.freeze_thaw.timing import TimeBudget
from hetero.search.freeze_thaw.verdicts import Verdict, Verdicts
from hetero.search.interface import (
    Decision,
    Finish,
    JournalEntry,
    NewTrial,
    Pause,
    Prune,
    QueueState,
    Resume,
    Suggestion,
    TrialSchedule,
)
from hetero.search.samplers import Draws, Sampler, choice_of

# In scores: what a running trial is let off between two rungs, and one that can't come back.
SLACK = 0.2
SLACK_WITHOUT_SAVE = 0.3
# A task that has offered no checkpoint in this share of a trial is taken to have none.
_SHARE_WITHOUT_SAVE = 0.25
_NO_SAVE = (
    "scheduler freeze_thaw stops trials for good instead of pausing them, since the task {}. "
    "To let them come back, pass save= to hetero.report, and load get_context().checkpoint."
)
_ENQUEUED = "it is named in enqueue"
_NO_LENGTH = (
    "scheduler freeze_thaw judges no trial until one has completed, since it doesn't know how many "
    "steps a trial has. Pass total= to hetero.report, or set the scheduler's max_t."
)


class FreezeThaw:
    """The `Search` that pauses a trial while another, or a new point, promises more."""

    needs_values = True

    def __init__(
        self,
        settings: Settings,
        plan: SearchPlan,
        model: Callable[[Curves, Encoding], Model] = ProcessModel,
    ) -> None:
        self._settings = settings
        self._space = ParamSpace(plan.space)
        encoding = Encoding(plan.space)
        self._curves = curves = Curves(settings.max_t, bool(settings.budget_key))
        self._model = model(curves, encoding)
        self._time = TimeBudget(curves, bool(settings.budget_key))
        seed = settings.sampler.options.get("seed", settings.seed)
        self._candidates = Candidates(plan, encoding, curves, self._model, seed)
        self._audits = Audits(curves, len(encoding.owners), seed)
        proposes = settings.sampler.name == "random"
        finalists = settings.repeat_top or 1
        self._verdicts = Verdicts(
            curves, self._model, self._candidates, proposes, finalists, self._time.is_too_late_for
        )
        own = self._proposals() if proposes else None
        self._sampler = Sampler(settings, self._space, (*plan.enqueued, *plan.warm), own)
        self._draws = Draws(settings, self._sampler, plan.n_points)
        # Without repeat_top, every seed of every point runs to its end.
        self._judges = settings.repeats == 1 or bool(settings.repeat_top)
        self._live: set[int] = set()
        self.paused = curves.paused
        # The trials that aren't judged, and the points of `enqueue` that have no such trial yet.
        self._whole: set[int] = set()
        self._enqueued = list(plan.enqueued)
        # By trial: the step of its last pause. A restart that repeats it isn't judged again.
        self._paused_at: dict[int, int] = {}
        self._savers: set[int] = set()
        self._lacks_save = self._ignores_checkpoints = False
        self._journaled: Checked | None = None
        # It had ended before this launch, so it reopens no trial by itself.
        self._had_ended = False
        self._has_begun = False
        self._learn_length(settings.max_t)

    @property
    def left(self) -> int:
        return self._draws.left

    @property
    def all_drawn(self) -> bool:
        return self._draws.all_drawn

    def begin(self, seconds_left: Callable[[], float]) -> None:
        self._has_begun = True
        self._time.begin(seconds_left)

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        self._apply(event, state)
        self._model.observe(event)
        if not self._has_begun:
            return []
        decisions: list[Decision] = []
        checked = self._audits.checked
        if checked and checked != self._journaled and isinstance(event, TrialEvent):
            self._journaled = checked
            decisions.append(JournalEntry(checked))
        if isinstance(event, Reported) and event.trial in self._curves.unfinished:
            if refit := self._model.refit():
                decisions.append(JournalEntry(refit))
            return decisions + self._judge(event)
        if isinstance(event, Created) and event.trial in self._whole and self._judges:
            return [*decisions, Finish(event.trial, FinishReason.ENQUEUED, _ENQUEUED)]
        is_out_of_time = isinstance(event, Halting) and event.why == Outcome.OUT_OF_TIME
        if is_out_of_time and self._curves.completed and math.isfinite(self._time.left):
            return [Prune(n, reason="the time budget has run out") for n in sorted(self.paused)]
        return decisions

    def suggest(self, number: int, queue: QueueState) -> Suggestion | None:
        paused = sorted(filter(queue.is_paused, self.paused))
        if paused and not self._judges:  # `--extend` has brought the repeats since its pause
            return Resume(paused[0], "every seed of every point runs to its end")
        for trial in self._whole.intersection(paused):
            return Finish(trial, FinishReason.ENQUEUED, _ENQUEUED)
        most = self._settings.scheduler.options["max_paused"]
        if len(paused) > most:
            trial, expected = self._verdicts.least_promising(paused)
            return Prune(trial, reason=f"{expected}, and at most {most} trials stay paused")
        may_draw = self._may_draw()
        is_over = not may_draw and len(paused) == len(self._curves.unfinished)
        # Where nothing is left to draw or to recall, the queue doesn't look for a free slot.
        has_slot = queue.has_free_slot if self.left or self.paused else not queue.has_waiting
        has_room = queue.is_empty or (has_slot and not queue.has_backlog)
        if not has_room and not is_over:
            return None
        if going_on := self._next_to_go_on(paused, may_draw, is_over):
            return going_on if has_room else None
        if is_over and paused:
            return Prune(paused[0], reason=self._verdict(paused[0]).reason)
        if has_room and (may_draw or self._draws.all_points_drawn):
            return self._draw(number, paused)
        return None

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        judged = self._judges and (trial is None or trial.repeat_of is None)
        return TrialSchedule(None if judged else (), self._settings.max_t)

    def predicted_loss(self, trial: int) -> float | None:
        curve = self._curves.unfinished.get(trial)
        if not self._judges or (curve is None and trial in self._live):
            return None  # a repeat
        if curve is None or not curve.rungs:
            return math.inf
        return self._model.forecast().mean[trial]

    # What it learns from events.

    def _apply(self, event: Event, state: SweepState) -> None:
        if isinstance(event, Created | Reopened):
            self._add(state.trials[event.trial], isinstance(event, Created))
        elif isinstance(event, Started):
            self._time.durations.started(event)
        elif isinstance(event, Reported):
            self._time.durations.reported(event)
            self._reported(event, state.trials[event.trial])
        elif isinstance(event, Judged):
            self._judged(event, state.trials[event.trial])
        elif isinstance(event, Finishing) and event.trial in self._curves.of:
            self._whole.add(event.trial)
            self._curves.set_paused(event.trial, False)
            self._audits.finishing(event.trial, event.why)
        elif isinstance(event, Ended) and event.trial in self._live:
            self._ended(state.trials[event.trial])
        elif isinstance(event, Checked):
            self._journaled = replace(event, time=0, search=0)
        elif isinstance(event, BeganAgain | RestartsForbidden):
            self._ignores_checkpoints = True
        elif isinstance(event, Launched):
            is_idle = self._had_ended or not self._curves.unfinished
            self._had_ended = is_idle and self._draws.all_points_drawn
            if event.retrying:
                self._ignores_checkpoints = False  # the task may have been mended

    def _learn_length(self, length: int | None) -> None:
        if length and not self._curves.rungs:
            first = self._settings.scheduler.options.get("grace_period")
            self._curves.set_rungs(doubling_rungs(length, first))

    def _add(self, trial: TrialState, is_new: bool) -> None:
        number = trial.number
        self._live.add(number)
        self._paused_at.pop(number, None)
        if number in self._whole and self._curves.of[number].status == Status.PRUNED:
            self._curves.revive(number)
        elif trial.repeat_of in (None, number):
            self._curves.add(number, self._candidates.rows([trial.point])[0])
            self._candidates.add(number, trial.point)
            others = [wanted for wanted in self._enqueued if not has(trial.params, wanted)]
            if len(others) < len(self._enqueued):
                self._whole.add(number)
                self._enqueued = others
        if is_new:
            self._draws.created(trial)
        else:
            self._draws.reopened(trial)

    def _reported(self, event: Reported, trial: TrialState) -> None:
        objective = self._settings.objective
        if event.trial not in self._curves.unfinished:
            return
        self._learn_length(event.total)
        curve = self._curves.of[event.trial]
        values = objective.values_in(event.metrics)
        if values and math.isfinite(values[0]):
            is_new = event.step > curve.step
            loss, by_best = objective.loss(values)[0], objective.takes_best(trial.delivers_best)
            self._curves.report(event.trial, event.step, loss, event.total, by_best)
            if is_new and self._sampler.adaptive and self._judges:
                self._sampler.observe(event.trial, event.step, values, {})
        if event.can_save:
            self._savers.add(event.trial)
        if self._savers:
            self._lacks_save = False
        elif curve.length and event.step >= max(2, _SHARE_WITHOUT_SAVE * curve.length):
            self._lacks_save = True

    def _judged(self, event: Judged, trial: TrialState) -> None:
        if event.verdict == Judgement.RESUME:
            self._curves.set_paused(event.trial, False)
        elif event.verdict == Judgement.PAUSE:
            self._curves.set_paused(event.trial, True)
            self._paused_at[event.trial] = event.step
            if self._sampler.adaptive:
                # It may stay paused for long, and the sampler learns only from closed trials.
                score = trial.score(self._settings.objective)
                self._sampler.tell(event.trial, Status.PRUNED, trial.reached, score)
                self._sampler.reopen(event.trial, trial.point)

    def _ended(self, trial: TrialState) -> None:
        self._live.discard(trial.number)
        self._draws.ended(trial)
        if trial.number in self._curves.unfinished:
            loss = self._settings.objective.loss(trial.values)[0] if trial.values else None
            self._curves.end(trial.number, str(trial.status), loss)
            if trial.status == Status.COMPLETED:
                self._learn_length(max(1, trial.steps))
                self._audits.review()

    # What it decides.

    def _judge(self, event: Reported) -> list[Decision]:
        trial = event.trial
        curve = self._curves.of[trial]
        if not self._judges or trial in self._whole or trial in self.paused:
            return []
        if not self._curves.rungs:
            return [JournalEntry(Warned(text=_NO_LENGTH))]
        if not self._curves.is_scored(trial):
            return []
        if event.step < curve.step or event.step <= self._paused_at.get(trial, 0):
            return []  # a restart repeats it
        # Nothing is saved by stopping a trial in its last report, and the code after it must run.
        if event.step >= curve.length:
            return []
        slack = 0 if event.step == curve.rungs[-1].step else SLACK
        if event.can_save and not self._ignores_checkpoints:
            verdict = self._verdict(trial, slack)
            return [] if verdict.goes_on else [Pause(trial, verdict.reason)]
        is_late = event.step >= _SHARE_WITHOUT_SAVE * curve.length and event.step > 1
        never_saves = self._lacks_save or (is_late and trial not in self._savers)
        if self._ignores_checkpoints or never_saves:
            return self._stop_for_good(trial, slack + SLACK_WITHOUT_SAVE)
        return []

    def _stop_for_good(self, trial: int, slack: float) -> list[Decision]:
        verdict = self._verdict(trial, slack)
        if not verdict.goes_on:
            verdict = self._verdicts.at_the_end(trial)
        if verdict.goes_on or not self._verdicts.have_evidence:
            return []
        cause = "can't go on from a checkpoint" if self._ignores_checkpoints else "passes no save"
        warning = Warned(text=_NO_SAVE.format(cause))
        return [JournalEntry(warning), Prune(trial, reason=f"{verdict.reason}; it can't be paused")]

    def _next_to_go_on(
        self, paused: list[int], may_draw: bool, is_over: bool
    ) -> Resume | Finish | None:
        """The trial that gets the next place, if no new point does."""
        is_due = self._verdicts.have_evidence and self._audits.is_due
        if may_draw and is_due and (audit := self._audit(paused)):
            return audit
        for trial in sorted(paused, key=lambda trial: self._model.forecast().mean[trial]):
            verdict = self._verdict(trial)
            if verdict.goes_on:
                return Resume(trial, verdict.reason)
        if not may_draw and self._audits.is_owed and (audit := self._audit(paused)):
            return audit
        dropped = self._verdicts.wrongly_dropped(self._dropped()) if is_over else None
        if dropped is None:
            return None
        reason = "it was dropped at a step that has since misled, and points near it do well"
        return Finish(dropped, FinishReason.PROMISING, reason)

    def _audit(self, paused: list[int]) -> Finish | None:
        """A dropped trial has to begin again, so a paused one goes first."""
        set_aside = [trial for trial in paused if not self._verdict(trial).goes_on]
        trials = list(filter(self._time.allows_aside, set_aside)) or self._dropped()
        if not trials or self._had_ended:
            return None
        reason = "to check whether early steps predict the end"
        return Finish(self._audits.choose(trials), FinishReason.AUDIT, reason)

    def _dropped(self) -> list[int]:
        """The pruned trials that it may reopen."""
        if self._had_ended:
            return []
        pruned = (n for n, curve in self._curves.of.items() if curve.status == Status.PRUNED)
        return [n for n in pruned if n not in self._whole and self._time.allows_aside(n)]

    def _verdict(self, trial: int, slack: float = 0) -> Verdict:
        if self._time.is_too_late_for(trial):
            return Verdict(False, "it would not end within the time budget")
        may_draw = self._may_draw()
        if not may_draw or self._time.is_closing_for(trial):
            last = self._verdicts.at_the_end(trial, slack)
            if last.goes_on or not may_draw:
                return last
        return self._verdicts.against_new_points(trial, slack)

    def _may_draw(self) -> bool:
        """Whether a point is left, and there is time to run it to its end."""
        return not self._draws.all_points_drawn and (not self._judges or self._time.allows_a_draw)

    def _draw(self, number: int, paused: list[int]) -> NewTrial | Resume | None:
        draw = self._draws.next(number, idle=not self._live)
        if draw:
            return NewTrial(number, choice_of(self._space, draw.point), draw.seed, draw.repeat_of)
        if not paused or len(paused) < len(self._live):
            return None
        best = min(paused, key=self._model.forecast().mean.__getitem__)
        return Resume(best, "the sampler has no new point")

    def _proposals(self) -> Iterator[Point]:
        while True:
            yield self._candidates.propose()
