"""`hetero reproduce`: one trial again, from the record into a new folder, and how it compares."""

import itertools
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.cluster.session import Session, check_cluster
from hetero.driver import sweep
from hetero.driver.folder import Copy, claimed
from hetero.driver.identity import changeable_keys
from hetero.driver.manifests import software
from hetero.driver.ray_launcher import adopt_launcher
from hetero.driver.resume import merged, run_script
from hetero.engine.backend import Job
from hetero.engine.loop import Loop
from hetero.engine.options import LoopOptions
from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.errors import Refusal
from hetero.placement.capacity.groups import describe_groups
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import ClusterDescribed, Finished, Launched
from hetero.record.lineage import Lineage, Stretch, read_lineage
from hetero.record.manifest import read_manifest, write_manifest
from hetero.record.provenance import differences
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState, TrialState, read_state
from hetero.search.fixed import FixedSearch
from hetero.search.interface import Choice, NewTrial, Watch
from hetero.settings.cluster import read_cluster
from hetero.settings.schema import Cluster, Group, Machine, Request
from hetero.space.composing import Composer, number_job, read
from hetero.space.grammar import parse
from hetero.space.study import request_of, settings_of
from hetero.text import count
from hetero.views.comparison import compare
from hetero.views.console import say
from hetero.worker.messages import Program, dump
from hetero.worker.program import describe_program, find_command

if TYPE_CHECKING:
    from hetero.cluster.nodes import Fleet


@dataclass(frozen=True)
class ReproduceOptions:
    """The command's options."""

    trial: str | None
    to: Path | None
    tolerance: float
    ignored: Sequence[str]
    overrides: Sequence[str]


def reproduce(folder: Path, options: ReproduceOptions) -> None:
    reproduction = _Reproduction(folder.absolute(), options)
    sweep.options.instead = reproduction.run
    run_script(folder.absolute(), reproduction.to, options.overrides, reproduction.trial.code)


