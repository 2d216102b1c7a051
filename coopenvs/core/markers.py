"""Decorators and declarations that tell the compiler how to treat a function."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

type ReturnType = Literal["number", "nothing", "anything"] | int
"""What a rule must return. An integer stands for a tuple of that many numbers."""


class Role(NamedTuple):
    """The slot that a rule fills, such as a task's `observe`."""

    name: str
    return_type: ReturnType


@dataclass(frozen=True)
class Hook:
    """Selects a rule at compile time, by the type of the first argument.

    Attributes:
        lookup: Maps a key to a rule, or to a constant to return. The key of a named tuple is its
            class, and the key of a record is its field names.
        keys: One key for each possible result. By default, the named tuple classes among the
            kernel's arguments.
        checked_with: If this class is among the kernel's arguments, even a built-in rule is
            compiled with bounds checks.
    """

    lookup: Callable[[Any], object]
    keys: tuple[Hashable, ...] = ()
    checked_with: type | None = None

    def resolve(self, key: Hashable) -> Callable[..., Any] | None:
        """Return the rule for `key`, or None if this hook does not apply to it."""
        try:
            target = self.lookup(key)
        except LookupError, AttributeError:
            return None
        if callable(target):
            return target
        return _create_constant_rule(target) if isinstance(target, int) else None


RULES: set[Callable[..., Any]] = set()
ALLOCATING_RULES: set[Callable[..., Any]] = set()
VECTOR_RULES: set[Callable[..., Any]] = set()
ROLES: dict[Callable[..., Any], Role] = {}
HOOKS: dict[Callable[..., Any], Hook] = {}


def is_builtin(definition: object) -> bool:
    """Return whether a class or function is defined by coopenvs or coopagents."""
    return str(getattr(definition, "__module__", "")).startswith(("coopenvs.", "coopagents."))


def rule[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark `function` as one that compiled code calls. It stays an ordinary Python function too."""
    RULES.add(function)
    return function


def allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a rule that creates arrays, which saves the attempt to compile it without allocation."""
    ALLOCATING_RULES.add(function)
    return rule(function)


def mark_vectorised[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a rule or kernel whose sums may be reordered, so that its loops are vectorised."""
    VECTOR_RULES.add(function)
    return rule(function)


def declare_role(
    function: Any, name: str, parameters: tuple[str, ...], return_type: ReturnType
) -> None:
    """Mark `function` as the rule `name`, after checking that it accepts `parameters`."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
        is_valid = inspect.isfunction(function)
    except TypeError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"The rule {name} must be a function {name}({', '.join(parameters)}), not {function!r}"
        )
    ROLES[rule(function)] = Role(name, return_type)


@lru_cache(maxsize=None, typed=True)
def _create_constant_rule(value: int) -> Callable[..., int]:
    return lambda first_argument, *args: value


def create_hook(
    lookup: Callable[[Any], object], checked_with: type | None = None
) -> Callable[..., Any]:
    """Return a rule that dispatches on the class of its first argument. See `Hook`."""

    def dispatch(first_argument: tuple[object, ...], *args: object) -> object:
        target = lookup(type(first_argument))
        return target(first_argument, *args) if callable(target) else target

    HOOKS[dispatch] = Hook(lookup, checked_with=checked_with)
    return dispatch


def dispatch_on_field[Function: Callable[..., Any]](
    name: str, alternative: Callable[..., Any]
) -> Callable[[Function], Function]:
    """Like `rule`, but `alternative` runs if the first argument is a record with the field `name`.

    The selection is made at compile time, so it costs nothing at run time.
    """

    def decorate(default: Any) -> Any:
        def dispatch(record: object, *args: object) -> object:
            return (alternative if hasattr(record, name) else default)(record, *args)

        HOOKS[dispatch] = Hook(
            lambda field_names: alternative if name in field_names else default, ((), (name,))
        )
        dispatch.__name__, dispatch.__doc__ = default.__name__, default.__doc__
        return dispatch

    return decorate
