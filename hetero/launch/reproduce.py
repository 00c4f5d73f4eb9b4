"""`hetero reproduce`: one trial again, from the record into a new folder, and how it compares."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hetero.cluster.session import ray_backend
from hetero.config.cluster import Cluster, Group, Machine, Request, read_cluster
from hetero.config.space.composing import Composer, number_job, read
from hetero.config.space.study import request_of, settings_of
from hetero.engine.options import PLAIN_RUN, LoopOptions
from hetero.engine.shutdown import Shutdown
from hetero.errors import UsageError
from hetero.launch.environment import check_as_for_trial
from hetero.launch.folder import PATCH, CodeCopies, CodeCopy, claimed, new_folder
from hetero.launch.identity import changeable_keys
from hetero.launch.manifests import record_software
from hetero.launch.objective import keep_objective
from hetero.launch.other_launchers import adopt_launcher
from hetero.launch.preload import modules_to_preload
from hetero.launch.project import read_located
from hetero.launch.resume import chosen_trial
from hetero.launch.run import Engine, LaunchPlan, Work, run_launch, warn
from hetero.launch.script import SweepCall, SweepResult, merged, run_script
from hetero.node.backend import BackendSpec
from hetero.node.pool import NodePool
from hetero.placement.capacity.groups import describe_groups
from hetero.placement.capacity.ledger import Ledger
from hetero.record.checkpoints.weights import Weights
from hetero.record.code.provenance import code_differs, differences
from hetero.record.events import (
    Allocated,
    ClusterDescribed,
    Event,
    Held,
    Launched,
    LeftOut,
    Shared,
    Warned,
)
from hetero.record.held_folder import HeldFolder
from hetero.record.history import Lineage, Segment, read_lineage
from hetero.record.manifest import read_manifest, write_manifest
from hetero.record.overrides import parse
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState, read_state
from hetero.record.statuses import Outcome, Status
from hetero.record.trial import Choice, TrialState
from hetero.search.interface import FixedSearch, NewTrial, TrialSchedule
from hetero.text import count, say
from hetero.views.comparison import compare
from hetero.views.terminal.console import Console


@dataclass(frozen=True)
class ReproduceOptions:
    """The options of `hetero reproduce`. With no `trial`, it takes the winner."""

    trial: str | None
    to: Path | None
    tolerance: float
    ignored: Sequence[str]
    overrides: Sequence[str]


def reproduce(folder: Path, options: ReproduceOptions) -> None:
    """Runs the trial again on the cluster, through its sweep's script and copy of the code."""
    reproduction = _Reproduction(folder.absolute(), options)
    to = reproduction.to
    overrides = reproduction.overrides
    code = reproduction.trial.code
    run_script(folder.absolute(), to, overrides, code, reproduction.run)


def check_reproducible(folder: Path, manifest: dict[str, Any], options: ReproduceOptions) -> None:
    origin = manifest.get("continues")
    if origin:
        raise UsageError(
            f"{folder} goes on from trial {origin['trial']} of {origin['folder']}. Reproduce "
            "that trial there, and continue it again."
        )
    if not options.tolerance >= 0:
        raise UsageError(
            f"--tolerance is {options.tolerance}, but must be 0 or more, such as 1e-4."
        )


