"""The launch that runs a recorded trial again: each stretch with the size and values it had."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hetero.config.cluster import read_cluster
from hetero.config.schema import Cluster, Group, Machine, Request
from hetero.config.space.checks import request_of, settings_of
from hetero.config.space.composing import Composer, number_job, read
from hetero.config.space.overrides import parse
from hetero.engine.options import LoopOptions
from hetero.engine.shutdown import Shutdown
from hetero.launch.commands import merged
from hetero.launch.copies import Copies
from hetero.launch.folder import PATCH
from hetero.launch.identity import changeable_keys
from hetero.launch.launchers.ray_launcher import adopt_launcher
from hetero.launch.manifests import software
from hetero.launch.preparation import Call
from hetero.launch.run import Engine, Plan, Work
from hetero.node.backend import BackendSpec
from hetero.node.fleet import NodePool
from hetero.placement.capacity.groups import describe_groups
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import (
    Allocated,
    ClusterDescribed,
    Event,
    Held,
    Launched,
    LeftOut,
    Warned,
)
from hetero.record.lineage import Lineage, Stretch
from hetero.record.manifest import write_manifest
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.trial import Choice, TrialState
from hetero.search.fixed import FixedSearch
from hetero.search.interface import NewTrial, TrialSchedule
from hetero.views.terminal.console import Console


@dataclass(frozen=True)
class Original:
    """The trial, and the sweep that it belongs to."""

    folder: Path
    manifest: dict[str, Any]
    state: SweepState
    trial: TrialState
    lineage: Lineage


class RerunPlan(Plan):
    def __init__(self, original: Original, call: Call, overrides: Sequence[str], to: Path) -> None:
        self._original = original
        self._stretches = original.lineage.stretches
        self._code = original.manifest["code"][original.trial.code]
        self._command = call.entry.command
        config = call.config
        copies = Copies(to, None, self._command)
        copies.add_from(original.folder, self._code)
        snapshot = copies.all[0].snapshot
        composer = Composer(config, call.context.config_loader, snapshot, changeable_keys(config))
        own = [line for line in overrides if not parse(line).is_hydra_override()]
        self._configs = [composer.compose(merged(each.overrides, own)) for each in self._stretches]
        preload = settings_of(self._configs[-1]).preload
        # The cluster is that of the last launch, which a resume may have changed.
        latest = adopt_launcher(config, read_cluster(read(config, "hydra.sweeper.cluster"))).cluster
        self._busy_cards = latest.busy_cards
        cluster = _cluster(self._stretches, latest)
        requests = _requests(self._stretches, self._configs, cluster.groups)
        spec = BackendSpec(cluster, to, requests, call.entry.program(snapshot), preload)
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
            job = replace(job, shown_as=stretch.trial, leave_at=end)
            jobs.add(trial.number, folder, job, first_step=stretch.step)
        choice = Choice(trial.point, trial.params, trial.overrides)
        search = FixedSearch([NewTrial(trial.number, choice, trial.seed)], self._watch())
        objective = self._original.state.objective
        options = LoopOptions(
            tuple(requests), objective, keep_checkpoints=1, busy_cards=self._busy_cards
        )
        return Work([search], jobs, options)

    @contextmanager
    def recording(self, engine: Engine, fleet: NodePool) -> Iterator[None]:
        original = self._original
        folder = self.spec.folder
        cluster = describe_groups(fleet.ledger, self.spec.requests)
        manifest = {
            **original.manifest,
            **software(self._command, folder, PATCH),
            "code": [self._code],
            "hardware": fleet.hardware(),
            "cluster": cluster,
            "reproduces": {"folder": str(original.folder), "trial": original.trial.number},
        }
        write_manifest(folder, manifest)
        kept = ("metrics", "directions", "score", "keys", "arguments", "rerun", "first_workers")
        fields = {key: getattr(original.state.launch, key) for key in kept}
        self.recorder.append(Launched(n_trials=1, **fields))
        self.recorder.append(ClusterDescribed(**cluster))
        yield

    def _watch(self) -> TrialSchedule:
        """A trial that was cut short is cut short at the same step."""
        trial = self._original.trial
        max_t = self._original.state.launch.max_t
        if trial.status == "completed":
            return TrialSchedule(max_t=max_t)
        return TrialSchedule(max_t=trial.steps or max_t, status_at_max_t="pruned")


def _show_notice(event: Event) -> None:
    if isinstance(event, Warned | LeftOut | Held | Allocated):
        Console(Path()).show(event, SweepState())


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
