"""What a sweep's trials have held of cards and cores, over all of its launches."""

from collections import defaultdict
from typing import NamedTuple

from hetero.record.history import History, PastAttempt
from hetero.record.ranking import is_drawn

_PURPOSES = ("search", "repeats", "variants", "continuation")
_NO_CARD = "CPU"


class Compute(NamedTuple):
    """The time that one part of a sweep has taken on one model of card, or on cores alone."""

    purpose: str
    device: str
    gpu_seconds: float
    core_seconds: float


def compute_of(history: History) -> list[Compute]:
    """With the attempts that were pruned, failed or were made void. Copied runs cost nothing."""
    cards = defaultdict[tuple[str, str], float](float)
    cores = defaultdict[tuple[str, str], float](float)
    # By node: its model of card from each time on. Another launch may give its name to another.
    models = defaultdict[str, list[tuple[float, str | None]]](list)
    for time, cluster in history.clusters:
        for node in cluster.nodes:
            known = models[node["name"]]
            if not known or known[-1][1] != node.get("model"):
                known.append((time, node.get("model")))
    for attempt in (*history.attempts, *history.discarded):
        seconds = attempt.end - attempt.start
        purpose = _purpose(history, attempt)
        for worker in attempt.workers:
            device = _device(attempt, models[worker["node"]])
            cards[purpose, device] += attempt.gpu * seconds
            cores[purpose, device] += attempt.cpu * seconds
    order = sorted(cores, key=lambda one: (_PURPOSES.index(one[0]), one[1] == _NO_CARD, one[1]))
    return [Compute(*one, cards[one], cores[one]) for one in order]


def _device(attempt: PastAttempt, models: list[tuple[float, str | None]]) -> str:
    if not attempt.gpu:
        return _NO_CARD
    model = None
    for index, (time, later) in enumerate(models):
        if time <= attempt.start or not index:
            model = later
    return f"{model or 'unknown card'}{' (declared)' if attempt.declared else ''}"


def _purpose(history: History, attempt: PastAttempt) -> str:
    state = history.state
    if state.launch.varies:
        return "variants"
    if state.continued_from is not None:
        return "continuation"
    trial = state.trials.get(attempt.trial)  # only repeats are ever withdrawn
    return "search" if trial and is_drawn(trial) else "repeats"
