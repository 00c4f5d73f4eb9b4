"""What an appendix says, before any format lays it out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hetero.record.code.provenance import describe_machine
from hetero.record.compute import Compute, compute_of
from hetero.record.hardware import stretch_notice
from hetero.record.history import History
from hetero.record.ranking import Ranking, counts
from hetero.record.search_summary import summarize
from hetero.record.trial import VARIANT, TrialState
from hetero.text import all_of
from hetero.views.runs.protocol import describe_seeds, mixed_code, varied_notices
from hetero.views.runs.selection import continued_notices
from hetero.views.runs.sweeps import Sweeps, is_finished
from hetero.views.terminal.summary import hours_lines
from hetero.views.wording.names import superlative
from hetero.views.wording.notation import duration
from hetero.views.wording.phrases import describe_methods, describe_params
from hetero.views.wording.searches import describe_searches, named
from hetero.views.wording.steering import steered_notice

_NOT_IMPORTED = ("python", "hetero", "hydra-core", "ray")


@dataclass(frozen=True)
class TunedKey:
    """One key of one search."""

    key: str
    range: str
    # A value for each winner that has the key. There are several on a Pareto front.
    chosen: list[Any]


@dataclass(frozen=True)
class SearchFacts:
    """One search."""

    sweep: str
    # Its values of the `for_each` keys, in words. Empty if the sweep has only this search.
    name: str
    keys: list[TunedKey]
    tried: int
    ran_to_the_end: int
    # Those of all its points, and those of the winner's runs that count.
    seeds: str
    winner_seeds: str


@dataclass(frozen=True)
class Appendix:
    """The facts of one or more sweeps."""

    searches: list[SearchFacts]
    # By sweep.
    compute: dict[str, list[Compute]]
    notes: dict[str, list[str]]
    # How many machines there were of each kind.
    hardware: Counter[str]
    # By package: each version that a launch or a node had.
    versions: dict[str, list[str]]

    @property
    def has_several_sweeps(self) -> bool:
        return len(self.compute) > 1


def gather(histories: Sequence[History]) -> Appendix:
    return Appendix(
        searches=[
            _search(history, index)
            for history in histories
            for index in range(len(history.rankings))
            if not history.state.launch.varies
        ],
        compute={str(history.folder): compute_of(history) for history in histories},
        notes={str(history.folder): _notes(history) for history in histories},
        hardware=_hardware(histories),
        versions=_versions(histories),
    )


def _search(history: History, index: int) -> SearchFacts:
    ranking = history.rankings[index]
    given = history.state.searches[index]["for"]
    winners = [trial for trial, _ in ranking.winners]
    runs = [run for trial in winners for run in ranking.runs_of(trial) if counts(run)]
    searched = (
        t for t in ranking.trials if t.repeat_of is None or not history.state.launch.repeat_top
    )
    return SearchFacts(
        sweep=str(history.folder),
        name=describe_params(given),
        keys=_keys(history, given, ranking, winners),
        tried=ranking.tally.tried,
        ran_to_the_end=ranking.tally.completed,
        seeds=describe_seeds(trial.seed for trial in searched),
        winner_seeds=describe_seeds(run.seed for run in runs),
    )


def _keys(
    history: History, given: dict[str, Any], ranking: Ranking, winners: Sequence[TrialState]
) -> list[TunedKey]:
    outer = history.identity.get("for_each", ())
    point = ranking.trials[0].point if ranking.trials else given
    pinned = {key: point[key] for key in point if key.lstrip("+~").replace("|", "/") in outer}
    keys = []
    for name, key in history.keys.items():
        values = history.dimension_with(name).describe(name, {**given, **pinned})
        is_drawn = any(key in trial.params for trial in ranking.trials)
        if key not in given and (values or is_drawn):
            chosen = [trial.params[key] for trial in winners if key in trial.params]
            keys.append(TunedKey(name, values, chosen))
    return keys


def _notes(history: History) -> list[str]:
    state = history.state
    launch = state.launch
    notes = varied_notices([history])
    aims = zip(state.objective.directions, history.scores.objectives, strict=False)
    aim = " and the ".join(f"{superlative(direction)} {name}" for direction, name in aims)
    if launch.varies:
        variants = dict.fromkeys(search["for"][VARIANT] for search in state.searches)
        seeds = describe_seeds(trial.seed for trial in state.trials.values())
        notes.append(f"They are {'; '.join(variants)}. The seeds are {seeds}.")
    else:
        methods = ", ".join(describe_methods(launch))
        notes.append(
            f"The search ({methods}) chose the {aim}." if aim else "There was no objective."
        )
    notes += continued_notices([history]) + mixed_code(Sweeps([history]).runs)
    if launch.repeat_top:
        best = "point is" if launch.repeat_top == 1 else f"{launch.repeat_top} points are"
        notes.append(f"Its best {best} run again, on {launch.repeats} fresh seeds.")
        if any(len(ranking.points) > launch.repeat_top for ranking in history.rankings):
            notes.append("More points than that were run again, since the lead changed.")
    if where := history.identity.get("where"):
        notes.append(history.secrets.mask(f"Points had to meet: {all_of(where)}."))
    notes += steered_notice(state)
    if state.extension and not launch.varies:
        notes.append("The sweep was extended, and the ranges are the last ones.")
    if any(trial.schedule for ranking in history.rankings for trial, _ in ranking.winners):
        notes.append("PBT changed values during training. The chosen ones are a winner's last.")
    rankings = enumerate(history.rankings)
    notes += describe_searches([named(summarize(state, n, ranking)) for n, ranking in rankings])
    if not is_finished(history):
        notes.append("The sweep is unfinished, so the chosen values are only the best so far.")
    launches = f" in {state.launches} launches" if state.launches > 1 else ""
    notes.append(f"It ran for {duration(state.seconds)}{launches}.")
    if any(attempt.declared for attempt in history.attempts):
        notes.append("The GPUs were declared, not real: the arithmetic ran on the CPU.")
    return notes + hours_lines(state.allocations) + stretch_notice(state.all_emulated_speeds)


def _hardware(histories: Sequence[History]) -> Counter[str]:
    """The machines that trials ran on. One has a node for each model of card, or each emulated."""
    machines: dict[tuple[str, str], dict[str, Any]] = {}
    for history in histories:
        attempts = (*history.attempts, *history.discarded)
        used = {worker["node"] for attempt in attempts for worker in attempt.workers}
        clusters = (cluster for _, cluster in history.clusters if cluster.emulated)
        emulated = {node["name"] for cluster in clusters for node in cluster.nodes}
        for node in (*history.manifest.get("hardware", ()), *history.hardware):
            if node.get("node") in used:
                host = "" if node["node"] in emulated else node["node"].partition("/")[0]
                machine = machines.setdefault((host, str(node.get("cpu_model"))), dict(node))
                cards = Counter(machine.get("cards") or ()) | Counter(node.get("cards") or ())
                machine["cards"] = list(cards.elements())
    return Counter(map(describe_machine, machines.values()))


def _versions(histories: Sequence[History]) -> dict[str, list[str]]:
    versions = defaultdict[str, dict[str, None]](dict)
    for history in histories:
        launches = history.state.all_launches
        at_first = history.manifest.get("packages") or {}
        nodes = (*history.manifest.get("hardware", ()), *history.hardware)
        installs = [at_first, *(launch.packages or {} for launch in launches)]
        installs += [node.get("packages") or {} for node in nodes]
        # One run of each search and copy of the code stands for the others.
        runs = {(t.search, t.code): t for t in history.state.trials.values() if t.attempts}.values()
        for code in {run.code for run in runs}:
            used = history.used_code(code, [run for run in runs if run.code == code])
            for installed in installs:
                own = {name: installed.get(name) for name in _NOT_IMPORTED}
                for name, version in (own | used.packages(installed)).items():
                    if version:
                        versions[name][version] = None
        for git in (history.manifest.get("git"), *(launch.git for launch in launches)):
            if git and git.get("commit"):
                changed = " with uncommitted changes" if git.get("dirty") else ""
                versions["git commit"][f"{git['commit'][:10]}{changed}"] = None
    return {name: list(found) for name, found in versions.items()}
