"""Measures the rate and peak memory of a workload."""

import os
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from coopbench.clock import cpu_clock

Workload = Callable[[int], float]
"""Runs the given number of rounds, and returns the number of steps taken."""


class Timer:
    """Times `workload` in intervals of about `seconds`, after a warm-up round that compiles it."""

    def __init__(
        self, workload: Workload, seconds: float, clock: Callable[[], float] | None = None
    ) -> None:
        self._workload, self._seconds, self._clock = workload, seconds, clock or cpu_clock()
        self._round_count = 1
        workload(1)

    def measure_rate(self) -> float:
        """Return steps per second. An interval that is too short only calibrates the next."""
        while True:
            start_time = self._clock()
            steps = self._workload(self._round_count)
            elapsed = self._clock() - start_time
            if steps and elapsed >= self._seconds / 2:
                return steps / elapsed
            growth = self._seconds / max(elapsed, self._seconds / 16)
            self._round_count = round(self._round_count * max(growth, 2))


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Pin this process and its children to one core, as a shared machine's cores can differ.

    EnvPool and JAX also use the least CPU time when their threads share a core.
    """
    if sys.platform != "linux":
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure_peak_megabytes(prepare: Callable[[], Workload]) -> float:
    """Return the peak memory of Python and NumPy while preparing a workload and running a round."""
    tracemalloc.start()
    try:
        prepare()(1)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