class _Reproduction:
    """One `hetero reproduce`: chooses the trial, launches it, and gives the verdict."""

    def __init__(self, folder: Path, options: ReproduceOptions) -> None:
        self._folder = folder
        self._options = options
        self._manifest = read_located(folder, todays_code=False)
        self._state = read_state(folder)
        check_reproducible(folder, self._manifest, options)
        self.trial, self.overrides = chosen_trial(self._state, options.trial, options.overrides)
        self._lineage = read_lineage(folder, self.trial.number)
        if not (self._lineage.reports or self.trial.values or self.trial.closing):
            raise UsageError(
                f"Trial {self.trial.number} has no reported or returned number to check. To run "
                "it all the same, add --here."
            )
        self.to = new_folder(options.to, f"{folder.resolve()}-trial{self.trial.number}")

    def run(self, call: SweepCall) -> SweepResult:
        """Takes the place of the sweep, once the script has reached it."""
        say(f"hetero: running trial {self.trial.number} again, in {self.to}.")
        first = self.trial.repeat_of
        if first is not None:
            runs = [str(t.number) for t in self._state.trials.values() if t.repeat_of == first]
            say(f"  It is one of the trials {', '.join(runs)}, whose mean ranks their point.")
        for stretch in self._lineage.segments:
            size = f"{count(stretch.workers, 'worker')} of {count(stretch.cpu, 'core')}"
            say(f"  from step {stretch.step}: {size}, as on {stretch.group}")
        original = _RecordedTrial(
            self._folder, self._manifest, self._state, self.trial, self._lineage
        )
        with claimed(self.to) as held:
            plan = _ReproducePlan(original, call, self.overrides, held)
            run_launch(plan, ray_backend)
        shutdown = plan.shutdown
        if shutdown.signals:
            return SweepResult(128 + shutdown.signals[0])
        if shutdown.reason:
            is_full = shutdown.reason == Outcome.DISK_FULL
            why = "the disk is full, or your quota on it" if is_full else "no node is left for it"
            say(f"hetero: the rerun in {self.to} can't go on: {why}.", error=True)
            return SweepResult(1)
        return SweepResult(self._verdict(plan.recorder.state.trials[self.trial.number]))

    def _verdict(self, again: TrialState) -> int:
        """Says how the rerun compares, and gives the exit status."""
        options = self._options
        now = read_lineage(self.to, again.number)
        returned = not self._state.objective.metrics and self.trial.values is not None
        compared, lines = compare(
            numbers_of(self._lineage, self.trial, returned),
            numbers_of(now, again, returned),
            options.tolerance,
            options.ignored,
        )
        if again.status == Status.FAILED and self.trial.status != Status.FAILED:
            lines.insert(0, f"the rerun failed: {again.error} (see {self.to / again.folder})")
        else:
            lines += extra_steps(again, self.trial)
        if not compared:
            lines.append("--ignore has left nothing to compare")
        others = self._what_differs(now) + [f"override: {line}" for line in self.overrides]
        say("Not as in the sweep:" if others else "Code, packages and hardware are the same.")
        for line in others:
            say(f"  {line}")
        if lines:
            say("\n  ".join([f"Trial {again.number} was NOT reproduced:", *lines]))
            return 1
        say(reproduced(again, options, compared))
        return 0

    def _what_differs(self, now: Lineage) -> list[str]:
        then = self._manifest
        today = read_manifest(self.to)
        snapshot = CodeCopy.from_entry(self._folder, then["code"][self.trial.code]).snapshot
        old = _on_nodes(then, self._lineage)
        new = _on_nodes(today, now)
        changed = snapshot.changed_files()
        lines = differences(old, new)
        lines += [f"code: {file} has changed since" for file in changed[:10]]
        if changed or code_differs(old, new):
            lines.append("The rerun used the sweep's own copy of the code and the configs.")
        return lines


def reproduced(trial: TrialState, options: ReproduceOptions, compared: int) -> str:
    """The verdict on a rerun whose numbers all agree."""
    how = f"within {options.tolerance:g}" if options.tolerance else "bit for bit"
    return f"Trial {trial.number} was reproduced {how}: {count(compared, 'value')} compared."


def extra_steps(again: TrialState, trial: TrialState) -> list[str]:
    """A line if the rerun made more steps than the trial.

    They have nothing to be compared with, but the rerun ends on another result.
    """
    if again.steps <= trial.steps:
        return []
    return [f"the rerun made {again.steps} steps, and the trial {trial.steps}"]


def numbers_of(lineage: Lineage, trial: TrialState, returned: bool) -> dict[int, dict[str, Any]]:
    """The metrics to compare, by step. Step 0 has the closing ones, and the value if `returned`."""
    at_the_end = dict(trial.closing)
    if returned:
        values = trial.values
        if values:
            at_the_end["the return value"] = list(values) if len(values) > 1 else values[0]
        else:
            at_the_end["the return value"] = values
    reports = {} if trial.eval_only else lineage.reports
    return {**reports, 0: at_the_end} if at_the_end else reports


def _on_nodes(manifest: dict[str, Any], lineage: Lineage) -> dict[str, Any]:
    """The manifest, with the packages and the different kinds of hardware that the trial ran on."""
    kinds = {
        repr({**found, "node": None}): found
        for found in (*manifest.get("hardware", ()), *lineage.hardware)
        if found["node"] in lineage.nodes
    }
    packages = dict(lineage.packages or manifest.get("packages") or {})
    for found in kinds.values():
        packages.update(found.get("packages", {}))
    return {**manifest, "packages": packages, "hardware": list(kinds.values())}


@dataclass(frozen=True)
class _RecordedTrial:
    """The trial, and the sweep that it belongs to."""

    folder: Path
    manifest: dict[str, Any]
    state: SweepState
    trial: TrialState
    lineage: Lineage


