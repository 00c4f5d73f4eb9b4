"""Makes many simulated runs at once, with a log from which an interrupted benchmark goes on."""

import argparse
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from typing import Any

# A line of the log: what was run, and what came of it.
Run = dict[str, Any]


def chosen(names: Iterable[str], arguments: argparse.Namespace) -> list[str]:
    names = list(names)
    for pattern in arguments.only or ():
        if not any(fnmatch(name, pattern) for name in names):
            raise SystemExit(f"--only has {pattern}, but there are only: {', '.join(names)}.")
    return [name for name in names if any(fnmatch(name, p) for p in arguments.only or ["*"])]


def run_all(
    function: Callable[..., Mapping[str, float]],
    wanted: Sequence[Run],
    arguments: argparse.Namespace,
) -> list[Run]:
    """Each of `wanted`, with what `function` gives for its values.

    With `--report`, the runs in the log that differ from a wanted one in their seed at most.
    """
    log = arguments.log
    keys = list(wanted[0])

    def key_of(run: Run) -> tuple[object, ...]:
        return tuple(map(run.get, keys))

    lines = log.read_text().splitlines() if log and log.exists() else []
    done = {key_of(run): run for run in map(json.loads, lines)}
    if arguments.report:
        kinds = {key_of(run | {"seed": 0}) for run in wanted}
        found = [run for run in done.values() if key_of(run | {"seed": 0}) in kinds]
        if not found:
            raise SystemExit("--report needs a --log that has runs of this benchmark.")
        return sorted(found, key=lambda run: run["seed"])
    left = [run for run in wanted if key_of(run) not in done]
    print(f"  {len(left):,} runs to make, of {len(wanted):,}", flush=True)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for run in pool.map(partial(_made, function), left):
            done[key_of(run)] = run
            if log:
                with log.open("a") as file:
                    print(json.dumps(run), file=file)
    return [done[key_of(run)] for run in wanted]


def _made(function: Callable[..., Mapping[str, float]], run: Run) -> Run:
    return {**run, **function(*run.values())}
