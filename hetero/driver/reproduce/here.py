"""`hetero reproduce --here`: one trial again, in this process and without Ray, for a debugger."""

import math
import os
import re
import socket
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.driver import sweep
from hetero.driver.choosing import chosen_trial, new_folder
from hetero.driver.commands import merged
from hetero.driver.copies import Copy
from hetero.driver.identity import changeable_keys
from hetero.driver.reproduce import ReproduceOptions, check_reproducible, numbers_of
from hetero.driver.resume import run_script
from hetero.errors import Refusal
from hetero.record.code.snapshot import Snapshot
from hetero.record.lineage import Lineage, Stretch, read_lineage
from hetero.record.manifest import read_manifest
from hetero.record.state import read_state
from hetero.record.trial import FAILURES, AtStep, TrialState
from hetero.space.checks import request_of
from hetero.space.composing import Composer, number_job
from hetero.space.overrides import parse
from hetero.text import count, some_of
from hetero.views.comparison import compare
from hetero.views.terminal.console import say
from hetero.views.wording.digits import Digits
from hetero.views.wording.phrases import describe_params, first_line
from hetero.worker.context import Context, get_context, set_context, usable_cores
from hetero.worker.messages import Closing, Message, RankSpec, Remark, Report, Result, Rules
from hetero.worker.pickling import dump
from hetero.worker.processes import foreground, threads
from hetero.worker.script.program import Entry
from hetero.worker.seeds import rng_seed, seed_generators

_BREAKPOINT = re.compile(rb"^[^#\n]*\b(breakpoint|set_trace)\(", re.MULTILINE)
_MOST_METRICS = 6


def reproduce_here(folder: Path, options: ReproduceOptions, code: str | None) -> None:
    """`code` is `recorded` or `today`; by default the first, unless a breakpoint was added."""
    run = _Foreground(folder.absolute(), options, code)
    sweep.options.instead = run.run
    run.prepare()
    run_script(folder.absolute(), run.to, run.overrides, None if run.is_today else run.trial.code)