class _ReproducePlan(LaunchPlan):
    """The launch that runs a recorded trial again: each stretch with the size and values it had."""

    def __init__(
        self, original: _RecordedTrial, call: SweepCall, overrides: Sequence[str], to: HeldFolder
    ) -> None:
        self._original = original
        self._stretches = original.lineage.segments
        self._code = original.manifest["code"][original.trial.code]
        self._command = call.entry.command
        config = call.config
        copies = CodeCopies(to, None, self._command)
        copies.add_from(original.folder, original.trial.code)
        snapshot = copies.all[0].snapshot
        keep_objective(config, original.state, original.state.chosen_score)
        composer = Composer(config, call.context.config_loader, snapshot, changeable_keys(config))
        own = [line for line in overrides if not parse(line).is_hydra_override()]
        lines = [merged(each.overrides, own) for each in self._stretches]
        number = original.trial.number
        warn(check_as_for_trial(original.folder, number, config, composer, lines[-1]))
        self._configs = list(map(composer.compose, lines))
        preload = modules_to_preload(settings_of(self._configs[-1]).preload)
        # The cluster is that of the last launch, which a resume may have changed.
        latest = adopt_launcher(config, read_cluster(read(config, "hydra.sweeper.cluster"))).cluster
        self._busy_cards = latest.busy_cards
        cluster = _cluster(self._stretches, latest)
        requests = _requests(self._stretches, self._configs, cluster.groups)
        spec = BackendSpec(cluster, to.opened_at, requests, call.entry.program(snapshot), preload)
        super().__init__(spec, Recorder(to, SweepState()), Shutdown())
        self.recorder.observers.append(_show_notice)

    def work(self, ledger: Ledger) -> Work:
        from hetero.launch.jobs import FixedJobs, job_of

        trial = self._original.trial
        stretches = self._stretches
        requests = _requests(stretches, self._configs, ledger.groups)
        folder = self.spec.folder / str(trial.number)
        ends = [*(stretch.step for stretch in stretches[1:]), None]
        jobs = FixedJobs()
        for stretch, config, request, end in zip(
            stretches, self._configs, requests, ends, strict=True
        ):
            number_job(config, stretch.trial, folder)
            job = job_of(config, request, self.spec.program, ledger)
            job = replace(job, shown_as=stretch.trial, seeded_as=trial.seeded_as, leave_at=end)
            jobs.add(trial.number, folder, job, first_step=stretch.step)
        choice = Choice(trial.point, trial.params, trial.overrides)
        new = NewTrial(trial.number, choice, trial.seed, seeded_as=trial.seeded_as)
        search = FixedSearch([new], self._schedule())
        objective = self._original.state.objective
        cluster = Cluster(busy_cards=self._busy_cards)
        settings = replace(PLAIN_RUN, objective=objective, keep_checkpoints=1, cluster=cluster)
        return Work([search], jobs, LoopOptions(tuple(requests), settings))

    @contextmanager
    def recording(self, engine: Engine, pool: NodePool) -> Iterator[None]:
        original = self._original
        folder = self.spec.folder
        cluster = describe_groups(pool.ledger, self.spec.requests)
        manifest = {
            **original.manifest,
            **record_software(self._command, folder, PATCH),
            "code": [self._code],
            "hardware": pool.hardware(),
            "cluster": cluster,
            "reproduces": {"folder": str(original.folder), "trial": original.trial.number},
        }
        write_manifest(folder, manifest)
        kept = ("metrics", "directions", "score", "keys", "arguments", "rerun", "first_workers")
        fields = {key: getattr(original.state.launch, key) for key in kept}
        self.recorder.append(Launched(n_trials=1, **fields))
        self.recorder.append(ClusterDescribed(**cluster))
        yield

    def _schedule(self) -> TrialSchedule:
        """A trial that was cut short is cut short at the same step."""
        trial = self._original.trial
        max_t = self._original.state.launch.max_t
        if trial.weights:
            return TrialSchedule(weights=Weights(self._original.folder / trial.weights))
        if trial.status == Status.COMPLETED:
            return TrialSchedule(max_t=max_t)
        return TrialSchedule(max_t=trial.steps or max_t, status_at_max_t=Status.PRUNED)


def _show_notice(event: Event) -> None:
    if isinstance(event, Warned | LeftOut | Held | Allocated | Shared):
        Console(Path()).show(event, SweepState())


def _cluster(stretches: Sequence[Segment], own: Cluster) -> Cluster:
    """The cluster of the rerun. `own` is that of the sweep.

    What ran on the CPU runs on this machine, with its threads, unless that is a login node.
    """
    if own.has_provided_nodes or any(stretch.on_real_gpus for stretch in stretches):
        return own
    cores = max(stretch.workers * math.ceil(stretch.cpu) for stretch in stretches)
    groups = tuple(map(Group, dict.fromkeys(stretch.group for stretch in stretches)))
    return Cluster(emulate=(Machine(cores),), groups=groups)


def _requests(
    stretches: Sequence[Segment], configs: Sequence[DictConfig], groups: Sequence[Group]
) -> list[Request]:
    """A request for each stretch, in the group that it had if the cluster still has that."""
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
