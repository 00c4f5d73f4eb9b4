"""What a launch is to do, worked out and checked without Ray, and before anything is recorded."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from hetero.config.settings import Settings
from hetero.config.space.composing import Composer
from hetero.config.space.steering import Steering
from hetero.config.space.study import Study, read_study
from hetero.config.space.where import check_are_conditions
from hetero.errors import UsageError
from hetero.launch import extend, finish, identity, priors, rerun
from hetero.launch.checks import mistakes
from hetero.launch.checks.direction import check_direction, check_new_metric
from hetero.launch.checks.script import check_script
from hetero.launch.continuation import ContinuedTrial
from hetero.launch.environment import Environment, recorded_digests
from hetero.launch.extend import KeptConfigs
from hetero.launch.folder import CodeCopies
from hetero.launch.manifests import describe_command
from hetero.launch.objective import as_overrides, keep_objective, lost_closing_metrics, what_acted
from hetero.launch.origin import Origin
from hetero.launch.other_launchers import adopt_launcher
from hetero.launch.script import SweepCall, merged
from hetero.launch.task_digest import check_task, task_digests
from hetero.launch.variation import Typed, Variation
from hetero.record.events import Fields, Launched
from hetero.record.manifest import FORMAT
from hetero.record.ranking import is_finished
from hetero.record.rescoring import rescore
from hetero.record.state import SweepState, read_state
from hetero.record.statuses import Outcome
from hetero.record.trial import FAILURES


@dataclass(frozen=True)
class ResumeFlags:
    """The flags of `hetero resume`."""

    retry_failed: bool = False
    extend: bool = False
    rerun: Sequence[str] = ()
    finish: Sequence[str] = ()
    overrides: Sequence[str] = ()
    # Only for a sweep from `hetero vary`.
    typed: Typed = field(default_factory=Typed)

    @property
    def takes_todays_code(self) -> bool:
        return self.retry_failed or self.extend or bool(self.rerun)


class Preparation:
    """The study of one launch, checked against what the folder holds, with its warnings.

    Its constructor raises each refusal that needs no cluster.
    """

    def __init__(
        self,
        folder: Path,
        manifest: dict[str, Any] | None,
        call: SweepCall,
        copies: CodeCopies,
        flags: ResumeFlags,
        origin: Origin | None,
    ) -> None:
        """A first launch has its copy of the code already."""
        self.folder = folder
        self.manifest = manifest
        self.call = call
        self.copies = copies
        state = read_state(folder)
        self.state = state
        self.composer_of = cache(self._new_composer)
        self.origin = self._recorded_origin(manifest, flags) if manifest else origin
        self.rerun = rerun.select(state, flags.rerun)
        self.retrying = _failed(state, self.rerun.void) if flags.retry_failed else []
        if self.retrying or flags.extend or flags.rerun:
            copies.add_todays(call.config, only_if_changed=not self.retrying)
        self.rerun = rerun.with_their_losers(state, self.rerun, copies.latest)
        self._asked = finish.asked_for(state, flags.finish, self.rerun, self.retrying)
        self.base = base_code(state) if state.has_launched and not flags.extend else copies.latest
        if state.has_launched:
            keep_objective(call.config, state, state.objective.score)
        study = self._read_from_origin(origin) if origin and not manifest else self._read_study()
        has_priors = priors.has_priors(manifest, study.settings)
        if not has_priors:  # the setting has no effect, so a resume may have any
            study = replace(study, settings=replace(study.settings, prior=Settings.prior))
        self._environment = Environment(call.config, study.composer, study.examples)
        self.identity: Fields = identity.identity(study, call.config)
        if self.origin:
            self.identity = self.origin.identity(self.identity, call)
        self._task = {} if call.entry.command else task_digests(call.entry.task, study, call.config)
        self._kept = KeptConfigs(self.composer_of, identity.changeable_keys(call.config))
        self.restated: Sequence[Fields] = ()
        self.extends = False
        if manifest:
            self._check_against_record(manifest, study, flags.extend)
        objective = study.settings.objective
        self.ranks_again = state.has_launched and objective != state.objective
        self._rescored = rescore(folder, objective) if self.ranks_again else []
        setup = adopt_launcher(call.config, study.settings.cluster)
        self.ray_init = setup.ray_init
        self.study = replace(
            study,
            settings=replace(study.settings, cluster=setup.cluster),
            searches=extend.resumed(study.searches, state, self.restated),
        )
        if has_priors:
            self.study = priors.with_priors(self.study, state, flags.extend)
        self.unsteered = self.study
        self.steering = Steering.of(state).at_launch(study.settings, flags.overrides)
        if manifest and self.extends and self.steering.where:
            added = identity.added_values(state.identity_in(manifest), self.identity, self.study)
            self.steering.check_allows(self.study, added)
        self.study = self.steering.applied(self.study, extend.drawn_points(state, self.restated))
        self._plan_whole_runs(flags.extend)
        if self.has_work:
            _check_workers(self.study, state, self.rerun.void)
        self.warnings = self._check_changes(origin) + self._find_warnings(origin)

    @property
    def has_work(self) -> bool:
        has_more_trials = self.study.n_trials > (self.state.launch.n_trials or 0)
        is_asked = self.retrying or self.rerun.again or self.finishes or self._enqueues_new
        return not self._was_done or has_more_trials or bool(is_asked)

    @property
    def _was_done(self) -> bool:
        return self.state.outcome == Outcome.DONE and is_finished(self.state)

    def _plan_whole_runs(self, extends: bool) -> None:
        """Sets `finishes` and `hints`. Only `--extend` reopens a finished sweep for `enqueue`."""
        enqueued = finish.EnqueuedPoints(self.study.searches, self.state, self.restated)
        self._enqueues_new = extends and enqueued.has_new
        self.finishes = list(self._asked)
        if self.study.settings.scheduler.name == "freeze_thaw" and (extends or not self._was_done):
            self.finishes += enqueued.finishes()
        named = enqueued.not_whole if extends else ()
        self.hints = finish.hints(self.folder, self.rerun, named, self.finishes)

    def changed_files(self) -> list[str]:
        return self.copies.changed_files(trial.code for trial in self.state.trials.values())

    def first_manifest(self) -> dict[str, Any]:
        """What a first launch's manifest says of the sweep. Writes the files that go with it."""
        config = self.call.config
        snapshot = self.copies.all[self.base].snapshot
        manifest: dict[str, Any] = {
            "command": describe_command(self.call.entry, snapshot),
            "identity": self.identity,
            "changeable": identity.changeable_keys(config),
            "environment": self._environment.digests(snapshot),
        }
        if self._task:
            manifest["task"] = self._task
        manifest.update(priors.keep_priors(self.folder, self.study))
        if self.origin:
            self.origin.keep_files()
            manifest[self.origin.FIELD] = self.origin.fields()
        return manifest

    def amendments(self) -> dict[str, Any]:
        """The fields of the `launched` event that say what this launch changes about the sweep."""
        return {
            "identity": self.identity if self.extends else None,
            **(self.origin.launch_fields() if self.origin else {}),
            "priors": priors.describe_priors(self.study, self.state),
            "steering": asdict(self.steering) if self.steering else None,
            "first_workers": self._first_workers(),
            "environment": self._new_digests() or None,
            "changed_variables": self._environment.changed,
            "finishing": tuple(asked.trial for asked in self._asked),
            "rescored": self._rescored,
            "restated": tuple(self.restated),
            "rerunning": tuple(trial.number for trial in self.rerun.again),
            "withdrawn": tuple(trial.number for trial in self.rerun.withdrawn),
        }

    def new_ranking(self) -> Launched:
        """The event that ranks a finished sweep again. All else stays as at its last launch."""
        launch = self.state.launch
        objective = self.study.settings.objective
        return replace(
            launch,
            time=0,
            format=FORMAT,
            directions=objective.directions,
            score=objective.score,
            rescored=self._rescored,
            arguments=launch.arguments and merged(launch.arguments, as_overrides(objective)),
            warnings=self.warnings,
            environment=self._environment.accepted or None,
            changed_variables=(),
            identity=None,
            restated=(),
            retrying=(),
            finishing=(),
            rerunning=(),
            withdrawn=(),
        )

    def _new_digests(self) -> dict[str, str]:
        """Those of accepted changes, and of variables that only a new copy of the code reads."""
        if not self.manifest:
            return {}
        found = {}
        if self.copies.new:
            recorded = recorded_digests(self.manifest, self.state)
            today = self._environment.digests(self.copies.new.snapshot)
            found = {name: digest for name, digest in today.items() if name not in recorded}
        return found | self._environment.accepted

    def _check_changes(self, new_origin: Origin | None) -> list[str]:
        """Refuses inputs that aren't those of the earlier runs, or warns if they are accepted."""
        config = self.call.config
        study = self.study
        state = self.state
        if new_origin:
            return new_origin.check(config, study, self.copies, self.composer_of)
        if not self.manifest:
            return []
        # A variable that was missing or wrong may be why all have failed.
        others = (trial for trial in state.trials.values() if trial.number not in self.retrying)
        begins_anew = bool(self.retrying) and not any(t.steps or t.values for t in others)
        self._environment.check(recorded_digests(self.manifest, state), begins_anew)
        warnings = list(self._environment.warnings)
        accepted = study.settings.accept_changes
        if self._task:
            warnings += check_task(self.folder, self.manifest.get("task"), self._task, accepted)
        again = self.rerun.void.union(self.retrying)
        if again:
            warnings += self._kept.check_staying(state, self.copies.latest, again, accepted)
        return warnings

    def _find_warnings(self, new_origin: Origin | None) -> list[str]:
        warnings: list[str] = []
        if self.copies.new:
            warnings += self.copies.new.warnings
        warnings += self.rerun.warnings
        warnings += mistakes.find(self.study, self.call.config, self.call.context)
        is_new = not self.manifest and not new_origin
        warnings += check_script(self.call.entry, "with hetero.load(DIR)", is_new)
        warnings += lost_closing_metrics(self.folder, self.state, self._rescored)
        return warnings

    def _first_workers(self) -> int | None:
        if self.state.has_launched:
            return self.state.launch.first_workers
        first, *others = {request.workers for request in self.study.requests}
        return None if others else first

    def _read_study(self) -> Study:
        call = self.call
        manifest = self.manifest
        composer = self.composer_of(self.base)
        if self.origin:
            return self.origin.study(call.config, call.arguments, composer)
        if manifest:
            sampler = manifest["identity"]["sampler"]["name"]
            warm = priors.kept_warm_start(self.folder, manifest)
            is_old = self.state.has_launched and self.state.all_launches[0].format < 3
            study = read_study(call.config, call.arguments, composer, sampler, warm, is_old)
            if not is_old:
                mistakes.check_headers(study)  # an extension may bring new files
            return study
        study = read_study(call.config, call.arguments, composer)
        mistakes.check_headers(study)
        check_direction(study)
        check_are_conditions(study.settings.where)
        _check_first_points(study)
        return study

    def _recorded_origin(self, manifest: dict[str, Any], flags: ResumeFlags) -> Origin | None:
        if Variation.FIELD in manifest:
            then = self.state.identity_in(manifest)
            return Variation.resumed(manifest[Variation.FIELD], then, self.folder, flags.typed)
        if ContinuedTrial.FIELD not in manifest:
            return None
        if flags.extend or flags.rerun:
            raise UsageError(
                f"{self.folder} holds one continued trial. For more, use hetero continue."
            )
        return ContinuedTrial(**manifest[ContinuedTrial.FIELD])

    def _read_from_origin(self, origin: Origin) -> Study:
        """The study of a first launch that begins from another sweep's trials, with its aim."""
        config = self.call.config
        theirs = read_state(Path(origin.folder))
        keep_objective(config, theirs, theirs.chosen_score)
        study = self._read_study()
        if study.settings.objective.metrics != theirs.objective.metrics:
            check_new_metric(study.settings, config, origin.arguments)
        return study

    def _check_against_record(
        self, manifest: dict[str, Any], study: Study, may_extend: bool
    ) -> None:
        """Refuses a study that is another sweep. Of an extension, sets `restated` and `extends`."""
        state = self.state
        then = state.identity_in(manifest)
        acted = what_acted(state, study.settings)
        if acted:
            then = identity.with_objective(then, state.objective)
            identity.check_not_ranked_again(self.folder, then, self.identity, acted)
        then = identity.with_objective(then, study.settings.objective)
        if not may_extend:
            identity.check_same(self.folder, then, self.identity)
            return
        identity.check_extension(then, self.identity, study.space)
        kept = self._kept
        self.restated = extend.restate(state, study.space, study.settings, kept.value)
        kept.check(state, study, self.restated, self.rerun.void)
        if self.origin and state.has_launched:
            self.origin.check_extension(self.copies, self.rerun.void)
        self.extends = then != self.identity or self.copies.new is not None

    def _new_composer(self, code: int) -> Composer:
        # On a resume, the cluster and the resources are today's, not those of the launch.
        config = self.call.config
        later = bool(self.manifest or self.origin)
        live = identity.changeable_keys(config) if later else ()
        snapshot = self.copies.all[code].snapshot
        composer = Composer(config, self.call.context.config_loader, snapshot, live)
        if later:
            composer.follow_edits_of_the_sweeper()
        return composer


