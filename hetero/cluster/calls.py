"""Calls to Ray whose answers are handled as they come, so that nothing waits for any one."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError


class Calls:
    def __init__(self) -> None:
        self._open: dict[Any, tuple[Callable[[Any], object], Callable[[RayError], object]]] = {}

    def on(
        self,
        future: Any,
        answered: Callable[[Any], object],
        failed: Callable[[RayError], object] = lambda error: None,
    ) -> None:
        self._open[future] = (answered, failed)

    def wait(self, seconds: float) -> None:
        """Handles all answers that have come, or else the first that comes in time."""
        futures = list(self._open)
        if not futures:
            time.sleep(seconds)
            return
        ready, others = ray.wait(futures, timeout=seconds)
        if ready and others:
            ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
        for future in ready:
            answered, failed = self._open.pop(future)
            try:
                answer = ray.get(future)
            except RayError as error:
                failed(error)
            else:
                answered(answer)
