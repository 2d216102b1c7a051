"""Runs the training loops of one `learn` call until its budget is spent."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from itertools import pairwise
from typing import Protocol

import numpy as np

from coopagents.interface import EnvInterface
from coopagents.log import FIRST_INFO, Log
from coopagents.training.budget import Budget
from coopagents.training.drivers import get_info_names
from coopenvs.core.task import Array


class Loop(Protocol):
    """Trains a subset of the runs. If `is_threaded`, it releases the GIL and runs in parallel."""

    is_threaded: bool

    def train_until(
        self, targets: Array, by_episodes: bool, stop_event: threading.Event, /
    ) -> None:
        """Train until each run's lifetime steps or episodes reach `targets[run]`.

        Return early if `stop_event` is set.
        """

    def pause_for_callback(self) -> AbstractContextManager[None]:
        """Return the context in which a callback is called."""

    def get_log_blocks(self) -> dict[int, list[Array]]:
        """Return the log blocks `[row, seat, column]` recorded so far, by run index."""


def split_runs(run_count: int, jobs: int | None) -> list[range]:
    """Return the run indices of each thread. With `jobs=None` there is one thread per core."""
    if run_count > 1 and jobs is None:
        from joblib import cpu_count

        jobs = cpu_count()
    edges = np.linspace(0, run_count, min(jobs or 1, run_count) + 1).astype(int).tolist()
    return [range(start, stop) for start, stop in pairwise(edges)]


def collect_logs(loops: Sequence[Loop], env: object, interface: EnvInterface) -> list[Log]:
    """Return a `Log` for each run."""
    info_keys = get_info_names(env)
    empty = np.zeros((0, len(interface.seats), FIRST_INFO + len(info_keys)))
    blocks = {
        run_index: rows for loop in loops for run_index, rows in loop.get_log_blocks().items()
    }
    return [
        Log.from_rows(np.concatenate([empty, *blocks[run_index]]), info_keys)
        for run_index in sorted(blocks)
    ]


def run_training_loops[AgentT](
    agent: AgentT,
    loops: Sequence[Loop],
    budget: Budget,
    start_counts: Array,
    callback: Callable[[AgentT], object] | None,
    callback_every: int | None,
    progress_bar: bool,
    flush: Callable[[], None],
) -> None:
    """Advance `loops` until the budget is spent or `callback` stops them.

    Args:
        start_counts: Each run's lifetime count, in the budget's unit.
        flush: Trains on buffered samples. It precedes the callback at the end of the budget, and
            follows a callback that stops the training.
    """
    stop_event = threading.Event()

    def advance_loops(spent: int) -> None:
        arguments = start_counts + spent, budget.unit == "episodes", stop_event
        if len(loops) > 1 and loops[0].is_threaded:
            for future in [executor.submit(loop.train_until, *arguments) for loop in loops]:
                future.result()
        else:
            for loop in loops:
                loop.train_until(*arguments)
        if spent == budget.total:
            flush()

    def call_paused(agent: AgentT) -> object:
        with ExitStack() as stack:
            for loop in loops:
                stack.enter_context(loop.pause_for_callback())
            return callback and callback(agent)

    with ThreadPoolExecutor(len(loops)) as executor:
        try:
            wrapped_callback = call_paused if callable(callback) else callback
            budget.run_with_callbacks(
                agent, advance_loops, wrapped_callback, callback_every, progress_bar
            )
            if budget.total:
                flush()
        finally:
            stop_event.set()
