"""Why an attempt ended, and why its trial was paused, pruned or cloned."""

import bisect
from collections import defaultdict
from collections.abc import Iterator

from hetero.record.events import Judged
from hetero.record.history import History, PastAttempt
from hetero.record.scores import finite
from hetero.record.statuses import Judgement, Status, StopReason
from hetero.views.report.page import cell
from hetero.views.wording.phrases import describe_step, describe_verdict

# Attempts that ended like this are drawn as failures, whatever became of their trials.
MISHAPS: dict[str, str] = {
    StopReason.RETRY: "raised an error and was retried",
    StopReason.LOST: "lost its node",
    StopReason.PREEMPTED: "lost its SLURM job",
    StopReason.EXPIRED: "reached its job's time limit before it had saved",
    StopReason.OUT_OF_MEMORY: "ran out of memory",
    StopReason.IN_DOUBT: "failed where others did too, and was tried again",
    StopReason.BAD_CARD: "failed on a card or node that is left out",
    StopReason.CARD_TAKEN: "found its card taken by another process",
    StopReason.MOVE_UNDONE: "failed after a move",
    StopReason.DAMAGED: "found its checkpoint damaged",
}
# The other endings whose names don't say it.
ENDINGS: dict[str, str] = {
    "left": "stopped for a move",
    "stayed": "restarted in the same place",
    Status.TIMED_OUT: "timed out",
    StopReason.SCORED: "spent its budget",
    StopReason.CLONED: "stopped to become a clone",
    StopReason.NOT_RESTORED: "couldn't go on from its checkpoint",
    StopReason.OVERWRITTEN: "had a file written over by another trial",
    StopReason.INTERRUPTED: "the sweep was interrupted",
    StopReason.OUT_OF_TIME: "the sweep's time budget was spent",
    StopReason.FAILING: "the sweep stopped, since its first points all failed",
    StopReason.DISK_FULL: "the sweep stopped, since the disk was full",
    StopReason.NODES_LOST: "the sweep stopped, since no node was left",
    StopReason.REFUSED: "the sweep stopped, since it couldn't go on as it was",
}
# The `reason` of an attempt that failed in doubt names only its place.
_DOUBTED = (StopReason.IN_DOUBT, Status.FAILED)
# These prune no trial, or journal a reason for each.
_NO_SILENT_PRUNING = ("fifo", "pbt", "freeze_thaw")
# When, what and why.
Verdict = tuple[float, str, str]
# Where trials are compared: a search, and a step or budget.
_Rung = tuple[int, int]
# When it came, the trial, and its objective.
_Result = tuple[float, int, float]


def ending_of(attempt: PastAttempt, after: PastAttempt | None) -> tuple[str | None, str | None]:
    """How it ended, and why. Only the trial's next attempt tells what became of a move."""
    if attempt.ending in _DOUBTED:
        return attempt.ending, None
    if attempt.ending != StopReason.MOVED:
        return attempt.ending, attempt.stop_reason
    move = attempt.move
    asked = move.reason if move else None
    if after is None or after.launch is not attempt.launch:
        return "left", asked
    ending = _change(attempt, after)
    if not move or not move.group or not after.start_reason:
        return ending, asked
    if move.group != after.group:
        return ending, f"it was to go to {move.group}, but {after.start_reason}"
    return ending, after.start_reason


def _change(before: PastAttempt, after: PastAttempt) -> str:
    if len(after.workers) > len(before.workers):
        return "grew"
    if after.group != before.group or len(after.workers) < len(before.workers):
        return "moved"
    if after.cpu > before.cpu:
        return "grew"
    return "stayed" if all(worker in before.workers for worker in after.workers) else "moved"


def verdicts_by_trial(history: History) -> dict[int, list[Verdict]]:
    """Each pause, recall, drop, pruning, clone and run to the end, in the order of time."""
    found = defaultdict[int, list[Verdict]](list)
    for time, event in history.verdicts:
        found[event.trial].append((round(time, 3), *describe_verdict(event, history.state)))
    for time, clone in history.clones:
        what = f"goes on from step {clone.step} of trial {clone.donor}"
        values = " ".join(f"{key}={cell(value)}" for key, value in clone.params.items())
        found[clone.trial].append((round(time, 3), what, f"it was behind, and now has {values}"))
    for trial, verdict in _silent_prunings(history):
        found[trial].append(verdict)
    for verdicts in found.values():
        verdicts.sort(key=lambda verdict: verdict[0])
    return found


