"""The player contract, which is the same in every function that accepts players."""

import copy
import threading

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO

import coopenvs
from coopagents import QLearning
from coopenvs import exact, rollout
from coopenvs.core.policies.players import compute_probabilities

DILEMMA_ID = "coopenvs/PrisonersDilemma-v0"


class Alternator:
    """Stores its state in an attribute, and accepts one observation per call."""

    def predict(self, observation, episode_start):
        self.count = 0 if episode_start else self.count + 1
        return self.count % 2


class MixedStrategy:
    def action_probabilities(self, observations):
        return np.tile([0.9, 0.1], (len(observations), 1))


def measure_defection_rate(player, **options):
    outcome = rollout.play(DILEMMA_ID, {0: player}, episodes=50, seed=0, **options)
    return outcome.totals["action"][:, 0].sum() / outcome.lengths.sum()


def test_probability_table_and_policy_object_are_equivalent():
    table = np.tile([0.9, 0.1], (5, 1))
    assert (
        measure_defection_rate(table)
        == measure_defection_rate(MixedStrategy())
        == measure_defection_rate(table.tolist())
    )
    assert measure_defection_rate(table) == pytest.approx(0.1, abs=0.01)


def test_untabulated_probabilities_are_sampled_from_seed():
    class Uniform:
        def action_probabilities(self, observations):
            return np.full((len(observations), 5), 0.2)

    first, repeated, other = (
        rollout.play("coopenvs/CoinGame-v0", Uniform(), episodes=40, seed=seed)
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first.returns, repeated.returns)
    assert not np.array_equal(first.returns, other.returns)
    assert first.per_step("other_action") == pytest.approx(2, abs=0.08)


@pytest.mark.parametrize("seats", [[0], [0, 1]])
def test_stateful_player_does_not_receive_interleaved_episodes(seats):
    def play_episodes(player):
        players = {1: "tit-for-tat"} | dict.fromkeys(seats, player)
        return rollout.play(DILEMMA_ID, players, episodes=7, seed=0, continue_prob=0.9)

    assert np.array_equal(play_episodes(Alternator()).returns, play_episodes("alternator").returns)


def test_stateful_player_is_copied_for_each_world():
    def collect_rewards(others):
        envs = gymnasium.make_vec(DILEMMA_ID, 4, others=others, continue_prob=0.7)
        envs.reset(seed=0)
        return [envs.step(np.zeros(4, int))[1] for _ in range(30)]

    assert np.array_equal(collect_rewards(Alternator()), collect_rewards("alternator"))
    uncopyable_player = Alternator()
    uncopyable_player.lock = threading.Lock()
    with pytest.raises(ValueError, match="one observation at a time"):
        collect_rewards(uncopyable_player)


def test_player_copies_use_different_random_streams():
    class RandomPlayer:
        rng = None

        def predict(self, observation):
            return self.rng.integers(2)

    player = RandomPlayer()
    player.rng = np.random.default_rng(0)
    assert np.ptp(rollout.play(DILEMMA_ID, player, episodes=3).returns, axis=1).any()


def test_batched_player_is_called_once_per_round():
    class Batched:
        calls = 0

        def predict(self, observations):
            self.calls += 1
            return np.zeros(len(observations), int)

    player = Batched()
    rollout.play(DILEMMA_ID, player, episodes=9, max_cycles=5)
    assert player.calls == 5


def test_different_seeds_give_independent_samples():
    returns = np.array(
        [
            rollout.play("coopenvs/Blackjack-v0", episodes=1000, seed=seed).returns
            for seed in range(30)
        ]
    )
    assert returns.mean(axis=1).std(ddof=1) == pytest.approx(returns.std() / 1000**0.5, rel=0.35)


def test_vector_reward_rollout_returns_components():
    vector, scalar = (
        rollout.play("coopenvs/Satyr-v0", episodes=3, seed=0, vector_reward=vector_reward).returns
        for vector_reward in (True, False)
    )
    assert vector.shape == (3, 2, 4)
    assert np.array_equal(vector.sum(axis=-1), scalar)


def test_agent_explores_only_if_not_deterministic():
    agent = QLearning(gymnasium.make(DILEMMA_ID), initial=[1, 0], epsilon=0.4)
    assert measure_defection_rate(agent) == 0
    assert measure_defection_rate(agent, deterministic=False) == pytest.approx(0.2, abs=0.015)


def test_untrained_agent_is_uniform_in_solver_and_rollout():
    env = gymnasium.make(DILEMMA_ID)
    assert exact.value(env, QLearning(env)) == pytest.approx(exact.value(env, "random"))
    assert measure_defection_rate(QLearning(env)) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("model_class", [PPO, DQN])
def test_sb3_model_probabilities_match_predict(model_class):
    model = model_class("MlpPolicy", gymnasium.make(DILEMMA_ID), seed=0)
    model.exploration_rate = 0.5
    observations = np.arange(5)
    greedy = compute_probabilities(model, model.observation_space, 2, observations)
    assert np.array_equal(greedy.argmax(axis=1), model.predict(observations, deterministic=True)[0])
    mixed = compute_probabilities(
        model, model.observation_space, 2, observations, deterministic=False
    )
    sample_mean = np.mean([model.predict(observations)[0] for _ in range(600)], axis=0)
    assert mixed[:, 1] == pytest.approx(sample_mean, abs=0.07)


def test_env_with_trained_sb3_partner_can_be_copied():
    model = PPO("MlpPolicy", gymnasium.make(DILEMMA_ID), n_steps=64, n_epochs=1, seed=0).learn(64)
    env = gymnasium.make(DILEMMA_ID, others=model)
    env.reset(seed=0)
    assert copy.deepcopy(env).step(0)[:2] == env.step(0)[:2]


def test_autoreset_refreshes_partner_policy():
    partner = QLearning(gymnasium.make(DILEMMA_ID), initial=[1, 0], alpha=0)
    envs = coopenvs.sb3.make_vec_env(DILEMMA_ID, 1, others=partner, max_episode_steps=2)
    envs.reset()
    partner.learn(1).q = [0, 1]
    assert [envs.step(np.zeros(1, int))[1].item() for _ in range(4)] == [-1, -1, -3, -3]


def test_negative_probability_within_tolerance_is_clipped():
    row = [0.9, 0.1, 1 - 0.9 - 0.1]
    assert row[2] < 0
    options = {"game": "rock-paper-scissors", "memory": 0}
    env = gymnasium.make("coopenvs/MatrixGame-v0", others=[row], **options)
    assert exact.solve(env, horizon=1).value == pytest.approx(0.9)
    assert exact.value(env, [row]) == pytest.approx(0)


def test_negative_probability_beyond_tolerance_is_rejected():
    with pytest.raises(ValueError, match="probabilities"):
        rollout.play(DILEMMA_ID, [[1.01, -0.01]] * 5)
