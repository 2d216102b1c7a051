"""Training on third-party PettingZoo environments whose agents join, idle and leave."""

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import parallel_to_aec, turn_based_aec_to_parallel
from pettingzoo.utils.wrappers import BaseParallelWrapper

from coopagents import PPO, NeuralQ, QLearning, RandomAgent

ALL_LEARNERS = pytest.mark.parametrize("cls", [QLearning, PPO, NeuralQ])

pytestmark = pytest.mark.usefixtures("interpreted")


class LifetimeEnv(pettingzoo.ParallelEnv):
    """Each agent is live for a range of steps, observes the step count, and earns 5 at its end.

    Args:
        lifetimes: Each agent's first step, and the step at which it ends.
        observed: Whose observations are returned: "live" omits an agent's last, "final" includes
            it, "all" includes absent agents, and "first" returns only an agent's first.
        end_flag: The flag that is set at an agent's end, or None to set neither.
    """

    render_mode = None
    state_space = spaces.Box(0, 4, (1,))

    def __init__(self, lifetimes=((0, 2), (0, 2)), observed="live", end_flag="terminated"):
        self.metadata, self.observed, self.end_flag = {}, observed, end_flag
        self.lifetimes = {
            f"agent_{index}": range(*lifetime) for index, lifetime in enumerate(lifetimes)
        }
        self.possible_agents = list(self.lifetimes)

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def action_space(self, agent):
        return spaces.Discrete(1)

    def state(self):
        return np.float32([self.step_count])

    def advance_to_step(self, step_count, previous_agents):
        self.step_count = step_count
        self.agents = [name for name, lifetime in self.lifetimes.items() if step_count in lifetime]
        names = {
            "live": self.agents,
            "final": previous_agents + self.agents,
            "all": self.possible_agents,
            "first": [name for name in self.agents if name not in previous_agents],
        }
        return dict.fromkeys(names[self.observed], step_count)

    def reset(self, seed=None, options=None):
        return self.advance_to_step(0, []), {name: {} for name in self.agents}

    def step(self, actions):
        assert sorted(actions) == self.agents
        observations = self.advance_to_step(self.step_count + 1, self.agents)
        ended = {name: name not in self.agents for name in actions}
        rewards = {name: 5.0 * ended[name] for name in actions}
        flags = (ended if self.end_flag == flag else {} for flag in ("terminated", "truncated"))
        return observations, rewards, *flags, {}


class MaskedTurnEnv(LifetimeEnv):
    """Two agents alternate for four steps, and both earn 1 in each. One has an empty mask."""

    def __init__(self, masks_all_actions=False):
        super().__init__(((0, 4), (0, 4)), "final")
        self.masks_all_actions = masks_all_actions

    def build_infos(self):
        acting_agent = None if self.masks_all_actions else self.possible_agents[self.step_count % 2]
        return {
            name: {"action_mask": np.int8([name == acting_agent])} for name in self.possible_agents
        }

    def reset(self, seed=None, options=None):
        return super().reset()[0], self.build_infos()

    def step(self, actions):
        observations, _, terminations, truncations, _ = super().step(actions)
        rewards = dict.fromkeys(actions, 1.0)
        return observations, rewards, terminations, truncations, self.build_infos()


@ALL_LEARNERS
@pytest.mark.parametrize(
    "options",
    [
        {"end_flag": "terminated"},
        {"end_flag": "truncated"},
        {"end_flag": None},
        {"observed": "first"},
        {"lifetimes": ((0, 1), (0, 3))},
        {"lifetimes": ((0, 2), (2, 4))},
        {"lifetimes": ((0, 2), (1, 3)), "observed": "all"},
    ],
    ids=str,
)
def test_episodes_steps_and_last_rewards_are_counted(cls, options):
    agent = cls(LifetimeEnv(**options), seed=0).learn(24, record="episodes")
    assert (agent.num_episodes, agent.num_timesteps) == (6, 24)
    assert agent.log[0].returns.tolist() == [[5, 5]] * 6


def test_table_learns_reward_without_last_observation():
    agent = QLearning(LifetimeEnv(), alpha=1, gamma=0.5).learn(total_episodes=3)
    assert agent.q[:, :2, 0].tolist() == [[2.5, 5]] * 2


def test_truncation_without_observation_bootstraps_from_previous_one():
    agent = QLearning(LifetimeEnv(end_flag="truncated"), alpha=1, gamma=0.5).learn(total_episodes=2)
    assert agent.q[0, 1, 0] == 5 + 0.5 * 5


def test_critic_learns_reward_without_last_observation():
    agent = PPO(LifetimeEnv(), gamma=0.5, n_steps=32, seed=0).learn(total_episodes=100)
    assert agent.seat(0).values([0, 1]) == pytest.approx([2.5, 5], abs=0.3)


def test_rewards_accumulate_while_mask_is_empty():
    agent = QLearning(MaskedTurnEnv(), alpha=1, gamma=0).learn(total_episodes=2)
    assert agent.q[:, :4, 0].tolist() == [[2, 0, 2, 0], [0, 2, 0, 1]]


def test_empty_masks_for_all_agents_raise():
    with pytest.raises(ValueError, match="allows no action"):
        QLearning(MaskedTurnEnv(masks_all_actions=True)).learn(10)


@ALL_LEARNERS
@pytest.mark.parametrize("wrap", [lambda env: env, BaseParallelWrapper])
def test_turn_based_parallel_env_trains_like_its_aec_form(cls, wrap):
    def train_agent(convert):
        env = convert(pettingzoo.make("aec", "classic/tictactoe-v3"))
        return cls(env, seed=0).learn(total_episodes=5, record="episodes")

    actual, expected = (
        train_agent(lambda env: wrap(turn_based_aec_to_parallel(env))),
        train_agent(lambda e: e),
    )
    assert (actual.num_episodes, actual.num_timesteps) == (5, expected.num_timesteps)
    assert np.array_equal(actual.log[0].returns, expected.log[0].returns)


@ALL_LEARNERS
def test_step_budget_ends_while_an_agent_is_idle(cls):
    assert cls(MaskedTurnEnv()).learn(5).num_timesteps == 5


@pytest.mark.parametrize("runs", [None, 2])
def test_mappo_reads_state_through_parallel_to_aec(runs):
    direct, converted = (
        PPO(env, critic="state", runs=runs, seed=0).learn(200)._arrays["weights"]
        for env in (LifetimeEnv(), parallel_to_aec(LifetimeEnv()))
    )
    assert np.array_equal(direct, converted)


@pytest.mark.parametrize("cls", [QLearning, PPO, NeuralQ, RandomAgent])
def test_missing_possible_agents_raises(cls):
    env = LifetimeEnv()
    del env.possible_agents
    with pytest.raises(ValueError, match=r"LifetimeEnv\.possible_agents is missing"):
        cls(env)
