"""Converts observations to rows of fields, and actions between a learner and an environment."""

import math
import reprlib
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from coopagents.discrete_spaces import enumerate_actions
from coopagents.interface import (
    EnvInterface,
    check_numeric_observations,
    get_nested_value,
    iterate_leaf_spaces,
)
from coopenvs.core import checks
from coopenvs.core.task import Array

MAX_MAGNITUDE = 1e15  # so that squares stay finite in float32
MAX_JOINT_ACTIONS = 1024  # a network has an output for each
_MAX_DISCRETE_SIZE = 2**24  # of a discrete field, which float32 must hold exactly
_UNBOUNDED_THRESHOLD = 1e6  # environments often write the largest float for "unbounded"


class _Leaf(NamedTuple):
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    starts: Array | None  # of discrete fields
    sizes: Array


class SpaceEncoder:
    """Encodes an observation as a row of scalar fields, and scales continuous actions to [-1, 1].

    Attributes:
        field_sizes: `[field]`: the number of values of a discrete field, or 0 for a numeric one.
        lows: `[field]`: the lower bounds, as `highs` are the upper. Infinite where unbounded.
        input_size: The number of network inputs, with discrete fields one-hot encoded.
        action_count: The number of discrete actions, or 0.
        action_size: The number of dimensions of a continuous action, or 0.
        reward_size: The number of reward components.
        observation_count: The number of observations, or 0 unless observations and actions are
            discrete and few enough to enumerate.
        observation_shape: Of one observation in an `AgentStepBuffer`, as is `observation_dtype`.
        field_offsets: `[field]`: subtracted from a flattened observation to give its fields.
    """

    _joint_actions: Array | None = None  # `[action, ...]`, where actions are discrete arrays

    def __init__(self, interface: EnvInterface) -> None:
        check_numeric_observations(interface.observation_space)
        self.observation_space = interface.observation_space
        self._leaves = []
        bounds = []
        for path, space in iterate_leaf_spaces(interface.observation_space):
            self._leaves.append(leaf := _describe_leaf(path, space))
            box: Any = spaces.flatten_space(space) if leaf.starts is None else None
            bounds.append([box.low, box.high] if box else [0 * leaf.sizes, leaf.sizes - 1])
        self.field_sizes = np.concatenate([leaf.sizes for leaf in self._leaves])
        limits = np.concatenate(bounds, axis=1, dtype=float)
        self.lows, self.highs = np.where(
            abs(limits) < _UNBOUNDED_THRESHOLD, limits, [[-np.inf], [np.inf]]
        )
        self.field_count, self.input_size = (
            len(self.field_sizes),
            int(np.maximum(self.field_sizes, 1).sum()),
        )
        self._set_buffer_format()
        self.reward_size = max(len(interface.components), 1)
        self._set_action_format(interface.action_space)
        observation_count = math.prod(self.field_sizes.tolist())
        self.observation_count = (
            observation_count
            if 0 < observation_count * self.action_count <= _MAX_DISCRETE_SIZE
            else 0
        )

    def _set_buffer_format(self) -> None:
        self.observation_shape: tuple[int, ...] = (self.field_count,)
        self.observation_dtype, self.field_offsets = np.dtype(np.float32), 0 * self.field_sizes
        if len(self._leaves) == 1:
            path, self.observation_shape, starts, _ = self._leaves[0]
            dtype = get_nested_value(self.observation_space, path).dtype
            if dtype not in (np.float16, np.longdouble):  # numba supports neither
                self.observation_dtype = np.dtype(dtype.type)
            if starts is not None:
                self.field_offsets = starts

    def _set_action_format(self, space: Any) -> None:
        self.action_space, self.action_count, self.action_size = space, 0, 0
        if isinstance(space, spaces.Discrete):
            self.action_count = int(space.n)
        elif isinstance(space, spaces.Box) and space.dtype.kind == "f":
            self.action_size = space.low.size
            self._centre, self._half_width = get_action_scaling(space)
        else:
            self._joint_actions = enumerate_actions(space, MAX_JOINT_ACTIONS)
            if self._joint_actions is None:
                raise ValueError(
                    "A network requires actions in a Discrete, MultiDiscrete, MultiBinary or Box "
                    f"space (bounded, if it holds integers), not {space}"
                )
            self.action_count = len(self._joint_actions)

    def get_action_units(self) -> Array:
        """Return `[axis]`: the size in the environment of a continuous action of 1."""
        return np.where(self._half_width, self._half_width, 1).astype(float).ravel()

    def encode_observations(self, observations: object) -> Array:
        """Return the fields: `[field]` for one observation, or `[row, field]` for a batch."""
        leaf_fields = []
        try:
            for path, shape, starts, sizes in self._leaves:
                values = np.asarray(get_nested_value(observations, path))
                batch_shape = values.shape[: min(values.ndim - len(shape), 1)]
                if values.shape != batch_shape + shape:
                    raise ValueError("wrong shape")
                values = values.reshape((*batch_shape, len(sizes)))
                if starts is not None:
                    values = np.subtract(values, starts, dtype=np.int64)
                    if not (values.view(np.uint64) < sizes).all():
                        raise ValueError("out of range")
                elif not abs(values).max(initial=0) < MAX_MAGNITUDE:
                    raise ValueError("not finite")
                leaf_fields.append(values)
            return (
                leaf_fields[0]
                if len(leaf_fields) == 1
                else np.concatenate(leaf_fields, axis=-1, dtype=float)
            )
        except (LookupError, TypeError, ValueError) as error:
            raise self.create_observation_error(observations) from error

    def write_observation(self, observation: object, observations: Array, row: int) -> Array:
        """Validate one observation, store it in `observations[row]`, and return its fields."""
        fields = self.encode_observations(observation)
        if fields.ndim > 1:
            raise self.create_observation_error(observation)
        if len(self._leaves) > 1:
            observations[row] = fields
            return fields
        observations[row, ...] = values = np.asarray(
            get_nested_value(observation, self._leaves[0].path)
        )
        may_be_lossy = values.dtype != observations.dtype and observations.dtype.kind != "f"
        if may_be_lossy and (observations[row] != values).any():
            checks.raise_invalid_value("observation", observation, f"in {self.observation_space}")
        return fields

    def to_observation_indices(self, fields: Array) -> Array | np.intp:
        return np.ravel_multi_index(tuple(fields.astype(np.int64).T), self.field_sizes.tolist())

    def create_observation_error(self, observation: object) -> ValueError:
        return ValueError(
            f"The observation {reprlib.repr(observation)} does not match {self.observation_space}: "
            "it must have that shape, and be finite"
        )

    def decode_actions(self, actions: Array) -> Array:
        """Convert the learner's `actions[..., axis]` to the environment's action space."""
        space = self.action_space
        if self._joint_actions is not None:
            return self._joint_actions.take(actions[..., 0].astype(np.int64), axis=0)
        if self.action_count:
            return np.add(actions[..., 0], space.start, dtype=space.dtype, casting="unsafe")
        scaled = self._centre + self._half_width * actions.reshape(actions.shape[:-1] + space.shape)
        clipped = np.minimum(np.maximum(scaled, space.low), space.high, dtype=space.dtype)
        return np.asarray(clipped)

    def encode_actions(self, env_actions: ArrayLike, batch_shape: tuple[int, ...]) -> Array:
        """Validate actions of the environment, and return them as the learner's `[row, axis]`."""
        space, actions = self.action_space, np.asarray(env_actions)
        expected = f"in {space}, one for each observation"
        if actions.shape != batch_shape + space.shape:
            checks.raise_invalid_value("action", env_actions, expected)
        if self.action_count:
            all_actions = self.decode_actions(np.arange(self.action_count)[:, None]).reshape(
                self.action_count, -1
            )
            matches = (actions.reshape(-1, 1, all_actions.shape[1]) == all_actions).all(axis=2)
            if actions.dtype.kind not in "biu" or not matches.any(axis=1).all():
                checks.raise_invalid_value("action", env_actions, expected)
            return matches.argmax(axis=1)[:, None]
        rounded = actions.astype(space.dtype)
        if not ((space.low <= rounded) & (rounded <= space.high)).all():
            checks.raise_invalid_value("action", env_actions, expected)
        scaled = (actions - self._centre) / np.where(self._half_width, self._half_width, 1)
        return scaled.reshape(-1, self.action_size)


def get_action_scaling(space: spaces.Box) -> tuple[Array, Array]:
    """Return the centre and half-width of each dimension: 0 and 1 where it is unbounded."""
    is_bounded = np.maximum(-space.low, space.high) < MAX_MAGNITUDE
    low, high = np.where(is_bounded, space.low, -1), np.where(is_bounded, space.high, 1)
    return low / 2 + high / 2, high / 2 - low / 2


def _describe_leaf(path: tuple[Any, ...], space: Any) -> _Leaf:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        if sizes.max() > _MAX_DISCRETE_SIZE:
            raise ValueError(f"{space} is too large: the maximum is {_MAX_DISCRETE_SIZE:,} values")
        starts = np.ravel(space.start).astype(np.int64)
        return _Leaf(path, space.shape or (), starts, sizes.astype(np.int64))
    return _Leaf(path, space.shape, None, np.zeros(math.prod(space.shape), np.int64))
