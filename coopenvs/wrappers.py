"""Wrappers that move action masks from `info` into the observation, as some trainers require."""

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from coopenvs.core import checks

type ObservationKeys = tuple[str, str]
DEFAULT_KEYS = ("observation", "action_mask")


def mask_in_observation(env: object, keys: ObservationKeys = DEFAULT_KEYS) -> Any:
    """Wrap a Gymnasium, AEC or Parallel environment so that each observation is a dict.

    Args:
        env: An environment with discrete actions. If it has no masks, the mask is all ones.
        keys: The dict's keys, for the original observation and for the int8 action mask.
    """
    key_list = checks.check_sequence("keys", keys, 2)
    if not all(isinstance(key, str) for key in key_list) or key_list[0] == key_list[1]:
        checks.raise_invalid_value("keys", keys, "two different names")
    wrapper_classes = {gymnasium.Env: MaskedEnv, AECEnv: MaskedAEC, ParallelEnv: MaskedParallel}
    for env_class, wrapper_class in wrapper_classes.items():
        if isinstance(env, env_class):
            return wrapper_class(env, keys)
    checks.raise_invalid_value(
        "env", env, "a Gymnasium Env, or a PettingZoo AEC or Parallel environment"
    )


class _MaskCombiner:
    """Combines one seat's observation and action mask into a dict."""

    def __init__(
        self, keys: ObservationKeys, observation_space: spaces.Space, action_space: spaces.Space
    ) -> None:
        if not isinstance(action_space, spaces.Discrete):
            checks.raise_invalid_value(
                "action_space",
                action_space,
                "Discrete, because only discrete actions can be masked",
            )
        self.keys = keys
        self.default_mask = np.ones(action_space.n, np.int8)
        mask_space = spaces.Box(0, 1, self.default_mask.shape, np.int8)
        self.space = spaces.Dict(dict(zip(keys, (observation_space, mask_space))))

    def add_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        action_mask = np.array(info.get("action_mask", self.default_mask), np.int8)
        return dict(zip(self.keys, (observation, action_mask)))


def _remove_mask(info: dict[str, Any]) -> dict[str, Any]:
    """Return `info` without "action_mask". TorchRL fails if the observation has it too."""
    return {key: value for key, value in info.items() if key != "action_mask"}


def _remove_masks(infos: dict[str, Any]) -> dict[str, Any]:
    return {seat: _remove_mask(info) for seat, info in infos.items()}


class MaskedEnv(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env: gymnasium.Env, keys: ObservationKeys = DEFAULT_KEYS) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, keys=keys)
        super().__init__(env)
        self._combiner = _MaskCombiner(keys, env.observation_space, env.action_space)
        self.observation_space = self._combiner.space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._combiner.add_mask(observation, info), _remove_mask(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        combined = self._combiner.add_mask(observation, info)
        return combined, reward, terminated, truncated, _remove_mask(info)


class _MultiAgentMaskMixin:
    def __init__(self, env: Any, keys: ObservationKeys = DEFAULT_KEYS) -> None:
        self.env = env
        self._combiners = {
            seat: _MaskCombiner(keys, env.observation_space(seat), env.action_space(seat))
            for seat in env.possible_agents
        }

    @cached_property
    def observation_spaces(self) -> dict[str, spaces.Space]:
        return {seat: combiner.space for seat, combiner in self._combiners.items()}

    def observation_space(self, agent: str) -> spaces.Space:
        return self._combiners[agent].space


class MaskedAEC(_MultiAgentMaskMixin, BaseWrapper):
    def observe(self, agent: str) -> dict[str, Any]:
        return self._combiners[agent].add_mask(
            self.env.observe(agent), self.env.infos.get(agent, {})
        )

    def last(self, observe: bool = True) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.last(observe)
        combined = (
            self._combiners[self.agent_selection].add_mask(observation, info) if observe else None
        )
        return combined, reward, terminated, truncated, _remove_mask(info)

    @property
    def infos(self) -> dict[str, Any]:
        return _remove_masks(self.env.infos)


class MaskedParallel(_MultiAgentMaskMixin, BaseParallelWrapper):
    def _add_masks(self, observations: dict[str, Any], infos: dict[str, Any]) -> dict[str, Any]:
        combiners = self._combiners
        return {
            seat: combiners[seat].add_mask(observation, infos[seat])
            for seat, observation in observations.items()
        }

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._add_masks(observations, infos), _remove_masks(infos)

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        combined = self._add_masks(observations, infos)
        return combined, rewards, terminations, truncations, _remove_masks(infos)
