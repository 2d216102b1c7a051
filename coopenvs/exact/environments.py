"""Unwraps an environment, and rejects modifications that its transition table would omit."""

import dis
from functools import lru_cache
from typing import Any

from coopenvs.core.batch import Batch
from coopenvs.core.env_inspection import is_passive_wrapper, iterate_layers
from coopenvs.core.markers import is_builtin

_INTERFACE_MODULES = ("gymnasium.core", "pettingzoo.utils.env")


def is_builtin_env(env: object) -> bool:
    return isinstance(getattr(env, "batch", None), Batch)


def unwrap_env(env: object, methods: tuple[str, ...] = ("step", "reset", "observe")) -> Any:
    """Return `env.unwrapped`; raise if a wrapper or subclass overrides any of `methods`."""
    *wrappers, unwrapped = iterate_layers(env)
    for wrapper in wrappers:
        if not is_passive_wrapper(wrapper):
            raise ValueError(
                f"The wrapper {type(wrapper).__name__} may change rewards, observations or "
                "actions, which the transition table would omit. To solve the task without it, "
                "pass env.unwrapped"
            )
    # Agents shadow `reset` on the instance during a callback, which changes no dynamics.
    if "step" in vars(unwrapped):
        raise ValueError(
            f"This {type(unwrapped).__name__}'s step has been replaced, which its transition table "
            "would omit"
        )
    mro = [cls for cls in type(unwrapped).__mro__ if cls.__module__ not in _INTERFACE_MODULES]
    defines_table = is_builtin if is_builtin_env(unwrapped) else _has_table_assignment
    table_depth = next((depth for depth, cls in enumerate(mro) if defines_table(cls)), 0)
    for name in methods:
        subclasses = [cls for cls in mro[:table_depth] if name in vars(cls)]
        if subclasses and any(name in vars(cls) for cls in mro[table_depth:]):
            raise ValueError(
                f"{subclasses[0].__name__} overrides {name}, which the transition table of "
                f"{mro[table_depth].__name__} would omit. {_describe_remedy(unwrapped, name)}"
            )
    return unwrapped


@lru_cache
def _has_table_assignment(cls: type) -> bool:
    """Return whether `cls` defines `P`, or has a method that assigns it."""
    codes = [value.__code__ for value in vars(cls).values() if hasattr(value, "__code__")]
    return "P" in vars(cls) or any(
        instruction.opname == "STORE_ATTR" and instruction.argval == "P"
        for code in codes
        if "P" in code.co_names
        for instruction in dis.get_instructions(code)
    )


def _describe_remedy(env: object, name: str) -> str:
    if is_builtin_env(env):
        return "Make the change in the task's rules"
    return "Pass start=" if name == "reset" else "Assign a matching self.P in that class"
