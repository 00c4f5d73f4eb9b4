"""One launch of a sweep, first or resumed: from Hydra's call to the exit status."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hetero.cluster.session import Session, check_cluster
from hetero.driver import tuner_limits
from hetero.driver.closing import close_launch, exit_status, outdate_report, warn, warn_early
from hetero.driver.copies import Copies
from hetero.driver.folder import PATCH, check_unused, claimed, sweep_folder
from hetero.driver.growth.continuation import Origin
from hetero.driver.heeding import heeding_requests
from hetero.driver.manifests import describe_launch, software
from hetero.driver.preparation import Call, Changes, Preparation
from hetero.driver.returns import Returns
from hetero.driver.trackers.optuna_mirror import OptunaMirror
from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.errors import Refusal
from hetero.placement.capacity.groups import describe_groups
from hetero.record.code.snapshot import Snapshot
from hetero.record.derived import claim_derived
from hetero.record.events import ClusterDescribed, Launched
from hetero.record.files import NO_ROOM
from hetero.record.journal import read_events
from hetero.record.manifest import format_for, read_manifest, write_manifest
from hetero.record.recorder import Recorder
from hetero.text import some_of
from hetero.views.terminal.console import say
from hetero.views.terminal.progress import showing
from hetero.views.terminal.summary import summary
from hetero.worker.messages import Program
from hetero.worker.script.program import Entry

if TYPE_CHECKING:
    from hetero.driver.jobs import SweepJobs
    from hetero.engine.trials import Trials
    from hetero.node.fleet import Fleet

_NO_SCRIPT = (
    "This folder holds a sweep already. No script started it, so hetero can't tell whether its "
    "task has changed since. If it has, choose another hydra.sweep.dir."
)


@dataclass
class Options:
    """What a `hetero` command asks of the script that it starts."""

    changes: Changes = field(default_factory=Changes)
    # Called in place of the sweep, with the same arguments. No later sweep of the script runs.
    instead: Callable[[DictConfig, HydraContext, Entry], int] | None = None
    # The sweeps that the script launches before the one that is meant.
    skip: int = 0
    # A sweep that the script itself sends to this folder is the one, whatever the count.
    folder: Path | None = None
    reached: bool = False
    # Called when a launch is in the record, and can no longer be refused.
    on_launched: Callable[[], None] = lambda: None


options = Options()


class Outcome(NamedTuple):
    status: int
    # Only for a caller that `Entry.wants_jobs`.
    jobs: Sequence[JobReturn] = ()


def run_sweep(
    config: DictConfig, context: HydraContext, task: Any, arguments: list[str]
) -> Outcome:
    entry = Entry(task, config, context)
    if options.instead and options.reached:
        return Outcome(0)
    if options.skip and sweep_folder(config) != options.folder:
        options.skip -= 1
        return Outcome(0)
    options.reached, options.skip = True, 0
    if options.instead:
        return Outcome(options.instead(config, context, entry))
    return launch(Call(config, context, entry, arguments))


def launch(call: Call, origin: Origin | None = None, code: int = 0) -> Outcome:
    """A new folder with an `origin` gets that sweep's copy of the code, the one numbered `code`."""
    folder = sweep_folder(call.config)
    try:
        with claimed(folder) as manifest:
            if manifest and "reproduces" in manifest:
                raise Refusal(f"{folder} holds the rerun of one trial, not a sweep to carry on.")
            copies = Copies(folder, manifest, call.entry.command)
            if origin:
                other = Path(origin.folder)
                copies.add_from(other, read_manifest(other)["code"][code])
            elif not manifest:
                check_unused(folder)
                copies.add_todays(call.config)
            changes = options.changes if manifest else Changes()
            try:
                this = _Launch(Preparation(folder, manifest, call, copies, changes, origin))
                return Outcome(this.run(), this.returns.jobs() if call.entry.wants_jobs else ())
            finally:
                copies.discard_new()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        say(
            f"hetero: the disk that holds {folder} is full. What was recorded is intact. Free some "
            "space, then run the command again with the same hydra.sweep.dir, or hetero resume.",
            error=True,
        )
        return Outcome(1)


