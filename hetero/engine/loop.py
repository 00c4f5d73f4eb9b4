"""The one loop. It waits for no node and no trial, only for the next news or deadline."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hetero.engine.attempts import Attempts
from hetero.engine.backend import (
    Backend,
    Denied,
    Exited,
    Granted,
    Heard,
    News,
    NodeDown,
    NodeUp,
    Notice,
    Occupied,
)
from hetero.engine.options import Jobs, LoopOptions
from hetero.engine.outcomes import Again, End, conclude, ended_by
from hetero.engine.placing import Placing
from hetero.engine.queue import Queue
from hetero.engine.shutdown import GIVE_UP_SECONDS, GRACE_SECONDS, HALT_SECONDS, Shutdown
from hetero.engine.trial import Phase, Trial
from hetero.engine.trials import Trials, notable
from hetero.errors import Refusal
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import AttemptStopped, Event, Halting, Moving, Warned
from hetero.record.recorder import Recorder
from hetero.search.interface import Clone, Pause, Prune, Recall, Search
from hetero.worker.messages import Leave, Result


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
        self._jobs, self._backend, self._recorder = jobs, backend, recorder
        self._shutdown, self._options = shutdown, options
        self.trials = Trials(searches, recorder, options)
        self.placing = Placing(ledger, searches[0].watch(None), recorder, options)
        self._queue = Queue(
            backend,
            ledger,
            self.placing.policy,
            recorder,
            lambda: sum(search.left for search in searches),
            options.rethink_seconds,
        )
        self._attempts = Attempts(backend, ledger, self.trials, options)
        self._next_search = 0
        self._failed_before = False
        # Once the sweep halts: when to stop waiting for the attempts that are left.
        self._give_up_at = math.inf

    def replay(self, events: Iterable[Event]) -> None:
        """Restores the trials, the searches and the policy from the journal."""
        self.trials.replay(self.placing.observing(events))
        self.trials.close_decided()

    def run(self) -> None:
        self._shutdown.patient = True
        self._failed_before = self.trials.first_all_failed
        try:
            for trial in list(self.trials.live.values()):
                if trial.phase is Phase.WAITING:
                    self._enqueue(trial)
            while self.tick():
                pass
            self.placing.note_speeds()
        finally:
            self._backend.clear()

    def tick(self) -> bool:
        """False once nothing is left to do."""
        self._obey_searches()
        if not self._shutdown.reason:
            self._fill_queue()
            self._order_moves()
        if self._shutdown.reason:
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

    # The `Room` that the searches see. Trials that fit are placed before they look.

    @property
    def waiting(self) -> int:
        self._queue.bind()
        return self._queue.waiting

    @property
    def placed(self) -> int:
        self._queue.bind()
        return self._queue.placed

    def is_paused(self, trial: int) -> bool:
        return self.trials.live[trial].phase is Phase.PAUSED

    def has_free_slot(self) -> bool:
        self._queue.bind()
        return self._queue.would_start(self.placing.requests)

    # The steps of a tick.

    def _take(self, news: News) -> None:
        if isinstance(news, Notice):
            self._recorder.note(Warned(text=news.text))
        elif isinstance(news, Occupied):
            self._queue.cluster_changed(news.pairs)
        elif isinstance(news, NodeUp | NodeDown):
            self.placing.take_node(news)
            self._queue.cluster_changed()
        elif news.trial in self.trials.live:
            self._take_for(self.trials.live[news.trial], news)

    def _take_for(self, trial: Trial, news: Granted | Denied | Heard | Exited) -> None:
        """Earlier news of the same poll may have taken the trial's reservation from it."""
        if isinstance(news, Granted) and trial.phase is Phase.RESERVING:
            if not self._shutdown.reason:
                reason = self._queue.confirm(trial, news.placement)
                self._attempts.start(trial, news.placement, reason)
        elif isinstance(news, Denied) and trial.phase is Phase.RESERVING:
            self._queue.put_back(trial)
        elif isinstance(news, Heard):
            for message in news.messages:
                self._attempts.take(trial, message)
                self._obey_searches()
            self._attempts.acknowledge(trial)
            self._queue.heard_report()
        elif isinstance(news, Exited):
            self._settle(trial, news.result)

    def _obey_searches(self) -> None:
        while self.trials.decisions:
            decision = self.trials.decisions.popleft()
            trial = self.trials.live.get(decision.trial)
            if trial is None or (trial.attempt and isinstance(trial.attempt.verdict, End)):
                continue
            if isinstance(decision, Prune):
                verdict = End("failed" if decision.error else "pruned", error=decision.error)
                if trial.attempt:
                    self._attempts.stop(trial, verdict)
                else:
                    self._queue.remove(trial)
                    self._end(trial, ended_by(verdict, trial.state, self._options.objective))
            elif isinstance(decision, Clone):
                self._clone(trial, decision)
            else:
                self._attempts.save(trial, then_pause=isinstance(decision, Pause))

    def _fill_queue(self) -> None:
        """Asks the searches in turn for what is next, until none has anything."""
        searches, declined = self.trials.searches, 0
        while declined < len(searches) and not self._shutdown.reason:
            search = searches[(self._next_search + declined) % len(searches)]
            suggestion = search.suggest(self.trials.next_number, self)
            if suggestion is None:
                declined += 1
                continue
            self._next_search, declined = searches.index(search) + 1, 0
            if isinstance(suggestion, Recall):
                self._enqueue(self.trials.live[suggestion.trial])
            else:
                folder = self._jobs.folder(suggestion.number, suggestion.choice.overrides)
                self._enqueue(self.trials.create(search, suggestion, folder))
            self._obey_searches()
        if self.waiting and not self.placed and not self._queue.can_ever_start():
            self._shutdown.because("nodes_lost")

    def _order_moves(self) -> None:
        for move in self._queue.moves():
            if self.trials.live[move.trial].phase is Phase.RUNNING:
                self.trials.note(Moving(**vars(move)))
                self._backend.tell(move.trial, Leave())

    def _wind_down(self) -> None:
        now, reason = self._backend.now(), str(self._shutdown.reason)
        if self._give_up_at == math.inf and not self.trials.all_ended:
            self._give_up_at = now + HALT_SECONDS + GIVE_UP_SECONDS
            saving = sum(bool(t.attempt and t.attempt.can_save) for t in self._attempts.trials())
            self._recorder.note(Halting(why=reason, saving=saving, seconds=HALT_SECONDS))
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
        deadline = self._give_up_at if halting else self._queue.next_look
        seconds = min(deadline, self._attempts.next_deadline) - self._backend.now()
        return max(0, seconds if halting else min(seconds, self._shutdown.seconds_left))

    # What becomes of a trial.

    def _enqueue(self, trial: Trial, first: bool = False) -> None:
        trial.phase = Phase.WAITING
        if self._shutdown.reason:
            return
        try:
            trial.job = self._jobs.job(trial.state)
            trial.request = self.placing.request_of(trial, trial.job.request)
        except Refusal as refusal:
            # The checks at launch can't try every point. One that they missed fails alone.
            self._end(trial, End("failed", error=str(refusal)))
        else:
            self._queue.add(trial, first)

    def _clone(self, trial: Trial, clone: Clone) -> None:
        if not self.trials.clone(clone):
            return
        if trial.attempt:
            self._attempts.stop(trial, Again("cloned"))
        elif trial.phase is not Phase.PAUSED:
            self._queue.remove(trial)
            self._enqueue(trial)

    def _settle(self, trial: Trial, result: Result) -> None:
        """The attempt's ranks are gone: the trial ends, or goes on later."""
        assert trial.attempt
        judged = isinstance(trial.attempt.verdict, End)
        if result.how in ("lost", "crashed") and result.rank == 0 and not judged:
            result = self.trials.recover_return(trial) or result
            if self.trials.diverged(trial):
                self._attempts.stop(trial, End("diverged"))
            self._obey_searches()
        self._options.on_result(trial.number, result)
        attempt = self._attempts.finish(trial)
        result = replace(result, waited=result.waited + attempt.waited)
        verdict = attempt.verdict
        if verdict is None and self._shutdown.reason:
            verdict = Again(self._shutdown.reason)
        watch = trial.search.watch(trial.state)
        outcome = conclude(trial.state, result, verdict, self._options, watch)
        outcome = self.placing.second_chance(trial, attempt, result, outcome)
        self._queue.remove(trial)
        if isinstance(outcome, End):
            self._end(trial, outcome, result.waited)
            return
        step = max(self.trials.usable_steps(trial), default=0)
        stopped = AttemptStopped(trial=trial.number, step=step, **vars(outcome))
        self.trials.note(replace(stopped, waited=notable(result.waited)))
        if outcome.why == "disk_full":
            self._shutdown.because("disk_full")
        if outcome.why == "paused":
            trial.phase = Phase.PAUSED
        else:
            self._enqueue(trial, first=outcome.why != "cloned")

    def _end(self, trial: Trial, end: End, waited: float = 0) -> None:
        self.trials.end(trial, end, waited)
        gives_up = self._options.listening and not self._failed_before
        if gives_up and self.trials.first_all_failed and not self.trials.all_ended:
            self._shutdown.because("failing")
