"""The lines that a sweep prints as its events come."""

from pathlib import Path

from hetero.record.events import (
    Allocated,
    AttemptStopped,
    BeganAgain,
    Cancelling,
    ClusterDescribed,
    Ended,
    Event,
    Fields,
    Finished,
    Finishing,
    Halting,
    Held,
    Judged,
    Launched,
    LeftOut,
    Measured,
    Moving,
    NodeJoined,
    NodeLost,
    Scored,
    Shared,
    Started,
    Steered,
    Warned,
)
from hetero.record.files import log_file
from hetero.record.hardware import speeds_of, stretch_notice
from hetero.record.ranking import is_cut_by_max_t
from hetero.record.state import SweepState
from hetero.record.statuses import JobState, Outcome, StopReason
from hetero.record.trial import BASE, VARIANT, TrialState
from hetero.text import count, first_line, printable, say, some_of
from hetero.views.cards import describe_left_out
from hetero.views.terminal.summary import summary
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import (
    DECLARED,
    HALTS,
    describe_methods,
    describe_missed_move,
    describe_move,
    describe_neighbours,
    describe_params,
    describe_size,
    describe_values,
    describe_verdict,
    describe_wait,
)
from hetero.views.wording.steering import describe_change, describe_steering, still_holding

_SETBACKS = (StopReason.RETRY, StopReason.LOST, StopReason.MOVE_UNDONE)


