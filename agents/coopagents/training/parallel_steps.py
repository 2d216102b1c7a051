"""Converts the dicts of a Parallel environment to time steps, as agents join, wait and leave."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from coopagents.interface import MASK_KEY
from coopagents.native import get_task
from coopagents.time_steps import TimeStep, create_empty_mask_error
from coopenvs.core.env_inspection import iterate_layers

type ByAgent = Mapping[Any, Any]


class ParallelEpisode:
    """One episode of a Parallel environment. Time steps and actions are keyed by seat index.

    An agent whose observation is omitted keeps its previous one. A live agent is *idle* while it
    cannot act: its rewards accumulate until its next time step, as they do in an AEC environment.

    Attributes:
        idle_rewards: The accumulated reward of each idle agent.
    """

    def __init__(self, env: Any, indices: dict[Any, int]) -> None:
        self._env, self._indices, self._names = env, indices, list(indices)
        self._live: dict[int, TimeStep] = {}  # the latest time step of each live agent
        self.idle_rewards: dict[int, Any] = {}
        self._aec_env = None
        self._may_idle = False
        if isinstance(env, ParallelEnv):
            for layer in iterate_layers(env):
                if isinstance(layer, turn_based_aec_to_parallel_wrapper):
                    self._aec_env = layer.aec_env
            self._may_idle = self._aec_env is not None or get_task(env) is None

    def read_time_steps(
        self,
        truncate_all: bool,
        observations: ByAgent,
        rewards: ByAgent,
        terminations: ByAgent,
        truncations: ByAgent,
        infos: ByAgent,
    ) -> dict[int, TimeStep]:
        """Return the time steps of the agents that must act, or whose episode has just ended."""
        indices = self._indices
        time_steps = {
            indices[name]: (
                observation,
                rewards.get(name, 0.0),
                terminations.get(name, False),
                truncations.get(name, False) or truncate_all,
                infos.get(name) or {},
            )
            for name, observation in observations.items()
            if name in indices and observation is not None
        }
        if time_steps.keys() != self._live.keys():
            live_names = set(getattr(self._env, "agents", observations))
            for index in time_steps.keys() - self._live.keys():
                if self._names[index] not in live_names:  # it has left, or has yet to join
                    del time_steps[index]
            for index in sorted(self._live.keys() - time_steps.keys()):
                name = self._names[index]
                observation, *_, info = self._live[index]
                truncated = truncations.get(name, False)
                terminated = terminations.get(name, False) or not (truncated or name in live_names)
                time_steps[index] = (
                    observation,
                    rewards.get(name, 0.0),
                    terminated,
                    truncated or truncate_all,
                    {**info, **(infos.get(name) or {})},
                )
        self._live = time_steps
        return self._withhold_idle(time_steps) if self._may_idle else time_steps

    def _withhold_idle(self, time_steps: dict[int, TimeStep]) -> dict[int, TimeStep]:
        active_steps = {}
        previous_rewards, self.idle_rewards = self.idle_rewards, {}
        for index, time_step in time_steps.items():
            if index in previous_rewards:
                time_step = (time_step[0], previous_rewards[index] + time_step[1], *time_step[2:])
            observation, reward, terminated, truncated, info = time_step
            if terminated or truncated or self._can_act(index, observation, info):
                active_steps[index] = time_step
            else:
                self.idle_rewards[index] = reward
        if self.idle_rewards and not active_steps:
            raise create_empty_mask_error()
        return active_steps

    def _can_act(self, index: int, observation: Any, info: ByAgent) -> bool:
        if self._aec_env is not None:
            return self._names[index] == self._aec_env.agent_selection
        mask = observation.get(MASK_KEY) if isinstance(observation, dict) else None
        if mask is None:
            mask = info.get(MASK_KEY)
        return mask is None or bool(np.any(mask))

    def has_ended(self) -> bool:
        """Return whether the latest time steps terminated or truncated every live agent."""
        return all(time_step[2] or time_step[3] for time_step in self._live.values())

    def _has_learner_stopped(self, actions: dict[int, Any]) -> bool:
        """Return whether an unfinished agent has no action, as at the end of the budget."""
        return any(
            not (time_step[2] or time_step[3] or index in actions or index in self.idle_rewards)
            for index, time_step in self._live.items()
        )

    def build_actions(self, actions: dict[int, Any]) -> dict[Any, Any]:
        """Return the argument of `env.step`, which is empty if the episode is over."""
        if self.idle_rewards:
            if self._has_learner_stopped(actions):
                return {}
            actions = actions | {index: self._get_idle_action(index) for index in self.idle_rewards}
        if actions and len(actions) != len(self._live):
            self._live = {index: self._live[index] for index in actions}
        names = self._names
        return {names[index]: action for index, action in actions.items()}

    def _get_idle_action(self, index: int) -> Any:
        """Return a placeholder, because the Parallel API needs an action from each live agent."""
        space = self._env.action_space(self._names[index])
        return space.start if isinstance(space, spaces.Discrete) else space.sample()
