"""`scheduler=freeze_thaw` behind the loop's interface.

Its verdicts go through the journal, so a replay only listens, and computes no forecast.
"""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from hetero.config.settings import Settings
from hetero.config.space.dimensions import Point
from hetero.config.space.param_space import ParamSpace
from hetero.config.space.searches import SearchPlan
from hetero.record.events import (
    BeganAgain,
    Created,
    Ended,
    Event,
    Halting,
    Judged,
    Launched,
    Refitted,
    Reopened,
    Reported,
    RestartsForbidden,
    Started,
    Warned,
)
from hetero.record.state import SweepState
from hetero.record.statuses import Judgement, Outcome, Status
from hetero.record.trial import TrialState
from hetero.search.budgets import rungs_of
from hetero.search.freeze_thaw.acquisition import Candidates, Verdict, Verdicts
from hetero.search.freeze_thaw.encoding import Encoding
from hetero.search.freeze_thaw.model import CurveModel, Curves
from hetero.search.interface import (
    Decision,
    JournalEntry,
    NewTrial,
    Pause,
    Prune,
    QueueState,
    Resume,
    TrialSchedule,
)
from hetero.search.samplers import Draws, Sampler, choice_of

_RECENT = 51

# In scores: what a running trial is let off between two rungs, and one that can't come back.
SLACK = 0.2
SLACK_WITHOUT_SAVE = 0.3
# A task that has offered no checkpoint in this share of a trial is taken to have none.
_SHARE_WITHOUT_SAVE = 0.25
# In the times of a whole trial: when the finalists get their turn, and the last point is drawn.
_CLOSING = 1.6
_LAST_DRAW = 1.2
_REFITS = ThreadPoolExecutor(1, "hetero-refit")
_NO_SAVE = (
    "scheduler freeze_thaw stops trials for good instead of pausing them, since the task {}. "
    "To let them come back, pass save= to hetero.report, and load get_context().checkpoint."
)


@dataclass
class _AttemptClock:
    time: float
    step: int
    has_reported: bool = False
    # Since its first report.
    seconds: float = 0
    steps: int = 0


class Durations:
    """Measures how long trials take, for a search that must end within a time budget."""

    def __init__(self) -> None:
        self._attempts: dict[int, _AttemptClock] = {}
        # Of recent attempts: the seconds to the first report, and those of a later step.
        self._starts: deque[float] = deque(maxlen=_RECENT)
        self._steps: dict[int, float] = {}
        # The seconds to the first report, by its steps. Under `budget_key` there is no other.
        self._runs = defaultdict[int, deque[float]](partial(deque, maxlen=_RECENT))

    def started(self, event: Started) -> None:
        self._attempts[event.trial] = _AttemptClock(event.time, event.step)

    def reported(self, event: Reported) -> None:
        attempt = self._attempts.get(event.trial)
        if attempt is None:
            return
        seconds = max(0, event.time - attempt.time)
        steps = max(1, event.step - attempt.step)
        if attempt.has_reported:
            attempt.seconds += seconds
            attempt.steps += steps
            self._steps[event.trial] = attempt.seconds / attempt.steps
        else:
            self._starts.append(seconds / steps)
            self._runs[steps].append(seconds)
        attempt.time = event.time
        attempt.step = event.step
        attempt.has_reported = True

    def seconds(self, steps: int, trial: int | None = None) -> float:
        """For a start and so many steps: of that trial, or of a usual one. 0 if none is known."""
        if not self._steps:
            return steps * statistics.median(self._starts or [0])
        usual = statistics.median(list(self._steps.values())[-_RECENT:])
        own = usual if trial is None else self._steps.get(trial, usual)
        return max(0, statistics.median(self._starts) - usual) + steps * own

    def seconds_of_runs(self, lengths: list[int]) -> float:
        """For runs that each begin anew. Two lengths tell the time of a start from a step's."""
        if not self._runs:
            return 0
        fewest = min(self._runs)
        most = max(self._runs)
        short, long = (statistics.median(self._runs[steps]) for steps in (fewest, most))
        step = (long - short) / (most - fewest) if long > short else long / most
        step = min(step, long / most)
        return len(lengths) * (long - most * step) + sum(lengths) * step