def _silent_prunings(history: History) -> Iterator[tuple[int, Verdict]]:
    """Tune's schedulers give no reason, so this tells how the trial stood when it was pruned."""
    state = history.state
    pruned = defaultdict[_Rung, list[tuple[float, PastAttempt]]](list)
    for time, attempt in _prunings(history):
        rung = (state.trials[attempt.trial].search, attempt.budget or attempt.last_step)
        pruned[rung].append((time, attempt))
    results = _results_at(history, set(pruned))
    for (search, reached), own in pruned.items():
        what = f"pruned at {describe_step(reached, state.launch.budget_key)}"
        for time, trial, why in _standings(history, own, results[search, reached]):
            yield trial, (round(time, 3), what, why)


def _prunings(history: History) -> Iterator[tuple[float, PastAttempt]]:
    """When a trial was pruned with no reason in the journal, and its last attempt by then."""
    dropped = {
        event.trial
        for _, event in history.verdicts
        if isinstance(event, Judged) and event.verdict == Judgement.DROP
    }
    last = {attempt.trial: attempt for attempt in history.attempts}
    for attempt in history.attempts:
        trial = history.state.trials[attempt.trial]
        # `hetero reproduce` has no scheduler, and ends its trial as the original was ended.
        if trial.number in dropped or attempt.launch.scheduler is None:
            continue
        if attempt.ending == Status.PRUNED:
            yield attempt.end, attempt
        elif attempt is last[trial.number] and trial.status == Status.PRUNED:
            yield history.ends[trial.number], attempt


def _results_at(history: History, rungs: set[_Rung]) -> dict[_Rung, list[_Result]]:
    """The finite results that the scheduler has seen at these rungs."""
    trials = history.state.trials
    found: dict[_Rung, list[_Result]] = {rung: [] for rung in rungs}
    for reached, time, number, reported in _reports(history, {step for _, step in rungs}):
        trial = trials[number]
        results = found.get((trial.search, reached))
        value = finite(reported)
        if results is not None and value is not None and trial.repeat_of is None:
            results.append((time, number, value))
    return found


def _reports(history: History, wanted: set[int]) -> Iterator[tuple[int, float, int, object]]:
    """The step or budget, time, trial and objective of each report at the wanted ones."""
    state = history.state
    if state.launch.budget_key:
        for attempt in history.attempts:
            if attempt.scored and attempt.budget in wanted:
                yield attempt.budget, attempt.end, attempt.trial, attempt.scored[0]
    elif wanted and state.objective.metrics:
        name = state.objective.metrics[0]
        for trial, steps in history.steps.items():
            for step in steps:
                if step.number in wanted:
                    yield step.number, step.time, trial, step.metrics.get(name)


def _standings(
    history: History, pruned: list[tuple[float, PastAttempt]], results: list[_Result]
) -> Iterator[tuple[float, int, str]]:
    """For the trials that were pruned at one rung: when, which, and how it ranked by then."""
    objective = history.state.objective
    name = objective.metrics[0] if objective.metrics else "value"
    sign = -1 if objective.directions[0] == "maximize" else 1
    coming = sorted(results, reverse=True)
    values = dict[int, float]()
    losses = list[float]()
    for time, attempt in sorted(pruned, key=lambda pruning: pruning[0]):
        while coming and coming[-1][0] <= time:
            _, trial, value = coming.pop()
            values[trial] = value
            bisect.insort(losses, sign * value)
        scheduler = attempt.launch.scheduler
        began_again = attempt.trial not in values and history.state.trials[attempt.trial].finishing
        if began_again and scheduler not in _NO_SILENT_PRUNING:
            yield time, attempt.trial, f"that was under {scheduler}, before it was run anew"
            continue
        if scheduler in _NO_SILENT_PRUNING or attempt.trial not in values:
            yield time, attempt.trial, "its task asked for that, as with TrialPruned"
            continue
        value = values[attempt.trial]
        rank = bisect.bisect_left(losses, sign * value) + 1
        standing = f"ranked {rank} of the {len(losses)} that {scheduler} had seen there"
        yield time, attempt.trial, f"its {name} of {value:.5g} {standing}"