class _Foreground:
    def __init__(self, folder: Path, options: ReproduceOptions, code: str | None) -> None:
        manifest, self._state, self._options = read_manifest(folder), read_state(folder), options
        check_reproducible(folder, manifest, options)
        self.trial, self.overrides = chosen_trial(self._state, options.trial, options.overrides)
        trial = self.trial
        if trial.schedule:
            raise Refusal(
                f"PBT changed the values of trial {trial.number} on the way, so no one call of the "
                "task gives it. Leave out --here."
            )
        self._lineage = read_lineage(folder, trial.number)
        never_started = Stretch(0, trial.number, (), 0, "local", 1, usable_cores(), True)
        self._stretch = (self._lineage.stretches or [never_started])[-1]
        self._recorded = Copy.from_entry(folder, manifest["code"][trial.code]).snapshot
        self._changed = self._recorded.changed_files()
        self._with_breakpoint = [file for file in self._changed if self._gained_breakpoint(file)]
        self.is_today = code == "today" or (code is None and bool(self._with_breakpoint))
        self.to = new_folder(options.to, f"{folder.resolve()}-trial{trial.number}")
        self._again = TrialState(trial.number, {}, {}, [], "", trial.seed)
        self._reported, self._digits = Lineage(), Digits()

    def prepare(self) -> None:
        """What a rank has before its script starts."""
        trial, stretch = self.trial, self._stretch
        say(f"hetero: running trial {trial.number} in this process, in {self.to}.")
        for line in filter(None, [describe_params(trial.params), self._about_code()]):
            say(f"  {line}")
        cpus = max(1, math.floor(stretch.cpu))
        os.environ.update(dict.fromkeys(threads.VARIABLES, str(cpus)))
        if not stretch.on_real_gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        plain = get_context()
        self._context = Context(
            trial.number,
            trial.seed,
            self.to / str(trial.number),
            stretch.group,
            plain.device,
            plain.accelerator,
            cpus,
            backend=plain.backend,
            cards=plain.cards,
            run_id=uuid.uuid4().hex,
        )
        set_context(self._context)
        seed_generators(rng_seed(trial.seed, trial.number, 0))

    def run(self, config: DictConfig, context: HydraContext, entry: Entry) -> int:
        """In place of the sweep, once the script has reached it. Gives the exit status."""
        snapshot = Snapshot() if self.is_today else self._recorded
        composer = Composer(config, context.config_loader, snapshot, changeable_keys(config))
        own = [line for line in self.overrides if not parse(line).is_hydra_override()]
        job = composer.compose(merged(self.trial.overrides, own))
        placed, variables = self._placed(request_of(job).runner)
        try:
            placed.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refusal(f"{self.to} can't be written: {error.strerror}.") from None
        number_job(job, self.trial.number, placed.folder)
        program = entry.program(snapshot)
        spec = RankSpec("here", program, placed, variables, dump(job), 0, self._rules())
        result = foreground.run(spec, entry.task, context.config_loader, self._hear)
        if result is None:
            say(f"Trial {self.trial.number} was ended after {count(self._again.steps, 'step')}.")
            return 130
        return self._verdict(result)

    def _gained_breakpoint(self, file: str) -> bool:
        with suppress(OSError):
            now, then = (Path(path).read_bytes() for path in (file, self._recorded.frozen(file)))
            return len(_BREAKPOINT.findall(now)) > len(_BREAKPOINT.findall(then))
        return False

    def _about_code(self) -> str:
        if not self._changed:
            return ""
        if self.is_today and self._with_breakpoint:
            return f"{some_of(self._with_breakpoint)} gained a breakpoint, so today's code runs."
        which = "today's code runs"
        if not self.is_today:
            which = "the sweep's copy runs. For today's code, add --code today"
        return f"{some_of(self._changed)} changed since; {which}."

    def _placed(self, runner: str) -> tuple[Context, dict[str, str]]:
        workers = self._stretch.workers
        if runner == "process":
            cpus = max(1, math.floor(self._stretch.cpu * workers))
            variables = dict.fromkeys(threads.VARIABLES, str(cpus))
            return replace(self._context, workers=workers, cpus=cpus), variables
        if runner != "ranks":
            raise Refusal(f"resources.runner is {runner}, which needs Ray. Leave out --here.")
        if workers > 1:
            say(f"  It had {workers} workers and has one here, so its numbers may differ.")
        return self._context, _variables_of_one_rank()

    def _rules(self) -> Rules:
        """A trial that was cut short is cut short at the same step. One that failed may get on."""
        trial, objective, max_t = self.trial, self._state.objective, self._state.launch.max_t
        if trial.status not in ("completed", "failed"):
            max_t = trial.steps or max_t
        return Rules(
            listening=True,
            metrics=objective.metrics,
            maximize=objective.directions[0] == "maximize",
            max_t=max_t,
            rungs=None,  # each report waits for its line, which so never lands in the debugger's
            keep_best=True,
        )

    def _hear(self, message: Message) -> None:
        if isinstance(message, Report):
            self._again.add_step(message.step, message.metrics, self._state.objective)
            self._reported.reports[message.step] = message.metrics
            say(f"step {message.step}  {self._some(message.metrics)}")
        elif isinstance(message, Closing):
            self._again.closings += (AtStep(self._again.steps, message.metrics),)
            say(f"closing  {self._some(message.metrics)}")
        elif isinstance(message, Remark):
            say(message.text)

    def _some(self, metrics: dict[str, Any]) -> str:
        names = sorted(metrics, key=lambda name: name not in self._state.objective.metrics)
        shown = {name: metrics[name] for name in names[:_MOST_METRICS]}
        return describe_params(shown, self._digits)[:300]

    def _verdict(self, result: Result) -> int:
        trial, again, options = self.trial, self._again, self._options
        if result.how == "raised" and not result.gave_up:
            same = ", as it did in the sweep" * (result.detail == trial.error)
            say(f"Trial {trial.number} failed{same}: {first_line(result.detail or '')}")
            return 1
        again.values = result.values
        returned = not self._state.objective.metrics and trial.values is not None
        then, now = (self._lineage, trial, returned), (self._reported, again, returned)
        compared, lines = compare(
            numbers_of(*then), numbers_of(*now), options.tolerance, options.ignored
        )
        if lines:
            say("\n  ".join([f"Trial {trial.number} was NOT reproduced:", *lines]))
            return 1
        if trial.status in FAILURES:
            say(f"Trial {trial.number} didn't fail this time.")
        elif compared:
            how = f"within {options.tolerance:g}" if options.tolerance else "bit for bit"
            say(f"Trial {trial.number} was reproduced {how}: {count(compared, 'value')} compared.")
        else:
            say(f"Trial {trial.number} has run. There is no number to compare.")
        return 0


def _variables_of_one_rank() -> dict[str, str]:
    """With these, a task can make its process group."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK"), "0"),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), "1"),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }
