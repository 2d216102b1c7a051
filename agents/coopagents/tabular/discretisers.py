"""Discretisers for continuous spaces, as Sterne proposes: bin the space and use a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.compiling import create_hook, rule
from coopenvs.core.task import Array

MAX_ACTIONS, MAX_BINS = 100_000, 10**9
_MAX_FINITE_BOUND = 1e30  # environments often write the largest float for "unbounded"
# Import paths, so that Cellular is imported only if `Sight` is used.
DISCRETISER_PATHS = {"bins": f"{__name__}:Bins", "sight": "coopagents.tabular.sight:Sight"}


class BinGrid(NamedTuple):
    low: Array
    scale: Array
    counts: Array

    @rule
    def encode(self, observation: Array) -> int:
        state = 0
        for axis in range(len(self.counts)):
            position = (np.float64(observation[axis]) - self.low[axis]) * self.scale[axis]
            state = state * self.counts[axis] + int(
                min(max(position, 0.0), self.counts[axis] - 1.0)
            )
        return state


class IdentityEncoding(NamedTuple):
    """A placeholder for observations that are already state indices."""

    unused: int = 0


encode_observation = create_hook(lambda params: params.encode)


def encode_observations(params: Any, observations: Array, states: Array) -> None:
    for index in range(len(states)):
        states[index] = encode_observation(params, observations[index])


@dataclass(frozen=True)
class Bins:
    """Splits a `Box` into equal bins. In a `Dict` or `Tuple`, the boxes' axes are concatenated.

    Args:
        observation: The number of bins, for all axes or for each.
        action: The number of values, both ends included, for all axes or for each.
        low: The lower edge, for all axes or for each; None for the space's bound.
        high: The upper edge. Observations beyond the edges fall in the outermost bins.
    """

    observation: int | Sequence[int] = 20
    action: int | Sequence[int] = 5
    low: float | Sequence[float | None] | None = None
    high: float | Sequence[float | None] | None = None
    kind: str = field(default="bins", init=False, repr=False)

    def observations(self, space: spaces.Box) -> tuple[BinGrid, int]:
        low, high, counts = _check_axes("observation", self.observation, space, self.low, self.high)
        scale = np.divide(counts, high - low, out=np.zeros_like(low), where=high > low)
        return BinGrid(low, scale, np.array(counts)), math.prod(counts)

    def actions(self, space: spaces.Box) -> Array:
        low, high, counts = _check_axes("action", self.action, space)
        checks.check_integer("the number of actions", math.prod(counts), 1, MAX_ACTIONS)
        values = np.array(list(product(*map(np.linspace, low, high, counts))), space.dtype)
        return values.reshape(-1, *space.shape)


def _expand_by_axis(name: str, value: object, axis_count: int) -> list[Any]:
    return checks.check_sequence(
        name, value if checks.is_sequence(value) else [value] * axis_count, axis_count
    )


def _resolve_bounds(name: str, overrides: object, space_bounds: Array) -> Array:
    pairs = zip(_expand_by_axis(name, overrides, space_bounds.size), space_bounds.ravel().tolist())
    limit = _MAX_FINITE_BOUND
    return np.array(
        [
            bound if override is None else checks.number(name, override, -limit, limit)
            for override, bound in pairs
        ],
        float,
    )


def _check_axes(
    name: str, counts: Any, space: spaces.Box, low: Any = None, high: Any = None
) -> tuple[Array, Array, list[int]]:
    low, high = _resolve_bounds("low", low, space.low), _resolve_bounds("high", high, space.high)
    if unbounded_axes := np.flatnonzero(
        np.maximum(abs(low), abs(high)) > _MAX_FINITE_BOUND
    ).tolist():
        hint = ": pass Bins(low=, high=)" if name == "observation" else ""
        raise ValueError(
            f"Bins needs bounded axes, and the {name}'s {unbounded_axes} are not{hint}"
        )
    if (low > high).any():
        checks.raise_invalid_value("low", low.tolist(), f"no higher than high={high.tolist()}")
    counts = _expand_by_axis(name, counts, len(low))
    return low, high, [checks.check_integer(name, count, 1, MAX_BINS) for count in counts]


def from_data(value: Any) -> Any:
    """Return a discretiser, given an instance, a name, or a dict of `kind` and settings."""
    if value is None:
        return None
    name = getattr(value, "kind", None)
    if name in DISCRETISER_PATHS and type(value) is resolve_name(DISCRETISER_PATHS[name]):
        return value
    settings = dict(value) if isinstance(value, dict) else {"kind": value}
    kind = checks.check_choice("discretiser", settings.pop("kind", "bins"), DISCRETISER_PATHS)
    return resolve_name(DISCRETISER_PATHS[kind])(**settings)
