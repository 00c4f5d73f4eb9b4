"""`hetero reproduce --here`: one trial again, in this process and without Ray, for a debugger."""

import math
import os
import re
import socket
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hetero.config.cluster import Cluster, Group, Request
from hetero.config.space.composing import Composer, number_job
from hetero.config.space.study import request_of
from hetero.engine.backend import Job
from hetero.errors import UsageError
from hetero.launch.environment import check_as_for_trial
from hetero.launch.folder import CodeCopy, new_folder
from hetero.launch.identity import changeable_keys
from hetero.launch.objective import keep_objective
from hetero.launch.project import read_located
from hetero.launch.reproduce import (
    ReproduceOptions,
    check_reproducible,
    extra_steps,
    numbers_of,
    reproduced,
)
from hetero.launch.resume import chosen_trial
from hetero.launch.run import warn
from hetero.launch.script import SweepCall, SweepResult, merged, run_script
from hetero.node.backend import BackendSpec
from hetero.node.local import local_backend
from hetero.node.placed import PlacedAttempt, run_placed
from hetero.node.templates import Template
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.placement.capacity.nodes import Node
from hetero.record.checkpoints import Checkpoints
from hetero.record.checkpoints.weights import Weights
from hetero.record.code.snapshot import Snapshot
from hetero.record.history import Lineage, Segment, read_lineage
from hetero.record.overrides import parse
from hetero.record.state import read_state
from hetero.record.statuses import Status
from hetero.record.trial import FAILURES, AtStep, TrialState
from hetero.secrets import active_secrets
from hetero.text import count, first_line, say, some_of
from hetero.views.comparison import compare
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import describe_params
from hetero.worker.context import Context, set_context, usable_cores
from hetero.worker.messages import (
    ClosingMetrics,
    Ending,
    Message,
    Remark,
    ReportRules,
    Result,
    StepReport,
)
from hetero.worker.pickling import dump
from hetero.worker.processes import foreground
from hetero.worker.processes.inherited import THREAD_VARIABLES, rng_seed
from hetero.worker.reporting import get_context
from hetero.worker.script import generators, top
from hetero.worker.script.handover import Handover

_BREAKPOINT = re.compile(rb"^[^#\n]*\b(breakpoint|set_trace)\(", re.MULTILINE)
_MOST_METRICS = 6


def reproduce_here(folder: Path, options: ReproduceOptions, code: str | None) -> None:
    """Runs the trial again on this process's main thread, and says how it compares.

    `code` is `recorded` or `today`. By default it is the first, unless a breakpoint was added.
    """
    run = _ReproductionHere(folder.absolute(), options, code)
    run.prepare()
    recorded = None if run.is_today else run.trial.code
    try:
        run_script(folder.absolute(), run.to, run.overrides, recorded, run.run)
    except SystemExit as end:
        if run.error is None or end.code != 1:
            raise
    if run.error:
        sys.excepthook = lambda *_: None  # its traceback is on the screen already
        # Only out here does no handler of Hydra's stand between it and a debugger.
        raise run.error


