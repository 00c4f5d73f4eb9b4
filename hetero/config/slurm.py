"""A group's `slurm`: the batch jobs that are its nodes."""

import contextlib
import math
import re
from dataclasses import dataclass
from typing import Any

from hetero.config import values
from hetero.config.keys import Key, Reader, Section, setting
from hetero.config.values import or_null
from hetero.errors import UsageError

_ONE_NODE = "a job is one node, and `jobs` says how many to ask for"
_OWN = {
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "array"), _ONE_NODE),
    **dict.fromkeys(("output", "error", "chdir"), "a job's log is in slurm/ in the sweep's folder"),
    **dict.fromkeys(("export", "export-file"), "a job needs the launch's environment"),
    **dict.fromkeys(("requeue", "signal"), "hetero saves and replaces an ending job itself"),
    **dict.fromkeys(
        ("job-name", "wrap", "wait", "parsable", "quiet", "test-only", "clusters"),
        "hetero needs it as it is to follow its jobs",
    ),
}
# Kinds of gres that are a part of one card, whatever their count.
_CARD_PARTS = ("shard", "mps")
_CARD_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")


def _line(key: str, raw: Any) -> str:
    """One line of text. A second would be a command in the batch script."""
    text = values.text(key, raw)
    if not text.isprintable():
        values.refuse(key, raw, "one line of plain text")
    return text


def _list(key: str, raw: Any) -> str:
    return ",".join(_line(key, item) for item in (raw if isinstance(raw, list) else [raw]))


def _time(key: str, raw: Any) -> float:
    days = re.fullmatch(r"(\d+)-(\d+)(?::(\d\d))?(?::(\d\d))?", str(raw).strip())
    spelled = "{}d{}h{}m{}s".format(*days.groups("0")) if days else raw
    with contextlib.suppress(UsageError):
        seconds = values.duration(key, spelled)
        if seconds >= 60:
            return seconds
    values.refuse(key, raw, 'at least a minute, written as in 30m, 4h, "12:00:00" or 2-00:00:00')


def _setup(key: str, raw: Any) -> tuple[str, ...]:
    if raw is None:
        return ()
    parts = raw if isinstance(raw, list) else [raw]
    if not all(isinstance(part, str) for part in parts):
        values.refuse(key, raw, "shell lines. Quote a line that YAML would read as something else")
    return tuple(line for part in parts for line in part.splitlines())


def _options(key: str, raw: Any) -> tuple[tuple[str, str | None], ...]:
    """Further options of sbatch, from a mapping or a list as in [--exclusive, --nice=5]."""
    if raw is None:
        return ()
    if isinstance(raw, list | str):
        words = [raw] if isinstance(raw, str) else raw
        pairs = (_line(key, word).partition("=") for word in words)
        raw = {name: value if equals else True for name, equals, value in pairs}
    own = {option: f"set {key.removesuffix('options')}{name}" for name, option in OPTIONS.items()}
    found = []
    taken = {**own, **_OWN}
    for given, value in values.mapping(key, raw).items():
        name = given.removeprefix("--").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            values.refuse(key, given, "the long name of an option of sbatch, such as exclude")
        # sbatch takes the start of a name for the whole.
        meant = min((option for option in taken if option.startswith(name)), default=None)
        if meant:
            raise UsageError(f"{key}.{given} is not supported: {taken[meant]}.")
        if value is not None and value is not False:
            found.append((name, None if value is True else _list(f"{key}.{given}", value)))
    return tuple(found)


@dataclass(frozen=True)
class _SbatchKey(Key):
    option: str = ""


def _sbatch(option: str, reader: Reader) -> Any:
    """Declares a key that stands for an option of sbatch. Null leaves it to the site."""
    return _SbatchKey(None, reader, option=option)


@dataclass(frozen=True)
class Slurm(Section):
    """How to ask for the jobs that are a group's nodes."""

    partition: str | None = _sbatch("partition", or_null(_list))
    account: str | None = _sbatch("account", or_null(_line))
    qos: str | None = _sbatch("qos", or_null(_line))
    constraint: str | None = _sbatch("constraint", or_null(_line))
    gres: str | None = _sbatch("gres", or_null(_list))
    cpus: int | None = _sbatch("cpus-per-task", or_null(values.whole, least=1))
    memory: int | None = _sbatch("mem", or_null(values.size))
    time: float | None = _sbatch("time", or_null(_time))
    jobs: int = setting(4, or_null(values.whole, least=1))
    setup: tuple[str, ...] = setting(None, _setup)
    # Further options of sbatch. A flag has None.
    options: tuple[tuple[str, str | None], ...] = setting(None, _options)
    # This machine's address or interface, as compute nodes reach it.
    head: str | None = setting(None, or_null(_line))

    # Not a key: the cards of one job.
    cards: int = 0


# By key, the option of sbatch that it stands for.
OPTIONS = {name: key.option for name, key in Slurm.KEYS.items() if isinstance(key, _SbatchKey)}


def read_slurm(key: str, raw: Any) -> Slurm | None:
    if raw is None:
        return None
    instead = dict.fromkeys(("gpu", "gpus"), f"set {key}.gres, as in gpu:2")
    read = Slurm.read_keys(values.section(key, raw, Slurm.KEYS, instead), f"{key}.")
    return Slurm(**read, cards=_cards(key, read["gres"], dict(read["options"])))


def _cards(key: str, gres: str | None, options: dict[str, str | None]) -> int:
    """The cards of one job, from spellings such as gpu, gpu:2, gpu:a100:2 and shard:4."""
    parts = [re.sub("^gres[:/]", "", part.strip()) for part in (gres or "").split(",")]
    if any(part.partition(":")[0] in _CARD_PARTS for part in parts):
        return 1
    asked = [part for part in parts if part.partition(":")[0] == "gpu"]
    if (gres or "").isdigit():
        values.refuse(f"{key}.gres", gres, f"spelled as for sbatch, such as gpu:{gres}")
    option = next((name for name in _CARD_OPTIONS if name in options), None)
    if option and not asked:
        asked = [str(options[option])]
    counts = (part.rpartition(":")[2] for part in asked)
    return sum(int(count) if count.isdigit() else 1 for count in counts)


def shares(
    key: str, slurm: Slurm, gpu: float | None, cpu: float | None
) -> tuple[float, float, int]:
    """A worker's cards and cores, and a job's cores. What isn't given follows from the rest."""
    gpu = min(1, slurm.cards) if gpu is None else gpu
    if gpu > slurm.cards:
        raise UsageError(
            f"{key}.gpu is {gpu:g}, but its jobs ask for {slurm.cards} cards. Set "
            f"{key}.slurm.gres, as in gpu:{math.ceil(gpu)}."
        )
    workers = workers_on(slurm.cards, gpu) if gpu else 1
    per_card = dict(slurm.options).get("cpus-per-gpu")
    cpus = slurm.cpus
    if per_card and not cpus:
        cpus = values.whole(f"{key}.slurm", per_card) * slurm.cards
    if cpu is None:
        part = cpus / workers if cpus and gpu else 1
        cpu = math.floor(part) if part >= 1 else part
    cpus = cpus or math.ceil(workers * cpu)
    if cpu > cpus:
        raise UsageError(
            f"{key}.cpu is {cpu:g}, but a job has {cpus} cores. Raise {key}.slurm.cpus."
        )
    return gpu, cpu, cpus


def workers_on(cards: int, gpu: float) -> int:
    """How many workers that take `gpu` each fit on so many cards."""
    return cards * math.floor(1 / gpu + 1e-9) if gpu < 1 else int(cards // gpu)
