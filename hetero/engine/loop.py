"""The one loop. It waits for no node and no trial, only for the next news or deadline."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from hetero.engine.attempts import Attempts, Evictions
from hetero.engine.backend import (
    Backend,
    BackendEvent,
    CardsChecked,
    Denied,
    Exited,
    Granted,
    JobSeen,
    Messages,
    NodeDown,
    NodeSeen,
    NodeUp,
    NoMoreNodes,
    Notice,
    Occupied,
)
from hetero.engine.cards import Access, Load
from hetero.engine.exits import ExitRules, may_have_returned
from hetero.engine.fault_attribution import FaultAttribution
from hetero.engine.leases import Leases
from hetero.engine.options import Jobs, LoopOptions
from hetero.engine.outcomes import End, Requeue, ended_by, pruned
from hetero.engine.placing import Placing
from hetero.engine.queue import Queue
from hetero.engine.shutdown import GIVE_UP_SECONDS, GRACE_SECONDS, HALT_SECONDS, Shutdown
from hetero.engine.trial import Phase, Trial
from hetero.engine.trials import Trials, notable
from hetero.errors import UsageError
from hetero.placement.capacity.ledger import Ledger
from hetero.record.amendments import events_that_count
from hetero.record.events import AttemptStopped, Event, Halting, Scored, Warned
from hetero.record.recorder import Recorder
from hetero.search.interface import Clone, NewTrial, Pause, Prune, QueueState, Resume, Search
from hetero.worker.messages import EXIT_SECONDS, Result


class Loop:
    def __init__(
        self,
        searches: Sequence[Search],
        jobs: Jobs,
        backend: Backend,
        ledger: Ledger,
        recorder: Recorder,
        shutdown: Shutdown,
        options: LoopOptions,
    ) -> None:
        self._jobs = jobs
        self._backend = backend
        self._recorder = recorder
        self._shutdown = shutdown
        self._options = options
        self.trials = Trials(searches, recorder, options)
        self.placing = Placing(ledger, searches, recorder, options)
        self._queue = Queue(
            backend,
            ledger,
            self.placing.policy,
            recorder,
            lambda: self.trials.turns.left,
            options,
        )
        self._attempts = Attempts(backend, ledger, self.trials, options)
        self._access = Access(ledger, recorder, self.placing.requests, options.busy_cards)
        self._load, again = Load(ledger, recorder), partial(self._enqueue, first=True)
        self._inquiry = FaultAttribution(
            ledger, self._access, self.trials, self._queue, backend.now, self._end, again
        )
        self._leaving = Evictions(backend, ledger, self.placing.policy, self._access, self.trials)
        self._leases = Leases(
            backend,
            ledger,
            self.placing.policy,
            self._access,
            self._queue,
            self.trials,
            recorder,
            options.objective,
        )
        self._exits = ExitRules(
            self.trials,
            self._leases,
            self._inquiry,
            self.placing,
            backend,
            recorder,
            shutdown,
            options,
        )
        self._ledger = ledger
        # Once the sweep halts: when to stop waiting for the attempts that are left.
        self._give_up_at = math.inf
        self._most_placed = 1

    def replay(self, events: Iterable[Event]) -> None:
        """Restores the trials, the searches and the policy from the journal."""
        self.trials.replay(self.placing.observing(events_that_count(events, self._recorder.state)))
        self.trials.close_decided()

    def run(self) -> None:
        self._shutdown.patient = True
        self.trials.begin_launch()
        for search in self.trials.searches:
            search.begin(self._share_of_time)
        try:
            for trial in list(self.trials.live.values()):
                if trial.phase is Phase.WAITING:
                    self._enqueue(trial)
            while self.tick():
                pass
            self.placing.close()
            self._load.close()
        finally:
            self._backend.clear()

    def first_trial(self) -> Trial:
        """Before `run`: the one trial of a sweep that has only that, drawn if need be."""
        new = None if self.trials.live else self.trials.searches[0].suggest(0, QueueState())
        if isinstance(new, NewTrial):
            self._create(0, new)
        return self.trials.live[0]

    def tick(self) -> bool:
        """False once nothing is left to do."""
        self._obey_searches()
        self._obey_cancels()
        if not self._shutdown.reason:
            for trial, why in self._leases.review(self._attempts.trials):
                self._leaving.before_the_end(trial, why)
            self._fill_queue()
            while self._inquiry.review():
                self._obey_searches()
                self._fill_queue()
            self._leaving.order(self._queue.moves(), self._attempts.trials)
        if self._shutdown.reason:
            self._inquiry.review(halting=True)
            self._wind_down()
        if not len(self._attempts) and (self._shutdown.reason or self.trials.all_ended):
            return False
        for news in self._backend.poll(self._seconds_to_spare()):
            self._take(news)
            self._obey_searches()
        self._attempts.enforce_deadlines()
        self.placing.note_speeds(self._backend.now())
        self._recorder.refresh_results()
        return True

    # The steps of a tick.

    def _take(self, news: BackendEvent) -> None:
        if isinstance(news, Notice):
            self._recorder.append(Warned(text=news.text))
        elif isinstance(news, JobSeen):
            self._leases.note(news)
        elif isinstance(news, NoMoreNodes):
            self._ledger.closed_groups.add(news.group)
            self._queue.cluster_changed()
        elif isinstance(news, Occupied):
            self._queue.cluster_changed(news.pairs)
        elif isinstance(news, NodeUp | NodeDown):
            self.placing.take_node(news)
            self._queue.cluster_changed()
        elif isinstance(news, CardsChecked | NodeSeen):
            self._access.take(news)
            if isinstance(news, NodeSeen):
                self._load.take(news, self._backend.now())
        elif news.trial in self.trials.live:
            self._take_for(self.trials.live[news.trial], news)
        self._follow_cards()

    def _follow_cards(self) -> None:
        if self._access.changed:
            self._queue.cards_changed(self._access.changed)
            self._access.changed.clear()

    def _take_for(self, trial: Trial, news: Granted | Denied | Messages | Exited) -> None:
        """Earlier news of the same poll may have taken the trial's reservation from it."""
        if isinstance(news, Granted) and trial.phase is Phase.RESERVING:
            if not self._shutdown.reason:
                start = self._queue.confirm(trial, news.placement)
                self._attempts.start(trial, start.placement, start.reason)
        elif isinstance(news, Denied) and trial.phase is Phase.RESERVING:
            self._queue.put_back(trial)
        elif isinstance(news, Messages):
            for message in news.messages:
                self._attempts.take(trial, message)
                self._obey_searches()
            self._attempts.acknowledge(trial)
            self._inquiry.heard(trial)
            self._queue.heard_report()
        elif isinstance(news, Exited):
            self._settle(trial, news.result)

    def _obey_searches(self) -> None:
        while self.trials.decisions:
            decision = self.trials.decisions.popleft()
            trial = self.trials.live.get(decision.trial)
            if trial is None or (trial.attempt and isinstance(trial.attempt.verdict, End)):
                continue
            self.trials.explain(decision)
            if isinstance(decision, Prune):
                self._cut_short(trial, pruned(decision.error), EXIT_SECONDS)
            elif isinstance(decision, Clone):
                self._clone(trial, decision)
            elif isinstance(decision, Pause) and trial.state.has_spent_budget:
                trial.enter(Phase.PAUSED)
            else:
                self._attempts.save(trial, then_pause=isinstance(decision, Pause))

    def _obey_cancels(self) -> None:
        """A trial whose end is decided already keeps that end."""
        while self._shutdown.cancels:
            request = self._shutdown.cancels.popleft()
            trial = None if request.trial is None else self.trials.live.get(request.trial)
            if trial and not (trial.attempt and isinstance(trial.attempt.verdict, End)):
                self.trials.note_cancel(trial, request.by)
                self._cut_short(trial, End("cancelled"), GRACE_SECONDS)
                self._obey_searches()

    def _fill_queue(self) -> None:
        """Asks the searches for what is next, until none has anything."""
        self._follow_cards()
        turns = self.trials.turns
        room = self._room()
        while not self._shutdown.reason and (index := turns.next(room)) is not None:
            suggestion = self.trials.searches[index].suggest(self.trials.next_number, room)
            if suggestion is None:
                turns.declined(index, room)
                continue
            if isinstance(suggestion, Resume):
                self.trials.explain(suggestion)
                self._enqueue(self.trials.live[suggestion.trial])
            elif isinstance(suggestion, Prune):
                self.trials.decisions.append(suggestion)
            else:
                self._enqueue(self._create(index, suggestion))
            self._obey_searches()
            if not (isinstance(suggestion, NewTrial) and suggestion.has_sequel):
                room = self._room()
        if self._queue.waiting and not self._queue.placed and not self._queue.can_ever_start():
            self._shutdown.because("nodes_lost")
        if not (self.trials.live or self.trials.all_ended or math.isinf(self._share_of_time())):
            self._shutdown.because("out_of_time")  # no search has the time for another trial

    def _room(self) -> QueueState:
        """Trials that fit are placed before a search looks."""
        queue = self._queue
        queue.bind()
        self._most_placed = max(self._most_placed, queue.placed)
        has_more = bool(self.trials.turns.left or self.trials.on_hold)
        return QueueState(
            is_empty=not (queue.waiting or queue.placed or self._inquiry.has_doubts),
            has_waiting=queue.waiting > 0,
            has_backlog=queue.waiting > queue.placed,
            has_free_slot=has_more and queue.would_start(self.placing.requests),
            wants_choice=has_more and queue.wants_choice,
            is_paused=lambda trial: self.trials.live[trial].phase is Phase.PAUSED,
        )

    def _share_of_time(self) -> float:
        """Of the time budget's rest. Searches that outnumber the places have to take turns."""
        return self._shutdown.seconds_left * min(1, self._most_placed / len(self.trials.searches))

    def _wind_down(self) -> None:
        now = self._backend.now()
        reason = str(self._shutdown.reason)
        if self._give_up_at == math.inf and not self.trials.all_ended:
            self._give_up_at = now + HALT_SECONDS + GIVE_UP_SECONDS
            saving = sum(bool(t.attempt and t.attempt.can_save) for t in self._attempts.trials())
            by = self._shutdown.asked_by
            self.trials.note(Halting(why=reason, saving=saving, seconds=HALT_SECONDS, by=by))
            self._obey_searches()
            self._queue.clear()
            self._attempts.halt(reason)
        if self._shutdown.urgent and self._give_up_at > now + GRACE_SECONDS:
            self._give_up_at = now + GRACE_SECONDS
            self._attempts.kill_all()
        for trial in self._attempts.trials() if now >= self._give_up_at else ():
            self._settle(trial, Result("lost", detail="its node didn't answer in time"))
            self._obey_searches()

    def _seconds_to_spare(self) -> float:
        halting = self._shutdown.reason is not None
        looks = (self._queue.next_look, self._inquiry.next_deadline, self._leases.next_look)
        deadline = self._give_up_at if halting else min(looks)
        seconds = min(deadline, self._attempts.next_deadline) - self._backend.now()
        return max(0, seconds if halting else min(seconds, self._shutdown.seconds_left))

    # What becomes of a trial.

    def _create(self, search: int, new: NewTrial) -> Trial:
        return self.trials.create(search, new, self._jobs.folder(new.number, new.choice.overrides))

    def _enqueue(self, trial: Trial, first: bool = False) -> None:
        trial.enter(Phase.WAITING)
        if self._shutdown.reason:
            return
        self.trials.set_budget(trial)
        try:
            trial.job = self._jobs.job(trial.state)
            trial.request = self.placing.request_of(trial, trial.job.request)
        except UsageError as refusal:
            # The checks at launch can't try every point. One that they missed fails alone.
            self._end(trial, End("failed", error=str(refusal)))
        else:
            self._queue.add(trial, first)

    def _cut_short(self, trial: Trial, verdict: End, seconds: float) -> None:
        """A running task gets `seconds` to unwind."""
        if trial.attempt:
            self._attempts.stop(trial, verdict, seconds)
        else:
            self._queue.remove(trial)
            self._end(trial, ended_by(verdict, trial.state, self._options.objective))

    def _clone(self, trial: Trial, clone: Clone) -> None:
        if not self.trials.clone(clone):
            return
        if trial.attempt:
            self._attempts.stop(trial, Requeue("cloned"))
        elif trial.phase is not Phase.PAUSED:
            self._queue.remove(trial)
            self._enqueue(trial)

    def _settle(self, trial: Trial, result: Result) -> None:
        """The attempt's ranks are gone: the trial ends, or goes on later."""
        result = self._with_receipt(trial, result)
        self._options.on_result(trial.number, result)
        attempt = self._attempts.finish(trial)
        waited = self._exits.waited(trial, attempt, result)
        outcome = self._exits.decide(trial, attempt, result)
        self._queue.remove(trial)
        if isinstance(outcome, End):
            is_a_rung = self.trials.is_a_rung(trial, outcome)
            return (self._score if is_a_rung else self._end)(trial, outcome, waited)
        on_hold = trial.number in self.trials.on_hold
        self.trials.record_stop(trial, outcome, waited)
        if outcome.why == "disk_full":
            self._shutdown.because("disk_full")
        if outcome.why == "in_doubt":
            trial.enter(Phase.IN_DOUBT)
        elif on_hold or attempt.verdict == Requeue("paused"):
            trial.enter(Phase.PAUSED)
        else:
            self._enqueue(trial, first=outcome.why != "cloned")

    def _score(self, trial: Trial, end: End, waited: float = 0) -> None:
        """It gets the next budget, unless its search decides otherwise."""
        number = trial.number
        budget = trial.state.reached
        trial.enter(Phase.WAITING)
        self.trials.note(Scored(trial=number, budget=budget, values=end.values or ()))
        self.trials.note(AttemptStopped(trial=number, step=0, why="scored", waited=notable(waited)))
        self._obey_searches()
        if trial.phase is Phase.WAITING:
            self._enqueue(trial, first=True)

    def _with_receipt(self, trial: Trial, result: Result) -> Result:
        """The task may have returned, although the loop hasn't taken in all that it said."""
        assert trial.attempt
        if may_have_returned(trial.attempt, result):
            result = self.trials.recover_return(trial) or result
            if self.trials.diverged(trial):
                self._attempts.stop(trial, End("diverged"))
            self._obey_searches()
        return result

    def _end(self, trial: Trial, end: End, waited: float = 0) -> None:
        self.trials.end(trial, end, waited)
        if self.trials.are_hopeless:
            self._shutdown.because("failing")