class _ReproductionHere:
    """One `hetero reproduce --here`, in which this process is the trial's only rank."""

    def __init__(self, folder: Path, options: ReproduceOptions, code: str | None) -> None:
        self._folder = folder
        manifest = read_located(folder, todays_code=code == "today")
        self._state = read_state(folder)
        self._options = options
        check_reproducible(folder, manifest, options)
        self.trial, self.overrides = chosen_trial(self._state, options.trial, options.overrides)
        trial = self.trial
        if trial.schedule:
            raise UsageError(
                f"PBT changed the values of trial {trial.number} on the way, so no one call of the "
                "task gives it. Leave out --here."
            )
        self._lineage = read_lineage(folder, trial.number)
        if self._lineage.segments:
            self._stretch = self._lineage.segments[-1]
        else:  # it never started
            self._stretch = Segment(0, trial.number, (), 0, "local", 1, usable_cores(), True)
        self._recorded = CodeCopy.from_entry(folder, manifest["code"][trial.code]).snapshot
        self._changed = self._recorded.changed_files()
        self._with_breakpoint = [file for file in self._changed if self._gained_breakpoint(file)]
        self.is_today = code == "today" or (code is None and bool(self._with_breakpoint))
        self.to = new_folder(options.to, f"{folder.resolve()}-trial{trial.number}")
        self._again = TrialState(trial.number, {}, {}, [], "", trial.seed)
        self._reported = Lineage()
        self._digits = Digits()
        # What has made the task fail.
        self.error: Exception | None = None

    def prepare(self) -> None:
        """Gives this process a rank's variables, context and seeds, before the script starts."""
        trial = self.trial
        stretch = self._stretch
        say(f"hetero: running trial {trial.number} in this process, in {self.to}.")
        for line in filter(None, [describe_params(trial.params), self._about_code()]):
            say(f"  {line}")
        cpus = max(1, math.floor(stretch.cpu))
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(cpus)))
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
        generators.seed_all(rng_seed(trial.seed, trial.rng_number, 0))

    def run(self, call: SweepCall) -> SweepResult:
        """Takes the place of the sweep, once the script has reached it."""
        snapshot = Snapshot() if self.is_today else self._recorded
        loader = call.context.config_loader
        keep_objective(call.config, self._state, self._state.chosen_score)
        composer = Composer(call.config, loader, snapshot, changeable_keys(call.config))
        own = [line for line in self.overrides if not parse(line).is_hydra_override()]
        overrides = merged(self.trial.overrides, own)
        warn(check_as_for_trial(self._folder, self.trial.number, call.config, composer, overrides))
        config = composer.compose(overrides)
        request = self._request(request_of(config).runner)
        try:
            mode = 0o700 if active_secrets().in_use else 0o777
            self._context.folder.mkdir(mode, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{self.to} can't be written: {error.strerror}.") from None
        number_job(config, self.trial.number, self._context.folder)
        if self.trial.weights:
            self._take_weights(Weights(self._folder / self.trial.weights))
        if top.running_top().values:
            Handover(call.entry.program(self._recorded), say, say).settle(call.entry.task)
        top.end(rng_seed(self.trial.seed, self.trial.rng_number, 0))
        job = Job(request, program=call.entry.program(snapshot), config=dump(config))
        result = self._run_here(job, call.entry.task, loader)
        if result is None:
            say(f"Trial {self.trial.number} was ended after {count(self._again.steps, 'step')}.")
            return SweepResult(130)
        return SweepResult(self._verdict(result))

    def _take_weights(self, weights: Weights) -> None:
        """For a trial that has only tested them."""
        own = Checkpoints(self._context.folder, self.trial.number)
        try:
            step, metrics = weights.give_to(own, check=True)
        except OSError as error:
            raise UsageError(f"The weights in {weights.folder} can't be used: {error}") from None
        self._context = replace(self._context, checkpoint=own.path(step), step=step, eval_only=True)
        self._again.add_step(step, metrics, self._state.objective)
        self._again.weights = self.trial.weights

    def _run_here(self, job: Job, task: Any, loader: Any) -> Result | None:
        """Runs the job, and gives its result, or None if the user has ended the task.

        The backend runs in another thread, and this one is its template and its one rank.
        """
        assert job.program
        group = Group(self._stretch.group, self._stretch.cpu)
        workers = job.request.workers
        node = Node("here", "here", "here", cpu=math.ceil(group.cpu * workers))
        # As in a plain run, it sees all cards that this process does.
        placement = Placement(group, (Slot(node.id, self._context.cards),) * workers)
        attempt = PlacedAttempt(job, placement, self._context, self._rules())
        spec = BackendSpec(Cluster(groups=(group,)), self.to, (), job.program)
        own_end, agents_end = socket.socketpair()
        with (
            local_backend(spec, [node], connect=lambda: Template(agents_end)) as backend,
            ThreadPoolExecutor(1) as thread,
            own_end,
        ):
            results = thread.submit(run_placed, backend, [attempt], self._on_message)
            results.add_done_callback(lambda _: backend.pool.close())
            try:
                end = foreground.serve(own_end, task, loader)
            finally:
                backend.pool.close()  # or the agent might start a template in this one's place
        [result] = results.result()
        if result.how == Ending.RAISED and not result.gave_up:
            self.error = end.error
        return None if end.was_left else result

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
        changed = some_of(self._changed)
        if self.is_today:
            return f"{changed} changed since; today's code runs."
        return (
            f"{changed} changed since; the sweep's copy runs. For today's code, add --code today."
        )

    def _request(self, runner: str) -> Request:
        workers = self._stretch.workers
        if runner == "process":
            return Request(workers, runner=runner)
        if runner != "ranks":
            raise UsageError(f"resources.runner is {runner}, which needs Ray. Leave out --here.")
        if workers > 1:
            say(f"  It had {workers} workers and has one here, so its numbers may differ.")
        return Request()

    def _rules(self) -> ReportRules:
        """A trial that was cut short is cut short at the same step. One that failed may get on."""
        trial = self.trial
        objective = self._state.objective
        max_t = self._state.launch.max_t
        if trial.status not in (Status.COMPLETED, Status.FAILED):
            max_t = trial.steps or max_t
        scores = [(step, values[0]) for step, values in self._again.scores]
        return ReportRules(
            listening=True,
            metrics=objective.metrics,
            maximize=objective.directions[0] == "maximize",
            max_t=max_t,
            rungs=None,  # each report waits for its line, which so never lands in the debugger's
            checkpoint_every=math.inf,
            score=self._state.chosen_score,
            follows_task=objective.score is None,
            keep_best=True,
            best=scores[0] if scores else None,
            best_value=scores[0][1] if scores else None,
        )

    def _on_message(self, message: Message) -> None:
        if isinstance(message, StepReport):
            self._again.add_step(
                message.step, message.metrics, self._state.objective, message.is_best
            )
            self._reported.reports[message.step] = message.metrics
            say(f"step {message.step}  {self._describe(message.metrics)}")
        elif isinstance(message, ClosingMetrics):
            self._again.closings += (AtStep(self._again.steps, message.metrics),)
            say(f"closing  {self._describe(message.metrics)}")
        elif isinstance(message, Remark):
            say(message.text)

    def _describe(self, metrics: dict[str, Any]) -> str:
        names = sorted(metrics, key=lambda name: name not in self._state.objective.metrics)
        shown = {name: metrics[name] for name in names[:_MOST_METRICS]}
        return describe_params(shown, self._digits)[:300]

    def _verdict(self, result: Result) -> int:
        """Says how the run compares, and gives the exit status."""
        trial = self.trial
        again = self._again
        options = self._options
        if result.how == Ending.RAISED and not result.gave_up:
            same = ", as it did in the sweep" if result.detail == trial.error else ""
            say(f"Trial {trial.number} failed{same}: {first_line(result.detail or '')}")
            return 1
        if result.how in (Ending.REFUSED, Ending.OVERWRITTEN):
            raise UsageError(result.detail)
        again.values = result.values
        returned = not self._state.objective.metrics and trial.values is not None
        then = numbers_of(self._lineage, trial, returned)
        now = numbers_of(self._reported, again, returned)
        compared, lines = compare(then, now, options.tolerance, options.ignored)
        if trial.status != Status.FAILED:
            lines += extra_steps(again, trial)
        if lines:
            say("\n  ".join([f"Trial {trial.number} was NOT reproduced:", *lines]))
            return 1
        if trial.status in FAILURES:
            say(f"Trial {trial.number} didn't fail this time.")
        elif compared:
            say(reproduced(trial, options, compared))
        else:
            say(f"Trial {trial.number} has run. There is no number to compare.")
        return 0
