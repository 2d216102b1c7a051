"""Selects the clock that measures CPU time."""

import time
from collections.abc import Callable
from functools import cache

MAX_CLOCK_STEP = 1e-4  # seconds; a tabular agent can converge in ten times this


@cache
def cpu_clock() -> Callable[[], float]:
    """Return `process_time`, or `perf_counter` where that is too coarse, as on Windows."""
    is_precise = any(_measure_clock_step(time.process_time) <= MAX_CLOCK_STEP for _ in range(3))
    return time.process_time if is_precise else time.perf_counter


def _measure_clock_step(clock: Callable[[], float]) -> float:
    """Measure the step of `clock`. Windows reports 100 ns for a clock that steps by 15.6 ms."""
    start = clock()
    while (now := clock()) == start:
        pass
    return now - start
