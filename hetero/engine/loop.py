"""The one loop. It waits for no node and no trial, only for the next event or deadline.

A search may answer any line of the journal with a decision, such as a `Prune`, which `Trials` holds
until the loop obeys it. So the loop works in small actions, and `Loop._work` obeys all decisions
between any two. Code that needs the searches' answer before it goes on leaves the rest to `_then`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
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
from hetero.engine.cards import Cordons, LoadRecorder
from hetero.engine.exits import ExitRules, may_have_returned
from hetero.engine.fault_attribution import FaultAttribution
from hetero.engine.leases import Leases
from hetero.engine.neighbours import Neighbours
from hetero.engine.options import Jobs, LoopOptions
from hetero.engine.outcomes import End, Requeue, ended_by, pruned
from hetero.engine.placing import Placing
from hetero.engine.queue import Queue
from hetero.engine.shutdown import GIVE_UP_SECONDS, GRACE_SECONDS, HALT_SECONDS, Shutdown
from hetero.engine.trial import Attempt, Phase, Trial
from hetero.engine.trials import Trials
from hetero.errors import UsageError
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.tenants.claims import Standing
from hetero.record.events import Event, Warned
from hetero.record.recorder import Recorder
from hetero.record.state import events_that_count
from hetero.record.statuses import FinishReason, Outcome, Status, StopReason
from hetero.search.interface import (
    Clone,
    Finish,
    NewTrial,
    Pause,
    Prune,
    QueueState,
    Resume,
    Search,
    Suggestion,
    TrialDecision,
)
from hetero.worker.messages import EXIT_SECONDS, Ending, Result

_Action = Callable[[], None]


class Loop:
    """Runs the searches' trials on a backend, until all have ended or the launch halts."""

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
        self.placing = Placing(ledger, self.trials.searches, recorder, options)
        busy_cards = options.settings.cluster.busy_cards
        self._neighbours = Neighbours(backend, ledger, self.placing.policy, recorder, busy_cards)
        self._queue = Queue(
            backend,
            ledger,
            self.placing.policy,
            self._neighbours,
            recorder,
            lambda: self.trials.turns.left,
            options,
        )
        self._attempts = Attempts(backend, ledger, self.trials, options)
        self._cordons = Cordons(ledger, recorder, self.placing.requests, busy_cards)
        self._load = LoadRecorder(ledger, recorder)
        requeue = partial(self._enqueue, first=True)
        self._faults = FaultAttribution(
            ledger, self._cordons, self.trials, self._queue, backend.now, self._end, requeue
        )
        self._evictions = Evictions(
            backend, ledger, self.placing.policy, self._cordons, self.trials
        )
        self._leases = Leases(
            backend,
            ledger,
            self.placing.policy,
            self._cordons,
            self._queue,
            self.trials,
            recorder,
            options.settings.objective,
        )
        self._exits = ExitRules(
            self.trials,
            self._leases,
            self._faults,
            self.placing,
            backend,
            recorder,
            shutdown,
            options,
        )
        self._ledger = ledger
        self._agenda: deque[_Action] = deque()
        # Once the sweep halts: when to stop waiting for the attempts that are left.
        self._give_up_at = math.inf
        # The most trials that have had a place at once.
        self._most_placed = 1

    def replay(self, events: Iterable[Event]) -> None:
        """Restores the trials, the searches and the policy from the journal."""
        self.trials.replay(self.placing.observing(events_that_count(events, self._recorder.state)))
        self.trials.close_decided()
        # A crash may have come between a `steered` event and the `finishing` events that follow it.
        state = self._recorder.state
        asked = (number for steered in state.steerings for number in steered.finishing)
        self.trials.decisions += [
            Finish(n, FinishReason.ASKED, "") for n in asked if n in state.trials
        ]

    def run(self) -> None:
        """Ticks until nothing is left to do, and leaves nothing running."""
        self._shutdown.patient = True
        self.trials.begin_launch()
        self._begin_searches()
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

    def draw(self, search: int, code: int | None = None) -> Trial:
        """Before `run`: the search's next trial, for a launch that brings its course so far."""
        new = self.trials.searches[search].suggest(self.trials.next_number, QueueState())
        assert isinstance(new, NewTrial)
        return self._create(search, replace(new, code=code))

    def tick(self) -> bool:
        """One round: starts and moves what it can, waits for the backend, and takes its events in.

        False once nothing is left to do.
        """
        self._work(self._take_cancels, self._take_changes, self._schedule, self._halt)
        if not len(self._attempts) and (self._shutdown.reason or self.trials.all_ended):
            return False
        self._queue.post_claims()
        for event in self._backend.poll(self._seconds_to_spare()):
            self._work(partial(self._on_event, event), self._follow_cards)
        self._attempts.enforce_deadlines()
        self.placing.record_speeds(self._backend.now())
        self._recorder.refresh_results()
        return True

    # Where the searches are obeyed.

    def _work(self, *actions: _Action) -> None:
        """Runs the actions in order. None begins while a decision is still to be obeyed."""
        decisions = self.trials.decisions
        self._agenda.extend(actions)
        while decisions or self._agenda:
            if decisions:
                self._obey(decisions.popleft())
            else:
                self._agenda.popleft()()

    def _then(self, *actions: _Action) -> None:
        """Has these run next, once the decisions that the current action has caused are obeyed."""
        self._agenda.extendleft(reversed(actions))

    def _obey(self, decision: TrialDecision) -> None:
        if not self.trials.heeds(decision):
            return
        if isinstance(decision, Finish):
            self._finish(decision)
            return
        trial = self.trials.live[decision.trial]
        self.trials.explain(decision)
        if isinstance(decision, Prune):
            self._cut_short(trial, pruned(decision.error), EXIT_SECONDS)
        elif isinstance(decision, Clone):
            self._clone(trial, decision)
        elif isinstance(decision, Pause) and trial.state.has_spent_budget:
            trial.enter(Phase.PAUSED)
        else:
            self._attempts.save(trial, then_pause=isinstance(decision, Pause))

    # Before the poll: what is to start, move or stop.

    def _take_cancels(self) -> None:
        """Takes one request at a time. A trial whose end is decided already keeps that end."""
        if not self._shutdown.cancels:
            return
        request = self._shutdown.cancels.popleft()
        trial = None if request.trial is None else self.trials.live.get(request.trial)
        if trial and not trial.is_ending:
            self.trials.record_cancel(trial, request.by)
            self._cut_short(trial, End(Status.CANCELLED), GRACE_SECONDS)
        self._then(self._take_cancels)

    def _take_changes(self) -> None:
        """Takes one at a time. No attempt is touched, even if `n_jobs` has fallen."""
        change = self._options.next_change()
        if change is None:
            return
        self._recorder.append(change.event)
        for number in change.event.withdrawn:
            self._queue.remove(self.trials.live[number])
            self.trials.withdraw(number)
        self._shutdown.time_budget = change.settings.time_budget
        self.placing.policy.n_jobs = change.settings.n_jobs
        if change.searches:
            self.trials.replace_searches(change.searches)
            self._begin_searches()
        self.trials.decisions += change.finishes
        self._queue.cluster_changed()
        self._then(self._take_changes)

    def _begin_searches(self) -> None:
        for search in self.trials.searches:
            search.begin(self._share_of_time)

    def _schedule(self) -> None:
        if self._shutdown.reason:
            return
        for trial, why in self._leases.review(self._attempts.trials):
            self._evictions.before_lease_ends(trial, why)
        self._then(self._fill_queue, self._review_faults, self._move)

    def _fill_queue(self) -> None:
        self._follow_cards()
        self._ask_searches()

    def _ask_searches(self, queue_state: QueueState | None = None) -> None:
        """Takes one suggestion, and comes back for the next until no search has any."""
        turns = self.trials.turns
        queue_state = queue_state or self._bind()
        while not self._shutdown.reason:
            index = turns.next(queue_state)
            if index is None:
                break
            suggestion = self.trials.searches[index].suggest(self.trials.next_number, queue_state)
            if suggestion is None:
                turns.sleep(index, queue_state)
                continue
            self._take_suggestion(index, suggestion)
            if isinstance(suggestion, NewTrial) and suggestion.has_sequel:
                self._then(partial(self._ask_searches, queue_state))
            else:
                self._then(self._ask_searches)
            return
        self._halt_if_stuck()

    def _take_suggestion(self, search: int, suggestion: Suggestion) -> None:
        if isinstance(suggestion, Resume):
            self.trials.explain(suggestion)
            self._enqueue(self.trials.live[suggestion.trial])
        elif isinstance(suggestion, Finish | Prune):
            self.trials.decisions.append(suggestion)
        else:
            self._enqueue(self._create(search, suggestion))

    def _bind(self) -> QueueState:
        """Places the trials that fit, and describes what is then left of the queue."""
        queue = self._queue
        queue.bind()
        self._most_placed = max(self._most_placed, queue.placed)
        has_more = bool(self.trials.turns.left or self.trials.on_hold)
        return QueueState(
            is_empty=not (queue.waiting or queue.placed or self._faults.has_doubts),
            has_waiting=queue.waiting > 0,
            has_backlog=queue.waiting > queue.placed,
            has_free_slot=has_more and queue.would_start(self.placing.requests),
            wants_choice=has_more and queue.wants_choice,
            is_paused=lambda trial: self.trials.live[trial].phase is Phase.PAUSED,
        )

    def _halt_if_stuck(self) -> None:
        if self._queue.waiting and not self._queue.placed and not self._queue.can_ever_start():
            self._shutdown.because(Outcome.NODES_LOST)
        if not (self.trials.live or self.trials.all_ended or math.isinf(self._share_of_time())):
            self._shutdown.because(Outcome.OUT_OF_TIME)  # no search has the time for another trial

    def _share_of_time(self) -> float:
        """A search's share of the time left. Those that outnumber the places take turns."""
        sharing = max(self._most_placed, len(self.trials.turns.unfinished))
        return self._shutdown.seconds_left * (self._most_placed / sharing)

    def _review_faults(self) -> None:
        if self._faults.review():
            self._then(self._fill_queue, self._review_faults)

    def _move(self) -> None:
        self._evictions.send(self._queue.take_moves(), self._attempts.trials)
        for trial, why in self._neighbours.to_leave():
            self._evictions.evict(trial, why)

    def _halt(self) -> None:
        """If the launch is to halt: says so once, stops the attempts, and later gives them up."""
        reason = self._shutdown.reason
        if not reason:
            return
        self._faults.review(halting=True)
        now = self._backend.now()
        give_up = partial(self._give_up_if_due, now)
        if self._give_up_at < math.inf or self.trials.all_ended:
            give_up()
            return
        self._give_up_at = now + HALT_SECONDS + GIVE_UP_SECONDS
        saving = sum(bool(t.attempt and t.attempt.can_save) for t in self._attempts.trials())
        self.trials.record(replace(self._shutdown.event(), saving=saving, seconds=HALT_SECONDS))
        self._then(self._queue.clear, partial(self._attempts.halt, reason), give_up)

    def _give_up_if_due(self, now: float) -> None:
        if self._shutdown.urgent and self._give_up_at > now + GRACE_SECONDS:
            self._give_up_at = now + GRACE_SECONDS
            self._attempts.kill_all()
        if now >= self._give_up_at:
            lost = Result(Ending.LOST, detail="its node didn't answer in time")
            self._then(*(partial(self._on_exit, trial, lost) for trial in self._attempts.trials()))

    def _seconds_to_spare(self) -> float:
        """How long the poll may wait."""
        now = self._backend.now()
        if self._shutdown.reason:
            return max(0, min(self._give_up_at, self._attempts.next_deadline) - now)
        deadline = min(
            self._queue.next_look,
            self._faults.next_deadline,
            self._leases.next_look,
            self._attempts.next_deadline,
        )
        return max(0, min(deadline - now, self._shutdown.seconds_left))

    # After the poll: the backend's events.

    def _on_event(self, event: BackendEvent) -> None:
        if isinstance(event, Notice):
            self._recorder.append(Warned(text=event.text))
        elif isinstance(event, JobSeen):
            self._leases.record_job(event)
        elif isinstance(event, NoMoreNodes):
            self._ledger.closed_groups.add(event.group)
            self._queue.cluster_changed()
        elif isinstance(event, Occupied):
            self._queue.cluster_changed(event.pairs)
        elif isinstance(event, NodeUp | NodeDown):
            self.placing.on_node(event)
            self._neighbours.node_changed(event.node.id)
            self._queue.cluster_changed()
        elif isinstance(event, CardsChecked | NodeSeen):
            self._cordons.on_event(event)
            if isinstance(event, NodeSeen):
                self._load.add(event, self._backend.now())
        elif isinstance(event, Standing):
            self._on_standing(event)
        elif event.trial in self.trials.live:
            self._on_trial_event(self.trials.live[event.trial], event)

    def _on_standing(self, standing: Standing) -> None:
        if standing.node not in self._ledger.nodes:
            return
        if self._neighbours.on_standing(standing):
            self._queue.cluster_changed()
        answers = self._neighbours.answers(standing)
        self._then(*(partial(self._on_claimed, trial, granted) for trial, granted in answers))

    def _on_claimed(self, trial: Trial, granted: bool) -> None:
        if trial.phase is not Phase.RESERVING or self._shutdown.reason:
            return
        if granted:
            start = self._queue.take(trial)
            self._attempts.start(trial, start.placement, start.reason)
        else:
            self._queue.put_back(trial)

    def _follow_cards(self) -> None:
        """Withdraws the bookings on nodes where cards have been closed or opened."""
        if self._cordons.changed:
            self._queue.cards_changed(self._cordons.changed)
            self._cordons.changed.clear()

    def _on_trial_event(self, trial: Trial, event: Granted | Denied | Messages | Exited) -> None:
        # An earlier event of the same poll may have taken the trial's reservation from it.
        if isinstance(event, Granted) and trial.phase is Phase.RESERVING:
            placement = self._queue.confirm(trial, event.placement)
            if not self._neighbours.claim(trial, placement):
                self._on_claimed(trial, granted=True)
        elif isinstance(event, Denied) and trial.phase is Phase.RESERVING:
            self._queue.put_back(trial)
        elif isinstance(event, Messages):
            each = [
                partial(self._attempts.on_message, trial, message) for message in event.messages
            ]
            self._then(*each, partial(self._after_messages, trial))
        elif isinstance(event, Exited):
            self._on_exit(trial, event.result)

    def _after_messages(self, trial: Trial) -> None:
        self._attempts.acknowledge(trial)
        self._faults.on_progress(trial)
        self._queue.on_report()

    def _on_exit(self, trial: Trial, result: Result) -> None:
        """The attempt's ranks are gone. What its task has left unsaid is taken in first."""
        assert trial.attempt
        if may_have_returned(trial.attempt, result):
            result = self.trials.recover_return(trial) or result
            if self.trials.diverged(trial):
                self._attempts.stop(trial, End(Status.DIVERGED))
        self._then(partial(self._settle, trial, result))

    # What becomes of a trial.

    def _create(self, search: int, new: NewTrial) -> Trial:
        return self.trials.create(search, new, self._jobs.folder(new.number, new.choice.overrides))

    def _enqueue(self, trial: Trial, first: bool = False) -> None:
        trial.enter(Phase.WAITING)
        if self._shutdown.reason:
            return
        self.trials.set_budget(trial)
        try:
            self.trials.give_weights(trial)
            trial.job = self._jobs.job(trial.state)
            trial.request = self.placing.request_of(trial, trial.job.request)
        except UsageError as error:
            # The checks at launch can't try every point. One that they missed fails alone.
            self._end(trial, End(Status.FAILED, error=str(error)))
        else:
            self._queue.add(trial, first)

    def _cut_short(self, trial: Trial, verdict: End, seconds: float) -> None:
        """Ends the trial early. A running task gets `seconds` to unwind."""
        if trial.attempt:
            self._attempts.stop(trial, verdict, seconds)
        else:
            self._queue.remove(trial)
            self._end(trial, ended_by(verdict, trial.state, self._options.settings.objective))

    def _finish(self, finish: Finish) -> None:
        """A trial that is in the queue already joins it anew, since its budget may have changed."""
        trial = self.trials.finish(finish)
        if trial.phase in (Phase.WAITING, Phase.RESERVING):
            self._queue.remove(trial)
            self._enqueue(trial, first=finish.why == FinishReason.ASKED)

    def _clone(self, trial: Trial, clone: Clone) -> None:
        if not self.trials.clone(clone):
            return
        if trial.attempt:
            self._attempts.stop(trial, Requeue(StopReason.CLONED))
        elif trial.phase is not Phase.PAUSED:
            self._queue.remove(trial)
            self._enqueue(trial)

    def _settle(self, trial: Trial, result: Result) -> None:
        """Ends the trial of an attempt that is over, or has it go on later, as the rules decide."""
        self._options.on_result(trial.number, result)
        attempt = self._attempts.finish(trial)
        waited = self._exits.waited(trial, attempt, result)
        outcome = self._exits.decide(trial, attempt, result)
        self._queue.remove(trial)
        if isinstance(outcome, Requeue):
            self._requeue(trial, attempt, outcome, waited)
        elif self.trials.is_a_rung(trial, outcome):
            trial.enter(Phase.WAITING)
            self.trials.record_score(trial, outcome, waited)
            self._then(partial(self._give_next_budget, trial))
        else:
            self._end(trial, outcome, waited)

    def _requeue(self, trial: Trial, attempt: Attempt, requeue: Requeue, waited: float) -> None:
        self.trials.record_stop(trial, requeue, waited)
        if requeue.why == StopReason.DISK_FULL:
            self._shutdown.because(Outcome.DISK_FULL)
        elif requeue.refusal:
            self._shutdown.refuse(requeue.refusal)
        pauses = attempt.verdict == Requeue(StopReason.PAUSED) and not trial.state.finishing
        if requeue.why == StopReason.IN_DOUBT:
            trial.enter(Phase.IN_DOUBT)
        elif pauses or trial.number in self.trials.on_hold:
            trial.enter(Phase.PAUSED)
        else:
            self._enqueue(trial, first=requeue.why != StopReason.CLONED)

    def _give_next_budget(self, trial: Trial) -> None:
        # Or its search has answered its score: it is paused, pruned, or queued to be finished.
        if trial.phase is Phase.WAITING and not trial.job:
            self._enqueue(trial, first=True)

    def _end(self, trial: Trial, end: End, waited: float = 0) -> None:
        self.trials.end(trial, end, waited)
        if self.trials.are_hopeless:
            self._shutdown.because(Outcome.FAILING)
