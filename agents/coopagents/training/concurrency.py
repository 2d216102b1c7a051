"""Prevents two threads from training the same arrays."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The state is kept outside the agents, so that they stay picklable and copyable.
_training_threads: dict[object, int] = {}


@contextmanager
def lock_training(key: object) -> Iterator[None]:
    """Hold a re-entrant, non-blocking lock on `key`, shared by an agent's runs and seats.

    Raises:
        RuntimeError: If another thread holds the lock.
    """
    thread_id = threading.get_ident()
    if _training_threads.get(key) == thread_id:
        yield
        return
    if _training_threads.setdefault(key, thread_id) != thread_id:
        raise RuntimeError(
            "learn() is already running in another thread, on this agent or on one of its runs or "
            "seats. Use runs= to train in parallel, or give each thread a copy.deepcopy(agent)"
        )
    try:
        yield
    finally:
        del _training_threads[key]
