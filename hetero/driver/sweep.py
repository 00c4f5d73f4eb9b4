"""One launch of a sweep, first or resumed: from Hydra's call to the exit status."""

import errno
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hetero.cluster.session import Session, check_cluster
from hetero.driver import identity, tuner_limits
from hetero.driver.folder import Copy, claimed, copy_project, sweep_folder
from hetero.driver.manifests import describe_command, describe_launch, software, warnings_about
from hetero.driver.ray_launcher import adopt_launcher
from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.errors import Refusal
from hetero.placement.capacity.groups import describe_groups
from hetero.record.events import ClusterDescribed, Finished, Launched
from hetero.record.files import NO_ROOM, is_full
from hetero.record.journal import read_events
from hetero.record.manifest import write_manifest
from hetero.record.recorder import Recorder
from hetero.record.snapshot import Snapshot
from hetero.record.state import FAILURES, SweepState, TrialState, read_state
from hetero.space.composing import Composer
from hetero.space.study import Study, read_study
from hetero.views.console import say, summary
from hetero.views.progress import showing
from hetero.worker.messages import Program
from hetero.worker.program import describe_program, find_command

if TYPE_CHECKING:
    from hetero.cluster.nodes import Fleet
    from hetero.driver.jobs import SweepJobs


@dataclass
class Options:
    """What `hetero resume` or `hetero reproduce` asks of the script that it starts."""

    retry_failed: bool = False
    # Called in place of the sweep, with the same arguments.
    instead: Callable[[DictConfig, HydraContext, Any], int] | None = None


options = Options()


def run_sweep(config: DictConfig, context: HydraContext, task: Any, arguments: list[str]) -> int:
    """Gives the exit status."""
    if options.instead:
        return options.instead(config, context, task)
    folder = sweep_folder(config)
    try:
        with claimed(folder) as manifest:
            return _Launch(folder, manifest, config, context, task, arguments).run()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        say(
            f"hetero: the disk that holds {folder} is full. What was recorded is intact. Free some "
            "space, then run the command again with the same hydra.sweep.dir, or hetero resume.",
            error=True,
        )
        return 1


