"""Finds out whether a failure is the trial's or its card's.

1. After three failures in a row on a card, of at least two trials, the card gets no new trial.
2. One of those trials runs on another card. If it fails there too, no card is blamed.
3. If it gets past the step at which it failed, they all run again, and get their retries back.
4. The card gets one more trial, in case the fault has passed. If that fails, it runs elsewhere.
5. Once it and one more of the card's trials have worked elsewhere, the card is left out. It gets
   more trials first if chance could explain its failures, or until three have worked elsewhere.

A node is judged likewise, by failures on all of its cards, or of its CPU trials.

A trial whose card may be at fault is kept `IN_DOUBT` and doesn't end yet, since a search that has
heard of an end can't take it back.
"""

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from hetero.config.cluster import Request
from hetero.engine.cards import Cordons
from hetero.engine.outcomes import End, Requeue
from hetero.engine.queue import Queue
from hetero.engine.trial import AttemptExit, Phase, Trial
from hetero.engine.trials import Trials
from hetero.placement.capacity.free import Location
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.record.events import RetriesRefunded
from hetero.record.statuses import Status, StopReason
from hetero.text import some_of
from hetero.worker.messages import Ending

_LEAST_FAILURES = 3
# A run of failures counts if the other places' rate gives it less than this chance.
_BY_CHANCE = 0.02
# It takes this little to leave a place out, since that lasts and a long sweep has many runs.
_BEYOND_CHANCE = 1e-4
# Beyond twice the failed attempt's time: for the next trial there to fail too.
_DOUBT_SECONDS = 10
# Until a closed place gets another trial. It doubles each time.
_CLOSED_SECONDS = 60


@dataclass(frozen=True)
class Failure:
    """A failed attempt, as evidence against its cards."""

    trial: int
    # The trial's last step, and how many steps the attempt had made.
    step: int
    made: int
    cards: tuple[str, ...]
    used_a_retry: bool


class CaseStage(enum.Enum):
    """How far the suspicion of a place has got."""

    GATHERING = enum.auto()
    # It gets no trial, while one that failed there is tried elsewhere.
    CLOSED = enum.auto()
    # That takes long, so it may show with a new trial that it works.
    REOPENED = enum.auto()
    # Its failures have passed elsewhere. It may show that the fault has passed too.
    LAST_CHANCE = enum.auto()


@dataclass
class Case:
    """The failures that a card or a node has had since its last success."""

    place: Location
    failures: list[Failure] = field(default_factory=list)
    stage: CaseStage = CaseStage.GATHERING
    # The trials that have failed here, and then got further elsewhere.
    passed: set[int] = field(default_factory=set)
    # By trial: the errors from its last chance on.
    last_errors: dict[int, str] = field(default_factory=dict)
    # To clear it, an attempt must get beyond both.
    most_made: int = 0
    last_step: int = 0
    closings: int = 0
    reopen_at: float = math.inf

    @property
    def trials(self) -> list[int]:
        return sorted({failure.trial for failure in self.failures})

    @property
    def is_proven(self) -> bool:
        """Whether two trials have passed elsewhere, one of them after the place's last chance.

        One alone may have failed by chance, and the last chance may have gone to a bad point.
        """
        return len(self.passed) > 1 and not self.passed.isdisjoint(self.last_errors)

    @property
    def is_pending(self) -> bool:
        return self.stage in (CaseStage.CLOSED, CaseStage.REOPENED)


