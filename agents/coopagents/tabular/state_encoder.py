"""Encodes an environment's observations and actions as table indices."""

import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from coopagents.discrete_spaces import enumerate_actions, get_discrete_ranges, is_integer_box
from coopagents.interface import check_numeric_observations, get_nested_value, iterate_leaf_spaces
from coopagents.tabular.discretisers import (
    MAX_ACTIONS,
    BinGrid,
    IdentityEncoding,
    encode_observations,
)
from coopenvs.core.compiling import compile_kernel
from coopenvs.core.task import Array

_INTEGERS = int, np.integer


class _Leaf(NamedTuple):
    path: tuple[Any, ...]
    low: Array
    sizes: Array


class StateEncoder:
    """Numbers states in row-major order of an observation's entries, with binned boxes last.

    Attributes:
        discretiser_params: The parameters with which compiled code encodes an array.
        supports_compiled_loop: Whether they suffice to encode a task's observation.
        action_values: The environment's action for each action index.
    """

    _kernel: Callable[..., None] | None = None

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, discretiser: Any
    ) -> None:
        check_numeric_observations(observation_space)
        self.space = space = observation_space
        self.discretiser_params: Any = IdentityEncoding()
        self.offset = int(space.start) if isinstance(space, spaces.Discrete) else None
        self._leaves: list[_Leaf] = []
        self._boxes: list[tuple[tuple[Any, ...], spaces.Box]] = []
        for path, subspace in iterate_leaf_spaces(space):
            # Inside a Dict or Tuple, an integer Box is enumerated and not binned.
            if (
                discretiser
                and isinstance(subspace, spaces.Box)
                and not (path and is_integer_box(subspace))
            ):
                self._boxes.append((path, subspace))
            else:
                self._leaves.append(_create_leaf(path, subspace))
        self._bin_count = 1
        if self._boxes:
            flat_box = spaces.flatten_space(spaces.Tuple([box for _, box in self._boxes]))
            self.discretiser_params, self._bin_count = discretiser.observations(flat_box)
        sizes = (int(size) for leaf in self._leaves for size in leaf.sizes.flat)
        self.state_count = math.prod(sizes) * self._bin_count
        if isinstance(space, spaces.Box) and self._leaves:
            (_, low, counts), ones = self._leaves[0], np.ones(space.low.size)
            self.discretiser_params = BinGrid(low.ravel() * ones, ones, counts.ravel())
        self.supports_compiled_loop = isinstance(space, spaces.Box) or not any(
            leaf.low.any() for leaf in self._leaves
        )
        self.action_values = _list_action_values(action_space, discretiser)
        self.action_count = len(self.action_values)

    def encode_state(self, observation: Any) -> int:
        """Return the state of one observation. The caller checks the range of a `Discrete` one."""
        if self.offset is not None and isinstance(observation, _INTEGERS):
            return int(observation) - self.offset
        states = self.encode_states(observation)
        if states.ndim:
            raise self.create_range_error(observation)
        return int(states)

    def encode_states(self, observations: Any) -> Array:
        """Return the states of one observation (0-d) or of a batch (1-d)."""
        if isinstance(self.space, spaces.Tuple) and not isinstance(observations, tuple):
            observations = self._to_tuple_of_arrays(observations)
        states: Any = 0
        try:
            for path, low, sizes in self._leaves:
                digits = (
                    self._flatten_values(get_nested_value(observations, path), low.shape)
                    - low.ravel()
                )
                integers = digits.astype(np.int64)
                if (integers != digits).any():
                    raise self.create_range_error(observations)
                index = np.ravel_multi_index(tuple(integers.T), sizes.ravel())
                states = states * int(sizes.prod()) + index
            box_values = [
                self._flatten_values(get_nested_value(observations, path), box.shape)
                for path, box in self._boxes
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise self.create_range_error(observations) from error
        return np.asarray(
            states * self._bin_count + self._encode_boxes(box_values) if box_values else states
        )

    @staticmethod
    def _to_tuple_of_arrays(observations: Any) -> tuple[Any, ...]:
        """Convert a list of tuples, or an array, to a tuple with one sequence per subspace."""
        if isinstance(observations, list) and observations and isinstance(observations[0], tuple):
            return tuple(zip(*observations, strict=True))
        return tuple(observations.T if isinstance(observations, np.ndarray) else observations)

    def _flatten_values(self, values: Any, shape: tuple[int, ...]) -> Array:
        """Validate `values`, and return them with shape `[entry]` or `[batch, entry]`."""
        values = np.asarray(values)
        batch_shape = values.shape[: max(values.ndim - len(shape), 0)]
        if (
            len(batch_shape) > 1
            or values.shape != batch_shape + shape
            or values.dtype.kind not in "biuf"
            or (values.dtype.kind == "f" and not np.isfinite(values).all())
        ):
            raise self.create_range_error(values)
        return values.reshape(*batch_shape, math.prod(shape))

    def _encode_boxes(self, box_values: list[Array]) -> Array:
        rows = np.concatenate(box_values, axis=-1) if box_values[1:] else box_values[0]
        flat = np.array(rows, np.float64, order="C", ndmin=2)
        states = np.empty(len(flat), np.int64)
        if self._kernel is None:
            self._kernel = compile_kernel(
                encode_observations, self.discretiser_params, flat, states
            )
        self._kernel(self.discretiser_params, flat, states)
        return states.reshape(rows.shape[:-1])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernel": None}

    def create_range_error(self, observation: object) -> ValueError:
        return ValueError(f"The observation {reprlib.repr(observation)} is outside {self.space}")


def _build_space_error(space: spaces.Space) -> ValueError:
    hint = ": for a Box, pass discretiser=Bins(...)" if isinstance(space, spaces.Box) else ""
    return ValueError(f"A table needs discrete observations and actions, not {space}{hint}")


def _create_leaf(path: tuple[Any, ...], space: spaces.Space) -> _Leaf:
    ranges = get_discrete_ranges(space)
    if ranges is None:
        raise _build_space_error(space)
    return _Leaf(path, *ranges)


def _list_action_values(space: spaces.Space, discretiser: Any) -> Array:
    """Return the environment's action for each action index."""
    if discretiser is not None and isinstance(space, spaces.Box):
        return discretiser.actions(space)
    if isinstance(space, spaces.Tuple | spaces.Dict):
        raise ValueError(f"A table needs actions that are one number or one array, not {space}")
    actions = enumerate_actions(space, MAX_ACTIONS)
    if actions is None:
        raise _build_space_error(space)
    return actions