class Console:
    """Describes each event that a user should see, in plain lines."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._measured: set[str] = set()
        self._has_declared = False
        # By machine: the latest lines on other sweeps.
        self._neighbours: dict[str, list[str]] = {}
        # By trial: the move that was told of, until its next start.
        self._moves: dict[int, Moving] = {}
        self._digits = Digits()

    def show(self, event: Event, state: SweepState) -> None:
        for line in self.lines(event, state):
            say(line)

    def lines(self, event: Event, state: SweepState) -> list[str]:
        """The lines for an event, which `state` has had already."""
        describe = getattr(self, f"_on_{event.kind}", None)
        return describe(event, state) if describe else []

    def _on_launched(self, event: Launched, state: SweepState) -> list[str]:
        plan = []
        if event.n_trials is not None:
            # The repeats of a point that has lost the lead are beyond the plan.
            made = len(state.trials)
            total = count(max(made, event.n_trials), "trial")
            plan.append(f"at least {total}" if made > event.n_trials else total)
        if event.varies:
            variants = {search["for"][VARIANT] for search in event.searches} - {BASE}
            plan.append(f"{count(len(variants), 'variant')} of the winners of {event.varies}")
        elif event.searches:
            plan += [count(len(event.searches), "search", "searches"), *describe_methods(event)]
        else:
            plan += describe_methods(event)
        ended = sum(trial.status is not None for trial in state.trials.values())
        done = f" Resuming: {ended} have ended." if state.trials else ""
        lines = [f"hetero: {', '.join([*plan, f'in {self._folder}'])}.{done}"]
        repeats = event.repeats
        top = event.repeat_top
        if repeats > 1 and top:
            best = "point is" if top == 1 else f"{top} points are"
            which = "each" if event.searches else "the"
            lines.append(f"  After {which} search, the best {best} run with {repeats} fresh seeds.")
        elif repeats > 1:
            lines.append(f"  Each point is run with {repeats} seeds.")
        if event.steering:
            lines += [f"  {line}" for line in still_holding(event.steering)]
        if event.rerunning:
            void = count(len(event.rerunning) + len(event.withdrawn), "trial")
            lines.append(f"  The old results of {void} no longer count, and are made again.")
            if event.withdrawn:
                lines.append("  The new results decide which points are repeated.")
        if event.changed_files:
            changed = some_of(event.changed_files)
            lines.append(f"  {changed} changed since; trials use the code {_which_code(event)}.")
        return lines

    def _on_steered(self, event: Steered, state: SweepState) -> list[str]:
        first = printable(f"hetero: {event.by} steers the sweep: {describe_change(event)}.")
        return [first, *(f"  {line}" for line in describe_steering(event))]

    def _on_cluster(self, event: ClusterDescribed, state: SweepState) -> list[str]:
        groups = event.groups
        if state.allocations.jobs:  # each of them has lines of its own
            is_news = event.declared and not self._has_declared
            self._has_declared = self._has_declared or event.declared
            return [f"  {DECLARED}"] if is_news else []
        width = max((len(group["name"]) for group in groups), default=0)
        lines = [f"  {group['name']:<{width}}  {_describe_slots(group)}" for group in groups]
        notices = ["Emulated cluster."] if event.emulated else []
        if event.declared:
            notices.append(DECLARED)
        if notices:
            lines.append(f"  {' '.join(notices)}")
        return lines + [f"  {text}" for text in stretch_notice(speeds_of(event.nodes))]

    def _on_ended(self, event: Ended, state: SweepState) -> list[str]:
        trial = state.trials[event.trial]
        parts = [f"trial {trial.number:<3}", f"{trial.status:<9}"]
        if trial.values:
            parts.append(describe_values(trial.values, state, self._digits))
        if trial.eval_only:
            parts[2:] = [describe_params(dict(list(trial.closing.items())[:2]), self._digits)]
        elif trial.budget:
            parts.append(f"at {state.launch.budget_key}={trial.budget}")
        elif is_cut_by_max_t(trial, state):
            parts.append(f"{trial.steps} of {trial.total} steps (max_t)")
        elif trial.steps:
            parts.append(count(trial.steps, "step"))
        if trial.is_copy:
            parts.append(f"from {state.launch.varies}")
        elif trial.group:
            marks = ["declared GPU"] if trial.declared else []
            if trial.emulated_speed < 1:
                marks.append("stretched")
            marked = f" ({', '.join(marks)})" if marks else ""
            parts.append(f"{trial.seconds:.1f}s on {trial.group}{marked}")
        # A variant's name has its values.
        params = state.searches[trial.search]["for"] if state.launch.varies else trial.params
        if params:
            parts.append(describe_params(params, self._digits))
        if trial.repeat_of == trial.number:
            parts.append(f"(seed {trial.seed})")
        elif trial.repeat_of is not None:
            parts.append(f"(seed {trial.seed}, repeat of trial {trial.repeat_of})")
        lines = ["  ".join(parts).rstrip()]
        if trial.error:
            lines.append(f"    {first_line(trial.error)}{self._see(trial)}")
        return lines

    def _on_cancelling(self, event: Cancelling, state: SweepState) -> list[str]:
        return [printable(f"trial {event.trial:<3}  is to be cancelled, as {event.by} asks")]

    def _on_moving(self, event: Moving, state: SweepState) -> list[str]:
        self._moves[event.trial] = event
        trial = state.trials.get(event.trial)
        return [describe_move(event, trial)] if trial else []

    def _on_started(self, event: Started, state: SweepState) -> list[str]:
        missed = describe_missed_move(self._moves.pop(event.trial, None), event)
        return [missed] if missed else []

    def _on_judged(self, event: Judged | Finishing, state: SweepState) -> list[str]:
        what, why = describe_verdict(event, state)
        return [f"trial {event.trial:<3}  {what}: {first_line(why)}"]

    _on_finishing = _on_judged

    def _on_scored(self, event: Scored, state: SweepState) -> list[str]:
        values = describe_values(tuple(event.values), state, self._digits)
        key = state.launch.budget_key
        return [f"trial {event.trial:<3}  {'scored':<9}  {values}  at {key}={event.budget}"]

    def _on_stopped(self, event: AttemptStopped, state: SweepState) -> list[str]:
        if event.why == StopReason.IN_DOUBT:
            return [
                f"trial {event.trial:<3}  raised {event.reason}: {first_line(event.error or '')}"
            ]
        if event.why == StopReason.REFUSED:
            return []  # the sweep stops, and ends with the cause
        if event.why == StopReason.OUT_OF_MEMORY:
            cause = first_line(event.reason or "out of memory")
        elif event.why in _SETBACKS or event.error:
            cause = first_line(event.error or "")
        else:
            return []
        start = f" from step {event.step}" if event.step is not None else ""
        return [f"trial {event.trial:<3}  goes again{start}  {cause}"]

    def _on_began_again(self, event: BeganAgain, state: SweepState) -> list[str]:
        return [
            f"trial {event.trial:<3}  began again, without its checkpoint of step {event.ignored}"
        ]

    def _on_warned(self, event: Warned, state: SweepState) -> list[str]:
        return [printable(line[:1000]) for line in event.text.split("\n")[:8]]

    def _on_measured(self, event: Measured, state: SweepState) -> list[str]:
        """Only the first figure of each kind, since they are refined all through the sweep."""
        figures = {}
        for row in event.speeds:
            if row.get("seconds_per_step") is not None and row.get("group"):
                where = f"{row['group']}{describe_size(row.get('workers'), row.get('cpu'))}"
                figures[where] = f"{row['seconds_per_step']:.3g}s a step on {where}"
            elif row.get("restart_seconds") is not None:
                figures[""] = f"{row['restart_seconds']:.3g}s for a restart"
        new = [figure for kind, figure in figures.items() if kind not in self._measured]
        self._measured.update(figures)
        return [f"Measured: {', '.join(new)}."] if new else []

    def _on_held(self, event: Held, state: SweepState) -> list[str]:
        return [describe_wait(event.trial, event.reason)] if event.outside else []

    def _on_shared(self, event: Shared, state: SweepState) -> list[str]:
        before = self._neighbours.get(event.machine, [])
        lines = self._neighbours[event.machine] = describe_neighbours(event)
        if before and not lines:
            return [f"No other sweep uses {event.machine} now."]
        return [line for line in lines if line not in before]

    def _on_job(self, event: Allocated, state: SweepState) -> list[str]:
        return [describe_job(event)]

    def _on_node_joined(self, event: NodeJoined, state: SweepState) -> list[str]:
        return [f"{_describe_node(event)} has joined."]

    def _on_node_lost(self, event: NodeLost, state: SweepState) -> list[str]:
        return [f"{_describe_node(event)} is lost. Its trials go on elsewhere."]

    def _on_left_out(self, event: LeftOut, state: SweepState) -> list[str]:
        return [describe_left_out(event)]

    def _on_halting(self, event: Halting, state: SweepState) -> list[str]:
        lines = [printable(f"{event.by} asks the sweep to stop.")] if event.by else []
        if not event.saving or event.why == Outcome.DISK_FULL:
            return lines
        cause = HALTS.get(event.why, "The sweep stops")
        limit = f" up to {event.seconds} s" if event.seconds else ""
        waiting = f"{cause}. Waiting{limit} for {count(event.saving, 'trial')} to save."
        if event.why == Outcome.INTERRUPTED:
            waiting += " Ctrl-C stops at once." if event.by else " Ctrl-C again stops at once."
        return [*lines, waiting]

    def _on_finished(self, event: Finished, state: SweepState) -> list[str]:
        return ["", *summary(state, self._folder, self._digits)]

    def _see(self, trial: TrialState) -> str:
        log = log_file(self._folder / trial.folder, trial.failed_rank)
        return printable(f" (see {log})") if trial.attempts else ""


def _which_code(event: Launched) -> str:
    if event.retrying or event.rerunning or event.identity:
        return "as it is now"
    return f"of copy {event.code}" if event.code else "of the launch"


def _describe_slots(group: Fields) -> str:
    text = count(group.get("slots", 0), "slot")
    if group.get("share"):
        text += f" of {group['share']}"
    if group.get("remark"):
        text += f" ({group['remark']})"
    return text


def _describe_node(event: NodeJoined | NodeLost) -> str:
    return f"The node {event.node}" if event.node else "A node"


def describe_job(event: Allocated) -> str:
    if event.state == JobState.PENDING:
        what = f"is pending: {event.reason}" if event.reason else "is submitted"
    elif event.state == JobState.ENDED:
        what = f"has ended: {event.reason}" if event.reason else "has ended"
    else:
        what = f"runs on {event.node}" if event.node else "is starting"
    return printable(f"Job {event.job} of group {event.group} {what}.")
