"""Neural agents, built on a small library of dense networks. BLAS is loaded on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coopagents.neural.neural_q.agent import NeuralQ
    from coopagents.neural.ppo.agent import PPO

_SUBPACKAGES = {"NeuralQ": "neural_q", "PPO": "ppo"}
__all__ = ["PPO", "NeuralQ"]


def __getattr__(name: str) -> Any:
    if name not in _SUBPACKAGES:
        raise AttributeError(f"module 'coopagents.neural' has no attribute {name!r}")
    return getattr(import_module(f"coopagents.neural.{_SUBPACKAGES[name]}.agent"), name)
