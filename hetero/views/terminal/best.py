"""`hetero best`: each winner, with the paths of its checkpoints."""

import os
from pathlib import Path

from hetero.record.ranking import Ranking, by_search, counts
from hetero.record.scores import Scores, inherited_notice
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.text import printable, say
from hetero.views.finding import read_sweep
from hetero.views.runs.winners import scored_checkpoint
from hetero.views.terminal.winners import WinnerLines
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import describe_params, describe_winner


def show_best(folder: Path) -> None:
    folder = Path(os.path.abspath(folder))
    say("\n".join(_lines(read_sweep(folder).state, folder)))


def _lines(state: SweepState, folder: Path) -> list[str]:
    digits = Digits()
    details = WinnerLines(state, folder, Scores(state), digits).details
    lines = []
    for search, ranking in zip(state.searches, by_search(state), strict=True):
        name = describe_params(search["for"], digits) or "Best"
        so_far = "" if ranking.finished else " so far"
        if not ranking.winners:
            lines.append(f"{name}: no winner{so_far}")
        for winner in ranking.winners:
            lines.append(
                f"{name}: {describe_winner(ranking, winner, state, digits=digits)}{so_far}"
            )
            own = [*details(ranking, winner[0]), *_checkpoints(folder, ranking, winner[0])]
            lines += [f"  {line}" for line in own]
    return lines + inherited_notice(state.trials.values())


def _checkpoints(folder: Path, ranking: Ranking, trial: TrialState) -> list[str]:
    runs = ranking.runs_of(trial)
    paths = {
        run.seed: scored_checkpoint(folder, run) for run in runs if counts(run) or len(runs) == 1
    }
    if not any(paths.values()):
        return ["It has no checkpoint of the step that scored it."]
    return [printable(f"seed {seed}: {path or 'no checkpoint'}") for seed, path in paths.items()]
