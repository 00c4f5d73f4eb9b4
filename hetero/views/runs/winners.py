"""A sweep's winners, as `hetero best` and `hetero.load` give them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetero.record.checkpoints import Checkpoints
from hetero.record.ranking import Ranking
from hetero.record.scores import scored_step
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState, Values
from hetero.views.wording.phrases import rerun_command


@dataclass(frozen=True)
class Best:
    """The fields are public, in this order. docs/reference/analysis.md describes them."""

    trial: int
    value: float | list[float] | None
    value_std: float | list[float] | None
    runs: int
    params: dict[str, Any]
    command: str | None
    folder: Path
    checkpoints: list[Path]
    finished: bool
    cut_short: str | None


def best_of(state: SweepState, folder: Path, ranking: Ranking) -> list[Best]:
    """The search's winner, or its Pareto front."""
    found = []
    for trial, values in ranking.winners:
        point = ranking.repeated.get(trial.number)
        paths = (scored_checkpoint(folder, run) for run in ranking.runs_of(trial))
        is_own = not trial.has_origins_value(state.objective)
        best = Best(
            trial=trial.number,
            value=_one_or_all(values) if is_own else None,
            value_std=_one_or_all(point.std) if is_own and point and point.std else None,
            runs=len(point.values) if point else 1,
            params=plain_keys(trial.params),
            command=rerun_command(trial, state),
            folder=folder / trial.folder,
            checkpoints=list(filter(None, paths)),
            finished=ranking.finished,
            cut_short=ranking.cut_short(trial),
        )
        found.append(best)
    return found


def scored_checkpoint(folder: Path, run: TrialState) -> Path | None:
    """That of the step that has scored the run, if it is there. Any other gives other numbers."""
    if not run.values or run.status not in (Status.COMPLETED, Status.PRUNED):
        return None
    path = Checkpoints(folder / run.folder, run.number).path(scored_step(run))
    return path if path.is_dir() else None


def _one_or_all(values: Values) -> float | list[float]:
    return list(values) if len(values) > 1 else values[0]


def plain_keys(params: dict[str, Any]) -> dict[str, Any]:
    return {key.lstrip("+~"): value for key, value in params.items()}
