"""Validates users' arguments. Each error names the parameter, its value and the valid values."""

import difflib
import inspect
import math
import reprlib
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

MAX_BYTES = 4 * 2**30
MAX_REWARD = 1e9
_MAX_LISTED_NAMES = 40


def raise_invalid_value(name: str, value: object, expected: str) -> NoReturn:
    raise ValueError(f"{name}={reprlib.repr(value)} is not allowed: it must be {expected}")


def check_integer(name: str, value: object, low: int = 0, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of {low} or more" if high == math.inf else f"from {low} to {high:,}"
        raise_invalid_value(name, value, f"an integer {limits}")
    return int(value)


def number(name: str, value: Any, low: float = -MAX_REWARD, high: float = MAX_REWARD) -> float:
    """Return `value` as a float, or raise a `ValueError` unless it is from `low` to `high`."""
    is_real: bool = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_real and low <= value <= high):
        raise_invalid_value(name, value, f"a number from {low:g} to {high:g}")
    return float(value)


def check_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise_invalid_value(name, value, "True or False")
    return bool(value)


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def check_sequence(
    name: str, value: Any, min_length: int, max_length: int | None = None
) -> list[Any]:
    """Return `value` as a list. Without `max_length`, its length must equal `min_length`."""
    max_length = min_length if max_length is None else max_length
    # It is sliced first, because len() overflows on a huge range.
    if not is_sequence(value) or not min_length <= len(value[: max_length + 1]) <= max_length:
        length = min_length if min_length == max_length else f"{min_length} to {max_length:,}"
        raise_invalid_value(name, value, f"a sequence of {length} values")
    return list(value)


def check_grid_shape(name: str, value: object, low: int, high: int) -> tuple[int, int]:
    """Return (rows, cols), from such a pair or from the side of a square."""
    rows, cols = check_sequence(name, value, 2) if is_sequence(value) else (value, value)
    return check_integer(name, rows, low, high), check_integer(name, cols, low, high)


def format_suggestion(value: object, choices: Iterable[object]) -> str:
    """Return a message with the choice closest to `value`, and the list of all choices."""
    names = [str(choice) for choice in choices]
    closest = difflib.get_close_matches(str(value), names, n=1)
    listed_names = names if len(names) <= _MAX_LISTED_NAMES else [*names[:3], "...", names[-1]]
    hint = f"Did you mean {closest[0]!r}? " if closest else ""
    return f"{hint}Known: {', '.join(listed_names) or 'none'}"


def check_choice(name: str, value: Any, choices: Collection[object]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        hint = format_suggestion(value, choices)
        raise ValueError(f"Unknown {name}={reprlib.repr(value)}. {hint}")
    return value


def list_keyword_names(*functions: Callable[..., object]) -> list[str]:
    """Return the names of the keyword-only parameters of `functions`."""
    return [
        parameter.name
        for function in functions
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY
    ]


def check_keywords(
    class_name: str, keywords: Iterable[str], *functions: Callable[..., object]
) -> None:
    """Raise a `TypeError` for a keyword that none of `functions` has."""
    valid_names = list_keyword_names(*functions)
    for keyword in keywords:
        if keyword not in valid_names:
            raise TypeError(  # libraries that probe for keywords match Python's own message
                f"{class_name} has no option {keyword!r}. "
                f"{format_suggestion(keyword, valid_names)} "
                f"(unexpected keyword argument {keyword!r})"
            )


def check_allocation_size(description: str, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(
            f"{description} would be too large for memory: {byte_count // 2**20:,} MiB, "
            f"where the limit is {MAX_BYTES // 2**20:,} MiB"
        )


def check_time_limit(name: str, value: object) -> int | None:
    """Return a number of rounds, or None if `value` is -1 or None, which mean no limit."""
    if value is None or (isinstance(value, Integral) and value == -1):
        return None
    return check_integer(name, value, 1, 2**62)
