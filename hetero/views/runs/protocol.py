"""The sentences that say how the numbers of a table or a figure came about."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hetero.record.code.usage import differing_files
from hetero.record.hardware import stretch_notice
from hetero.record.history import History
from hetero.record.ranking import cut_short, is_drawn
from hetero.record.search_summary import summarize
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.text import count, some_of
from hetero.views.runs.selection import Selection, continued_notices
from hetero.views.runs.sweeps import Run, Sweeps, is_finished
from hetero.views.warnings import describe_passed_over
from hetero.views.wording.names import (
    direction_of,
    names_a_data_set,
    names_a_seed,
    names_a_split,
    superlative,
)
from hetero.views.wording.phrases import another_split, sampler_of
from hetero.views.wording.searches import describe_searches, named
from hetero.views.wording.steering import steered_notice


def protocol(selections: Collection[Selection], part: str) -> list[str]:
    """How the runs were chosen. `part` is what a selection is to the reader, such as a cell."""
    chosen = list(dict.fromkeys(key for one in selections for key in one.chosen_over))
    pooled = list(dict.fromkeys(key for one in selections for key in one.pooled_over))
    sentences = []
    if chosen:
        contests = [contest for one in selections for contest in one.contests]
        objectives = dict.fromkeys(_aim(contest[0].sweep) for contest in contests)
        own = "its best point" if len(contests) <= len(selections) else "each search's best point"
        if not all(run.search_is_finished for contest in contests for run in contest):
            own += " so far"
        sentences += [
            _budget(contests, part),
            _seeds([run for one in selections if not one.unrepeated for run in one.runs]),
            f"Each {part} shows {own} by {' or '.join(objectives)}, over {', '.join(chosen)}.",
        ]
    sentences += _searches(selections)
    passed_over = [(sweep.state, point) for one in selections for sweep, point in one.passed_over]
    sentences.append(describe_passed_over(passed_over))
    for key in filter(names_a_seed, chosen):
        sentences.append(f"So the luckiest {key} was picked, which flatters the result.")
    for key in filter(names_a_data_set, chosen):
        sentences.append(
            f"So the easiest {key} was picked; to show each, give it a row or a column."
        )
    if pooled:
        sentences.append(f"Mean and spread are also over the values of {', '.join(pooled)}.")
    if any(one.averages_survivors for one in selections):
        sentences.append("A mean over the runs that pruning has left flatters the result.")
    return list(filter(None, sentences))


def _searches(selections: Collection[Selection]) -> list[str]:
    """On the searches that the runs come from, each as a whole."""
    runs = (run for one in selections for run in one.considered)
    searches = dict.fromkeys((run.sweep, run.trial.search) for run in runs)
    several = len({sweep for sweep, _ in searches}) > 1
    found = []
    for sweep, search in searches:
        summary = summarize(sweep.state, search, sweep.rankings[search])
        found.append(named(summary, sweep.folder if several else None))
    return describe_searches(found)


def cut_by_max_t(selections: Collection[Selection]) -> list[str]:
    """The sentence on runs that count although they aren't whole, if there are any."""
    runs = [run for one in selections for run in one.cut_by_max_t]
    if not runs:
        return []
    ends = dict.fromkeys(str(cut_short(run.trial, run.sweep.state)) for run in runs)
    were = "was" if len(runs) == 1 else "were"
    return [f"{count(len(runs), 'run')} {were} cut short: {some_of(list(ends))}."]


def scoring_step(sweeps: Sweeps, metrics: Collection[str]) -> list[str]:
    """Which step the metrics are of, where that isn't the last for all runs."""
    rules = {history: _scoring_rule(history, metrics) for history in sweeps.histories}
    if len(set(rules.values())) == 1:
        return list(filter(None, set(rules.values())))
    return [f"In {history.folder}: {rule}" for history, rule in rules.items() if rule]


def _scoring_rule(history: History, metrics: Collection[str]) -> str:
    scores = history.scores
    if not scores.at_best_step:
        return ""
    sentences = []
    if scores.at_best_step.intersection(metrics):
        if history.state.objective.score == "best":
            sentences.append(f"Each run counts at the step of its {_aim(history, 'best ')}.")
        else:
            sentences.append("A run whose task ends on its best weights counts at their step.")
    others = {*scores.at_best_step, *scores.closing, *scores.objectives}
    last = [name for name in metrics if name in scores.names and name not in others]
    if last:
        sentences.append(f"The last reported {some_of(last)} is shown, as no best step has one.")
    return " ".join(sentences)


def _aim(history: History, before_a_loss: str = "") -> str:
    """The first objective, with its direction. That goes without saying only for a loss."""
    name = history.scores.objectives[0]
    direction = history.state.objective.directions[0]
    if direction == direction_of(name) == "minimize":
        return before_a_loss + name
    return f"{superlative(direction)} {name}"


