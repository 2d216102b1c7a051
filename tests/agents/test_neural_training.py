"""How the budget, the partners and the settings affect the training of the neural agents."""

import gymnasium
import numpy as np
import pytest
from agent_support import StubEnv, make_dilemma, make_env, make_maze
from gymnasium import spaces

import coopagents
from coopagents import PPO, NeuralQ, QLearning
from coopenvs import exact

BOTH_AGENTS = pytest.mark.parametrize("cls", [PPO, NeuralQ])
BOTH_LOOPS = pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
STEPS_PER_UPDATE = 3 * 8  # n_epochs * minibatches


def get_adam_steps(agent):
    return agent._arrays["adam_steps"]


def get_weights(agent):
    return agent._arrays["weights"]


def test_default_rollouts_fit_a_short_budget_on_traffic():
    agent = PPO(make_env("parallel", "Traffic", cars=6), hidden=(), seed=0).learn(20_000)
    assert get_adam_steps(agent).min() >= 8 * STEPS_PER_UPDATE


@BOTH_LOOPS
def test_default_rollouts_fit_an_episode_budget(wrap):
    agent = PPO(wrap(make_dilemma()), seed=0).learn(total_episodes=16)
    assert get_adam_steps(agent).item() >= 8 * STEPS_PER_UPDATE


def test_large_budget_keeps_full_rollouts():
    default, explicit = (
        PPO(make_dilemma(), seed=0, **settings).learn(8 * 4096)
        for settings in ({}, {"worlds": 64, "n_steps": 64})
    )
    assert np.array_equal(get_weights(default), get_weights(explicit))


@BOTH_LOOPS
@pytest.mark.parametrize("runs", [None, 2])
@pytest.mark.parametrize(
    "arguments",
    [
        {"total_timesteps": 300},
        {"total_episodes": 2},
        {"total_timesteps": 10**6, "callback": lambda _: False, "callback_every": 300},
    ],
    ids=["steps", "episodes", "stopped"],
)
def test_short_last_rollout_is_trained_on(wrap, runs, arguments):
    agent = PPO(wrap(make_dilemma()), n_steps=1000, worlds=1, runs=runs).learn(**arguments)
    assert (get_adam_steps(agent) == STEPS_PER_UPDATE).all()


def test_last_callback_receives_final_weights():
    snapshots = []
    agent = PPO(make_dilemma()).learn(
        100, lambda agent: snapshots.append(get_weights(agent).copy())
    )
    assert np.array_equal(snapshots[-1], get_weights(agent))


@BOTH_AGENTS
@BOTH_LOOPS
@pytest.mark.parametrize("budget", [{"total_timesteps": 1500}, {"total_episodes": 4}], ids=str)
def test_result_is_independent_of_callback_every(cls, wrap, budget):
    def train_agent(**arguments):
        return get_weights(
            cls(wrap(make_dilemma()), hidden=(8,), seed=0).learn(**budget, **arguments)
        )

    assert np.array_equal(train_agent(), train_agent(callback=lambda _: None, callback_every=3))


def test_save_and_load_cycles_improve_policy(tmp_path):
    env, path = make_maze(), tmp_path / "agent"
    PPO(env, seed=0).save(path)
    for _ in range(20):
        coopagents.load(path, env).learn(5000).save(path)
    assert exact.value(env, coopagents.load(path)) > 0.95 * exact.solve(env).value


def test_tiny_rollouts_preserve_trained_policy():
    env = make_maze()
    agent = PPO(env, seed=0).learn(100_000)
    before = exact.value(env, agent.policy)
    for budget in (1, 2, 3, 5, 9, 17, 33, 65):
        assert exact.value(env, agent.learn(budget).policy) > 0.98 * before


def test_default_warm_up_fits_a_short_budget():
    assert NeuralQ(make_dilemma(), hidden=(8,)).learn(800)._arrays["trainings"].item() >= 6


def test_explicit_warm_up_counts_steps_across_save_and_load(tmp_path):
    path, training_counts = tmp_path / "agent", []
    NeuralQ(make_dilemma(), hidden=(8,), warm_up=1000).save(path)
    for _ in range(3):
        agent = coopagents.load(path, make_dilemma()).learn(400)
        agent.save(path)
        training_counts.append(agent._arrays["trainings"].item())
    assert training_counts[:2] == [0, 0]
    assert training_counts[2] > 0


def test_train_every_counts_steps_across_save_and_load(tmp_path):
    path = tmp_path / "agent"
    NeuralQ(make_dilemma(), hidden=(8,), warm_up=0, worlds=1, train_every=50).learn(30).save(path)
    assert coopagents.load(path, make_dilemma()).learn(30)._arrays["trainings"].item() == 1


def train_with_partner(cls, partner, callback=None, **options):
    """Return the partner's defection rate in each episode of training."""
    env = make_dilemma(others=partner, max_episode_steps=50, **options)
    agent = cls(env, hidden=(8,), worlds=1, seed=0)
    agent.learn(200, callback, callback_every=100, record="steps")
    return agent.log[0].info["other_action"].reshape(4, 50).mean(axis=1)


@BOTH_AGENTS
@pytest.mark.parametrize(("deterministic", "expected"), [(True, 0), (False, 0.5)])
def test_partner_explores_unless_deterministic(cls, deterministic, expected):
    partner = QLearning(make_dilemma(), initial=[1, 0], epsilon=1)
    rates = train_with_partner(cls, partner, deterministic=deterministic)
    assert rates.mean() == pytest.approx(expected, abs=0.15)


@BOTH_AGENTS
def test_partner_changed_by_callback_is_read_again(cls):
    partner = QLearning(make_dilemma(), initial=[1, 0])
    rates = train_with_partner(cls, partner, lambda _: setattr(partner, "q", [0, 1]))
    assert rates.round(1).tolist() == [0, 0, 1, 1]


class UnbatchedPartner:
    """Accepts one observation at a time, so each world uses a copy of it."""

    action = 0

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return self.action + 0 * int(observation), state or 1


def test_partner_copies_are_recreated_after_callback():
    partner = UnbatchedPartner()
    agent = PPO(make_dilemma(others=partner, max_episode_steps=10), worlds=2, seed=0)
    agent.learn(80, lambda _: setattr(partner, "action", 1), callback_every=30, record="episodes")
    assert agent.log[0].info["other_action"].ravel().tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("log_std_init", "expected"), [(-2, [np.exp(-2)] * 2), ([0, 1], [1, np.e]), (None, [100, 10])]
)
def test_log_std_init_is_in_action_units(log_std_init, expected):
    env = StubEnv()
    env.action_space = spaces.Box(np.float32([-100, 0]), np.float32([100, 20]))
    actions = PPO(env, log_std_init=log_std_init, seed=0).predict(np.zeros(4000, int))[0]
    interquartile_range = np.ptp(np.quantile(actions, [0.25, 0.75], axis=0), axis=0)
    assert interquartile_range / 1.349 == pytest.approx(expected, rel=0.1)


def test_log_std_init_needs_a_value_for_each_dimension():
    with pytest.raises(ValueError, match="log_std_init"):
        PPO(gymnasium.make("Pendulum-v1"), log_std_init=[0, 0])
