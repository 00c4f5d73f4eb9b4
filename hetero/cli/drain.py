"""`hetero node drain` and `undrain`."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from filelock import FileLock

from hetero.cards.nvml import all_cards
from hetero.config import values
from hetero.errors import UsageError
from hetero.node.machine import MACHINE, machine_name, read_drains, state_file, write_drains
from hetero.views.wording.notation import duration

_LONGEST_SECONDS = 366 * 24 * 3600


def drain(cards: Sequence[str], how_long: str | None) -> None:
    seconds = math.inf if how_long is None else values.duration("--for", how_long, above=False)
    if how_long is not None and not 0 < seconds <= _LONGEST_SECONDS:
        values.refuse("--for", how_long, "above 0 and at most a year. Leave it out for no limit")
    with _changing() as drains:
        drains.update(
            dict.fromkeys(map(_checked, cards) if cards else [MACHINE], time.time() + seconds)
        )
    print("Your sweeps' trials there save at their next report, and go on elsewhere.")


def undrain(cards: Sequence[str]) -> None:
    with _changing() as drains:
        for name in list(cards or drains):
            if name not in drains:
                whole = " The whole machine is: leave out --card." * (MACHINE in drains)
                raise UsageError(f"Card {name} isn't drained on its own.{whole}")
            del drains[name]


@contextmanager
def _changing() -> Iterator[dict[str, float]]:
    try:
        state_file("lock").parent.mkdir(parents=True, exist_ok=True)
        with FileLock(state_file("drains.lock")):
            drains = read_drains()
            yield drains
            write_drains(drains)
    except OSError as error:
        raise UsageError(f"The change can't be noted: {error}.") from None
    for name, end in drains.items():
        what = machine_name() if name == MACHINE else f"Card {name} of {machine_name()}"
        left = (
            "until `hetero node undrain`"
            if math.isinf(end)
            else f"for {duration(end - time.time())}"
        )
        print(f"{what} is drained {left}.")
    if not drains:
        print(f"Nothing is drained on {machine_name()}.")


def _checked(card: str) -> str:
    """A machine without cards may run an emulated cluster, whose cards have numbers too."""
    found = all_cards()
    numbers = list(dict.fromkeys(str(each.index) for each in found))
    if card in (*numbers, *(each.uuid for each in found)) or (not found and card.isdecimal()):
        return str(int(card)) if card.isdecimal() else card
    has = f"This machine has: {', '.join(numbers)}." if found else "Give a number, such as 0."
    raise UsageError(f"--card is '{card}', but nvidia-smi has no such card. {has}")
