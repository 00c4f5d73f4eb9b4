"""The variant `base` of `hetero vary`: copies the winners' runs, unless they no longer hold."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from hetero.config.space.composing import Composer, leaves
from hetero.config.space.study import Study
from hetero.config.space.variants import VariantPlan
from hetero.errors import UsageError
from hetero.launch.environment import check_as_for_trial
from hetero.launch.folder import CodeCopies
from hetero.launch.identity import changeable_keys, is_under
from hetero.launch.winning_runs import WinningRuns
from hetero.record.checkpoints import Checkpoints, TooLarge
from hetero.record.code.provenance import packages
from hetero.record.code.snapshot import CONFIGS
from hetero.record.code.usage import usage_file
from hetero.record.copies import events_of_copy
from hetero.record.files import weight_files_record
from hetero.record.history import History
from hetero.record.ranking import counts
from hetero.record.statuses import Status
from hetero.record.trial import Objective, TrialState
from hetero.text import say, some_of
from hetero.views.wording.phrases import describe_params

if TYPE_CHECKING:
    from hetero.engine.loop import Loop

_MOST_REASONS = 4


class BaseRuns:
    """For a first launch. The study's first searches are the winners as they are, in order."""

    def __init__(self, source: WinningRuns) -> None:
        self.source = source
        # By search: the runs that are to be copied.
        self._valid: dict[int, list[TrialState]] = {}

    def compare(
        self,
        config: DictConfig,
        study: Study,
        copies: CodeCopies,
        composer_of: Callable[[int], Composer],
    ) -> None:
        """Finds the runs that would be the same today, and says why any others run again."""
        files = copies.digests(copies.latest)
        installed = packages()
        stale = defaultdict[str, list[str]](list)
        for search, (winner, plan) in enumerate(
            zip(self.source.winners, study.searches, strict=False)
        ):
            assert isinstance(plan, VariantPlan)
            overrides = plan.choice.overrides
            reasons = []
            first = winner.runs[0].number
            if check_as_for_trial(self.source.folder, first, config, study.composer, overrides):
                reasons.append("a variable that the project reads has changed")
            for code in {run.code for run in winner.runs}:
                runs = [run for run in winner.runs if run.code == code]
                reasons += _changed_keys(composer_of(code), study.composer, overrides, config)
                reasons += _changed_code(self.source.history, code, runs, files, installed)
            for run in winner.runs:
                reasons += self._unlike_a_new_run(run, study.settings.objective)
            if reasons:
                why = some_of(list(dict.fromkeys(reasons)), _MOST_REASONS)
                stale[why].append(describe_params(winner.given))
            else:
                self._valid[search] = [run for run in winner.runs if run.seed in plan.runs]
        for why, names in stale.items():
            whose = f" for {some_of(names)}" if any(names) else ""
            say(f"hetero: base runs again too{whose}, since {why}.")

    def _unlike_a_new_run(self, run: TrialState, objective: Objective) -> Iterator[str]:
        then = self.source.history.state.objective
        ends_on_its_best = not run.bests or run.bests[-1].step == run.steps
        # Before format 3, `last` was the default also for a task that tested its best weights.
        is_default = objective.score is None and then.score == "last" and not run.closings
        scores_alike = then.score == objective.score or ends_on_its_best or is_default
        if not scores_alike or (then.metrics, then.directions) != (
            objective.metrics,
            objective.directions,
        ):
            yield "the objective is another"
        if run.status == Status.PRUNED:
            yield f"trial {run.number} was pruned"
        if run.schedule or run.taken_over_at:
            yield f"trial {run.number} began from another run's weights"

    def copy(self, loop: "Loop") -> None:
        """Makes those runs the first trials of their searches."""
        for search, runs in self._valid.items():
            for run in runs:
                trial = loop.draw(search, run.code).state
                _copy_files(self.source.checkpoints(run), loop.trials.checkpoints.of(trial))
                for event in events_of_copy(self.source.history, run, trial.number):
                    loop.trials.record(event)


def check_same_code(history: History, staying: Collection[TrialState], copies: CodeCopies) -> None:
    """For an extension, whose runs would else differ from `base` by more than their overrides."""
    files = copies.digests(copies.latest)
    installed = packages()
    points = defaultdict[tuple[int, int], list[TrialState]](list)
    for run in filter(counts, staying):
        points[run.search, run.code].append(run)
    stale = {
        runs[0].number: reasons
        for (_, code), runs in points.items()
        if (reasons := list(_changed_code(history, code, runs, files, installed)))
    }
    if stale:
        why = some_of(list(dict.fromkeys(chain(*stale.values()))), _MOST_REASONS)
        raise UsageError(
            f"Since the sweep's variants ran, {why}. New runs would differ from them by that too. "
            "Undo the change, or vary the origin into a new folder, or run the old ones again "
            f"with: --rerun trial={','.join(map(str, stale))}"
        )


def _changed_code(
    history: History,
    code: int,
    runs: Sequence[TrialState],
    files: dict[str, str],
    installed: dict[str, str],
) -> Iterator[str]:
    """Configs that Hydra composes go by their values, so a new method there is no change."""
    used = history.used_code(code, runs)
    read = used.read_configs() if used.is_listed else ()
    for name, digest in sorted(used.digests().items()):
        if (not name.endswith(CONFIGS) or name in read) and files.get(name) != digest:
            yield f"{name} has changed"
    attempts = (past for run in runs for past in history.trajectories.attempts[run.number])
    for launch in {past.launch.time: past.launch for past in attempts}.values():
        then = used.packages(launch.packages or history.manifest.get("packages") or {})
        for name, version in then.items():
            if installed.get(name) != version:
                yield f"{name} was {version} and is {installed.get(name, 'not installed')}"


def _changed_keys(
    then: Composer, now: Composer, overrides: Sequence[str], master: DictConfig
) -> list[str]:
    new = leaves(now.compose(overrides))
    try:
        old = leaves(then.compose(overrides))
    except UsageError:
        return ["the configs have changed"]
    changeable = changeable_keys(master)
    keys = (key for key in {**old, **new} if not is_under(key, changeable))
    return [
        f"{key} has changed" for key in keys if repr(old.get(key, ...)) != repr(new.get(key, ...))
    ]


def _copy_files(theirs: Checkpoints, own: Checkpoints) -> None:
    """A run's checkpoints, its config and its output. Its result holds without any of them."""
    source = theirs.job_folder
    target = own.job_folder
    with suppress(OSError):
        target.mkdir(source.stat().st_mode | 0o700, parents=True, exist_ok=True)
    with suppress(OSError, TooLarge):
        for step in theirs.steps():
            own.adopt(theirs, step)
    with suppress(OSError):
        shutil.copytree(source / ".hydra", target / ".hydra", dirs_exist_ok=True)
    files = {log: target / log.name for log in source.glob("stdout*.log")}
    for record in (usage_file, weight_files_record):
        files[record(source, theirs.trial)] = record(target, own.trial)
    for file, copy in files.items():
        with suppress(OSError):
            shutil.copy2(file, copy)
