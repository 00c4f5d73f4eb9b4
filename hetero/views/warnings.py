"""Warnings about a sweep's results: signs that they don't measure what was meant."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from hetero.record.ranking import Ranking, Repeated, by_search, counts
from hetero.record.scores import inherited_notice
from hetero.record.state import SweepState
from hetero.record.statuses import Outcome, Status
from hetero.record.trial import TrialState
from hetero.text import count, some_of
from hetero.views.wording.names import names_a_data_set
from hetero.views.wording.notation import Digits, identity, spell
from hetero.views.wording.phrases import describe_params, describe_values

# These differ between any two runs.
_TIMING = re.compile(r"time|sec|duration|elapsed|speed|throughput|_per_|memory", re.IGNORECASE)
# These keys choose where a trial runs, and are meant to leave its result alone.
_PLACING = ("hydra.", "resources.", "cluster.")
_NOT_WIPED = (Status.COMPLETED, Status.CANCELLED, None)


def result_warnings(state: SweepState) -> list[str]:
    checks = (
        _same_seeds,
        _idle_keys,
        cut_short,
        _restarted_winner,
        _wiped_out,
        _not_continued,
        _ruled_out,
        _passed_over,
        _winner_lacks_runs,
        _not_repeated,
        _budget_too_short,
    )
    texts = [text for check in checks if (text := check(state))]
    return texts + inherited_notice(state.trials.values())


def cut_short(state: SweepState) -> str | None:
    max_t = state.launch.max_t
    totals = [trial.total for trial in state.trials.values() if trial.steps]
    if not max_t or not totals or not all(total and total > max_t for total in totals):
        return None
    return (
        f"The scheduler's max_t is {max_t}, which cuts every trial short of the total that it "
        "reports, and of any closing metrics. Raise max_t, unless that is meant."
    )


def describe_passed_over(points: Sequence[tuple[SweepState, Repeated]]) -> str:
    if not points:
        return ""
    digits = Digits()
    named = [
        f"{describe_params(point.first.params, digits)} "
        f"({describe_values(point.mean, state, digits)} in "
        f"{len(point.values)} of {point.expected} runs)"
        for state, point in points
    ]
    return f"Passed over for lacking runs, despite a better mean: {some_of(named)}."


def _ruled_out(state: SweepState) -> str | None:
    """Only under `repeat_top`, where such a point had looked the best."""
    if not state.launch.repeat_top:
        return None
    digits = Digits()
    named = [
        f"{describe_params(point.first.params, digits)} (trial {point.first.number}: "
        f"{_describe_lacking(point)})"
        for ranking in by_search(state)
        for point in ranking.ruled_out
    ]
    return f"Ruled out, since no fresh seed gave a value: {some_of(named)}." if named else None


def _winner_lacks_runs(state: SweepState) -> str | None:
    """Under a low `repeat_top`, no point that has all its runs may have been there to beat it."""
    top = state.launch.repeat_top
    if not top:
        return None
    winners = [
        ranking.repeated[trial.number]
        for ranking in by_search(state)
        if ranking.finished and ranking.repeated
        for trial, _ in ranking.winners
    ]
    named = [f"trial {w.first.number}: {_describe_lacking(w)}" for w in winners if w.lacks_runs]
    if not named:
        return None
    return (
        f"The winner lacks runs ({some_of(named)}), and no repeated point has all of its own. To "
        f"repeat one more, resume with --extend hydra.sweeper.repeat_top={top + 1}."
    )


def _describe_lacking(point: Repeated) -> str:
    statuses = Counter(str(run.status) for run in point.runs if not counts(run))
    parts = [f"{count(n, 'seed')} {status.replace('_', ' ')}" for status, n in statuses.items()]
    return ", ".join(parts)


def _passed_over(state: SweepState) -> str | None:
    if state.launch.repeats == 1 or len(state.objective.directions) > 1:
        return None
    points = [
        (state, point)
        for ranking in by_search(state)
        for _, values in ranking.winners
        for point in ranking.passed_over(state.objective.loss(values))
    ]
    return describe_passed_over(points)


def _not_repeated(state: SweepState) -> str | None:
    if not state.launch.repeat_top or state.outcome != Outcome.OUT_OF_TIME:
        return None
    lacking = [one for one in by_search(state) if one.winners and not one.points]
    if not lacking:
        return None
    drawn = max(len(ranking.trials) for ranking in lacking)
    return (
        "The time ran out before the repeats, so the best so far is of one seed. To end the search "
        f"here and run them, resume with hydra.sweeper.n_trials={drawn} "
        "hydra.sweeper.time_budget=null."
    )


def _budget_too_short(state: SweepState) -> str | None:
    """An interrupted trial is the first to start in the next launch, so it had all of that."""
    stuck = [t for t in state.trials.values() if t.status is None and t.launches_in_vain > 1]
    if not stuck or state.outcome != Outcome.OUT_OF_TIME:
        return None
    return (
        f"The time budget is too short for {some_of([f'trial {t.number}' for t in stuck])}: it "
        "has run out twice before there was a new checkpoint to go on from. Resume with a higher "
        "hydra.sweeper.time_budget."
    )


def _same_seeds(state: SweepState) -> str | None:
    points = Ranking(state, state.trials.values()).repeated.values()
    spreads = [point.std for point in points if point.std]
    if not spreads or any(map(any, spreads)):
        return None
    return (
        "All repeats of each point gave the same number, so the app seems to ignore "
        "${hetero:seed}. Seed it from that, or the spread means nothing."
    )


def _idle_keys(state: SweepState) -> str | None:
    if state.outcome != Outcome.DONE:
        return None
    keys = [key for key in state.launch.keys if not key.lstrip("+~").startswith(_PLACING)]
    idle = [key.lstrip("+~") for key in keys if _is_idle(key, state)]
    if not idle:
        return None
    return (
        f"All values of {some_of(idle)} gave the very same results, so the task seems to ignore "
        f"{'that key' if len(idle) == 1 else 'those keys'}."
    )


def _is_idle(key: str, state: SweepState) -> bool:
    """Whether the key has no effect on the results.

    It goes by trials that differ in nothing else, or by all if all have one result.
    """
    trials = [trial for trial in state.trials.values() if key in trial.params]
    ended = [
        t for t in trials if t.status == Status.COMPLETED and not t.schedule and _has_result(t)
    ]
    seeds = {trial.seed for trial in ended}
    # The values alone mostly tell that results differ, and are far quicker to compare.
    distinct = len({(trial.seed, trial.values) for trial in ended})
    if distinct == len(ended):
        return False
    is_one = distinct == len(seeds)
    if is_one and len({(trial.seed, _result(trial, key)) for trial in ended}) == len(seeds):
        groups = [[t for t in ended if t.seed == seed] for seed in seeds]
    else:
        alike = defaultdict(list)
        for trial in ended:
            alike[trial.seed, _other_params(trial, key)].append(trial)
        groups = [group for group in alike.values() if len(group) > 1]
    compared = set[str]()
    for group in groups:
        values = {identity(trial.params[key]) for trial in group}
        if len(values) == 1:
            continue
        if len({_result(trial, key) for trial in group}) > 1:
            return False
        compared |= values
    unpruned = (trial for trial in trials if trial.status != Status.PRUNED)
    all_values = (identity(trial.params[key]) for trial in unpruned)
    return bool(compared) and compared.issuperset(all_values) and _pruned_agree(trials, key)


def _other_params(trial: TrialState, key: str) -> frozenset[tuple[str, str]]:
    return frozenset((name, identity(value)) for name, value in trial.params.items() if name != key)


def _pruned_agree(trials: list[TrialState], key: str) -> bool:
    """A pruned trial was worse than another, and this key may be why."""
    pruned = {_other_params(t, key) for t in trials if t.status == Status.PRUNED}
    others = {_other_params(t, key) for t in trials if t.status != Status.PRUNED}
    return not pruned & others


def _has_result(trial: TrialState) -> bool:
    return bool(trial.values or trial.metrics or trial.closings)


def _result(trial: TrialState, key: str) -> str:
    """Without timings, and without a metric that only repeats the key's value."""
    echo = key.lstrip("+~").rpartition(".")[2]
    reported = {**trial.metrics, **trial.closing}
    metrics = {n: v for n, v in reported.items() if n != echo and not _TIMING.search(n)}
    return identity([trial.values, metrics or (None if trial.values else reported)])


