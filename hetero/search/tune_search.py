"""A sweep's search: a sampler for the points, their repeats, and a Tune scheduler to judge them."""

import math
from collections.abc import Callable, Sequence

from hetero.config.settings import Settings
from hetero.config.space.dimensions import Wanted
from hetero.config.space.param_space import ParamSpace
from hetero.config.space.searches import SearchPlan
from hetero.record.events import Created, Ended, Event, Reopened, Reported, Started
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.search.interface import Decision, NewTrial, QueueState, Resume, TrialSchedule
from hetero.search.samplers import Draws, Sampler, choice_of
from hetero.search.schedulers import Scheduling, build_scheduling
from hetero.search.tune_adapter import TuneAdapter


class TuneSearch:
    """The `Search` for every scheduler but freeze_thaw."""

    def __init__(
        self, settings: Settings, space: ParamSpace, n_points: int, first: Sequence[Wanted] = ()
    ) -> None:
        self._settings = settings
        self._space = space
        self._sampler = Sampler(settings, space, first)
        self._draws = Draws(settings, self._sampler, n_points)
        self._scheduling = build_scheduling(settings, space)
        self.adapter = TuneAdapter(self._scheduling, settings, space, self._sampler.searcher)
        self._live: dict[int, None] = {}
        # The trial that was drawn last, until it starts or ends.
        self._newest: int | None = None
        self._order_is_free = _order_is_free(settings, self._sampler, self._scheduling)

    @classmethod
    def of(cls, settings: Settings, plan: SearchPlan) -> "TuneSearch":
        return cls(settings, ParamSpace(plan.space), plan.n_points, (*plan.enqueued, *plan.warm))

    @property
    def left(self) -> int:
        return self._draws.left

    @property
    def all_drawn(self) -> bool:
        return self._draws.all_drawn

    @property
    def needs_values(self) -> bool:
        return self._sampler.adaptive

    def begin(self, seconds_left: Callable[[], float]) -> None:
        pass

    def predicted_loss(self, trial: int) -> None:
        return None

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        if isinstance(event, Created):
            self._live[event.trial] = None
            self._newest = event.trial
            self._draws.created(state.trials[event.trial])
        elif isinstance(event, Reopened):
            self._live[event.trial] = None
            self._draws.reopened(state.trials[event.trial])
        elif isinstance(event, Ended) and event.trial in self._live:
            del self._live[event.trial]
            self._draws.ended(state.trials[event.trial])
        if isinstance(event, Started | Ended) and event.trial == self._newest:
            self._newest = None
        decisions = self.adapter.on_event(event, state)
        if isinstance(event, Reported) and self._sampler.adaptive:
            values = self._settings.objective.values_in(event.metrics)
            judged = state.trials[event.trial].repeat_of is None
            if judged and values and all(map(math.isfinite, values)):
                self._sampler.observe(event.trial, event.step, values, self.adapter.for_searcher)
        return decisions

    def suggest(self, number: int, queue: QueueState) -> NewTrial | Resume | None:
        for trial in self.adapter.to_resume:
            if queue.is_paused(trial):
                return Resume(trial)
        if not self.all_drawn:
            if not self._draw_is_due(queue):
                return None
            draw = self._draws.next(number, idle=not self._live)
            if draw:
                choice = choice_of(self._space, draw.point)
                return NewTrial(number, choice, draw.seed, draw.repeat_of)
        # A scheduler may wait for a round that can't be completed. Nothing stays paused for good.
        if self._live and all(map(queue.is_paused, self._live)):
            self.adapter.resume_all()
            return Resume(next(iter(self._live)))
        return None

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        settings = self._settings
        rungs = self._scheduling.rungs
        if trial is None:
            judged = settings.repeats == 1 or bool(settings.repeat_top)
            return TrialSchedule(rungs if judged else (), settings.max_t)
        return TrialSchedule(
            rungs=rungs if trial.repeat_of is None else (),
            max_t=settings.max_t,
            keep=self.adapter.offered_step(trial.number),
            milestone=self.adapter.milestone(trial.number),
            in_any_order=self._may_change_turns(trial),
        )

    def _may_change_turns(self, trial: TrialState) -> bool:
        is_given = not self._sampler.given.isdisjoint((trial.number, trial.repeat_of))
        return self._order_is_free and not trial.attempts and not is_given

    def _draw_is_due(self, queue: QueueState) -> bool:
        if self._scheduling.whole_population or queue.is_empty:
            return True
        if self._scheduling.in_brackets:
            return self._newest is None or self.adapter.is_filling_a_bracket()
        if self._sampler.adaptive:
            # It learns from results, so a point is best drawn at the last moment.
            return queue.has_free_slot and not queue.has_backlog
        if self._order_is_free and queue.wants_choice:
            return True
        # With one trial always waiting, a freed slot needn't wait for a draw.
        return queue.has_free_slot or not queue.has_waiting


def _order_is_free(settings: Settings, sampler: Sampler, scheduling: Scheduling) -> bool:
    """Whether points may be drawn early, and started in another order than they were drawn in."""
    if sampler.adaptive or scheduling.pauses or scheduling.may_clone or settings.budget_key:
        return False
    # A budget would be spent on the longest trials. And one search's repeats are numbered between
    # the points of the others, so an early draw would change those points' numbers.
    return not settings.time_budget and not (settings.for_each and settings.repeat_top)
