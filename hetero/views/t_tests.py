"""SciPy's t-tests, and a way to import them while a sweep is read."""

import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Samples(NamedTuple):
    """Two samples, each of two values or more. If they are paired, they are in one order."""

    values: Sequence[float]
    reference: Sequence[float]
    is_paired: bool


class TTest(NamedTuple):
    """The 95% interval of the difference of two means, and its two-sided p-value."""

    low: float
    high: float
    p: float


TTests = Callable[[Sequence[Samples]], list[TTest]]


def t_tests(all_samples: Sequence[Samples]) -> list[TTest]:
    """Paired tests, and Welch's for the others."""
    if not all_samples:
        return []
    from scipy import stats

    found = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of one sample whose values are all equal
        for values, reference, is_paired in all_samples:
            if is_paired:
                result = stats.ttest_rel(values, reference)
            else:
                result = stats.ttest_ind(values, reference, equal_var=False)
            low, high = result.confidence_interval(0.95)
            found.append(TTest(float(low), float(high), float(result.pvalue)))
    return found


@contextmanager
def t_tests_ahead() -> Iterator[TTests]:
    """Gives `t_tests` in a process that imports SciPy meanwhile.

    That import takes as long as reading a sweep of 5,000 trials.
    """
    if "scipy.stats" in sys.modules or sys.platform != "linux":
        yield t_tests
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, get_context("fork"), _only_import) as process:
        process.submit(t_tests, [Samples((0, 1), (0, 2), True)])
        yield lambda all_samples: process.submit(t_tests, all_samples).result()


def _only_import() -> None:
    """The collector would find nothing, and the threads of OpenBLAS spin on the reader's core."""
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
