"""Seeded generators of what a point may hold, report, return and raise."""

import decimal
import fractions
import math
import os
import sys

import numpy
from hydra.core.override_parser.types import Quote, QuotedString

TEXTS = [
    *("", " ", "a", "null", "nan", "1e3", "-1", "=1+1", "@x", "a,b", "'", '"', "\\", "a\\", "#x"),
    *("a\nb", "\r", "\t", "\0", "\x1b[2J", "\x85", "\u2028", "\ufeff", "\uffff", "é", "日本", "🙂"),
    *("<script>", "</td>", "[red]", "{{x}}", "%s", "{0}", "${x}", "$float", "$pairs", "a/b", ".."),
    *("x" * 300, "rank 99999999999999999999: x", os.fsdecode(b"caf\xe9.png"), "\ud800"),
    *("trial", "status", "value", "step", "seconds", "group", "workers", "error", "x", "param.x"),
    *("metric.step", "repeat_of", "seed", "training_iteration", "time_total_s", "done", "config"),
]
NUMBERS = [
    *(0, 1, -1, 0.0, -0.0, 0.5, 0.1 + 0.2, 1e-320, 5e-324, 1e-200, 1e16, 1e200, 2**63, -(2**64)),
    *(sys.float_info.max, -sys.float_info.max, 10**308, 10**400, True, False),
]
NOT_FINITE = [math.nan, math.inf, -math.inf]


class Hostile(Exception):
    """Nothing can be asked of it."""

    def __str__(self):
        raise RuntimeError("no text")

    __repr__ = __float__ = __str__

    @property
    def ndim(self):
        raise RuntimeError("no shape")


def number(chance):
    return chance.choice(NUMBERS if chance.random() < 0.9 else NOT_FINITE)


def value(chance, depth=0):
    """What a task may report or return."""
    kind = chance.randrange(9 if depth < 2 else 6)
    if kind < 3:
        return number(chance)
    if kind < 5:
        return chance.choice(TEXTS)
    if kind == 5:
        arrays = [numpy.float16(2), numpy.arange(2), numpy.zeros((0, 2)), numpy.array("a")]
        others = [None, b"\xff", 1j, {1}, decimal.Decimal("NaN"), fractions.Fraction(10**400)]
        return chance.choice([*arrays, *others])
    items = [value(chance, depth + 1) for _ in range(chance.randrange(3))]
    return items if kind < 8 else {chance.choice([*TEXTS, 1, None]): item for item in items}


def option(chance, depth=0):
    """A swept value, in Hydra's grammar."""
    kind = chance.randrange(7 if depth < 2 else 5)
    if kind < 2:
        return str(number(chance))
    if kind < 4:
        return QuotedString(chance.choice(TEXTS), Quote.single).with_quotes()
    if kind == 4:
        return chance.choice(["null", "true", "[]", "{}", "{$float:x}", "{$pairs:1}", "{1:a,b:2}"])
    items = [option(chance, depth + 1) for _ in range(2)]
    return f"[{','.join(items)}]" if kind == 5 else f"{{a:{items[0]},b:{items[1]}}}"


def error(chance):
    return Hostile() if chance.random() < 0.1 else ValueError(chance.choice(TEXTS))
