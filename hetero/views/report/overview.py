"""The page's overview: what was swept, how it stands, who won, and where it all came from."""

from collections import Counter
from pathlib import Path
from typing import Any

from hetero.record.dimensions import RecordedDimension
from hetero.record.events import NodeJoined
from hetero.record.hardware import stretch_notice
from hetero.record.history import History
from hetero.record.ranking import Ranking
from hetero.record.reader import Liveness
from hetero.record.scores import finite
from hetero.record.state import SweepState
from hetero.record.statuses import Outcome, Status
from hetero.record.trial import TrialState, Values
from hetero.views.report import edges
from hetero.views.report.details import schedule
from hetero.views.report.page import Cell, cell
from hetero.views.runs.sweeps import is_finished
from hetero.views.warnings import result_warnings
from hetero.views.wording.names import names_a_seed
from hetero.views.wording.notation import spell
from hetero.views.wording.phrases import (
    DECLARED,
    describe_launch,
    describe_methods,
    describe_params,
    describe_winner,
    how_to_resume,
    rerun_command,
)
from hetero.views.wording.searches import describe_all_searches, how_to_finish
from hetero.views.wording.steering import steered_notice

_MOST_POINTS = 20
_MOST_METRICS = 8
_OUTCOMES: dict[str, str] = {
    Outcome.DONE: "The sweep has stopped with trials left to run.",
    Outcome.INTERRUPTED: "The sweep was interrupted.",
    Outcome.OUT_OF_TIME: "The sweep stopped when its time budget was spent.",
    Outcome.FAILING: "The sweep stopped because its first points all failed.",
    Outcome.DISK_FULL: "The sweep stopped because the disk was full, or the quota on it.",
    Outcome.NODES_LOST: "The sweep stopped because no node was left for the waiting trials.",
    Outcome.REFUSED: "The sweep stopped because it couldn't go on as it was.",
}
_MAIN_PACKAGES = ("python", "hetero", "torch", "ray", "hydra-core", "numpy")


def describe(history: History, liveness: Liveness) -> dict[str, Any]:
    state = history.state
    launch = history.state.launch
    rankings = history.rankings
    winners = [_winner(one, trial, state) for one in rankings for trial, _ in one.winners]
    searches = [describe_params(search["for"]) for search in state.searches]
    about_searches = describe_all_searches(state, rankings)
    advice = None if liveness.is_under_way else how_to_finish(history.folder, state, rankings)
    return {
        "title": launch.study_name or _title(history.folder),
        "phase": str(liveness),
        "finished": is_finished(history),
        "began": history.launches[0].began,
        "latest": history.launches[-1].ended,
        "seconds": history.seconds,
        "method": _method(history),
        "planned": launch.n_trials or 0,
        "budget_key": launch.budget_key,
        "repeats": launch.repeats,
        "repeat_top": launch.repeat_top,
        "objectives": list(
            zip(history.scores.objectives, state.objective.directions, strict=False)
        ),
        "keys": [(name, _scale(history.dimension(name))) for name in history.keys],
        "seed_keys": list(filter(names_a_seed, history.keys)),
        "search_keys": history.search_keys,
        "searches": searches,
        "notices": _notices(history, liveness),
        "edges": edges.describe(history)[:_MOST_POINTS],
        "closing": _closing_names(history),
        "winners": winners,
        "leaders": [_leader(*one.leader) for one in rankings if one.leader],
        "ruled_out": [point.first.number for one in rankings for point in one.ruled_out],
        "no_winner": _no_winner(history),
        "about_searches": about_searches,
        "how_to_finish": advice,
        # For a reader without JavaScript, such as a mail program's preview.
        "verdict": "\n".join([*_verdict(history), *about_searches]),
    }


def _leader(trial: TrialState, values: Values) -> tuple[int, Cell]:
    return trial.number, cell(values[0])


def _verdict(history: History) -> list[str]:
    winners = [(ranking, winner) for ranking in history.rankings for winner in ranking.winners]
    return [
        f"{'Best' if ranking.finished else 'Best so far'}: "
        f"{describe_winner(ranking, winner, history.state)}, "
        f"with {describe_params(winner[0].params)}"
        for ranking, winner in winners[:_MOST_POINTS]
    ]


def _scale(dimension: RecordedDimension) -> str | None:
    """The scale that an interval is drawn on."""
    if not dimension.is_interval:
        return None
    return "log" if dimension.is_log else "linear"


def _title(folder: Path) -> str:
    return "/".join(folder.resolve().parts[-2:]).lstrip("/")


def _method(history: History) -> str:
    launch = history.state.launch
    parts = describe_methods(launch)
    if launch.max_t:
        parts.append(f"up to {launch.max_t} steps")
    if launch.repeats > 1:
        which = f"the best {launch.repeat_top}" if launch.repeat_top else "each point"
        parts.append(f"{launch.repeats} seeds for {which}")
    if history.state.objective.score == "best":
        parts.append("scored at each trial's best step")
    elif history.scores.at_best_step:
        parts.append("scored at the best step where the task ends on its weights")
    return " · ".join(parts)


