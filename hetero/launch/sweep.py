"""One launch of a sweep, first or resumed: from Hydra's call to the exit status."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import OmegaConf
from threadpoolctl import threadpool_limits

from hetero.cluster.session import ray_backend
from hetero.config.space.study import Study
from hetero.engine.shutdown import Shutdown
from hetero.errors import UsageError
from hetero.launch import tuner_limits
from hetero.launch.continuation import ContinuedTrial
from hetero.launch.folder import (
    MULTIRUN,
    PATCH,
    CodeCopies,
    check_unused,
    claimed,
    earlier_manifest,
    sweep_folder,
)
from hetero.launch.manifests import describe_launch, record_software
from hetero.launch.origin import Origin
from hetero.launch.preload import modules_to_preload
from hetero.launch.preparation import Preparation, ResumeFlags
from hetero.launch.project import relocated
from hetero.launch.returns import JobReturns
from hetero.launch.run import Engine, LaunchPlan, Work, run_launch, warn
from hetero.launch.script import SweepCall, SweepResult
from hetero.launch.trackers.optuna_mirror import OptunaMirror
from hetero.node.backend import AgentBackend, BackendSpec
from hetero.node.pool import NodePool
from hetero.placement.capacity.groups import describe_groups
from hetero.placement.capacity.ledger import Ledger
from hetero.record import clock
from hetero.record.code.snapshot import Snapshot
from hetero.record.events import ClusterDescribed, Ended, Event, Finished, Launched
from hetero.record.files import NO_ROOM, claim_derived, lack_of_room
from hetero.record.held_folder import HeldFolder
from hetero.record.journal import read_events
from hetero.record.manifest import FORMAT, write_manifest
from hetero.record.ranking import Ranking, by_search
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.statuses import Outcome, Status
from hetero.record.trial import FAILURES
from hetero.text import all_of, say, some_of
from hetero.views.terminal.progress import showing
from hetero.views.terminal.summary import summary
from hetero.views.warnings import cut_short

if TYPE_CHECKING:
    from hetero.engine.loop import Loop
    from hetero.engine.options import LoopOptions
    from hetero.launch.jobs import SweepJobs
    from hetero.launch.trackers.callbacks import Trackers

_EARLY_TRIAL = 19
_TUNER_CANNOT_STEER = (
    "hydra.sweeper.engine is tuner, which can't be steered. Stop the sweep, and resume it with "
    "hydra.sweeper.engine=queue."
)


def launch_sweep(
    call: SweepCall,
    flags: ResumeFlags | None = None,
    origin: Origin | None = None,
    on_launched: Callable[[], None] = lambda: None,
) -> SweepResult:
    """Starts the sweep that the call asks for, or carries it on if its folder holds it already.

    Only a new folder takes an `origin`: the trials of another sweep from which it begins.
    `on_launched` is called once the launch is in the record, and can no longer be refused.
    """
    folder = sweep_folder(call.config)
    try:
        with claimed(folder) as held:
            manifest = earlier_manifest(folder)
            if manifest and "reproduces" in manifest:
                raise UsageError(f"{folder} holds the rerun of one trial, not a sweep to carry on.")
            copies = CodeCopies(held, manifest, call.entry.command)
            if origin:
                origin.take_code(copies, call.config)
            elif not manifest:
                check_unused(folder)
                copies.add_todays(call.config)
            if flags is None or not manifest:
                flags = ResumeFlags()
            try:
                prepared = Preparation(folder, manifest, call, copies, flags, origin)
                returns = JobReturns(held, prepared.state, prepared.study)
                status = _carry_out(prepared, held, returns, on_launched)
                return SweepResult(status, returns.jobs() if call.entry.wants_jobs else ())
            finally:
                copies.discard_new()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        what = "your quota on the disk" if error.errno == errno.EDQUOT else "the disk"
        say(
            f"hetero: {what} that holds {folder} is full. What was recorded is intact. Free some "
            "space, then run the command again with the same hydra.sweep.dir, or hetero resume.",
            error=True,
        )
        return SweepResult(1)


def _carry_out(
    prepared: Preparation, held: HeldFolder, returns: JobReturns, on_launched: Callable[[], None]
) -> int:
    """Shows a dry run's plan, runs what is left, or says that nothing is. Gives the exit status."""
    study = prepared.study
    if study.settings.dry_run:
        from hetero.launch.checks.dry_run import show_plan

        program = prepared.call.entry.program(Snapshot())
        show_plan(study, prepared.folder, program, prepared.warnings)
        return 0
    for hint in prepared.hints:
        say(f"hetero: {hint}")
    shutdown = Shutdown(study.settings.time_budget)
    earlier = [launch.directions for launch in prepared.state.all_launches]
    mirror = OptunaMirror(study, held, earlier) if study.settings.storage else None
    # It goes on until the journal's last line, after which its warnings can only be said.
    with mirror.following(lambda text: warn([text])) if mirror else nullcontext():
        if prepared.has_work:
            _run_unfinished(_SweepPlan(prepared, held, shutdown, returns, on_launched), prepared)
        elif prepared.ranks_again:
            _rank_again(prepared)
        else:
            _show_finished(prepared)
    return _exit_status(prepared.state, study, shutdown.signals)


