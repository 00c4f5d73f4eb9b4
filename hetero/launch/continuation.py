"""The plan of `hetero continue`: a sweep of one trial, from the checkpoint of another sweep's."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from hetero.config.methods import Method
from hetero.config.space.composing import Composer, missing_keys
from hetero.config.space.grammar import read_space
from hetero.config.space.searches import SearchPlan
from hetero.config.space.study import Study, request_of, settings_of
from hetero.config.space.twins import same
from hetero.errors import UsageError
from hetero.launch.environment import check_as_for_trial
from hetero.launch.folder import CodeCopies
from hetero.launch.identity import changeable_keys, is_under
from hetero.launch.origin import Origin
from hetero.launch.script import merged, split_arguments
from hetero.record.checkpoints import Checkpoints, TooLarge
from hetero.record.events import Inherited
from hetero.record.history import read_lineage
from hetero.record.overrides import bare, parse
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.text import some_of

if TYPE_CHECKING:
    from hetero.engine.loop import Loop


@dataclass(frozen=True)
class ContinuedTrial(Origin):
    """The trial of another sweep that this one goes on from."""

    FIELD = "continues"

    folder: str
    trial: int
    job_folder: str
    seed: int
    overrides: list[str]
    keys: list[str]
    arguments: list[str]
    # The steps of its checkpoints, rising.
    steps: list[int]
    # The copy of the code that it ran on.
    code: int = 0

    @staticmethod
    def of(folder: Path, state: SweepState, trial: TrialState) -> "ContinuedTrial":
        if trial.cannot_restart:
            raise UsageError(
                f"Trial {trial.number} can't go on from its checkpoints: "
                f"{trial.cannot_restart.rstrip('.')}. For a longer run, start it anew."
                + how_to_finish(folder, trial)
            )
        checkpoints = Checkpoints(folder / trial.folder, trial.number)
        steps = [step for step in checkpoints.steps() if step <= trial.steps]
        if not steps:
            raise UsageError(
                f"Trial {trial.number} has no checkpoint to go on from. A task makes them if it "
                "passes save= to hetero.report, and the best keep_checkpoints points keep theirs."
                + how_to_finish(folder, trial)
            )
        damage = checkpoints.damage(steps[-1])
        if damage:
            raise UsageError(f"The checkpoint {checkpoints.path(steps[-1])} is damaged: {damage}.")
        arguments = split_arguments(state.launch.arguments or ())[1]
        return ContinuedTrial(
            folder=str(folder),
            trial=trial.number,
            job_folder=trial.folder,
            seed=trial.seed,
            overrides=trial.overrides,
            keys=list(trial.params),
            arguments=arguments,
            steps=steps,
            code=trial.code,
        )

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    def take_code(self, copies: CodeCopies, config: DictConfig) -> None:
        copies.add_from(Path(self.folder), self.code)

    def study(self, config: DictConfig, arguments: Sequence[str], composer: Composer) -> Study:
        """A study of one point: the trial's values, under the overrides that were given since."""
        live = changeable_keys(config)
        new = [
            line
            for line in arguments
            if line not in self.arguments or is_under(parse(line).key_or_group, live)
        ]
        for line in new:
            if parse(line).is_sweep_override():
                raise UsageError(
                    f"'{line}' has several values, but one trial is continued. Give one."
                )
        space = read_space({}, merged(self.overrides, new), swept=list(map(bare, self.keys)))
        overrides = tuple(space.overrides(space.example({})))
        own = composer.compose(overrides)
        asked = settings_of(own)
        max_t = asked.max_t
        if asked.budget_key or (max_t or 0) <= self.steps[-1]:
            # A cap that the trial has reached was the search's, and not meant for this.
            max_t = None
        settings = replace(
            asked,
            n_trials=1,
            repeats=1,
            repeat_top=None,
            for_each=(),
            enqueue=(),
            warm_start=(),
            where=(),
            engine="queue",
            seed=self.seed,
            sampler=Method("grid"),
            scheduler=Method("fifo"),
            budget_key=None,
            max_t=max_t,
            keep_checkpoints=1,
        )
        searches = (SearchPlan(space, 1),)
        missing = tuple(missing_keys(own))
        return Study(
            settings, space, composer, searches, (request_of(own),), missing, examples=(overrides,)
        )

    def changed_keys(self, overrides: Sequence[str]) -> list[str]:
        """The swept keys to which these overrides give another value than the trial had."""
        then = _values(self.overrides)
        now = _values(overrides)
        return [key for key in map(bare, self.keys) if not same(then.get(key), now.get(key))]

    def check(
        self,
        config: DictConfig,
        study: Study,
        copies: CodeCopies,
        composer_of: Callable[[int], Composer],
    ) -> list[str]:
        [overrides] = study.examples
        folder = Path(self.folder)
        warnings = check_as_for_trial(folder, self.trial, config, study.composer, overrides)
        if changed := self.changed_keys(overrides):
            warnings.append(
                f"Trial {self.trial} made its steps with another {some_of(changed)}, so only those "
                f"after step {self.steps[-1]} count for the result and for best_checkpoint."
            )
        return warnings

    def hand_over(self, loop: "Loop") -> None:
        """Gives the new trial the checkpoints of the old one, and the reports of their steps.

        The best step comes too, so that the new trial's best is that of the whole training.
        A trial with other swept values is another point. It gets the weights, and no score.
        """
        trials = loop.trials
        trial = trials.live.get(0) or loop.draw(0)
        is_same = not self.changed_keys(trial.state.overrides)
        steps = self.steps if is_same else self.steps[-1:]
        theirs = Checkpoints(Path(self.folder, self.job_folder), self.trial)
        reports = read_lineage(Path(self.folder), self.trial).reports if is_same else {}
        try:
            for step in steps:
                trials.checkpoints.of(trial.state).adopt(theirs, step)
        except (OSError, TooLarge) as error:
            raise UsageError(
                f"The checkpoint of trial {self.trial} can't be taken over: {error}"
            ) from None
        inherited = [(step, reports.get(step, {})) for step in steps]
        trials.record(Inherited(trial=trial.number, reports=inherited))


def how_to_finish(folder: Path, trial: TrialState) -> str:
    """A further sentence for a pruned trial, which the user may rather want whole in its sweep."""
    if trial.status != Status.PRUNED:
        return ""
    command = f"hetero resume {shlex.quote(str(folder))} --finish {trial.number}"
    return f" It was pruned. To train it to its end in its own sweep, where it can win: {command}"


def _values(overrides: Sequence[str]) -> dict[str, Any]:
    """The overrides by key, parsed, so that 0.01 and 1e-2 are the same."""
    given = (override for override in map(parse, overrides) if not override.is_delete())
    return {bare(override.get_key_element()): override.value() for override in given}