class _Launch:
    def __init__(self, prepared: Preparation) -> None:
        self._prepared, self._folder, self._state = prepared, prepared.folder, prepared.state
        self._study, self._entry = prepared.study, prepared.call.entry
        self._shutdown = Shutdown(self._study.settings.time_budget)
        self._trials: Trials | None = None
        self.returns = Returns(self._folder, self._state, self._study)

    def run(self) -> int:
        study = self._study
        if study.settings.dry_run:
            return self._plan()
        if self._prepared.manifest and not self._entry.command:
            warn([_NO_SCRIPT])
        mirror = OptunaMirror(study, self._folder) if study.settings.storage else None
        # It goes on until the journal's last line, after which its warnings can only be said.
        with mirror.following(lambda text: warn([text])) if mirror else nullcontext():
            return self._run_unfinished() if self._prepared.has_work else self._show_finished()

    def _run_unfinished(self) -> int:
        study, state = self._study, self._state
        if study.settings.engine == "tuner":
            tuner_limits.check_settings(study, resumed=bool(state.trials))
        check_cluster(study.settings.cluster, study.requests)
        warn(self._prepared.warnings)
        recorder = Recorder(self._folder, state)
        with self._shutdown.listening(), showing(self._folder, state) as show:
            recorder.observers += [show, partial(warn_early, recorder)]
            recorder.observers.append(partial(outdate_report, self._folder))
            try:
                with heeding_requests(self._folder, self._shutdown):
                    self._run_on_cluster(recorder)
            except Interrupted:
                pass
            finally:
                self._shutdown.patient = True
                done = bool(self._trials and self._trials.all_ended)
                close_launch(recorder, done, self._shutdown, sys.exc_info()[1])
        return exit_status(state, study, self._shutdown.signals)

    def _plan(self) -> int:
        from hetero.driver.checks.dry_run import show_plan

        program = self._entry.program(Snapshot())
        show_plan(self._study, self._folder, program, self._prepared.warnings)
        return 0

    def _show_finished(self) -> int:
        warn(Recorder(self._folder, self._state).close())
        say(f"hetero: the sweep in {self._folder} is finished, so there is nothing to run.")
        if self._prepared.extends:
            say(
                "  The extension adds no trial, so it wasn't recorded. If each search has used its "
                "n_trials, raise hydra.sweeper.n_trials in the same command."
            )
        if changed := self._prepared.changed_files():
            say(
                f"  {some_of(changed)} changed since these results were made. For results of "
                "today's code and configs, use --rerun, or choose another hydra.sweep.dir."
            )
        say("\n".join(summary(self._state, self._folder)))
        return exit_status(self._state, self._study, [])

    def _run_on_cluster(self, recorder: Recorder) -> None:
        prepared, settings = self._prepared, self._study.settings
        with Session(settings.cluster, self._folder, self._study.requests) as session:
            try:
                program = self._entry.program(prepared.copies.all[prepared.base].snapshot)
                with session.fleet(program, settings.preload, prepared.ray_init) as fleet:
                    self._run_trials(fleet, program, recorder)
            finally:
                self._shutdown.patient = True

    def _run_trials(self, fleet: "Fleet", base: Program, recorder: Recorder) -> None:
        from hetero.driver.jobs import Code, SweepJobs
        from hetero.driver.trackers.callbacks import Trackers

        prepared, study = self._prepared, self._study
        jobs = SweepJobs(study, self._folder, fleet.ledger, self._entry.wants_jobs)
        run = self._engine(jobs, fleet, recorder)
        trackers = Trackers(study.settings.trackers, self._folder, self._state)
        for code, copy in enumerate(prepared.copies.all):
            program = base if code == prepared.base else self._entry.program(copy.snapshot)
            jobs.code.append(Code(program, prepared.composer_of(code)))
        self._open(recorder, fleet)
        with trackers.attached(recorder):
            run()

    def _engine(self, jobs: "SweepJobs", fleet: "Fleet", recorder: Recorder) -> Callable[[], None]:
        """Builds the samplers and the schedulers, which may be refused. Gives what runs them."""
        from threadpoolctl import threadpool_limits

        from hetero.engine.loop import Loop
        from hetero.engine.options import LoopOptions
        from hetero.node.backend import RayBackend
        from hetero.search.building import build_search

        prepared, study, shutdown = self._prepared, self._study, self._shutdown
        options = LoopOptions.of_sweep(study.settings, study.requests)
        if self._entry.wants_jobs:
            options = replace(options, on_result=self.returns.keep)
        if study.settings.engine == "tuner":
            from hetero.driver.tuner import TunerRun

            tuner = TunerRun(study, jobs, fleet, recorder, shutdown, options)
            self._trials = tuner.trials
            return tuner.run
        searches = [build_search(study.settings, plan) for plan in study.searches]
        loop = Loop(searches, jobs, RayBackend(fleet), fleet.ledger, recorder, shutdown, options)

        def run() -> None:
            loop.replay(read_events(self._folder))
            self._trials = loop.trials
            for number in prepared.retrying:
                loop.trials.reopen(self._state.trials[number], prepared.copies.latest)
            if prepared.origin and self._state.continued_from is None:
                prepared.origin.hand_over(loop.trials, loop.first_trial())
            # A model's matrices are small, and the cores are the trials'.
            has_model = study.settings.scheduler.name == "freeze_thaw"
            with threadpool_limits(1, "blas") if has_model else nullcontext():
                loop.run()

        return run

    def _open(self, recorder: Recorder, fleet: "Fleet") -> None:
        """The first writes to the record: all that could refuse the sweep lies behind."""
        prepared, study, folder = self._prepared, self._study, self._folder
        manifest, copies, command = prepared.manifest, prepared.copies, self._entry.command
        cluster = describe_groups(fleet.ledger, study.requests)
        # A launch that brings no new code runs that of an earlier one.
        patch = f"uncommitted-{copies.latest}.patch" if manifest else PATCH
        brings_code = copies.new and not prepared.origin
        provenance = software(command, folder, patch if brings_code else None)
        provenance["hardware"] = fleet.hardware()
        launched = Launched(
            **describe_launch(study, command, prepared.call.config),
            **prepared.amendments(),
            # Trials that have made a step keep their code. All others get this copy of it.
            code=copies.latest,
            changed_files=prepared.changed_files(),
            retrying=prepared.retrying,
            warnings=prepared.warnings,
            **{
                key: now for key, now in provenance.items() if manifest and now != manifest.get(key)
            },
        )
        if not manifest:
            claim_derived(folder)
            OmegaConf.save(prepared.call.config, folder / "multirun.yaml")
        whole = manifest or {**prepared.first_manifest(), "cluster": cluster, **provenance}
        whole = {**whole, "format": format_for(whole, launched), "code": copies.record()}
        if whole != manifest:
            write_manifest(folder, whole)
        prepared.rerun.drop_receipts(folder)
        recorder.note(launched)
        prepared.rerun.set_aside(folder, self._state)
        recorder.note(ClusterDescribed(**cluster, emulated=bool(study.settings.cluster.emulate)))
        options.on_launched()