def _restarted_winner(state: SweepState) -> str | None:
    if state.objective.metrics:
        return None
    runs = [run for one in by_search(state) for won, _ in one.winners for run in one.runs_of(won)]
    runs = [run for run in runs if run.first_step and not run.eval_only]
    restarted = [f"trial {run.number} at step {run.first_step}" for run in runs]
    if not restarted:
        return None
    return (
        f"The winner was restarted ({some_of(restarted)}), so the value that it returned may cover "
        "only its last attempt. Keep a running best or mean in the checkpoint, or set "
        "hydra.sweeper.metric to a reported one."
    )


def _wiped_out(state: SweepState) -> str | None:
    """One scheduler has compared losses between data sets, and has dropped the hardest."""
    for key in filter(names_a_data_set, state.launch.keys):
        if key in state.searches[0]["for"]:
            continue
        statuses = defaultdict[tuple[int, str], set[str | None]](set)
        for trial in state.trials.values():
            if key in trial.params and trial.repeat_of is None:
                statuses[trial.search, spell(trial.params[key])].add(trial.status)
        alive = {search for (search, _), found in statuses.items() if Status.COMPLETED in found}
        wiped = [
            value
            for (search, value), found in statuses.items()
            if search in alive and Status.PRUNED in found and found.isdisjoint(_NOT_WIPED)
        ]
        if wiped:
            name = key.lstrip("+~")
            keys = ",".join(
                dict.fromkeys([*(k.lstrip("+~") for k in state.searches[0]["for"]), name])
            )
            return (
                f"Pruning left no trial with {name}={some_of(list(dict.fromkeys(wiped)))}. The "
                f"scheduler compares all of its values, so a hard data set loses to an easy one. "
                f"To tune each alone, set hydra.sweeper.for_each=[{keys}]."
            )
    return None


def _not_continued(state: SweepState) -> str | None:
    trials = state.trials.values()
    step = state.continued_from
    if step is None or not any(t.status == Status.COMPLETED and t.steps == step for t in trials):
        return None
    return (
        f"The trial made no step after step {step}, where it was taken over. To train it on, give "
        "hetero continue an override that makes it longer, such as more epochs, or more patience "
        "if it had stopped early."
    )
