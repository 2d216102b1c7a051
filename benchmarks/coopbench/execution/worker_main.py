"""The main loop of a local worker. It starts reading its pipe before any slow import."""

import os
import pickle
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

# Ctrl-C is sent to the whole process group, and the parent decides which workers to stop.
STARTUP_SCRIPT = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:], sys.argv[1:] = sys.argv[1:], []
from coopbench.execution.worker_main import serve_jobs
serve_jobs()
"""


def send_message(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve_jobs() -> None:
    """Write a pickled result for each pickled job. An agent's stdout is redirected to stderr."""
    job_pipe, result_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    jobs: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive_jobs, args=(job_pipe, jobs), daemon=True).start()
    from coopbench.execution.jobs import execute_pickled_job

    while True:
        send_message(result_pipe, execute_pickled_job(jobs.get()))


def _receive_jobs(job_pipe: IO[bytes], jobs: SimpleQueue[bytes]) -> None:
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            jobs.put(pickle.load(job_pipe))
    os._exit(1)  # the parent process has exited
