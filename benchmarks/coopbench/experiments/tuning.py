"""Samples the candidate settings of hyperparameter tuning."""

from collections.abc import Mapping
from itertools import product
from math import floor, log, prod
from typing import Any, NamedTuple

_MAX_SAMPLING_ROUNDS = 1_000  # a narrow range may contain fewer than `trials` distinct values


class Range(NamedTuple):
    """The interval from `low` to `high`, linear or logarithmic. Integer bounds give integers."""

    low: float
    high: float
    log: bool = False

    def get_quantile(self, fraction: float) -> float:
        is_integer = isinstance(self.low, int) and isinstance(self.high, int)
        low, high = self.low, self.high + is_integer
        value = low * (high / low) ** fraction if self.log else low + (high - low) * fraction
        if is_integer:
            return floor(value)
        digits = 2 - floor(log(value if self.log else high - low, 10))  # 3 significant digits
        return min(max(round(value, digits), self.low), self.high)


SearchSpace = Mapping[str, list[Any] | Range]


def expand_grid(lists: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(lists, values)) for values in product(*lists.values())]


def sample_candidates(space: SearchSpace, trials: int, seed: int = 0) -> list[dict[str, Any]]:
    """Return `trials` distinct settings from `space`, by Latin hypercube sampling.

    If `space` has at most `trials` settings, return all of them.
    """
    is_discrete = not any(isinstance(values, Range) for values in space.values())
    if is_discrete and prod(map(len, space.values())) <= trials:
        return expand_grid(space)
    from scipy.stats import qmc  # imported lazily: it takes half a second

    sampler = qmc.LatinHypercube(len(space), rng=seed)
    unique_settings = {}
    for _ in range(_MAX_SAMPLING_ROUNDS):
        for fractions in sampler.random(trials).tolist():
            settings = {
                name: _get_quantile(space[name], fraction)
                for name, fraction in zip(space, fractions)
            }
            unique_settings[repr(settings)] = settings
            if len(unique_settings) == trials:
                return list(unique_settings.values())
    return list(unique_settings.values())


def _get_quantile(values: list[Any] | Range, fraction: float) -> Any:
    return (
        values.get_quantile(fraction)
        if isinstance(values, Range)
        else values[int(fraction * len(values))]
    )
