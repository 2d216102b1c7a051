"""Statistics over runs. Every interval is a 95% percentile bootstrap."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

SOLVED_SCORE = 0.95
RESAMPLE_COUNT = 2_000
TAIL_PROBABILITY = 0.025
TRIM_FRACTIONS = {"iqm": 0.25, "mean": 0.0}  # the fraction of runs trimmed from each end
STATISTICS = {"iqm": "interquartile mean", "mean": "mean"}
_MAX_BATCH_ELEMENTS = 4_000_000


class Estimate(NamedTuple):
    """Scalars, or arrays if the samples have other axes besides the run axis."""

    value: Any
    low: Any
    high: Any


def bootstrap_statistic(
    statistic: Callable[..., Any], *samples: ArrayLike, resample_count: int = RESAMPLE_COUNT
) -> Estimate:
    """Return `statistic(*samples, axis=-1)`, with an interval from independent resampling.

    Runs lie along the last axis. If every sample has a single run, the interval is NaN. A resample
    whose statistic is NaN, such as 0 / 0, counts as outside both limits, so it widens the interval.
    """
    groups = [np.asarray(sample, float) for sample in samples]
    value = statistic(*groups, axis=-1)
    if all(group.shape[-1] == 1 for group in groups):
        return Estimate(value, value * np.nan, value * np.nan)
    if all((group == group[..., :1]).all() for group in groups):  # every resample is the same
        return Estimate(value, value, value)
    # SciPy and NumPy warn about the non-finite statistics that are handled here.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        distribution = stats.bootstrap(
            # SciPy requires two runs in a sample. `statistic` must not depend on the duplication.
            [group.repeat(2, axis=-1) if group.shape[-1] == 1 else group for group in groups],
            statistic,
            n_resamples=resample_count,
            batch=max(_MAX_BATCH_ELEMENTS // sum(group.size for group in groups), 1),
            axis=-1,
            method="percentile",
            rng=0,
        ).bootstrap_distribution
        limits = (
            _compute_quantile(distribution, TAIL_PROBABILITY, nan_value=-np.inf),
            _compute_quantile(distribution, 1 - TAIL_PROBABILITY, nan_value=np.inf),
        )
    low, high = np.where(np.isnan(value), np.nan, limits)
    return Estimate(value, low, high)


def _compute_quantile(values: np.ndarray, probability: float, nan_value: float) -> np.ndarray:
    """Return the quantile along the last axis, interpolated unless a neighbour is infinite."""
    values = np.where(np.isnan(values), nan_value, values)
    interpolated = np.quantile(values, probability, axis=-1)
    nearest = np.quantile(values, probability, axis=-1, method="nearest")
    return np.where(np.isfinite(interpolated), interpolated, nearest)


def estimate_statistic(
    runs: ArrayLike, *, statistic: str = "iqm", resample_count: int = RESAMPLE_COUNT
) -> Estimate:
    """Return the statistic of one task's runs, by SciPy's `trim_mean`, which drops whole runs."""
    trimmed_mean = partial(stats.trim_mean, proportiontocut=TRIM_FRACTIONS[statistic])
    return bootstrap_statistic(trimmed_mean, runs, resample_count=resample_count)


def estimate_aggregate(*tasks: ArrayLike, statistic: str = "iqm") -> Estimate:
    """Return the statistic over the runs of several equally weighted tasks."""
    return bootstrap_statistic(
        partial(_compute_weighted_trimmed_mean, TRIM_FRACTIONS[statistic]), *tasks
    )


def _compute_weighted_trimmed_mean(
    trim_fraction: float, *tasks: np.ndarray, axis: int
) -> np.ndarray:
    """Return the mean of the pooled quantile function over [trim_fraction, 1 - trim_fraction].

    A run has the weight 1 / (task count * its task's run count). A run that straddles a limit
    contributes the part of its weight within it, so the result is continuous in the weights.
    """
    values = np.concatenate(tasks, axis)
    run_counts = np.array([task.shape[axis] for task in tasks])
    weights = np.repeat(1 / (len(tasks) * run_counts), run_counts)
    order = np.argsort(values, axis)
    trimmed_weights = np.diff(
        np.clip(weights[order].cumsum(axis), trim_fraction, 1 - trim_fraction),
        prepend=trim_fraction,
    )
    return (np.take_along_axis(values, order, axis) * trimmed_weights).sum(axis) / (
        1 - 2 * trim_fraction
    )


def estimate_improvement(first: Sequence[ArrayLike], second: Sequence[ArrayLike]) -> Estimate:
    """Return P(a run of `first` exceeds one of `second`) on a random task. Ties count 0.5.

    Each argument holds the runs of each task. After Agarwal et al. (2021).
    """

    def compute_mean_probability(*samples: np.ndarray, axis: int) -> np.ndarray:
        return np.mean(
            list(map(_compute_win_probability, samples[: len(first)], samples[len(first) :])), 0
        )

    return bootstrap_statistic(compute_mean_probability, *first, *second)


def _compute_win_probability(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Mann-Whitney U statistic divided by the number of pairs."""
    first_count, second_count = first.shape[-1], second.shape[-1]
    ranks = stats.rankdata(np.concatenate([first, second], axis=-1), axis=-1)[..., :first_count]
    return (ranks.sum(axis=-1) - first_count * (first_count + 1) / 2) / (first_count * second_count)


def estimate_profile(
    thresholds: np.ndarray, *strata: ArrayLike, resample_count: int = RESAMPLE_COUNT
) -> Estimate:
    """Return the fraction of runs that reach each threshold, weighting the strata equally."""
    reached = [np.asarray(stratum) >= thresholds[:, None] - 1e-9 for stratum in strata]

    def compute_fraction(*groups: np.ndarray, axis: int) -> np.ndarray:
        return np.mean([group.mean(axis) for group in groups], axis=0)

    return bootstrap_statistic(compute_fraction, *reached, resample_count=resample_count)


def find_solved_index(passes: Sequence[bool]) -> int | None:
    """Return the index of the first evaluation from which all pass, or None."""
    first_index = max((index + 1 for index, passed in enumerate(passes) if not passed), default=0)
    return first_index if first_index < len(passes) else None


def compute_median_solve_cost(
    solve_costs: ArrayLike, total_costs: ArrayLike
) -> tuple[float, float]:
    """Return (median, NaN), or (NaN, a lower bound) if the median run is unsolved.

    An unsolved run is NaN in `solve_costs`, and would have cost more than its `total_costs` entry.
    """
    unsolved = np.isnan(solve_costs)
    median = float(np.median(np.where(unsolved, np.inf, solve_costs)))
    if np.isfinite(median):
        return median, np.nan
    return np.nan, float(np.median(np.where(unsolved, total_costs, solve_costs)))