def base_code(state: SweepState) -> int:
    """The copy of the project whose configs the sweep's space was written for."""
    return (state.extension or next(iter(state.all_launches), state.launch)).code


def _failed(state: SweepState, void: Collection[int]) -> list[int]:
    trials = (trial for trial in state.trials.values() if trial.number not in void)
    return [trial.number for trial in trials if trial.status in FAILURES]


def _check_workers(study: Study, state: SweepState, void: Collection[int]) -> None:
    """Refuses a number of workers that a trial can't go on with.

    That trial would fail, and lose its steps.
    """
    asked = sorted({request.workers for request in study.requests})
    for trial in state.trials.values():
        if trial.limit and trial.number not in void and not set(asked) & set(trial.limit.counts):
            counts = ", ".join(map(str, trial.limit.counts[:12]))
            raise UsageError(
                f"resources.workers is {asked[0]}, but trial {trial.number} can't run on so many: "
                f"{trial.limit.reason}. Choose from {counts}. Nothing was changed."
            )


def _check_first_points(study: Study) -> None:
    settings = study.settings
    most = max(len(search.enqueued) for search in study.searches)
    if settings.n_trials and most > settings.n_trials:
        raise UsageError(
            f"enqueue has {most} points for one search, but they count toward n_trials, which is "
            f"{settings.n_trials}. Raise that."
        )
    has_room = any(search.n_points > len(search.enqueued) for search in study.searches)
    learns = any(search.warm or study.warm.sources_for(search.space) for search in study.searches)
    if settings.warm_start and has_room and not learns:
        raise UsageError(
            "None of the best points in hydra.sweeper.warm_start has a value that this sweep "
            "could take: they have other keys, or lie outside its ranges."
        )
