"""Validates actions before they reach the rules, which index arrays with them."""

import reprlib

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

INTEGER_TYPES = frozenset({int, np.int64, np.int32})  # the views check these without NumPy
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def to_boolean_masks(masks: ArrayLike) -> np.ndarray:
    """Return `masks` as bools. A mask that is all zero along the last axis allows every action."""
    is_legal = np.asarray(masks) != 0
    return is_legal | ~is_legal.any(axis=-1, keepdims=True)


def create_action_error(value: object, space: spaces.Space, source: str = "") -> ValueError:
    """Return the error for an action outside `space`. `source` is a phrase such as " of seat_0"."""
    if isinstance(space, spaces.Discrete):
        expected = f"an integer from 0 to {space.n - 1}"
    else:
        expected = f"finite numbers of shape {space.shape}"
    return ValueError(
        f"The action {reprlib.repr(value)}{source} is outside {space}: it must be {expected}"
    )


def to_action_array(
    values: object, space: spaces.Space, batch_shape: tuple[int, ...], source: str = ""
) -> np.ndarray:
    """Return `values` as an array, after checking its shape and dtype but not its range."""
    is_discrete = space.shape == ()
    shape = batch_shape + (space.shape or ())
    try:
        array = np.asarray(values)
    except ValueError:  # a ragged sequence
        array = np.empty((), dtype=object)
    if array.shape != shape or array.dtype.kind not in ("iub" if is_discrete else "fiu"):
        if not batch_shape:
            raise create_action_error(values, space, source)
        raise ValueError(
            f"The actions{source} have shape {array.shape} and dtype {array.dtype}: they must be "
            f"{'integers' if is_discrete else 'finite numbers'} of shape {shape}, each in {space}"
        )
    return array


def check_actions(
    values: object, space: spaces.Space, batch_shape: tuple[int, ...] = (), source: str = ""
) -> np.ndarray:
    """Return `values` as an array of actions that are inside `space` or, for a `Box`, finite."""
    array = to_action_array(values, space, batch_shape, source)
    if isinstance(space, spaces.Discrete):
        is_valid = (array >= 0) & (array < space.n)
    else:
        is_valid = (np.abs(array) <= _FLOAT32_MAX).all(axis=-1)
    if not is_valid.all():
        if not batch_shape:
            raise create_action_error(values, space, source)
        row = int(np.argmin(is_valid))
        raise create_action_error(array[row].tolist(), space, f"{source} in row {row}")
    return array
