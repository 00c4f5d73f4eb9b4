"""`hetero reproduce`: one trial again, from the record into a new folder, and how it compares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.cluster.session import Session, check_cluster
from hetero.driver import sweep
from hetero.driver.choosing import chosen_trial, new_folder
from hetero.driver.commands import merged
from hetero.driver.copies import Copies, Copy
from hetero.driver.folder import PATCH, claimed
from hetero.driver.heeding import heeding_requests
from hetero.driver.identity import changeable_keys
from hetero.driver.launchers.ray_launcher import adopt_launcher
from hetero.driver.manifests import software
from hetero.driver.resume import run_script
from hetero.engine.backend import Job
from hetero.engine.loop import Loop
from hetero.engine.options import LoopOptions
from hetero.engine.shutdown import Interrupted, Shutdown
from hetero.errors import Refusal
from hetero.placement.capacity.groups import describe_groups
from hetero.placement.capacity.ledger import Ledger
from hetero.record.code.provenance import differences
from hetero.record.events import (
    Allocated,
    ClusterDescribed,
    Event,
    Finished,
    Held,
    Launched,
    LeftOut,
    Warned,
)
from hetero.record.lineage import Lineage, Stretch, read_lineage
from hetero.record.manifest import read_manifest, write_manifest
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState, read_state
from hetero.record.trial import Choice, TrialState
from hetero.search.fixed import FixedSearch
from hetero.search.interface import NewTrial, Watch
from hetero.settings.cluster import read_cluster
from hetero.settings.schema import Cluster, Group, Machine, Request
from hetero.space.checks import request_of, settings_of
from hetero.space.composing import Composer, number_job, read
from hetero.space.overrides import parse
from hetero.text import count
from hetero.views.comparison import compare
from hetero.views.terminal.console import Console, say
from hetero.worker.messages import Program
from hetero.worker.pickling import dump
from hetero.worker.processes.fresh import import_variables
from hetero.worker.script.program import Entry

if TYPE_CHECKING:
    from hetero.node.fleet import Fleet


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
    run_script(folder.absolute(), reproduction.to, reproduction.overrides, reproduction.trial.code)


def check_reproducible(folder: Path, manifest: dict[str, Any], options: ReproduceOptions) -> None:
    if origin := manifest.get("continues"):
        raise Refusal(
            f"{folder} goes on from trial {origin['trial']} of {origin['folder']}. Reproduce "
            "that trial there, and continue it again."
        )
    if not options.tolerance >= 0:
        raise Refusal(f"--tolerance is {options.tolerance}, but must be 0 or more, such as 1e-4.")


class _Reproduction:
    def __init__(self, folder: Path, options: ReproduceOptions) -> None:
        self._folder, self._options = folder, options
        self._manifest, self._state = read_manifest(folder), read_state(folder)
        check_reproducible(folder, self._manifest, options)
        self.trial, self.overrides = chosen_trial(self._state, options.trial, options.overrides)
        self._lineage = read_lineage(folder, self.trial.number)
        if not (self._lineage.reports or self.trial.values or self.trial.closing):
            raise Refusal(
                f"Trial {self.trial.number} has no reported or returned number to check. To run "
                "it all the same, add --here."
            )
        self.to = new_folder(options.to, f"{folder.resolve()}-trial{self.trial.number}")

    def run(self, config: DictConfig, context: HydraContext, entry: Entry) -> int:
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
            with claimed(self.to), shutdown.listening(), heeding_requests(self.to, shutdown):
                return self._verdict(self._rerun(config, context, entry, shutdown))
        except Interrupted:
            return 128 + shutdown.signals[0]

    def _rerun(
        self, config: DictConfig, context: HydraContext, launch: Entry, shutdown: Shutdown
    ) -> TrialState:
        stretches, entry = self._lineage.stretches, self._manifest["code"][self.trial.code]
        copies, command = Copies(self.to, None, launch.command), launch.command
        copies.add_from(self._folder, entry)
        snapshot = copies.all[0].snapshot
        composer = Composer(config, context.config_loader, snapshot, changeable_keys(config))
        own = [line for line in self.overrides if not parse(line).is_hydra_override()]
        configs = [composer.compose(merged(stretch.overrides, own)) for stretch in stretches]
        settings = settings_of(configs[-1])
        # The cluster is that of the last launch, which a resume may have changed.
        latest = adopt_launcher(config, read_cluster(read(config, "hydra.sweeper.cluster")))
        cluster = _cluster(stretches, latest.cluster)
        requests = _requests(stretches, configs, cluster.groups)
        check_cluster(cluster, requests)
        program = launch.program(snapshot)
        recorder = Recorder(self.to, SweepState())
        recorder.observers.append(_show_notice)
        with (
            Session(cluster, self.to, requests) as session,
            session.fleet(program, settings.preload) as fleet,
        ):
            provenance = software(command, self.to, PATCH)
            self._open(recorder, fleet, requests, {**provenance, "code": [entry]})
            requests = _requests(stretches, configs, fleet.ledger.groups)
            folder = self.to / str(self.trial.number)
            jobs = _StretchJobs(folder, stretches, configs, requests, program, fleet.ledger)
            try:
                self._run_loop(
                    jobs, fleet, recorder, shutdown, tuple(requests), latest.cluster.busy_cards
                )
                recorder.note(Finished(outcome=shutdown.reason or "done"))
            finally:
                recorder.close()
        if shutdown.signals:
            raise Interrupted
        if shutdown.reason:
            why = "the disk is full" if shutdown.reason == "disk_full" else "no node is left for it"
            say(f"hetero: the rerun in {self.to} can't go on: {why}.", error=True)
            raise SystemExit(1)
        return recorder.state.trials[self.trial.number]

    def _run_loop(
        self,
        jobs: "_StretchJobs",
        fleet: "Fleet",
        recorder: Recorder,
        shutdown: Shutdown,
        requests: tuple[Request, ...],
        busy_cards: str,
    ) -> None:
        """A trial that was cut short is cut short at the same step."""
        from hetero.node.backend import RayBackend

        trial, watch = self.trial, Watch(max_t=self._state.launch.max_t)
        if trial.status != "completed":
            watch = Watch(max_t=trial.steps or watch.max_t, status_at_max_t="pruned")
        choice = Choice(trial.point, trial.params, trial.overrides)
        search = FixedSearch([NewTrial(trial.number, choice, trial.seed)], watch)
        options = LoopOptions(
            requests, self._state.objective, keep_checkpoints=1, busy_cards=busy_cards
        )
        Loop([search], jobs, RayBackend(fleet), fleet.ledger, recorder, shutdown, options).run()

    def _open(
        self, recorder: Recorder, fleet: "Fleet", requests: list[Request], own: dict[str, Any]
    ) -> None:
        trial, cluster = self.trial, describe_groups(fleet.ledger, requests)
        origin = {"folder": str(self._folder), "trial": trial.number}
        own = {**own, "hardware": fleet.hardware(), "cluster": cluster, "reproduces": origin}
        write_manifest(self.to, {**self._manifest, **own})
        kept = ("metrics", "directions", "score", "keys", "arguments", "rerun", "first_workers")
        kept_fields = {key: getattr(self._state.launch, key) for key in kept}
        recorder.note(Launched(n_trials=1, **kept_fields))
        recorder.note(ClusterDescribed(**cluster))

    def _verdict(self, again: TrialState) -> int:
        options, now = self._options, read_lineage(self.to, again.number)
        objective = not self._state.objective.metrics and self.trial.values is not None
        compared, lines = compare(
            numbers_of(self._lineage, self.trial, objective),
            numbers_of(now, again, objective),
            options.tolerance,
            options.ignored,
        )
        if again.status == "failed" != self.trial.status:
            lines.insert(0, f"the rerun failed: {again.error} (see {self.to / again.folder})")
        elif again.steps > self.trial.steps:
            lines.append(f"the rerun made {again.steps} steps, and the trial {self.trial.steps}")
        if not compared:
            lines.append("--ignore has left nothing to compare")
        others = self._what_differs(now) + [f"override: {line}" for line in self.overrides]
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


def _show_notice(event: Event) -> None:
    if isinstance(event, Warned | LeftOut | Held | Allocated):
        Console(Path()).show(event, SweepState())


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
                request,
                scaling,
                program,
                dump(config),
                shown_as=stretch.trial,
                leave_at=end,
                variables=import_variables(config),
            )

    def folder(self, number: int, overrides: Sequence[str]) -> Path:
        return self._folder

    def job(self, trial: TrialState) -> Job:
        return self._jobs[max(step for step in self._jobs if step <= trial.steps)]


def _cluster(stretches: Sequence[Stretch], own: Cluster) -> Cluster:
    """What ran on the CPU runs on this machine, with its threads, unless that is a login node."""
    if own.slurm_groups or any(stretch.on_real_gpus for stretch in stretches):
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


def numbers_of(lineage: Lineage, trial: TrialState, returned: bool) -> dict[int, dict[str, Any]]:
    values = trial.values and (list(trial.values) if trial.values[1:] else trial.values[0])
    at_the_end = {**trial.closing, **({"the return value": values} if returned else {})}
    return {**lineage.reports, 0: at_the_end} if at_the_end else lineage.reports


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
