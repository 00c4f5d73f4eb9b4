"""`hetero reproduce`: one trial again, from the record into a new folder, and how it compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetero.cluster.session import ray_backend
from hetero.errors import UsageError
from hetero.launch.choosing import chosen_trial, new_folder
from hetero.launch.copies import Copy
from hetero.launch.folder import claimed
from hetero.launch.preparation import Call
from hetero.launch.reproduce.plan import Original, RerunPlan
from hetero.launch.resume import run_script
from hetero.launch.run import run_launch
from hetero.launch.sweep import Outcome
from hetero.record.code.provenance import differences
from hetero.record.lineage import Lineage, read_lineage
from hetero.record.manifest import read_manifest
from hetero.record.state import read_state
from hetero.record.trial import TrialState
from hetero.text import count
from hetero.views.comparison import compare
from hetero.views.terminal.console import say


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
    to = reproduction.to
    overrides = reproduction.overrides
    code = reproduction.trial.code
    run_script(folder.absolute(), to, overrides, code, reproduction.run)


def check_reproducible(folder: Path, manifest: dict[str, Any], options: ReproduceOptions) -> None:
    if origin := manifest.get("continues"):
        raise UsageError(
            f"{folder} goes on from trial {origin['trial']} of {origin['folder']}. Reproduce "
            "that trial there, and continue it again."
        )
    if not options.tolerance >= 0:
        raise UsageError(
            f"--tolerance is {options.tolerance}, but must be 0 or more, such as 1e-4."
        )


class _Reproduction:
    def __init__(self, folder: Path, options: ReproduceOptions) -> None:
        self._folder = folder
        self._options = options
        self._manifest = read_manifest(folder)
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

    def run(self, call: Call) -> Outcome:
        """In place of the sweep, once the script has reached it."""
        say(f"hetero: running trial {self.trial.number} again, in {self.to}.")
        if (first := self.trial.repeat_of) is not None:
            runs = [str(t.number) for t in self._state.trials.values() if t.repeat_of == first]
            say(f"  It is one of the trials {', '.join(runs)}, whose mean ranks their point.")
        for stretch in self._lineage.stretches:
            size = f"{count(stretch.workers, 'worker')} of {count(stretch.cpu, 'core')}"
            say(f"  from step {stretch.step}: {size}, as on {stretch.group}")
        original = Original(self._folder, self._manifest, self._state, self.trial, self._lineage)
        with claimed(self.to):
            plan = RerunPlan(original, call, self.overrides, self.to)
            run_launch(plan, ray_backend)
        shutdown = plan.shutdown
        if shutdown.signals:
            return Outcome(128 + shutdown.signals[0])
        if shutdown.reason:
            why = "the disk is full" if shutdown.reason == "disk_full" else "no node is left for it"
            say(f"hetero: the rerun in {self.to} can't go on: {why}.", error=True)
            return Outcome(1)
        return Outcome(self._verdict(plan.recorder.state.trials[self.trial.number]))

    def _verdict(self, again: TrialState) -> int:
        options = self._options
        now = read_lineage(self.to, again.number)
        objective = not self._state.objective.metrics and self.trial.values is not None
        compared, lines = compare(
            numbers_of(self._lineage, self.trial, objective),
            numbers_of(now, again, objective),
            options.tolerance,
            options.ignored,
        )
        if again.status == "failed" != self.trial.status:
            lines.insert(0, f"the rerun failed: {again.error} (see {self.to / again.folder})")
        else:
            lines += extra_steps(again, self.trial)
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
        then = self._manifest
        today = read_manifest(self.to)
        snapshot = Copy.from_entry(self._folder, then["code"][self.trial.code]).snapshot
        lines = differences(_on_nodes(then, self._lineage), _on_nodes(today, now))
        lines += [f"code: {file} has changed since" for file in snapshot.changed_files()[:10]]
        if any(line.startswith("code") for line in lines):
            lines.append("The rerun used the sweep's own copy of the code and the configs.")
        return lines


def extra_steps(again: TrialState, trial: TrialState) -> list[str]:
    """They have nothing to be compared with, but the rerun ends on another result."""
    if again.steps <= trial.steps:
        return []
    return [f"the rerun made {again.steps} steps, and the trial {trial.steps}"]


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
