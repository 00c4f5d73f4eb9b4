"""Wording for trials, values and moves that the console, the summary and the report share."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hetero.record.events import Fields, Finishing, Judged, Launched, Moving, Shared, Started
from hetero.record.ranking import Ranking, Repeated
from hetero.record.state import SweepState
from hetero.record.statuses import FinishReason, Judgement, Outcome, Status
from hetero.record.trial import TrialState, Values
from hetero.text import count, first_line, printable, some_of
from hetero.views.wording.notation import Digits
from hetero.views.wording.steering import steered_notice

DECLARED = "The GPUs are declared, not real: placement is real, the arithmetic runs on the CPU."
HALTS: dict[str, str] = {
    Outcome.INTERRUPTED: "Interrupted",
    Outcome.OUT_OF_TIME: "The time budget is spent",
    Outcome.FAILING: "The first points all failed, so the sweep stops",
    Outcome.DISK_FULL: "The disk is full, or your quota on it",
    Outcome.NODES_LOST: "No node is left that can run the waiting trials",
    Outcome.ERROR: "The sweep stopped on an error",
}
# Text that would pass for a value of another type.
_NO_TEXT = re.compile(r"-?(\d+(\.\d+)?(e[-+]\d+)?|inf)|nan|True|False|None")
# A resume puts its folder in quotes, which most paths don't need.
_QUOTED_FOLDER = re.compile(r"^(hydra\.sweep\.dir=)'([\w/.-]+)'$", re.ASCII)
_VERDICTS: dict[str, str] = {
    Judgement.PAUSE: "paused",
    Judgement.RESUME: "recalled",
    Judgement.DROP: "dropped",
}
_FINISH_REASONS: dict[str, str] = {
    FinishReason.ASKED: "as --finish asks",
    FinishReason.ENQUEUED: "it is named in enqueue",
    FinishReason.AUDIT: "as a check of the search",
    FinishReason.PROMISING: "it is now expected to win",
}


def sampler_of(launch: Launched) -> str | None:
    """The sampler to name, or None where the scheduler proposes the points."""
    if launch.scheduler == "freeze_thaw" and launch.sampler == "random":
        return None
    return launch.sampler


def describe_methods(launch: Launched) -> list[str]:
    named = {"sampler": sampler_of(launch), "scheduler": launch.scheduler}
    parts = [f"{kind} {name}" for kind, name in named.items() if name]
    if launch.budget_key:
        parts.append(f"budgets of {launch.budget_key}")
    if launch.engine != "queue":
        parts.append(f"engine {launch.engine}")
    return parts


def rerun_command(trial: TrialState, state: SweepState) -> str | None:
    """The command that runs the trial alone. None without a script, or if no plain run is it."""
    if trial.schedule or trial.eval_only or not state.launch.rerun:
        return None
    return " ".join(map(_shell_word, [*state.launch.rerun, *trial.overrides]))


def how_to_resume(folder: Path, state: SweepState, flag: str = "", override: str = "") -> str:
    if state.has_launched and not state.launch.rerun:
        where = "another hydra.sweep.dir" if flag else f"hydra.sweep.dir={folder} {override}"
        return f"the same call, with {where}".rstrip()
    return " ".join(filter(None, ["hetero resume", flag, shlex.quote(str(folder)), override]))


def _shell_word(word: str) -> str:
    """A control character is spelled out, as bash and zsh read it, so that no terminal obeys it."""
    if word.isprintable():
        return shlex.quote(word)
    encoded = word.encode(errors="backslashreplace")
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in encoded)
    return f"$'{''.join(plain)}'"


def describe_launches(state: SweepState) -> list[str]:
    """Each launch's whole command, once there are several. A resume adds its overrides to it."""
    lines = []
    if state.launches > 1:
        lines.append("Launches:")
        lines += [f"  {n}. {describe_launch(one)}" for n, one in enumerate(state.all_launches, 1)]
    return lines + steered_notice(state)


def describe_launch(launch: Launched) -> str:
    is_a_module = len(launch.rerun) > 1 and launch.rerun[1] == "-m"
    script = launch.rerun[:3] if is_a_module else launch.rerun[:2]
    arguments = [_QUOTED_FOLDER.sub(r"\1\2", word) for word in launch.arguments or ()]
    words = launch.command or [*script, *arguments]
    command = " ".join(map(_shell_word, words)) or "a call from Python"
    flags = {
        "--retry-failed": launch.retrying,
        "--extend": launch.identity,
        f"--finish {' '.join(map(str, launch.finishing))}": launch.finishing,
        f"--rerun of {count(len(launch.rerunning), 'trial')}": launch.rerunning,
    }
    used = ", ".join(flag for flag, is_used in flags.items() if is_used)
    return f"{command}  # with {used}" if used else command


def describe_values(values: Values, state: SweepState, digits: Digits | None = None) -> str:
    """Values that are written with the same `digits` look the same only if they are."""
    return " ".join(_named_values(values, state, digits or Digits()))


def _named_values(values: Values, state: SweepState, digits: Digits) -> list[str]:
    pairs = zip(state.objective.metrics or ("value",) * len(values), values, strict=True)
    return [f"{name}={digits.write(name, value, 6)}" for name, value in pairs]