def _state_notices(history: History, liveness: Liveness) -> list[str]:
    """Why an unfinished sweep doesn't run, and what comes next."""
    state = history.state
    if liveness == Liveness.STARTING:
        return ["A resume is starting. Until it runs, the page shows what the last launch left."]
    notices = []
    resume = f"To carry on: {how_to_resume(history.folder, state)}"
    if liveness == Liveness.STOPPING:
        notices.append("The sweep is stopping. Its running trials save first.")
    elif liveness == Liveness.DIED:
        notices.append(f"The sweep is not running: its driver died. {resume}")
    elif state.outcome and liveness == Liveness.STOPPED:
        why = _OUTCOMES.get(state.outcome, "The sweep stopped on an error.")
        notices.append(f"{why} {resume}")
    if state.refusal:
        notices.append(state.refusal)
    return notices


def _notices(history: History, liveness: Liveness) -> list[str]:
    state = history.state
    notices = _state_notices(history, liveness)
    folders = Counter(trial.folder for trial in state.trials.values())
    if len(folders) < len(state.trials):
        notices.append("Some trials share a job folder, so a config or a log may be another's.")
    emulated = any(cluster.emulated for _, cluster in history.clusters)
    declared = any(cluster.declared for _, cluster in history.clusters)
    declared |= any(trial.declared for trial in state.trials.values())
    if emulated and declared:
        notices.append(f"Emulated cluster. {DECLARED}")
    elif emulated:
        notices.append("Emulated cluster.")
    elif declared:
        notices.append(DECLARED)
    notices += stretch_notice(state.all_emulated_speeds) + steered_notice(state)
    won = (trial for one in history.rankings if not one.repeated for trial, _ in one.winners)
    if any(trial.status == Status.PRUNED for trial in won):
        which = " of some search" if state.launch.searches else ""
        yet = "completed" if state.outcome == Outcome.DONE else "has completed yet"
        notices.append(f"No trial{which} {yet}, so the best is chosen from the pruned ones.")
    told = [*state.launch.warnings, *state.warnings][:_MOST_POINTS]
    return list(dict.fromkeys(notices + result_warnings(state) + told))


def _no_winner(history: History) -> str:
    trials = history.state.trials.values()
    if any(ranking.ruled_out for ranking in history.rankings):
        return "No seed of a repeated point has given a value."
    if any(trial.status == Status.PRUNED for trial in trials):
        return "No trial has completed."
    if history.scores.objectives or any(trial.status != Status.COMPLETED for trial in trials):
        return "No trial has finished with a value."
    return "The sweep has no objective: no task returned a number, and no metric was set."


def _closing_names(history: History) -> list[str]:
    scores = history.scores
    return [name for name in scores.closing if name not in scores.objectives][:_MOST_METRICS]


def _winner(ranking: Ranking, trial: TrialState, state: SweepState) -> dict[str, Any]:
    """Its numbers are in the rows of its runs."""
    return {
        "trial": trial.number,
        "runs": [run.number for run in ranking.runs_of(trial)],
        "cut_short": ranking.cut_short(trial),
        "command": rerun_command(trial, state),
        "schedule": schedule(trial),
    }


def provenance(history: History) -> dict[str, Any]:
    """What the manifest says about the command, the code and the machines."""
    manifest = history.manifest
    versions = (manifest.get("packages") or {}).items()
    packages = {name: f"{name} {version}" for name, version in versions if version}
    main = [packages[name] for name in _MAIN_PACKAGES if name in packages]
    shown = list(packages.values()) if len(packages) <= 10 else main
    facts = [("code", _code(manifest.get("git") or {})), ("packages", ", ".join(shown))]
    machines = {machine.get("node", "node"): machine for machine in manifest.get("hardware") or ()}
    joined = (event for _, event in history.changes if isinstance(event, NodeJoined))
    machines.update((event.node, event.hardware) for event in joined if event.hardware)
    facts += [(name, _machine(machine)) for name, machine in machines.items()]
    return {
        "commands": [(one.time, describe_launch(one)) for one in history.state.all_launches],
        "facts": [fact for fact in facts if fact[1]],
        # Empty if the facts name them all.
        "packages": list(packages.values()) if len(shown) < len(packages) else [],
    }


def _code(git: dict[str, Any]) -> str:
    if not git.get("commit"):
        return ""
    branch = f" on {git['branch']}" if git.get("branch") else ""
    changes = ", with uncommitted changes" if git.get("dirty") else ""
    return f"commit {git['commit']}{branch}{changes}"


def _machine(machine: dict[str, Any]) -> str:
    models = Counter(map(spell, machine.get("cards") or ()))
    memory = finite(machine.get("memory"))
    parts = [
        *(f"{number} \N{MULTIPLICATION SIGN} {model}" for model, number in models.items()),
        machine.get("cpu_model"),
        machine.get("cores") and f"{spell(machine['cores'])} cores",
        memory and f"{memory / 2**30:.0f} GiB of memory",
        machine.get("system"),
    ]
    return ", ".join(spell(part) for part in parts if part)