def _run_unfinished(plan: LaunchPlan, prepared: Preparation) -> None:
    if prepared.study.settings.engine == "tuner":
        tuner_limits.check_settings(prepared.study, resumed=bool(prepared.state.trials))
    warn(prepared.warnings)
    clock.start(not_before=prepared.state.latest)
    with showing(prepared.folder, prepared.state) as show:
        plan.recorder.observers += [
            partial(_show_unless_moved, show, plan.recorder),
            partial(_warn_early, plan.recorder),
            partial(_outdate_report, prepared.folder),
        ]
        run_launch(plan, ray_backend)


def _rank_again(prepared: Preparation) -> None:
    """Records a finished sweep's new objective, and writes its results and its report anew."""
    folder = prepared.folder
    assert prepared.manifest
    warn(prepared.warnings)
    write_manifest(folder, {**prepared.manifest, "format": FORMAT})
    clock.start(not_before=prepared.state.latest)
    recorder = Recorder(folder, prepared.state)
    recorder.append(prepared.new_ranking())
    recorder.append(Finished(outcome=Outcome.DONE.value))
    warn(recorder.close())
    say(f"hetero: the sweep in {folder} is finished, and is ranked again.")
    say("\n".join(summary(prepared.state, folder)))
    _write_report_if_possible(folder)


def _show_finished(prepared: Preparation) -> None:
    known = {text for launch in prepared.state.all_launches for text in launch.warnings}
    warn(text for text in prepared.warnings if text not in known)  # the summary has the others
    warn(Recorder(prepared.folder, prepared.state).close())
    say(f"hetero: the sweep in {prepared.folder} is finished, so there is nothing to run.")
    if prepared.extends:
        say(
            "  The extension adds no trial, so it wasn't recorded. If each search has used its "
            "n_trials, raise hydra.sweeper.n_trials in the same command."
        )
    if prepared.steering.where:
        say(
            f"  As it was steered, new points must meet {all_of(prepared.steering.where)}. To "
            "lift that, give hetero resume 'hydra.sweeper.where=[]'."
        )
    changed = prepared.changed_files()
    if changed:
        say(
            f"  {some_of(changed)} changed since these results were made. For results of "
            "today's code and configs, use --rerun, or choose another hydra.sweep.dir."
        )
    say("\n".join(summary(prepared.state, prepared.folder)))