def describe_mean(point: Repeated, state: SweepState, digits: Digits | None = None) -> str:
    means = _named_values(point.mean, state, digits or Digits())
    if point.std:
        means = [f"{mean} ± {std:.2g}" for mean, std in zip(means, point.std, strict=True)]
    runs = count(len(point.values), "seed")
    of = f" of {point.expected}" if point.lacks_runs else ""
    return f"{' '.join(means)} (mean of {runs}{of})"


def describe_winner(
    ranking: Ranking,
    winner: tuple[TrialState, Values],
    state: SweepState,
    why: str = "",
    digits: Digits | None = None,
) -> str:
    """The winner's number and value, and where it was cut short. `why` explains a pruned one."""
    trial, values = winner
    point = ranking.repeated.get(trial.number)
    value = describe_mean(point, state, digits) if point else describe_values(values, state, digits)
    if trial.has_origins_value(state.objective):
        value = f"a test of {count(len(point.values) if point else 1, 'checkpoint')}"
    text = f"trial {trial.number}, {value}"
    cut = ranking.cut_short(trial)
    if not cut:
        return text
    return f"{text}, {cut}{why if trial.status == Status.PRUNED and not point else ''}"


def describe_params(params: Mapping[str, Any], digits: Digits | None = None) -> str:
    digits = digits or Digits()
    return printable(" ".join(f"{k}={_written(k, value, digits)}" for k, value in params.items()))


def _written(key: str, value: Any, digits: Digits) -> str:
    if isinstance(value, float):
        text = digits.write(key, value, 4)
        # A task may take 1 for a count, and 1.0 for a share.
        return f"{text}.0" if value.is_integer() and text.lstrip("-").isdecimal() else text
    return repr(value) if isinstance(value, str) and _NO_TEXT.fullmatch(value) else str(value)


def describe_move(event: Moving, trial: TrialState) -> str:
    """For a `moving` event, while `trial` is still in its old place."""
    group = event.group
    if group and group == trial.group:
        change = f"grows on {group}"
    elif group:
        change = f"moves from {trial.group} to {group}"
    else:
        change = f"leaves {trial.group}"
    reason = f": {first_line(event.reason)}" if event.reason else ""
    return f"trial {trial.number:<3}  {change}{describe_size(event.workers, event.cpu)}{reason}"


def describe_missed_move(move: Moving | None, start: Started) -> str | None:
    """Takes back what `describe_move` has said, if the trial's next start is not that move."""
    if not move or not move.group:
        return None
    workers = len(start.workers)
    asked = (move.group, move.workers or workers, move.cpu or start.cpu)
    if asked == (start.group, workers, start.cpu):
        return None
    place = f"{start.group}{describe_size(workers, start.cpu)}"
    reason = f": {first_line(start.reason)}" if start.reason else ""
    return f"trial {start.trial:<3}  runs on {place} instead{reason}"


def describe_wait(trial: int, reason: str) -> str:
    return f"trial {trial:<3}  waits: {first_line(reason)}"


def describe_neighbours(event: Shared) -> list[str]:
    """A sentence for each other sweep on the machine."""
    return [printable(_describe_neighbour(sweep, event.machine)) for sweep in event.sweeps]


def _describe_neighbour(sweep: Fields, machine: str) -> str:
    who = f"Your sweep in {sweep['folder']}" if sweep["folder"] else f"A sweep of {sweep['user']}"
    where = f" on {sweep['host'][:63]}" if sweep["host"] else ""
    held = [
        f"card {card}" if part >= 1 else f"{part:.2g} of card {card}"
        for card, part in sweep["cards"].items()
    ]
    cards = f"{some_of(held)} and " if held else ""
    what = f"holds {cards}{count(round(sweep['cores'], 2), 'core')} of {machine}"
    if sweep["waits"]:
        what = f"{what}, and waits for more" if sweep["cores"] else f"waits for room on {machine}"
    if sweep["frozen"]:
        what += ", but is frozen"
    return f"{who} (process {sweep['pid']}{where}) {what}."


def describe_verdict(event: Judged | Finishing, state: SweepState) -> tuple[str, str]:
    """What was done with the trial, and where; and why."""
    where = describe_step(event.step, state.launch.budget_key)
    if isinstance(event, Judged):
        return f"{_VERDICTS.get(event.verdict, event.verdict)} at {where}", event.reason
    # It may go on from an earlier checkpoint, or from its start.
    what = f"runs to its end, having reached {where}" if event.step else "runs to its end"
    return what, event.reason or _FINISH_REASONS.get(event.why, event.why)


def describe_step(step: int, budget_key: str | None) -> str:
    return f"{budget_key}={step}" if budget_key else f"step {step}"


def describe_size(workers: int | None, cpu: float | None) -> str:
    sizes = ((workers, "worker"), (cpu, "core"))
    size = " of ".join(count(amount, noun) for amount, noun in sizes if amount)
    return f" ({size})" if size else ""


def another_split(key: str) -> str:
    """For a test of checkpoints with another value of that key."""
    return (
        f"If {key} chooses how the data are split, the new test set has rows that these weights "
        "were trained on, which flatters them."
    )