class Evidence:
    """Keeps the cases, and says which have more failures than chance explains."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.cases: dict[Location, Case] = {}
        # The failures that each place has been cleared of.
        self._cleared: Counter[Location] = Counter()
        self._returned = 0
        self._proven: set[Location] = set()
        # Each makes the next suspicion need one more failure.
        self.false_alarms = 0

    def places_of(self, node: str, cards: tuple[str, ...]) -> list[Location]:
        """What a failure there may be blamed on, the narrowest first."""
        in_use = self._cards_in_use(node)
        if not cards:
            return [] if in_use else [Location(node)]
        places = [Location(node, card) for card in cards]
        if len(in_use) > 1:
            places.append(Location(node))
        return places

    def add(self, node: str, failure: Failure) -> list[Case]:
        places = self.places_of(node, failure.cards)
        cases = [self.cases.setdefault(place, Case(place)) for place in places]
        for case in cases:
            case.failures.append(failure)
            case.most_made = max(case.most_made, failure.made)
            case.last_step = max(case.last_step, failure.step)
        return cases

    def clear(self, case: Case) -> None:
        is_narrowest = case.place.card is not None or not any(f.cards for f in case.failures)
        if is_narrowest:
            self._cleared[case.place] += len(case.failures)

    def returned(self, places: Iterable[Location]) -> None:
        self._proven.update(places)
        self._returned += 1

    def is_trusted(self, place: Location, but: int) -> bool:
        """Whether a failure there says more of the trial `but` than of the place."""
        case = self.cases.get(place)
        return not case or case.trials == [but] or not self._is_unwell(case)

    def unwell(self) -> list[Location]:
        return [place for place, case in self.cases.items() if self._is_unwell(case)]

    def is_suspicious(self, case: Case) -> bool:
        if len(case.failures) < _LEAST_FAILURES or len(case.trials) < 2 or not self._covers(case):
            return False
        has_enough = len(case.failures) >= _LEAST_FAILURES + self.false_alarms
        return has_enough and self.chance_of(case) <= _BY_CHANCE

    def chance_of(self, case: Case) -> float:
        """The chance of so many failures in a row, at the rate of the other places."""
        node, card = case.place
        own = (p for p in self._cleared if p.node == node and card in (None, p.card))
        failed = self._cleared.total() - sum(self._cleared[place] for place in own)
        rate = min(0.8, failed / (failed + self._returned + 1))
        return rate ** len(case.failures)

    def _is_unwell(self, case: Case) -> bool:
        untried = case.place not in self._proven and self._covers(case)
        return untried or case.stage is not CaseStage.GATHERING

    def _covers(self, case: Case) -> bool:
        """Whether the failures cover the place. For a node, that takes all of its cards."""
        failed_on = {card for failure in case.failures for card in failure.cards}
        return case.place.card is not None or failed_on >= self._cards_in_use(case.place.node)

    def _cards_in_use(self, name: str) -> set[str]:
        node = self._ledger.nodes.get(name)
        cordon = self._ledger.cordons.get(name)
        if not node or not any(group.gpu and node.serves(group) for group in self._ledger.groups):
            return set()
        return set(node.cards) - (cordon.left_out if cordon else set())


@dataclass
class _Doubt:
    """The end that a trial gets unless `place` turns out to be at fault."""

    end: End
    place: Location
    until: float


class FaultAttribution:
    """Closes a suspicious place, tries its failed trials elsewhere, and so finds the cause."""

    def __init__(
        self,
        ledger: Ledger,
        cordons: Cordons,
        trials: Trials,
        queue: Queue,
        now: Callable[[], float],
        end: Callable[[Trial, End], None],
        enqueue: Callable[[Trial], None],
    ) -> None:
        self._ledger = ledger
        self._cordons = cordons
        self._trials = trials
        self._queue = queue
        self._now = now
        self._end = end
        self._enqueue = enqueue
        self._evidence = Evidence(ledger)
        self._cases = self._evidence.cases
        # The ends that are held back, also of the trials that wait to be tried elsewhere.
        self._doubts: dict[Trial, _Doubt] = {}
        self._fail_everywhere: set[int] = set()
        self._requests: dict[Location, Request] = {}
        self._acquitted: list[Trial] = []

    @property
    def has_doubts(self) -> bool:
        return any(trial.phase is Phase.IN_DOUBT for trial in self._doubts)

    @property
    def next_deadline(self) -> float:
        times = [doubt.until for doubt in self._doubts.values()]
        times += [case.reopen_at for case in self._cases.values()]
        return min((time for time in times if time > self._now()), default=math.inf)

    def settle_bad_card(self, ended: AttemptExit) -> Requeue | None:
        """The exit rule for a failure on a card that is left out, by now or by this failure."""
        if not ended.is_own_failure:
            return None
        result = ended.result
        places = ended.attempt.placement.places
        if result.from_cuda and not result.out_of_gpu_memory:
            self._cordons.torch_has_failed(places)
        if self._cordons.is_left_out(places):
            return Requeue(StopReason.BAD_CARD, result.detail)
        return None

    def on_progress(self, trial: Trial) -> None:
        """A running trial has reported, which may clear its place or tell against another."""
        if self._cases and trial.attempt:
            self._credit_progress(trial, trial.attempt.placement, trial.state.steps)

    def weigh(self, ended: AttemptExit) -> Requeue | None:
        """The exit rule that gathers evidence, and holds back an end that may be a card's fault."""
        trial = ended.trial
        attempt = ended.attempt
        result = ended.result
        self._doubts.pop(trial, None)
        is_at_max_t = isinstance(ended.outcome, End) and ended.outcome.at_max_t
        if result.how == Ending.RETURNED or is_at_max_t:
            self._evidence.returned(attempt.placement.places)
            self._credit_progress(trial, attempt.placement, math.inf)
        if not ended.is_own_failure or result.out_of_gpu_memory:
            return None
        places = self._evidence.places_of(ended.slot.node, ended.slot.cards)
        # Which cards a Ray Train trainer has taken isn't known.
        if trial.request.runner == "ray_train" or not places:
            return None
        if self._has_failed_elsewhere(trial, places):
            self._blame_trial(trial, places)
        if trial.number in self._fail_everywhere:
            return None
        self._add_failure(ended, places)
        if not isinstance(ended.outcome, End) or not self._has_elsewhere(places[0]):
            return None
        until = self._now() + 2 * (self._now() - attempt.began) + _DOUBT_SECONDS
        self._doubts[trial] = _Doubt(ended.outcome, places[0], until)
        return Requeue(StopReason.IN_DOUBT, result.detail, f"on {self._cordons.name(places[0])}")

    def review(self, halting: bool = False) -> bool:
        """Moves the cases on, after the queue has been filled, and ends the doubts that are over.

        True if it has changed what waits or has ended.
        """
        changed = False
        if not halting:
            for case in [case for case in self._cases.values() if case.is_pending]:
                changed |= self._pursue(case)
        acquitted = self._acquitted
        self._acquitted = []
        for trial in acquitted:
            if trial.phase is Phase.IN_DOUBT:
                self._enqueue(trial)
        pending = {n for case in self._cases.values() if case.is_pending for n in case.trials}
        for trial, doubt in list(self._doubts.items()):
            if trial.phase is Phase.ENDED or trial.state.inherited_step is not None:
                del self._doubts[trial]
            elif trial.phase is not Phase.IN_DOUBT or trial.number in pending:
                continue
            elif halting or self._now() >= doubt.until or not self._may_be_joined(trial, doubt):
                self._end(trial, self._doubts.pop(trial).end)
                changed = True
        return changed or bool(acquitted)

    def _add_failure(self, ended: AttemptExit, places: list[Location]) -> None:
        """Counts the failure against its places, and closes those that now look suspicious."""
        trial = ended.trial
        state = trial.state
        made = state.steps - state.first_step
        retried = ended.requeues_as(StopReason.RETRY)
        failure = Failure(trial.number, state.steps, made, ended.slot.cards, retried)
        self._requests.update(dict.fromkeys(places, trial.request))
        cases = self._evidence.add(ended.slot.node, failure)
        for case in cases:
            if case.stage is CaseStage.LAST_CHANCE or case.last_errors:
                case.last_errors[trial.number] = ended.result.detail or ""
                case.passed.discard(trial.number)
            if case.stage is CaseStage.LAST_CHANCE:
                case.stage = CaseStage.GATHERING
        for case in cases:
            is_suspicious = case.last_errors or self._evidence.is_suspicious(case)
            if is_suspicious and case.stage is not CaseStage.CLOSED:
                self._close(case)

    def _other_cases(self, trial: Trial, places: list[Location]) -> list[Case]:
        """The cases of the other places where the trial has failed."""
        cases = self._cases.values()
        return [case for case in cases if trial.number in case.trials and case.place not in places]

    def _has_failed_elsewhere(self, trial: Trial, places: list[Location]) -> bool:
        """Whether `places` are the second where it fails, and nothing bad is known of them."""
        if not self._other_cases(trial, places):
            return False
        return all(self._evidence.is_trusted(place, trial.number) for place in places)

    def _blame_trial(self, trial: Trial, places: list[Location]) -> None:
        """The fault is the trial's own, so its failures no longer count against any place."""
        self._fail_everywhere.add(trial.number)
        for case in self._other_cases(trial, places):
            case.failures = [each for each in case.failures if each.trial != trial.number]
            case.last_errors.pop(trial.number, None)
            stands = case.passed and self._evidence.is_suspicious(case)
            if not case.failures or (case.stage is not CaseStage.GATHERING and not stands):
                if case.is_pending:
                    self._evidence.false_alarms += 1
                self._dismiss(case)
            elif case.is_pending and not case.last_errors:
                self._give_last_chance(case)

    def _credit_progress(self, trial: Trial, placement: Placement, step: float) -> None:
        places = placement.places
        for case in list(self._cases.values()):
            if case.place not in self._cases:
                continue
            own = [failure.step for failure in case.failures if failure.trial == trial.number]
            if case.place in places:
                is_further = step > max(case.last_step, trial.state.first_step + case.most_made)
                if is_further and case.stage is not CaseStage.CLOSED:
                    self._dismiss(case)
            elif own and step > max(own):
                case.passed.add(trial.number)
                if case.is_proven and self._has_elsewhere(case.place):
                    self._judge(case)
                elif case.is_pending and not case.last_errors:
                    self._give_last_chance(case)

    def _close(self, case: Case) -> None:
        if case.passed and not case.last_errors:
            self._give_last_chance(case)
        elif self._has_elsewhere(case.place):
            case.stage = CaseStage.CLOSED
            case.reopen_at = self._now() + _CLOSED_SECONDS * 2 ** min(case.closings, 20)
            case.closings += 1
            self._cordons.suspect(case.place, True)

    def _pursue(self, case: Case) -> bool:
        """Sees to it that one of its trials is being tried elsewhere."""
        untried = (number for number in case.trials if number not in case.passed)
        live = [self._trials.live[number] for number in untried if number in self._trials.live]
        if not self._has_elsewhere(case.place):
            self._dismiss(case)
            return True
        if case.stage is CaseStage.REOPENED:
            idle = not self._is_in_use(case.place)
            if idle:
                self._close(case)
            return idle
        if case.last_errors and len(case.passed) > 1:
            case.reopen_at = math.inf  # it only remains to rule out bad points
        if self._now() >= case.reopen_at and self._queue.waiting + self._trials.turns.left > 1:
            for trial in live:
                if trial in self._doubts and trial.phase is Phase.WAITING:
                    self._queue.remove(trial)  # or it would be the one to get the place
                    trial.enter(Phase.IN_DOUBT)
            case.stage = CaseStage.REOPENED
            case.reopen_at = math.inf
            self._cordons.suspect(case.place, False)
            return True
        if any(trial.phase not in (Phase.IN_DOUBT, Phase.PAUSED) for trial in live):
            return False
        witness = next((trial for trial in live if trial.phase is Phase.IN_DOUBT), None)
        if witness:
            self._enqueue(witness)
        else:
            self._dismiss(case)
        return True

    def _give_last_chance(self, case: Case) -> None:
        """Opens the place once more. Its trials go again, and get their retries back."""
        self._cordons.suspect(case.place, False)
        case.stage = CaseStage.LAST_CHANCE
        case.reopen_at = math.inf
        self._refund(case)

    def _refund(self, case: Case) -> None:
        """Gives the case's trials their retries back, and lets those in doubt run again."""
        for trial in (self._trials.live[n] for n in case.trials if n in self._trials.live):
            used = sum(f.used_a_retry for f in case.failures if f.trial == trial.number)
            used = min(used, trial.state.retries)
            if used:
                self._trials.record(RetriesRefunded(trial=trial.number, retries=used))
            if trial.phase is Phase.IN_DOUBT or trial in self._doubts:
                self._doubts.pop(trial, None)
                self._acquitted.append(trial)
        refunded = {id(failure) for failure in case.failures}
        for other in [other for other in self._cases.values() if other is not case]:
            other.failures = [each for each in other.failures if id(each) not in refunded]
            if not other.failures and other.stage is not CaseStage.LAST_CHANCE:
                self._dismiss(other)
        case.failures = [replace(each, used_a_retry=False) for each in case.failures]

    def _judge(self, case: Case) -> None:
        """Its trials work elsewhere. Where crashes are common, that too may have been chance."""
        # A trial that hasn't worked elsewhere may be a bad point.
        telling = sum(each.trial in case.passed for each in case.failures)
        if telling >= _LEAST_FAILURES and self._evidence.chance_of(case) <= _BEYOND_CHANCE:
            self._convict(case)
        else:
            case.last_errors.clear()
            self._give_last_chance(case)

    def _convict(self, case: Case) -> None:
        """The place is at fault, and is left out."""
        self._refund(case)
        error = case.last_errors[max(case.passed & case.last_errors.keys())]
        error = error.partition("\n")[0][:200]
        why = f"{len(case.failures)} attempts in a row failed there, and {len(case.passed)} of "
        why += f"those trials then worked elsewhere. The last error was: {error}"
        states = self._trials.recorded
        ended = [str(n) for n in case.trials if states[n].status == Status.FAILED]
        if ended:
            why += f". `hetero resume --retry-failed` also reruns trial {some_of(ended)}"
        case.failures = []
        self._dismiss(case)
        self._cordons.leave_out([case.place], why)

    def _dismiss(self, case: Case) -> None:
        if self._cases.pop(case.place, None):
            self._evidence.clear(case)
            self._cordons.suspect(case.place, False)

    def _may_be_joined(self, trial: Trial, doubt: _Doubt) -> bool:
        """Whether another trial runs there now, whose failure would add to this one."""
        case = self._cases.get(doubt.place)
        is_open = case is not None and trial.number in case.trials
        return is_open and self._is_in_use(doubt.place) and self._has_elsewhere(doubt.place)

    def _is_in_use(self, place: Location) -> bool:
        return any(place in placement.places for placement in self._ledger.placements)

    def _has_elsewhere(self, place: Location) -> bool:
        return self._ledger.fits_without(self._requests[place], {place, *self._evidence.unwell()})