class _SweepPlan(LaunchPlan):
    """The plan of a sweep: its searches' trials, recorded in its folder.

    It imports Tune and the engine late, so that Ray starts beside those imports.
    """

    def __init__(
        self,
        prepared: Preparation,
        held: HeldFolder,
        shutdown: Shutdown,
        returns: JobReturns,
        on_launched: Callable[[], None],
    ) -> None:
        self._prepared = prepared
        self._study = prepared.study
        self._entry = prepared.call.entry
        self._returns = returns
        self._on_launched = on_launched
        self._trackers: Trackers | None = None
        settings = self._study.settings
        requests = self._study.requests
        program = self._entry.program(prepared.copies.all[prepared.base].snapshot)
        spec = BackendSpec(
            settings.cluster,
            prepared.folder,
            requests,
            program,
            modules_to_preload(settings.preload),
            prepared.ray_init,
        )
        super().__init__(spec, Recorder(held, prepared.state), shutdown)
        self.cannot_be_steered = _TUNER_CANNOT_STEER if settings.engine == "tuner" else None

    def engine(self, backend: AgentBackend) -> Engine:
        if self._study.settings.engine != "tuner":
            return super().engine(backend)
        from hetero.launch.tuner import TunerRun

        pool = backend.pool
        jobs = self._jobs(pool.ledger)
        return TunerRun(self._study, jobs, pool, self.recorder, self.shutdown, self._options())

    def work(self, ledger: Ledger) -> Work:
        from hetero.launch.steering import Steerer
        from hetero.search.building import build_search

        prepared = self._prepared
        searches = [build_search(self._study.settings, plan) for plan in self._study.searches]
        steerer = Steerer(
            prepared.unsteered, self.recorder, self.shutdown, build_search, not prepared.origin
        )
        options = replace(self._options(), next_change=steerer.next_change)
        return Work(searches, self._jobs(ledger), options)

    @contextmanager
    def recording(self, engine: Engine, pool: NodePool) -> Iterator[None]:
        from hetero.engine.loop import Loop
        from hetero.launch.trackers.callbacks import Trackers

        settings = self._study.settings
        state = self._prepared.state
        trackers = Trackers(settings.trackers, self.spec.folder, state, self.shutdown)
        self._open(pool)
        self._trackers = trackers
        with trackers.attached(self.recorder):
            if isinstance(engine, Loop):
                self._restore(engine)
            # A model's matrices are small, and the cores are the trials'.
            has_model = settings.scheduler.name == "freeze_thaw"
            with threadpool_limits(1, "blas") if has_model else nullcontext():
                yield

    def close(self, outcome: Outcome, error: BaseException | None) -> None:
        if self._trackers:
            self._trackers.finish(self.recorder)
        lack = lack_of_room(self.spec.folder) if error else None
        if lack:
            raise OSError(lack, os.strerror(lack)) from error
        super().close(outcome, error)
        asked_by = self.shutdown.asked_by
        if self.recorder.wrote:
            if self.recorder.folder.is_dir():
                _write_report_if_possible(self.recorder.folder)
        elif asked_by is not None:
            say(f"hetero: {asked_by} stopped the sweep while it started. Nothing was run.")

    def _options(self) -> "LoopOptions":
        from hetero.engine.options import LoopOptions

        options = LoopOptions(self._study.requests, self._study.settings)
        if self._entry.wants_jobs:
            return replace(options, on_result=self._returns.keep)
        return options

    def _jobs(self, ledger: Ledger) -> "SweepJobs":
        from hetero.launch.jobs import CodeVersion, SweepJobs

        prepared = self._prepared
        codes = []
        for number, copy in enumerate(prepared.copies.all):
            is_base = number == prepared.base
            program = self.spec.program if is_base else self._entry.program(copy.snapshot)
            codes.append(CodeVersion(program, prepared.composer_of(number)))
        return SweepJobs(self._study, prepared.folder, ledger, codes, self._entry.wants_jobs)

    def _restore(self, loop: "Loop") -> None:
        """Brings the loop to where the last launch ended, or to where the origin's trials were."""
        prepared = self._prepared
        loop.replay(read_events(prepared.folder))
        for number in prepared.retrying:
            loop.trials.reopen(prepared.state.trials[number], prepared.copies.latest)
        loop.trials.decisions += prepared.finishes
        if prepared.origin and prepared.state.continued_from is None:
            prepared.origin.hand_over(loop)

    def _open(self, pool: NodePool) -> None:
        """Makes the first writes to the record. All that could refuse the sweep lies behind."""
        prepared = self._prepared
        study = self._study
        folder = self.spec.folder
        manifest = prepared.manifest
        copies = prepared.copies
        command = self._entry.command
        cluster = describe_groups(pool.ledger, study.requests)
        patch = None  # a launch that brings no new code runs that of an earlier one
        if copies.new and not isinstance(prepared.origin, ContinuedTrial):
            patch = f"uncommitted-{copies.latest}.patch" if manifest else PATCH
        provenance = record_software(command, folder, patch)
        provenance["hardware"] = pool.hardware()
        differing = {}
        if manifest:
            differing = {key: now for key, now in provenance.items() if now != manifest.get(key)}
        launched = Launched(
            **describe_launch(study, command, prepared.call.config),
            **prepared.amendments(),
            # Trials that have made a step keep their code. All others get this copy of it.
            code=copies.latest,
            changed_files=prepared.changed_files(),
            retrying=prepared.retrying,
            warnings=prepared.warnings,
            **differing,
        )
        if not manifest:
            claim_derived(folder)
            OmegaConf.save(prepared.call.config, folder / MULTIRUN)
        whole = manifest or {**prepared.first_manifest(), "cluster": cluster, **provenance}
        if command:
            whole = relocated(whole, command.script)
        whole = {**whole, "format": FORMAT, "folder": str(folder), "code": copies.record()}
        if whole != manifest:
            write_manifest(folder, whole)
        prepared.rerun.remove_result_files(folder)
        self.recorder.append(launched)
        prepared.rerun.set_aside(folder, prepared.state)
        emulated = bool(study.settings.cluster.emulate)
        self.recorder.append(ClusterDescribed(**cluster, emulated=emulated))
        self._on_launched()


