"""Worker pools: local single-threaded processes, or a Dask cluster that the user started."""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Protocol
from uuid import uuid4

from coopbench.execution import jobs, worker_main

_WORKER_VARIABLE = "COOPBENCH_WORKER"
_WORKER_ENVIRONMENT = {
    _WORKER_VARIABLE: "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
# Source text, since a scheduler without coopenvs could not unpickle a reference to this package,
# and a function pickled by value is bytecode, which a worker's Python version may not match.
_CLUSTER_CALL = (
    "__import__('pkgutil').resolve_name('coopbench.execution.jobs:execute_pickled_job')(job)"
)
_MAX_QUEUED_CLUSTER_JOBS = 1_000
type JobResults = Iterator[tuple[jobs.Job, jobs.Result]]
type _ResultQueue = SimpleQueue[tuple[_WorkerProcess, bytes | None]]  # None: the process exited


def check_not_in_worker() -> None:
    """Raise if a job is starting an experiment, whose jobs would do the same without limit."""
    if not (jobs.is_job_running.get() or _WORKER_VARIABLE in os.environ):
        return
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    names = (
        frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"
    )
    module_name = next(names, "__main__")
    if module_name == "__main__":
        raise RuntimeError("An agent or task cannot start an experiment from inside a job")
    raise RuntimeError(
        f"The module {module_name} starts an experiment when it is imported, and each worker "
        f'imports it. Put its call of coopbench.run under `if __name__ == "__main__":`'
    )


class WorkerPool(Protocol):
    def execute_jobs(self, pending_jobs: Iterable[jobs.Job]) -> JobResults: ...

    def close(self) -> None: ...


class InProcessWorker:
    """Executes jobs in the calling process, for jobs that cannot be serialized."""

    def execute_jobs(self, pending_jobs: Iterable[jobs.Job]) -> JobResults:
        return ((job, jobs.execute_job(job)) for job in pending_jobs)

    def close(self) -> None:
        pass


class _WorkerProcess:
    """A worker process with a reader thread, since Windows can wait on only 63 pipes at once."""

    def __init__(self, result_queue: _ResultQueue) -> None:
        self.job: jobs.Job | None = None
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", worker_main.STARTUP_SCRIPT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _WORKER_ENVIRONMENT,
        )
        threading.Thread(target=self._receive_results, args=(result_queue,), daemon=True).start()

    def _receive_results(self, result_queue: _ResultQueue) -> None:
        with self.process.stdout, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                result_queue.put((self, pickle.load(self.process.stdout)))
        result_queue.put((self, None))

    def terminate(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()


class LocalWorkers:
    """A process pool with separate pipes, so that a crash fails only that process's job."""

    def __init__(self, count: int) -> None:
        self._worker_count = count
        self._processes: list[_WorkerProcess] = []
        self._result_queue: _ResultQueue = SimpleQueue()

    def execute_jobs(self, pending_jobs: Iterable[jobs.Job]) -> JobResults:
        pending_jobs = iter(pending_jobs)
        for job in islice(pending_jobs, self._worker_count):
            self._submit_job(job)
        while any(worker.job for worker in self._processes):
            try:
                worker, pickled_result = self._result_queue.get(
                    timeout=1
                )  # allows Ctrl-C on Windows
            except Empty:
                continue
            finished_job, worker.job = worker.job, None
            if pickled_result is None:
                worker.terminate()
                self._processes.remove(worker)
            if finished_job:
                # Submit first, so that the worker is busy while the caller saves the result.
                if (next_job := next(pending_jobs, None)) is not None:
                    self._submit_job(next_job)
                exit_message = f"The worker process exited with status {worker.process.returncode}"
                yield (
                    finished_job,
                    pickle.loads(pickled_result)
                    if pickled_result
                    else jobs.Result(failure=exit_message),
                )

    def _submit_job(self, job: jobs.Job) -> None:
        if all(worker.job for worker in self._processes):
            self._processes.append(_WorkerProcess(self._result_queue))
        worker = next(worker for worker in self._processes if not worker.job)
        worker.job = job
        with suppress(OSError):  # an exited process is detected by its reader thread
            worker_main.send_message(worker.process.stdin, pickle.dumps(job))

    def close(self) -> None:
        while self._processes:
            self._processes.pop().terminate()


class Cluster:
    """Sends each job with the source of a user's agent, and receives the trained agent."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ValueError("--scheduler needs Dask: install coopenvs[cluster]") from None
        self._client = Client(address, timeout=10, set_as_default=False)
        if not self._client.nthreads():
            print(
                f"The scheduler has no workers. Waiting for: dask worker {address} --nthreads 1",
                file=sys.stderr,
            )

    def execute_jobs(self, pending_jobs: Iterable[jobs.Job]) -> JobResults:
        from distributed import as_completed

        pending_jobs = iter(pending_jobs)
        jobs_by_future, completed_futures = {}, as_completed(loop=self._client.loop)

        def submit_jobs(count: int) -> None:
            for job in islice(pending_jobs, count):
                future = self._client.submit(
                    eval, _CLUSTER_CALL, {"job": pickle.dumps(job)}, key=f"coopbench_job-{uuid4()}"
                )
                jobs_by_future[future] = job
                completed_futures.add(future)

        submit_jobs(_MAX_QUEUED_CLUSTER_JOBS)
        for future in completed_futures:
            try:
                result = pickle.loads(future.result())
            except CancelledError:
                raise OSError("Lost the connection to the scheduler. Rerun to resume") from None
            except Exception as error:  # for example, a job that repeatedly crashes workers
                result = jobs.Result(failure=f"The cluster could not run the job: {error!r}")
            yield jobs_by_future.pop(future), result
            submit_jobs(1)

    def close(self) -> None:
        self._client.close()
