"""Compares shaped rewards with NumPy implementations of their formulas."""

from typing import NamedTuple

import gymnasium
import numpy as np
import pettingzoo
import pytest
from registry_cases import sample_actions

import coopenvs
from coopenvs import rollout
from coopenvs.core import reward_shaping

DILEMMA_ID = "coopenvs/PrisonersDilemma-v0"


def compute_inequity_rewards(rewards, envy, guilt, decay):
    traces, shaped_rewards = 0, []
    for raw_rewards in rewards:
        traces = decay * traces + raw_rewards
        differences = traces[None, :] - traces[:, None]
        loss = envy * differences.clip(0).sum(axis=1) + guilt * (-differences).clip(0).sum(axis=1)
        shaped_rewards.append(raw_rewards - loss / (len(raw_rewards) - 1))
    return np.array(shaped_rewards)


def collect_rewards(env_id, **options):
    """Return the rewards `[episode, round, seat]` of two episodes of one world."""
    env = coopenvs.make_batch(env_id, max_cycles=20, autoreset_mode="SameStep", **options)
    env.reset(seed=0)
    actions = sample_actions(env.single_action_space, 40, env.num_envs)
    return np.reshape([env.step(step_actions)[1] for step_actions in actions], (2, 20, -1))


def test_prosocial_reward_interpolates_towards_mean():
    raw_rewards = collect_rewards(DILEMMA_ID)
    assert collect_rewards(DILEMMA_ID, prosocial=0.3) == pytest.approx(
        0.7 * raw_rewards + 0.3 * raw_rewards.mean(2)[..., None]
    )


def test_inequity_matches_hughes_formula_and_resets_each_episode():
    for raw_rewards, shaped_rewards in zip(
        collect_rewards("coopenvs/Traffic-v0"),
        collect_rewards("coopenvs/Traffic-v0", inequity=(5, 0.05)),
    ):
        assert shaped_rewards == pytest.approx(compute_inequity_rewards(raw_rewards, 5, 0.05, 0.95))


@pytest.mark.parametrize("seat_count", [2, 3, 14, 41, 500])
def test_inequity_matches_formula_for_any_seat_count(seat_count):
    raw_rewards = np.random.default_rng(seat_count).integers(-3, 4, (3, seat_count)).astype(float)
    shaped_rewards, memory = raw_rewards.copy(), np.zeros((seat_count, reward_shaping.MEMORY_SIZE))
    for rewards in shaped_rewards:
        reward_shaping.Inequity(2.0, 0.5, 0.9).share(rewards, memory)
    assert shaped_rewards == pytest.approx(compute_inequity_rewards(raw_rewards, 2, 0.5, 0.9))


def test_aec_and_parallel_shaped_rewards_match():
    options = {"inequity": (1, 0.5), "max_cycles": 40}
    aec_env, parallel_env = (
        pettingzoo.make(api, "coopenvs/Satyr-v0", **options) for api in ("aec", "parallel")
    )
    aec_env.reset(seed=0)
    parallel_env.reset(seed=0)
    for action in [2] * 8 + [1] * 3:  # south, then east
        total = dict.fromkeys(aec_env.agents, 0.0)
        for _ in total:
            aec_env.step(action)
            total = {name: total[name] + aec_env.rewards[name] for name in total}
        assert parallel_env.step(dict.fromkeys(total, action))[1] == pytest.approx(total)
    assert len(set(total.values())) == 2


class Maximin(NamedTuple):
    weight: float

    def share(self, rewards, memory):
        min_reward = min(rewards[0], rewards[1])
        for seat in range(2):
            rewards[seat] += self.weight * (min_reward - rewards[seat])


def test_custom_reward_rule_changes_returns_but_not_own_returns():
    outcome = rollout.play(DILEMMA_ID, {0: "cooperator", 1: "defector"}, reward_rule=Maximin(1.0))
    assert outcome.returns.tolist() == [[-600, -600]]
    assert outcome.own_returns.tolist() == [[-600, 0]]


class OutOfBoundsRule(NamedTuple):
    def share(self, rewards, memory):
        rewards[2] = 0


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (DILEMMA_ID, {"prosocial": 2}, "prosocial=2"),
        (DILEMMA_ID, {"inequity": 1}, "inequity=1"),
        (DILEMMA_ID, {"prosocial": 1, "inequity": (1, 1)}, "only one of"),
        (DILEMMA_ID, {"reward_rule": max}, "a NamedTuple with share"),
        (DILEMMA_ID, {"reward_rule": OutOfBoundsRule()}, "OutOfBoundsRule.share raised IndexError"),
        ("coopenvs/Maze-v0", {"prosocial": 1}, "has only one"),
        ("coopenvs/Satyr-v0", {"prosocial": 1, "vector_reward": True}, "shared rewards are scalar"),
    ],
)
def test_invalid_shaping_option_error_names_cause(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(env_id, **options)


class FaultyRule(NamedTuple):
    """Fails only for a negative reward, which the plain-Python validation never passes to it."""

    offset: int
    value: float

    def share(self, rewards, memory):
        for seat in range(len(rewards)):
            if rewards[seat] < 0:
                rewards[seat + self.offset] = self.value


def test_out_of_bounds_error_names_reward_rule():
    with pytest.raises(IndexError, match=r"the rule share \(.*FaultyRule\.share\)"):
        coopenvs.rollout.play("coopenvs/PrisonersDilemma-v0", reward_rule=FaultyRule(1, -1.0))


def test_nan_reward_error_names_reward_rule():
    with pytest.raises(ValueError, match=r"rule share set the reward rewards\[0\] to nan"):
        coopenvs.rollout.play("coopenvs/PrisonersDilemma-v0", reward_rule=FaultyRule(0, np.nan))
