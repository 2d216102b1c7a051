"""Measures a case and its comparisons, and produces its rows of `speed.csv`."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from coopbench.speed import startup, workloads
from coopbench.speed.cases import UNITS, Case, Comparison
from coopbench.speed.peers import Peer, worker
from coopbench.speed.rows import BUILTIN, RELEASE, Row
from coopbench.speed.timing import Timer, Workload, measure_peak_megabytes, pin_to_one_core

REPETITIONS, WARM_START_REPETITIONS = 10, 2
THREADS_TARGET = 1.7
RELEASE_TARGET = 0.9  # the minimum rate ratio to the same case in an earlier release


class _Comparator(NamedTuple):
    """A prepared comparison: `measure_rate` times one interval, and `cells` are `Row` fields."""

    measure_rate: Callable[[], float]
    cells: dict[str, Any]


def _create_comparator(
    measure_rate: Callable[[], float],
    comparison: str,
    peer: str,
    target: float | None,
    version: str = "",
) -> _Comparator:
    cells = {"comparison": comparison, "peer": peer, "peer_version": version, "target": target}
    return _Comparator(measure_rate, cells)


def _prepare_case(case: Case) -> Workload:
    return workloads.prepare_workload(case.interface, case.env_id, case.size, **case.options)


def _measure_interleaved(
    measure_case: Callable[[], float], comparators: Sequence[_Comparator], repetitions: int
) -> list[float]:
    """Return the maximum rate of the case and of each comparison.

    Other load can only lower a rate. Interleaving the measurements exposes all to the same load.
    """
    rates = [
        [measure_case(), *(comparator.measure_rate() for comparator in comparators)]
        for _ in range(repetitions)
    ]
    return [max(column) for column in zip(*rates)]


def _create_rows(
    case: Case, rates: list[float], comparators: Sequence[_Comparator], **cells: Any
) -> Iterator[Row]:
    cells = {"settings": case.settings, "unit": UNITS.get(case.interface, "steps")} | cells
    row = Row(case.task, case.interface, case.size, rate=rates[0], **cells)
    yield from [
        row.with_peer(rate, **comparator.cells) for comparator, rate in zip(comparators, rates[1:])
    ] or [row]


class BenchmarkRunner(ExitStack):
    """Measures cases in intervals of `seconds`, against the peers installed in any of `pythons`.

    `baseline` is an interpreter with another release of coopenvs, which also runs every case.

    Attributes:
        skipped_peers: The reason why each peer was skipped.
        baseline_errors: The error of each case that the baseline could not run.
    """

    def __init__(self, seconds: float, pythons: Sequence[str], baseline: str | None = None) -> None:
        super().__init__()
        self._seconds, self._pythons, self._baseline = seconds, pythons, baseline
        self._workers: dict[Peer | str, Callable[[worker.Call], float]] = {}
        self.skipped_peers: dict[Peer, str] = {}
        self.baseline_errors: dict[str, str] = {}

    def measure_case(self, case: Case) -> list[Row]:
        if case.interface == "threads":
            return list(self._measure_threads(case))
        with pin_to_one_core():
            if case.interface in startup.PROGRAMS:
                return list(self._measure_startup(case))
            return list(self._measure_throughput(case))

    def _measure_throughput(self, case: Case) -> Iterator[Row]:
        comparators = [
            comparator
            for comparison in case.comparisons
            for comparator in self._prepare_comparison(comparison)
        ]
        if self._baseline:
            call = worker.WORKLOAD_FUNCTION, (case.interface, case.env_id, case.size), case.options
            comparators += self._prepare_baseline(
                case, partial(self._get_worker(RELEASE, self._baseline), call)
            )
        rates = _measure_interleaved(
            Timer(_prepare_case(case), self._seconds).measure_rate, comparators, REPETITIONS
        )
        return _create_rows(
            case, rates, comparators, peak_mb=measure_peak_megabytes(partial(_prepare_case, case))
        )

    def _get_worker(self, key: Peer | str, python: str) -> Callable[[worker.Call], float]:
        if key not in self._workers:
            self._workers[key] = self.enter_context(worker.start_worker(python, self._seconds))
        return self._workers[key]

    def _prepare_comparison(self, comparison: Comparison) -> Iterator[_Comparator]:
        peer = comparison.peer
        if isinstance(peer, Case):
            measure_case = Timer(_prepare_case(peer), self._seconds).measure_rate
            yield _create_comparator(
                measure_case, comparison.category, peer.settings, comparison.target
            )
        elif (python := worker.find_interpreter(peer, self._pythons)) is None:
            self.skipped_peers[peer] = "not installed"
        elif peer not in self.skipped_peers:
            measure_rate = partial(self._get_worker(peer, python), worker.create_peer_call(peer))
            try:
                measure_rate()
            except worker.PeerError as error:
                self.skipped_peers[peer] = str(error)
            else:
                version = worker.get_installed_versions(python)[peer.required_package]
                yield _create_comparator(
                    measure_rate, comparison.category, peer.label, comparison.target, version
                )

    def _prepare_baseline(self, case: Case, measure_rate: Callable[[], float]) -> list[_Comparator]:
        """Prepare the baseline. The first measurement tests that it has the case, and is reused."""
        assert self._baseline
        try:
            pending_rates = [measure_rate()]
        except worker.PeerError as error:
            self.baseline_errors[case.name] = str(error)
            return []
        version = worker.get_installed_versions(self._baseline)["coopenvs"]
        return [
            _create_comparator(
                lambda: pending_rates.pop() if pending_rates else measure_rate(),
                RELEASE,
                "coopenvs",
                RELEASE_TARGET,
                version,
            )
        ]

    def _measure_startup(self, case: Case) -> Iterator[Row]:
        program = startup.PROGRAMS[case.interface]
        with (
            TemporaryDirectory() as cache_directory,
            TemporaryDirectory() as baseline_cache_directory,
        ):
            for stage, code in program.get_stages().items():
                arguments = program.setup, code, case.env_id
                comparators = []
                if self._baseline and case.name not in self.baseline_errors:
                    measure_baseline = partial(
                        startup.measure_startup_rate,
                        self._baseline,
                        *arguments,
                        baseline_cache_directory,
                    )
                    comparators = self._prepare_baseline(case, measure_baseline)
                measure_case = partial(
                    startup.measure_startup_rate, sys.executable, *arguments, cache_directory
                )
                # A second repetition would hide the compilation time of the first.
                rates = _measure_interleaved(
                    measure_case,
                    comparators,
                    WARM_START_REPETITIONS if stage == startup.WARM else 1,
                )
                yield from _create_rows(case, rates, comparators, settings=stage, unit="starts")

    def _measure_threads(self, case: Case) -> Iterator[Row]:
        """Compare two threads with one. This is the only measurement in wall-clock time."""
        prepare = partial(workloads.prepare_learn, case.env_id, case.size, **case.options)
        two_threads, one_thread = (
            Timer(prepare(jobs=jobs), 4 * self._seconds, time.perf_counter).measure_rate
            for jobs in (2, 1)
        )
        comparators = [_create_comparator(one_thread, BUILTIN, "one thread", THREADS_TARGET)]
        return _create_rows(
            case, _measure_interleaved(two_threads, comparators, REPETITIONS), comparators
        )
