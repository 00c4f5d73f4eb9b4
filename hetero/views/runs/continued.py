"""What tables, figures and frames say of the folders that `hetero continue` has made."""

from collections.abc import Sequence
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.manifest import read_manifest
from hetero.record.scores import inherited_notice
from hetero.views.history import History
from hetero.views.runs.sweeps import Run

# A folder's name, which outlasts a move; then a trial's number, seed and overrides.
_TrialId = tuple[str, int, int, tuple[str, ...]]


def continued_notices(histories: Sequence[History]) -> list[str]:
    sentences = []
    several = len(histories) > 1
    for history in histories:
        origin = history.manifest.get("continues")
        if origin and several:
            sentences.append(
                f"{history.folder} is no independent run: it continues trial {origin['trial']} "
                f"of {Path(origin['folder']).resolve().name}."
            )
        name = f"The result in {history.folder}" if several else "The result"
        sentences += inherited_notice(history.state.trials.values(), name)
    return sentences


def check_independent(runs: Sequence[Run]) -> None:
    """Refuses to average or to rank two runs that began as one training."""
    for run in (run for run in runs if "continues" in run.sweep.manifest):
        own = _ancestry(run)
        for other in runs:
            if other.sweep is not run.sweep and own & _ancestry(other):
                raise UsageError(
                    f"{run.sweep.folder} shares its first steps with trial {other.trial.number} of "
                    f"{other.sweep.folder}, so one training would count twice. Leave one folder "
                    "out, or show them apart with the key sweep, as in a table's --columns sweep."
                )


def _ancestry(run: Run) -> set[_TrialId]:
    """The trial and those that it continues, as far back as their folders can be read."""
    trial = run.trial
    origin = run.sweep.manifest.get("continues")
    found = {(run.sweep.folder.resolve().name, trial.number, trial.seed, tuple(trial.overrides))}
    seen = set[Path]()
    while origin and (folder := Path(origin["folder"]).resolve()) not in seen:
        seen.add(folder)
        found.add((folder.name, origin["trial"], origin["seed"], tuple(origin["overrides"])))
        try:
            origin = read_manifest(folder).get("continues")
        except UsageError:
            break
    return found
