"""Inspects the wrappers around an environment, and replaces its methods temporarily."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium

_PASSIVE_WRAPPER_NAMES = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("RenderCollection", "RecordVideo", "HumanRendering", "Monitor"),
    *("BaseWrapper", "BaseParallelWrapper", "OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"),
}
_LIBRARIES = ("gymnasium", "pettingzoo", "stable_baselines3")


def iterate_layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper from the outermost inwards, and then the environment itself."""
    while env is not None:
        yield env
        env = None if env is env.unwrapped else vars(env).get("env", env.unwrapped)


def is_passive_wrapper(wrapper: Any) -> bool:
    """Return whether observations, actions and rewards pass through `wrapper` unchanged."""
    cls = type(wrapper)
    if "step" in vars(wrapper):
        return False
    if cls.__name__ in _PASSIVE_WRAPPER_NAMES and cls.__module__.partition(".")[0] in _LIBRARIES:
        return True
    return cls.step is gymnasium.Wrapper.step and cls.reset is gymnasium.Wrapper.reset


@contextmanager
def replace_methods(env: object, **methods: Callable[..., object]) -> Iterator[None]:
    """Set `methods` as instance attributes of `env`, and restore the previous ones on exit."""
    attributes = vars(env)
    previous = {name: attributes[name] for name in methods if name in attributes}
    attributes.update(methods)
    try:
        yield
    finally:
        for name in methods:
            attributes.pop(name, None)
        attributes.update(previous)
