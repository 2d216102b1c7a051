"""Estimates for the claims' tests: means over runs, as in the papers, with 95% intervals."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from coopbench.evaluation import statistics

Array = np.ndarray
CheckResult = bool | None  # None if the interval contains the threshold
PROPORTION_MARGIN = 0.05  # the smallest difference of two proportions that passes a check


@dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval, formatted as `value [low, high]`.

    A comparison is True or False only if the entire interval satisfies or violates it, and None
    otherwise.
    """

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        spec = spec.replace(".", "z.")  # never "-0"
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def is_above(self, threshold: float) -> CheckResult:
        return True if self.low > threshold else False if self.high <= threshold else None

    def is_below(self, threshold: float) -> CheckResult:
        return True if self.high < threshold else False if self.low >= threshold else None

    def is_within(self, margin: float, center: float = 0.0) -> CheckResult:
        return combine_checks([self.is_above(center - margin), self.is_below(center + margin)])


@dataclass(frozen=True)
class Proportion(Estimate):
    """An estimated proportion, formatted as `{success_count} of {trial_count}`."""

    success_count: int
    trial_count: int

    def __format__(self, spec: str) -> str:
        return f"{self.success_count:,} of {self.trial_count:,}"

    @property
    def is_majority(self) -> CheckResult:
        return self.is_above(0.5)


def combine_checks(checks: Iterable[CheckResult]) -> CheckResult:
    distinct_results = set(checks)
    return False if False in distinct_results else None if None in distinct_results else True


def estimate_proportion(flags: Array) -> Proportion:
    """Return the proportion of true `flags`, with the exact binomial interval.

    A bootstrap interval would have zero width when all runs agree.
    """
    success_count, trial_count = int(np.count_nonzero(flags)), int(np.size(flags))
    low, high = stats.binomtest(success_count, trial_count).proportion_ci()
    return Proportion(
        success_count / trial_count, float(low), float(high), success_count, trial_count
    )


def estimate_from_means(combine: Callable[..., Array], *samples: Array) -> Estimate:
    """Return a bootstrap estimate of `combine` applied to the means of `samples`.

    Runs with the same index share a seed, so they are resampled together.
    """
    interval = statistics.bootstrap_statistic(
        lambda stack, axis: combine(*stack.mean(axis)), samples
    )
    return Estimate(*map(float, interval))


def estimate_mean(values: Array) -> Estimate:
    return estimate_from_means(lambda sample_mean: sample_mean, values)


def estimate_difference(first: Array, second: Array) -> Estimate:
    return estimate_mean(np.subtract(first, second, dtype=float))


def estimate_ratio(first: Array, second: Array) -> Estimate:
    return estimate_from_means(np.divide, first, second)


def estimate_relative_range(baseline: Array, *samples: Array) -> Estimate:
    """Return the range of the means of `samples`, over their largest distance from `baseline`."""

    def compute_relative_range(baseline_mean: Array, *means: Array) -> Array:
        return np.ptp(means, axis=0) / np.abs(np.subtract(means, baseline_mean)).max(axis=0)

    return estimate_from_means(compute_relative_range, baseline, *samples)