class _Reproduction:
    def __init__(self, folder: Path, options: ReproduceOptions) -> None:
        self._folder, self._options = folder, options
        self._manifest, self._state = read_manifest(folder), read_state(folder)
        self.trial = _chosen(self._state, options.trial)
        self._lineage = read_lineage(folder, self.trial.number)
        if not (self._lineage.reports or self.trial.values):
            raise Refusal(f"Trial {self.trial.number} has no reported or returned number to check.")
        if not options.tolerance >= 0:
            raise Refusal(
                f"--tolerance is {options.tolerance}, but must be 0 or more, such as 1e-4."
            )
        stem = f"{folder.resolve()}-trial{self.trial.number}"
        names = (Path(f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        self.to = options.to.absolute() if options.to else next(n for n in names if not n.exists())
        if self.to.exists() and (not self.to.is_dir() or any(self.to.iterdir())):
            raise Refusal(f"{self.to} exists already. Give --to a new or an empty folder.")

    def run(self, config: DictConfig, context: HydraContext, task: Any) -> int:
        """In place of the sweep, once the script has reached it. Gives the exit status."""
        shutdown, stretches = Shutdown(), self._lineage.stretches
        say(f"hetero: running trial {self.trial.number} again, in {self.to}.")
        if (first := self.trial.repeat_of) is not None:
            runs = [str(t.number) for t in self._state.trials.values() if t.repeat_of == first]
            say(f"  It is one of the trials {', '.join(runs)}, whose mean ranks their point.")
        for stretch in stretches:
            size = f"{count(stretch.workers, 'worker')} of {count(stretch.cpu, 'core')}"
            say(f"  from step {stretch.step}: {size}, as on {stretch.group}")
        try:
            with claimed(self.to), shutdown.listening():
                return self._verdict(self._rerun(config, context, task, shutdown))
        except Interrupted:
            return 128 + shutdown.signals[0]

    def _rerun(
        self, config: DictConfig, context: HydraContext, task: Any, shutdown: Shutdown
    ) -> TrialState:
        stretches, entry = self._lineage.stretches, self._manifest["code"][self.trial.code]
        for copy in {Path(path).parent for path in entry.values()}:
            shutil.copytree(self._folder / copy, self.to / copy)
        snapshot, command = Copy.from_entry(self.to, entry).snapshot, find_command()
        composer = Composer(config, context.config_loader, snapshot, changeable_keys(config))
        own = [line for line in self._options.overrides if not parse(line).is_hydra_override()]
        configs = [composer.compose(merged(stretch.overrides, own)) for stretch in stretches]
        settings = settings_of(configs[-1])
        # The cluster is that of the last launch, which a resume may have changed.
        latest = adopt_launcher(config, read_cluster(read(config, "hydra.sweeper.cluster")))
        cluster = _cluster(stretches, latest.cluster)
        requests = _requests(stretches, configs, cluster.groups)
        check_cluster(cluster, requests)
        program = describe_program(command, task, context, snapshot)
        recorder = Recorder(self.to, SweepState())
        with (
            Session(cluster, self.to, requests) as session,
            session.fleet(program, settings.preload) as fleet,
        ):
            provenance = software(command, self.to, "uncommitted.patch")
            self._open(recorder, fleet, requests, {**provenance, "code": [entry]})
            requests = _requests(stretches, configs, fleet.ledger.groups)
            folder = self.to / str(self.trial.number)
            jobs = _StretchJobs(folder, stretches, configs, requests, program, fleet.ledger)
            try:
                self._run_loop(jobs, fleet, recorder, shutdown, tuple(requests))
                recorder.note(Finished(outcome=shutdown.reason or "done"))
            finally:
                recorder.close()
        if shutdown.signals:
            raise Interrupted
        if shutdown.reason:
            why = "the disk is full" if shutdown.reason == "disk_full" else "no node is left for it"
            raise Refusal(f"The rerun in {self.to} can't go on: {why}.")
        return recorder.state.trials[self.trial.number]

    def _run_loop(
        self,
        jobs: "_StretchJobs",
        fleet: "Fleet",
        recorder: Recorder,
        shutdown: Shutdown,
        requests: tuple[Request, ...],
    ) -> None:
        """A trial that was cut short is cut short at the same step."""
        from hetero.cluster.backend import RayBackend

        trial, watch = self.trial, Watch(max_t=self._state.launch.max_t)
        if trial.status != "completed":
            watch = Watch(max_t=trial.steps or watch.max_t, status_at_max_t="pruned")
        choice = Choice(trial.point, trial.params, trial.overrides)
        search = FixedSearch([NewTrial(trial.number, choice, trial.seed)], watch)
        options = LoopOptions(requests, self._state.objective, keep_checkpoints=1)
        Loop([search], jobs, RayBackend(fleet), fleet.ledger, recorder, shutdown, options).run()

    def _open(
        self, recorder: Recorder, fleet: "Fleet", requests: list[Request], own: dict[str, Any]
    ) -> None:
        trial, cluster = self.trial, describe_groups(fleet.ledger, requests)
        origin = {"folder": str(self._folder), "trial": trial.number}
        own = {**own, "hardware": fleet.hardware(), "cluster": cluster, "reproduces": origin}
        write_manifest(self.to, {**self._manifest, **own})
        kept = ("metrics", "directions", "score", "keys", "arguments", "rerun")
        kept_fields = {key: getattr(self._state.launch, key) for key in kept}
        recorder.note(Launched(n_trials=1, **kept_fields))
        recorder.note(ClusterDescribed(**cluster))

    def _verdict(self, again: TrialState) -> int:
        options, now = self._options, read_lineage(self.to, again.number)
        objective = not self._state.objective.metrics and self.trial.values is not None
        compared, lines = compare(
            _numbers(self._lineage, self.trial, objective),
            _numbers(now, again, objective),
            options.tolerance,
            options.ignored,
        )
        if again.status == "failed" != self.trial.status:
            lines.insert(0, f"the rerun failed: {again.error} (see {self.to / again.folder})")
        elif again.steps > self.trial.steps:
            lines.append(f"the rerun made {again.steps} steps, and the trial {self.trial.steps}")
        if not compared:
            lines.append("--ignore has left nothing to compare")
        others = self._what_differs(now) + [f"override: {line}" for line in options.overrides]
        say("Code, packages and hardware are the same." if not others else "Not as in the sweep:")
        for line in others:
            say(f"  {line}")
        if lines:
            say("\n  ".join([f"Trial {again.number} was NOT reproduced:", *lines]))
            return 1
        how = f"within {options.tolerance:g}" if options.tolerance else "bit for bit"
        say(f"Trial {again.number} was reproduced {how}: {count(compared, 'value')} compared.")
        return 0

    def _what_differs(self, now: Lineage) -> list[str]:
        then, today = self._manifest, read_manifest(self.to)
        snapshot = Copy.from_entry(self._folder, then["code"][self.trial.code]).snapshot
        lines = differences(_on_nodes(then, self._lineage), _on_nodes(today, now))
        lines += [f"code: {file} has changed since" for file in snapshot.changed_files()[:10]]
        if any(line.startswith("code") for line in lines):
            lines.append("The rerun used the sweep's own copy of the code and the configs.")
        return lines


class _StretchJobs:
    """Each stretch runs with the size and the values that it had, up to where the next began."""

    def __init__(
        self,
        folder: Path,
        stretches: Sequence[Stretch],
        configs: Sequence[DictConfig],
        requests: Sequence[Request],
        program: Program,
        ledger: Ledger,
    ) -> None:
        from hetero.space.param_space import scaling_config

        self._folder, self._jobs = folder, dict[int, Job]()
        ends = [*(stretch.step for stretch in stretches[1:]), None]
        for stretch, config, request, end in zip(stretches, configs, requests, ends, strict=True):
            number_job(config, stretch.trial, folder)
            scaling = scaling_config(request, ledger.groups_for(request))
            self._jobs[stretch.step] = Job(
                request, scaling, program, dump(config), shown_as=stretch.trial, leave_at=end
            )

    def folder(self, number: int, overrides: Sequence[str]) -> Path:
        return self._folder

    def job(self, trial: TrialState) -> Job:
        return self._jobs[max(step for step in self._jobs if step <= trial.steps)]


def _chosen(state: SweepState, wanted: str | None) -> TrialState:
    if wanted is None and (winners := state.winners()):
        # Under repeat_top, the point's first trial is not among the runs that made it win.
        point = state.repeated().get(winners[0][0].number)
        return point.runs[0] if point else winners[0][0]
    if wanted is None:
        raise Refusal("The sweep has no winner. Name a trial: hetero reproduce DIR TRIAL.")
    if not wanted.isdecimal() or int(wanted) not in state.trials:
        has = f"{min(state.trials)} to {max(state.trials)}" if state.trials else "none"
        raise Refusal(f"The sweep has no trial '{wanted}'. Its trials are: {has}.")
    return state.trials[int(wanted)]


def _cluster(stretches: Sequence[Stretch], own: Cluster) -> Cluster:
    """What ran on the CPU runs on this machine, with its threads, however few cores there are."""
    if any(stretch.on_real_gpus for stretch in stretches):
        return own
    cores = max(stretch.workers * math.ceil(stretch.cpu) for stretch in stretches)
    groups = tuple(map(Group, dict.fromkeys(stretch.group for stretch in stretches)))
    return Cluster(emulate=(Machine(cores),), groups=groups)


def _requests(
    stretches: Sequence[Stretch], configs: Sequence[DictConfig], groups: Sequence[Group]
) -> list[Request]:
    """Each in the group that it had, if the cluster still has that."""
    names = [group.name for group in groups]
    return [
        Request(
            workers=stretch.workers,
            cpu=stretch.cpu,
            groups=(stretch.group,) if stretch.group in names else None,
            runner=request_of(config).runner,
        )
        for stretch, config in zip(stretches, configs, strict=True)
    ]


def _numbers(lineage: Lineage, trial: TrialState, returned: bool) -> dict[int, dict[str, Any]]:
    values = trial.values and (list(trial.values) if trial.values[1:] else trial.values[0])
    return {**lineage.reports, 0: {"the return value": values}} if returned else lineage.reports


def _on_nodes(manifest: dict[str, Any], lineage: Lineage) -> dict[str, Any]:
    """With the packages and the different kinds of hardware that the trial ran on."""
    kinds = {
        repr({**found, "node": None}): found
        for found in (*manifest.get("hardware", ()), *lineage.hardware)
        if found["node"] in lineage.nodes
    }
    packages = dict(lineage.packages or manifest.get("packages") or {})
    for found in kinds.values():
        packages.update(found.get("packages", {}))
    return {**manifest, "packages": packages, "hardware": list(kinds.values())}