class _Launch:
    def __init__(
        self,
        folder: Path,
        manifest: dict[str, Any] | None,
        config: DictConfig,
        context: HydraContext,
        task: Any,
        arguments: list[str],
    ) -> None:
        """Makes every check that needs no Ray."""
        self._folder, self._manifest, self._config = folder, manifest, config
        self._context, self._task, self._command = context, task, find_command()
        self._state = read_state(folder)
        if manifest and "reproduces" in manifest:
            raise Refusal(f"{folder} holds the rerun of one trial, not a sweep to carry on.")
        if manifest:
            self._copies = [Copy.from_entry(folder, entry) for entry in manifest["code"]]
            if manifest["command"] and self._command:
                scripts = (manifest["command"]["script"], self._command.script)
                self._copies = [copy.following(*scripts) for copy in self._copies]
        else:
            self._copies = [copy_project(folder, "code", self._command, config)]
        composer = self._composer(self._copies[0])
        earlier = manifest and manifest["identity"]["sampler"]["name"]
        study = read_study(config, arguments, composer, earlier or None)
        self._identity = identity.identity(study, config)
        if manifest:
            identity.check_same(folder, manifest["identity"], self._identity)
        adopted = adopt_launcher(config, study.settings.cluster)
        self._init = adopted.init
        self._study = replace(study, settings=replace(study.settings, cluster=adopted.cluster))
        self._shutdown = Shutdown(study.settings.time_budget)

    def run(self) -> int:
        study, state = self._study, self._state
        if study.settings.dry_run:
            return self._plan()
        failed = [t for t in state.trials.values() if t.status in FAILURES] * options.retry_failed
        unfinished = any(trial.status is None for trial in state.trials.values())
        complete = state.outcome == "done" and study.n_trials <= (state.launch.n_trials or 0)
        if complete and not unfinished and not failed:
            Recorder(self._folder, state).close()
            say(f"hetero: the sweep in {self._folder} is finished, so there is nothing to run.")
            say("\n".join(summary(state, self._folder)))
            return exit_status(state, study, [])
        if study.settings.engine == "tuner":
            tuner_limits.check_settings(study, resumed=bool(state.trials))
        check_cluster(study.settings.cluster, study.requests)
        recorder = Recorder(self._folder, state)
        with self._shutdown.listening(), showing(self._folder, state) as show:
            recorder.observers.append(show)
            try:
                self._run_on_cluster(recorder, failed)
            except Interrupted:
                pass
            finally:
                self._shutdown.patient = True
                self._close(recorder, sys.exc_info()[1])
        return exit_status(state, study, self._shutdown.signals)

    def _plan(self) -> int:
        from hetero.driver.dry_run import show_plan

        show_plan(self._study, self._folder, self._program(Copy(Snapshot())))
        return 0

    def _run_on_cluster(self, recorder: Recorder, failed: list[TrialState]) -> None:
        study, settings = self._study, self._study.settings
        with Session(settings.cluster, self._folder, study.requests) as session:
            try:
                program = self._program(self._copies[0])
                with session.fleet(program, settings.preload, self._init) as fleet:
                    self._run_trials(fleet, recorder, failed)
            finally:
                self._shutdown.patient = True

    def _run_trials(self, fleet: "Fleet", recorder: Recorder, failed: list[TrialState]) -> None:
        from hetero.driver.jobs import Code, SweepJobs
        from hetero.driver.trackers import Trackers

        study = self._study
        jobs = SweepJobs(study, self._folder, fleet.ledger)
        run = self._engine(jobs, fleet, recorder, failed)
        trackers = Trackers(study.settings.trackers, self._folder, self._state)
        if failed:
            name = f"code-{len(self._copies)}"
            self._copies.append(copy_project(self._folder, name, self._command, self._config))
        for index, copy in enumerate(self._copies):
            composer = self._composer(copy) if index else study.composer
            jobs.code.append(Code(self._program(copy), composer))
        self._open(recorder, failed, fleet)
        with trackers.attached(recorder):
            run()

    def _engine(
        self, jobs: "SweepJobs", fleet: "Fleet", recorder: Recorder, failed: list[TrialState]
    ) -> Callable[[], None]:
        """Builds the sampler and the scheduler, which may be refused. Gives what runs them."""
        from hetero.cluster.backend import RayBackend
        from hetero.engine.loop import Loop
        from hetero.engine.options import LoopOptions
        from hetero.search.tune_search import TuneSearch

        study, shutdown = self._study, self._shutdown
        if study.settings.engine == "tuner":
            from hetero.driver.tuner import TunerRun

            return TunerRun(study, jobs, fleet, recorder, shutdown).run
        search = TuneSearch(study.settings, jobs.space, study.n_points)
        options = LoopOptions.of_sweep(study.settings, study.requests)
        loop = Loop([search], jobs, RayBackend(fleet), fleet.ledger, recorder, shutdown, options)

        def run() -> None:
            loop.replay(read_events(self._folder))
            for trial in failed:
                loop.trials.reopen(trial, len(self._copies) - 1)
            loop.run()

        return run

    def _program(self, copy: Copy) -> Program:
        return describe_program(self._command, self._task, self._context, copy.snapshot)

    def _patch_name(self, failed: list[TrialState]) -> str | None:
        """For a launch that brings new code. Any other runs that of an earlier one."""
        if not self._manifest:
            return "uncommitted.patch"
        return f"uncommitted-{len(self._copies) - 1}.patch" if failed else None

    def _open(self, recorder: Recorder, failed: list[TrialState], fleet: "Fleet") -> None:
        """The first writes to the record: all that could refuse the sweep lies behind."""
        study, folder, manifest = self._study, self._folder, self._manifest
        cluster = describe_groups(fleet.ledger, study.requests)
        provenance = software(self._command, folder, self._patch_name(failed))
        provenance["hardware"] = fleet.hardware()
        if not manifest:
            OmegaConf.save(self._config, folder / "multirun.yaml")
            first = {
                "command": describe_command(self._command, self._copies[0].snapshot),
                "identity": self._identity,
                "changeable": identity.changeable_keys(self._config),
                "cluster": cluster,
                "code": [self._copies[0].entry(folder)],
            }
            write_manifest(folder, {**first, **provenance})
        elif failed:
            code = [*manifest["code"], self._copies[-1].entry(folder)]
            write_manifest(folder, {**manifest, "code": code})
        changed = self._copies[-1 - bool(failed)].snapshot.changed_files() if manifest else []
        launched = Launched(
            **describe_launch(study, self._command, self._config),
            # Trials that have made a step keep their code. All others get this copy of it.
            code=len(self._copies) - 1,
            changed_files=changed,
            retrying=[trial.number for trial in failed],
            warnings=[*self._copies[-1].warnings, *warnings_about(study)],
            **{
                key: now for key, now in provenance.items() if manifest and now != manifest.get(key)
            },
        )
        recorder.note(launched)
        recorder.note(ClusterDescribed(**cluster, emulated=bool(study.settings.cluster.emulate)))

    def _close(self, recorder: Recorder, error: BaseException | None) -> None:
        if error and is_full(self._folder):
            raise OSError(errno.ENOSPC, "No space left on device") from error
        try:
            if recorder.wrote:
                recorder.note(Finished(outcome="error" if error else self._outcome()))
        finally:
            recorder.close()
        if recorder.wrote:
            write_report_if_possible(self._folder)

    def _outcome(self) -> str:
        """A signal or the time budget that came after the last trial has stopped nothing."""
        trials = self._state.trials.values()
        done = len(trials) >= self._study.n_trials and all(trial.status for trial in trials)
        return "done" if done else self._shutdown.reason or "done"

    def _composer(self, copy: Copy) -> Composer:
        # On a resume, the cluster and the resources are today's, not those of the launch.
        live = identity.changeable_keys(self._config) if self._manifest else ()
        composer = Composer(self._config, self._context.config_loader, copy.snapshot, live)
        if self._manifest:
            composer.follow_edits_of_the_sweeper()
        return composer


def write_report_if_possible(folder: Path) -> None:
    """The record is whole without it, so a fault here must not change the exit status."""
    try:
        from hetero.views.report import write_report

        say(f"Report: {write_report(folder)}")
    except Exception as error:
        say(f"hetero: report.html wasn't written ({error!r}). Try `hetero report`.", error=True)


def exit_status(state: SweepState, study: Study, signals: list[int]) -> int:
    if signals:
        return 128 + signals[0]
    ended = [trial for trial in state.trials.values() if trial.status]
    failures = sum(trial.status in FAILURES for trial in ended)
    if failures > study.settings.max_failure_rate * len(ended) + 1e-9:
        return 1
    if state.outcome != "done":
        return 0 if state.outcome == "out_of_time" else 1
    has_objective = state.objective.metrics or any(trial.values for trial in ended)
    return 1 if has_objective and not state.winners() else 0