def caveats(sweeps: Sweeps, considered: Iterable[Run]) -> list[str]:
    """What a reader must know of the sweeps, and of the runs that were shown or chosen among."""
    histories = sweeps.histories
    sentences = []
    unfinished = [str(one.folder) for one in histories if not is_finished(one)]
    if unfinished:
        which = f" in {' and in '.join(unfinished)}" if len(histories) > 1 else ""
        sentences.append(f"The sweep{which} is unfinished.")
    for history in histories:
        sentences += steered_notice(
            history.state, str(history.folder) if len(histories) > 1 else ""
        )
    sentences += mixed_code(considered)
    launches = (launch for one in histories for launch in one.state.all_launches)
    if changed := sorted({name for launch in launches for name in launch.changed_variables}):
        sentences.append(f"The runs were made with different values of {some_of(changed)}.")
    sentences += varied_notices(histories) + continued_notices(histories)
    if any(run.trial.schedule for run in sweeps.runs):
        sentences.append("PBT changed values during training; each trial counts under its last.")
    if any(run.trial.declared for run in sweeps.runs):
        sentences.append("The GPUs were declared, not real: the arithmetic ran on the CPU.")
    speeds = (speed for history in histories for speed in history.state.all_emulated_speeds)
    return sentences + stretch_notice(speeds)


def _budget(contests: Sequence[Sequence[Run]], part: str) -> str:
    """How many trials each winner was chosen from, and by which methods."""
    drawn = [[run.trial for run in runs if is_drawn(run.trial)] for runs in contests]
    sizes = [sum(trial.status is not None for trial in trials) for trials in drawn]
    launches = {run.sweep: run.sweep.state.launch for runs in contests for run in runs}.values()
    samplers = dict.fromkeys(filter(None, map(sampler_of, launches)))
    schedulers = dict.fromkeys(launch.scheduler for launch in launches)
    methods = [f"sampler {name}" for name in samplers]
    methods += [f"scheduler {name}" for name in schedulers if name not in (None, "fifo")]
    searches = [{(run.sweep, run.trial.search) for run in runs} for runs in contests]
    is_search_each = len(set().union(*searches)) == sum(map(len, searches)) == len(contests)
    noun = "point" if any(one.repeats > 1 and not one.repeat_top for one in launches) else "trial"
    amount = count(max(sizes), noun)
    if min(sizes) < max(sizes):
        amount = f"{min(sizes)} to {amount}"
    if sum(sizes) < sum(map(len, drawn)):
        amount += " that ended"
    sentence = f"Each {'search' if is_search_each else part} had {amount} ({', '.join(methods)})."
    cancelled = sum(trial.status == Status.CANCELLED for trials in drawn for trial in trials)
    if cancelled:
        were = "was" if cancelled == 1 else "were"
        sentence += f" In all, {count(cancelled, 'trial')} {were} cancelled."
    return sentence


def _seeds(runs: Sequence[Run]) -> str:
    seeds = {run.trial.seed for run in runs}
    if not seeds:
        return ""
    noun = "seeds" if len(seeds) > 1 else "seed"
    if all(run.sweep.state.launch.repeat_top for run in runs):
        noun = f"fresh {noun}"
    return f"The runs have the {noun} {describe_seeds(seeds)}."


def describe_seeds(given: Iterable[int]) -> str:
    seeds = sorted(set(given))
    is_range = len(seeds) > 2 and seeds[-1] - seeds[0] < len(seeds)
    return f"{seeds[0]} to {seeds[-1]}" if is_range else some_of(list(map(str, seeds)))


def varied_notices(histories: Sequence[History]) -> list[str]:
    """What tables, figures and appendices say of the folders that `hetero vary` has made."""
    sentences = []
    for history in histories:
        if origin := history.state.launch.varies:
            which = f"variants in {history.folder}" if len(histories) > 1 else "variants"
            sentences.append(
                f"The {which} are the winners of {origin} on their own seeds, not tuned anew."
            )
        tests = (trial for trial in history.state.trials.values() if trial.eval_only)
        keys = {key: None for trial in tests for key in trial.params}
        sentences += [
            another_split(key)
            for key in keys
            if names_a_split(key) and key not in history.state.searches[0]["for"]
        ]
    return sentences


def mixed_code(runs: Iterable[Run]) -> list[str]:
    """Only a file that runs of several copies have used can have made a difference between them."""
    copies = defaultdict[tuple[History, int], list[TrialState]](list)
    for run in runs:
        if run.trial.status in (Status.COMPLETED, Status.PRUNED):
            copies[run.sweep, run.trial.code].append(run.trial)
    if len(copies) < 2:
        return []
    versions = [sweep.used_code(code, trials).digests() for (sweep, code), trials in copies.items()]
    if not all(versions):
        return ["The runs may come from unlike code: a copy of it is missing from the record."]
    files = differing_files(versions)
    scripts = {
        Path(one["script"]).name for sweep, _ in copies if (one := sweep.manifest["command"])
    }
    if len(scripts) > 1:
        files += sorted({name for used in versions for name in used if Path(name).name in scripts})
    if not files:
        return []
    distinct = len({tuple(map(used.get, files)) for used in versions})
    return [
        f"The runs come from {distinct} versions of the code, which differ in {some_of(files, 4)}."
    ]