def _show_unless_moved(show: Callable[[Event], None], recorder: Recorder, event: Event) -> None:
    """After a move, the summary's paths and commands would be those of the old place."""
    if not (isinstance(event, Finished) and recorder.has_moved):
        show(event)


def _outdate_report(folder: Path, event: Event) -> None:
    """Marks an earlier launch's page, which must not pass for the result if this one is killed."""
    if isinstance(event, Launched) and (folder / "report.html").is_file():
        from hetero.views.report import mark_outdated

        with suppress(OSError, UnicodeError):  # the sweep doesn't need it
            mark_outdated(folder)


def _warn_early(recorder: Recorder, event: Event) -> None:
    """Warns if the trials are all cut short. A long sweep shouldn't have to end before it does."""
    if isinstance(event, Ended) and event.trial == _EARLY_TRIAL:
        text = cut_short(recorder.state)
        if text:
            recorder.warn_once(text)


def _write_report_if_possible(folder: Path) -> None:
    """The record is whole without it, so a fault here must not change the exit status."""
    try:
        from hetero.views.report import write_report

        say(f"Report: {write_report(folder)}")
    except Exception as error:
        say(f"hetero: report.html wasn't written ({error!r}). Try `hetero report`.", error=True)


def _exit_status(state: SweepState, study: Study, signals: list[int]) -> int:
    if signals:
        return 128 + signals[0]
    ended = [trial for trial in state.trials.values() if trial.status and not trial.is_copy]
    failures = sum(trial.status in FAILURES for trial in ended)
    if failures > study.settings.max_failure_rate * len(ended) + 1e-9:
        return 1
    if state.outcome == Outcome.OUT_OF_TIME:
        return 0
    if state.outcome != Outcome.DONE:
        return 1
    has_objective = state.objective.metrics or any(trial.values for trial in ended)
    without_winner = [search for search in by_search(state) if not search.winners]
    if has_objective and not all(map(_is_cancelled, without_winner)):
        return 1
    return 0


def _is_cancelled(search: Ranking) -> bool:
    """Whether all its trials were cancelled, or steering left it none: no winner was wanted."""
    return {trial.status for trial in search.trials} <= {Status.CANCELLED}