class FreezeThaw:
    """The `Search` that pauses a trial while another, or a new point, promises more."""

    needs_values = True

    def __init__(
        self, settings: Settings, plan: SearchPlan, refits: Executor | None = None
    ) -> None:
        self._settings = settings
        self._space = ParamSpace(plan.space)
        self._encoding = Encoding(plan.space)
        self._durations = Durations()
        self._curves = Curves(rungs_of(settings), settings.objective.score == "best")
        self._model = CurveModel(self._curves, self._encoding, refits or _REFITS)
        seed = settings.sampler.options.get("seed", settings.seed)
        self._candidates = Candidates(plan.space, self._encoding, self._curves, self._model, seed)
        proposes = settings.sampler.name == "random"
        self._verdicts = Verdicts(
            self._curves, self._model, self._candidates, proposes, settings.repeat_top or 1
        )
        own = self._proposals() if proposes else None
        self._sampler = Sampler(settings, self._space, (*plan.enqueued, *plan.warm), own)
        self._draws = Draws(settings, self._sampler, plan.n_points)
        # Without repeat_top, every seed of every point runs to its end.
        self._judges = settings.repeats == 1 or bool(settings.repeat_top)
        self._live: set[int] = set()
        self.paused: set[int] = set()
        # By trial: the step of its last pause. A restart that repeats it isn't judged again.
        self._paused_at: dict[int, int] = {}
        self._savers: set[int] = set()
        self._lacks_save = self._ignores_checkpoints = False
        self._seconds_left: Callable[[], float] | None = None

    @property
    def left(self) -> int:
        return self._draws.left

    @property
    def all_drawn(self) -> bool:
        return self._draws.all_drawn

    def begin(self, seconds_left: Callable[[], float]) -> None:
        self._seconds_left = seconds_left
        self._model.start_refit()

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        self._apply(event, state)
        if isinstance(event, Reported | Ended):
            self._model.check_for_refit()
        if self._seconds_left is None:
            return []
        self._model.start_refit()
        if isinstance(event, Reported) and event.trial in self._curves.unfinished:
            refit = self._model.adopt_refit()
            decisions = self._judge(event)
            return [JournalEntry(refit), *decisions] if refit else decisions
        is_out_of_time = isinstance(event, Halting) and event.why == Outcome.OUT_OF_TIME
        if is_out_of_time and self._has_a_winner():
            return [Prune(n, reason="the time budget has run out") for n in sorted(self.paused)]
        return []

    def suggest(self, number: int, queue: QueueState) -> NewTrial | Resume | Prune | None:
        paused = sorted(filter(queue.is_paused, self.paused))
        if paused and not self._judges:  # `--extend` has brought the repeats since its pause
            return Resume(paused[0], "every seed of every point runs to its end")
        most = self._settings.scheduler.options["max_paused"]
        if len(paused) > most:
            trial, expected = self._verdicts.least_promising(paused)
            return Prune(trial, reason=f"{expected}, and at most {most} trials stay paused")
        has_room = queue.is_empty or (queue.has_free_slot and not queue.has_backlog)
        is_over = not self._may_draw() and len(paused) == len(self._curves.unfinished)
        if not has_room and not is_over:
            return None
        for trial in sorted(paused, key=lambda trial: self._model.forecast().mean[trial]):
            verdict = self._verdict(trial)
            if verdict.goes_on:
                return Resume(trial, verdict.reason) if has_room else None
        if is_over and paused:
            return Prune(paused[0], reason=self._verdict(paused[0]).reason)
        if has_room and (self._may_draw() or self._draws.all_points_drawn):
            return self._draw(number, paused)
        return None

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        judged = self._judges and (trial is None or trial.repeat_of is None)
        return TrialSchedule(None if judged else (), self._settings.max_t)

    def predicted_loss(self, trial: int) -> float | None:
        curve = self._curves.unfinished.get(trial)
        if not self._judges or (curve is None and trial in self._live):
            return None  # a repeat
        if curve is None or not curve.values:
            return math.inf
        return self._model.forecast().mean[trial]

    # What it learns from events.

    def _apply(self, event: Event, state: SweepState) -> None:
        if isinstance(event, Created | Reopened):
            self._add(state.trials[event.trial], isinstance(event, Created))
        elif isinstance(event, Started):
            self._durations.started(event)
        elif isinstance(event, Reported):
            self._durations.reported(event)
            self._reported(event)
        elif isinstance(event, Judged):
            self._judged(event, state.trials[event.trial])
        elif isinstance(event, Ended) and event.trial in self._live:
            self._ended(state.trials[event.trial])
        elif isinstance(event, Refitted):
            self._model.refitted(event)
        elif isinstance(event, BeganAgain | RestartsForbidden):
            self._ignores_checkpoints = True
        elif isinstance(event, Launched) and event.retrying:
            self._ignores_checkpoints = False  # the task may have been mended

    def _add(self, trial: TrialState, is_new: bool) -> None:
        self._live.add(trial.number)
        self._paused_at.pop(trial.number, None)
        if trial.repeat_of in (None, trial.number):
            self._curves.add(trial.number, self._encoding.rows([trial.point])[0])
            self._candidates.add(trial.number, trial.point)
        if is_new:
            self._draws.created(trial)
        else:
            self._draws.reopened(trial)

    def _reported(self, event: Reported) -> None:
        objective = self._settings.objective
        curve = self._curves.unfinished.get(event.trial)
        if curve is None:
            return
        values = objective.values_in(event.metrics)
        if values and math.isfinite(values[0]):
            is_new = event.step > curve.step
            self._curves.report(event.trial, event.step, objective.loss(values)[0], event.total)
            if is_new and self._sampler.adaptive and self._judges:
                self._sampler.observe(event.trial, event.step, values, {})
        if event.can_save:
            self._savers.add(event.trial)
        if self._savers:
            self._lacks_save = False
        elif event.step >= max(2, _SHARE_WITHOUT_SAVE * curve.length):
            self._lacks_save = True

    def _judged(self, event: Judged, trial: TrialState) -> None:
        if event.verdict == Judgement.RESUME:
            self.paused.discard(event.trial)
        elif event.verdict == Judgement.PAUSE:
            self.paused.add(event.trial)
            self._paused_at[event.trial] = event.step
            if self._sampler.adaptive:
                # It may stay paused for long, and the sampler learns only from closed trials.
                score = trial.score(self._settings.objective)
                self._sampler.tell(event.trial, Status.PRUNED, trial.reached, score)
                self._sampler.reopen(event.trial, trial.point)

    def _ended(self, trial: TrialState) -> None:
        self._live.discard(trial.number)
        self.paused.discard(trial.number)
        self._draws.ended(trial)
        if trial.number in self._curves.unfinished:
            loss = self._settings.objective.loss(trial.values)[0] if trial.values else None
            self._curves.end(trial.number, str(trial.status), loss)

    # What it decides.

    def _judge(self, event: Reported) -> list[Decision]:
        trial = event.trial
        curve = self._curves.of[event.trial]
        if not self._judges or not curve.values or trial in self.paused:
            return []
        if event.step < curve.step or event.step <= self._paused_at.get(trial, 0):
            return []  # a restart repeats it
        # Nothing is saved by stopping a trial in its last report, and the code after it must run.
        if event.step >= curve.length:
            return []
        slack = 0 if event.step == curve.rung_at else SLACK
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

    def _verdict(self, trial: int, slack: float = 0) -> Verdict:
        curve = self._curves.of[trial]
        may_draw = self._may_draw()
        is_closing = not may_draw
        left = self._time_left()
        if math.isfinite(left):
            need = self._seconds_to_end(curve.length, curve.step, trial)
            if need > left and self._has_a_winner():
                return Verdict(False, "it would not end within the time budget")
            if left < _CLOSING * max(need, self._seconds_to_end(curve.length)):
                is_closing = True
        if is_closing:
            last = self._verdicts.at_the_end(trial, slack)
            if last.goes_on or not may_draw:
                return last
        return self._verdicts.against_new_points(trial, slack)

    def _may_draw(self) -> bool:
        """Whether a point is left, and there is time to run it to its end."""
        if self._draws.all_points_drawn:
            return False
        curves = self._curves.of
        if not (self._judges and curves and math.isfinite(self._time_left())):
            return True
        length = sorted(curve.length for curve in curves.values())[len(curves) // 2]
        has_time = self._time_left() > _LAST_DRAW * self._seconds_to_end(length)
        return has_time or not (self._curves.unfinished or self._has_a_winner())

    def _seconds_to_end(self, length: int, step: int = 0, trial: int | None = None) -> float:
        """The time from `step` to `length`. Under `budget_key` the run to each rung begins anew."""
        if self._settings.budget_key:
            return self._durations.seconds_of_runs(
                [rung for rung in self._curves.rungs if rung > step]
            )
        return self._durations.seconds(length - step, trial)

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

    def _has_a_winner(self) -> bool:
        return any(curve.status == Status.COMPLETED for curve in self._curves.of.values())

    def _time_left(self) -> float:
        return self._seconds_left() if self._seconds_left else math.inf
