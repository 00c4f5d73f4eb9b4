"""The sentences that say how the numbers of a table or a figure came about."""

from collections.abc import Collection, Iterable, Sequence

from hetero.record.code.versions import differing_files, fingerprints
from hetero.record.hardware import stretch_notice
from hetero.text import count, some_of
from hetero.views.doubts import describe_passed_over
from hetero.views.runs.selection import Selection, continued_notices
from hetero.views.runs.sweeps import Run, Sweeps
from hetero.views.wording.naming import names_a_data_set, names_a_seed
from hetero.views.wording.phrases import sampler_of


def protocol(selections: Collection[Selection], part: str) -> list[str]:
    """`part` is what each selection is to the reader, such as a cell."""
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
    unfinished = [str(history.folder) for history in histories if history.state.outcome != "done"]
    if unfinished:
        which = f" in {' and in '.join(unfinished)}" * (len(histories) > 1)
        sentences.append(f"The sweep{which} is unfinished.")
    sentences += _mixed_code(
        [run for run in considered if run.trial.status in ("completed", "pruned")]
    )
    sentences += continued_notices(histories)
    if any(run.trial.schedule for run in sweeps.runs):
        sentences.append("PBT changed values during training; each trial counts under its last.")
    if any(run.trial.declared for run in sweeps.runs):
        sentences.append("The GPUs were declared, not real: the arithmetic ran on the CPU.")
    speeds = (speed for history in histories for speed in history.state.all_emulated_speeds)
    return sentences + stretch_notice(speeds)


def _budget(contests: Sequence[Sequence[Run]], part: str) -> str:
    drawn = [[r.trial for r in c if r.trial.repeat_of in (None, r.trial.number)] for c in contests]
    sizes = [sum(trial.status is not None for trial in trials) for trials in drawn]
    launches = {run.sweep: run.sweep.state.launch for runs in contests for run in runs}.values()
    samplers = dict.fromkeys(filter(None, map(sampler_of, launches)))
    pruners = dict.fromkeys(
        one.scheduler for one in launches if one.scheduler not in (None, "fifo")
    )
    methods = [f"sampler {name}" for name in samplers] + [f"scheduler {name}" for name in pruners]
    searches = [{(run.sweep, run.trial.search) for run in runs} for runs in contests]
    whole = len(set().union(*searches)) == sum(map(len, searches)) == len(contests)
    noun = "point" if any(one.repeats > 1 and not one.repeat_top for one in launches) else "trial"
    amount = f"{min(sizes)} to " * (min(sizes) < max(sizes)) + count(max(sizes), noun)
    amount += " that ended" * (sum(sizes) < sum(map(len, drawn)))
    cancelled = sum(trial.status == "cancelled" for trials in drawn for trial in trials)
    by_hand = (
        f" In all, {count(cancelled, 'trial')} {'was' if cancelled == 1 else 'were'} cancelled."
    )
    had = f"Each {'search' if whole else part} had {amount} ({', '.join(methods)})."
    return had + by_hand * bool(cancelled)


def _seeds(runs: Sequence[Run]) -> str:
    seeds = sorted({run.trial.seed for run in runs})
    if not seeds:
        return ""
    is_range = len(seeds) > 2 and seeds[-1] - seeds[0] < len(seeds)
    listed = f"{seeds[0]} to {seeds[-1]}" if is_range else some_of(list(map(str, seeds)))
    fresh = all(run.sweep.state.launch.repeat_top for run in runs)
    return f"The runs have the {'fresh ' * fresh}seed{'s' * (len(seeds) > 1)} {listed}."


def _mixed_code(runs: Sequence[Run]) -> list[str]:
    copies = dict.fromkeys((run.sweep, run.trial.code) for run in runs)
    if len(copies) < 2:
        return []
    versions = [
        fingerprints(sweep.folder, (sweep.manifest["code"][code:] or [{}])[0])
        for sweep, code in copies
    ]
    if not all(versions):
        return ["The runs may come from unlike code: a copy of it is missing from the record."]
    if len(set(versions)) == 1:
        return []
    files = some_of(differing_files(versions), 4)
    return [
        f"The runs come from {len(set(versions))} versions of the code, which differ in {files}."
    ]
