"""The sentences that say how the numbers of a table or a figure came about."""

from collections.abc import Collection, Iterable, Sequence

from hetero.record.code.snapshot import differing_files, fingerprints
from hetero.record.hardware import stretch_notice
from hetero.record.statuses import Outcome, Status
from hetero.record.trial import TrialState
from hetero.text import count, some_of
from hetero.views.runs.selection import Selection, continued_notices
from hetero.views.runs.sweeps import Run, Sweeps
from hetero.views.warnings import describe_passed_over
from hetero.views.wording.names import names_a_data_set, names_a_seed
from hetero.views.wording.phrases import sampler_of


def protocol(selections: Collection[Selection], part: str) -> list[str]:
    """How the runs were chosen. `part` is what a selection is to the reader, such as a cell."""
    chosen = list(dict.fromkeys(key for one in selections for key in one.chosen_over))
    pooled = list(dict.fromkeys(key for one in selections for key in one.pooled_over))
    sentences = []
    if chosen:
        contests = [contest for one in selections for contest in one.contests]
        objectives = dict.fromkeys(contest[0].sweep.scores.objectives[0] for contest in contests)
        own = "its best point" if len(contests) <= len(selections) else "each search's best point"
        sentences += [
            _budget(contests, part),
            _seeds([run for one in selections if not one.unrepeated for run in one.runs]),
            f"Each {part} shows {own} by {' or '.join(objectives)}, over {', '.join(chosen)}.",
        ]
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
    return list(filter(None, sentences))


def scoring_step(sweeps: Sweeps, metrics: Collection[str]) -> list[str]:
    at_best = (h.scores for h in sweeps.histories if h.scores.at_best_step.intersection(metrics))
    names = dict.fromkeys(scores.objectives[0] for scores in at_best)
    return [f"Each run counts at the step of its best {name}." for name in names]


def caveats(sweeps: Sweeps, considered: Iterable[Run]) -> list[str]:
    """What a reader must know of the sweeps, and of the runs that were shown or chosen among."""
    histories = sweeps.histories
    sentences = []
    unfinished = [str(one.folder) for one in histories if one.state.outcome != Outcome.DONE]
    if unfinished:
        which = f" in {' and in '.join(unfinished)}" if len(histories) > 1 else ""
        sentences.append(f"The sweep{which} is unfinished.")
    sentences += _mixed_code(
        [run for run in considered if run.trial.status in (Status.COMPLETED, Status.PRUNED)]
    )
    sentences += continued_notices(histories)
    if any(run.trial.schedule for run in sweeps.runs):
        sentences.append("PBT changed values during training; each trial counts under its last.")
    if any(run.trial.declared for run in sweeps.runs):
        sentences.append("The GPUs were declared, not real: the arithmetic ran on the CPU.")
    speeds = (speed for history in histories for speed in history.state.all_emulated_speeds)
    return sentences + stretch_notice(speeds)


def _budget(contests: Sequence[Sequence[Run]], part: str) -> str:
    """How many trials each winner was chosen from, and by which methods."""
    drawn = [[run.trial for run in runs if _is_drawn(run.trial)] for runs in contests]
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


def _is_drawn(trial: TrialState) -> bool:
    """Whether it is the first run of its point."""
    return trial.repeat_of in (None, trial.number)


def _seeds(runs: Sequence[Run]) -> str:
    seeds = sorted({run.trial.seed for run in runs})
    if not seeds:
        return ""
    is_range = len(seeds) > 2 and seeds[-1] - seeds[0] < len(seeds)
    listed = f"{seeds[0]} to {seeds[-1]}" if is_range else some_of(list(map(str, seeds)))
    noun = "seeds" if len(seeds) > 1 else "seed"
    if all(run.sweep.state.launch.repeat_top for run in runs):
        noun = f"fresh {noun}"
    return f"The runs have the {noun} {listed}."


def _mixed_code(runs: Sequence[Run]) -> list[str]:
    copies = dict.fromkeys((run.sweep, run.trial.code) for run in runs)
    if len(copies) < 2:
        return []
    versions = []
    for sweep, code in copies:
        recorded = sweep.manifest["code"]
        versions.append(fingerprints(sweep.folder, recorded[code] if code < len(recorded) else {}))
    if not all(versions):
        return ["The runs may come from unlike code: a copy of it is missing from the record."]
    if len(set(versions)) == 1:
        return []
    files = some_of(differing_files(versions), 4)
    return [
        f"The runs come from {len(set(versions))} versions of the code, which differ in {files}."
    ]
