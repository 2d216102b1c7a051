"""Seeded runs that must reach a known value."""

import gymnasium
import mo_gymnasium
import numpy as np
import pettingzoo
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import coopagents
from coopagents import Linear, OpponentModel, QLearning, RandomAgent, RewardVector, Scripted
from coopenvs import exact, rollout
from coopenvs.core.episodes import derive_episode_seeds

DILEMMA = "coopenvs/PrisonersDilemma-v0"


def compute_normalised_score(env, policy):
    random_value = exact.value(env, "random")
    return (exact.value(env, policy) - random_value) / (exact.solve(env).value - random_value)


@pytest.mark.parametrize("env_id", ["coopenvs/Blackjack-v0", "coopenvs/Maze-v0"])
def test_default_settings_solve_builtin_tasks(env_id):
    env = gymnasium.make(env_id)
    policies = QLearning(env, runs=20, seed=0).learn(1_000_000).policy
    assert sum(compute_normalised_score(env, policy) >= 0.95 for policy in policies) >= 19


def test_sb3_evaluates_loaded_taxi_agent_without_masks(tmp_path):
    env = gymnasium.make("Taxi-v4")
    QLearning(env, seed=0).learn(250_000).save(tmp_path / "taxi.npz")
    agent = coopagents.load(tmp_path / "taxi.npz")
    env.reset(seed=0)
    mean, _ = evaluate_policy(agent, Monitor(env), 200)
    assert mean == pytest.approx(exact.solve(env, gamma=1).value, abs=0.7)


def run_episodes(env, players, episodes):
    returns = dict.fromkeys(players, 0.0)
    for seed in derive_episode_seeds(0, episodes).tolist():
        env.reset(seed=seed)
        for name in env.agent_iter():
            returns[name] += env.last()[1] / episodes
            env.step(players[name].step(*env.last()))
    return returns


def test_myopic_learners_with_one_seed_both_defect():
    env = pettingzoo.make("aec", DILEMMA)
    settings = {"gamma": 0, "alpha": 0.1, "epsilon": 0.1, "seed": 0}
    players = {name: QLearning(env, seat=name, **settings) for name in env.possible_agents}
    run_episodes(env, players, 30)
    assert rollout.play(DILEMMA, players, seed=0).per_step("action") > 0.98


@pytest.mark.parametrize(("gamma", "payoff"), [(0.0, -2), (0.95, -1)])
def test_cooperation_with_tit_for_tat_requires_high_gamma(gamma, payoff):
    agent = QLearning(gymnasium.make(DILEMMA), gamma=gamma, seed=0).learn(50_000)
    outcome = rollout.play(DILEMMA, {"player_0": agent}, seed=0)
    assert outcome.returns[0, 0] / 200 == pytest.approx(payoff, abs=0.02)


@pytest.mark.parametrize("name", ["grudger", "tit-for-two-tats", "win-stay-lose-shift"])
def test_scripted_agent_matches_compiled_script(name):
    env = pettingzoo.make("aec", DILEMMA, noise=0.1)
    names = {"player_0": name, "player_1": "alternator"}
    returns = run_episodes(env, {seat: Scripted(env, names[seat], seat=seat) for seat in names}, 3)
    compiled = rollout.play(DILEMMA, names, episodes=3, seed=0, noise=0.1).returns.mean(axis=0)
    assert list(returns.values()) == pytest.approx(compiled)


def test_scripted_forager_outperforms_random_agent():
    env = pettingzoo.make("aec", "coopenvs/Cellular-v0", species=(1, 1))
    players = {
        "animal_0": Scripted(env, seat=0, seed=0),
        "animal_1": RandomAgent(env, seat=1, seed=0),
    }
    returns = run_episodes(env, players, 1)
    assert returns["animal_0"] > 40 > 10 > returns["animal_1"]


def test_learners_play_rock_paper_scissors():
    env = pettingzoo.make("aec", "classic/rps-v2")
    assert QLearning(env, seed=0).learn(600).q.any()

    class Rock:
        def step(self, observation, reward, terminated, truncated, info):
            return None if terminated or truncated else 0

    players = {"player_0": Rock(), "player_1": QLearning(env, seat=1, gamma=0, epsilon=0.1, seed=0)}
    assert run_episodes(env, players, 40)["player_1"] > 10


def test_self_play_beats_random_play_at_tictactoe():
    env = pettingzoo.make("aec", "classic/tictactoe-v3")
    agent = QLearning(env, epsilon=Linear(1, 0), alpha=0.5, seed=0).learn(20_000)
    for agent_seat, opponent_seat in [env.possible_agents, env.possible_agents[::-1]]:
        random_returns = run_episodes(
            env,
            {name: RandomAgent(env, seat=name, seed=0) for name in (agent_seat, opponent_seat)},
            200,
        )
        players = {
            agent_seat: agent.seat(agent_seat),
            opponent_seat: RandomAgent(env, seat=opponent_seat, seed=0),
        }
        assert run_episodes(env, players, 200)[agent_seat] > max(
            random_returns[agent_seat] + 0.25, 0
        )


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_weights_select_point_on_deep_sea_pareto_front():
    env = mo_gymnasium.make("deep-sea-treasure-v0")
    front = np.array(env.unwrapped.pareto_front(gamma=1.0))
    reached = set()
    for treasure in (0.1, 0.3, 0.45, 0.9):
        weights = [treasure, 1 - treasure]
        settings = {"alpha": 1, "gamma": 1, "epsilon": 0, "initial": [25, 0], "on_policy": False}
        agent = RewardVector(env, weights=weights, seed=0, **settings).learn(8000)
        (observation, _), total, done = env.reset(), np.zeros(2), False
        while not done:
            observation, reward, *flags, _ = env.step(
                agent.predict(observation, deterministic=True)[0]
            )
            total, done = total + reward, any(flags)
        assert total == pytest.approx(front[np.argmax(front @ weights)])
        reached.add(total[1])
    assert len(reached) == 4


def test_weights_can_change_after_training_and_within_an_episode():
    env = gymnasium.make("coopenvs/Traffic-v0", vector_reward=True, others="always-go")
    agent = RewardVector(env, gamma=0, epsilon=1, seed=0).learn(100_000)
    crowded_state = 2
    for weights, action in [([1, 0], 1), ({"peers": 1}, 0), ({0: 1}, 1)]:
        agent.weights = weights
        assert agent.predict(crowded_state, deterministic=True)[0] == action
    assert agent.component("environment")[crowded_state].tolist() == [-1, 1]
    agent.weights = {"peers": Linear(1, 0, over=1)}
    first, state = agent.predict(crowded_state, deterministic=True)
    assert (first, agent.predict(crowded_state, state, deterministic=True)[0]) == (0, 1)


def test_the_opponent_model_predicts_scripts():
    agent = OpponentModel(gymnasium.make(DILEMMA, others="joss"), seed=0).learn(100_000)
    assert agent.opponent[1:, 0] == pytest.approx([0.9, 0.9, 0, 0], abs=0.01)
    env = gymnasium.make("coopenvs/Satyr-v0", observe_opponent=True, vector_reward=True)
    agent = OpponentModel(env, seed=0).learn(100_000)
    visited = agent.opponent.max(axis=1) > 0.5
    collector = env.unwrapped.task.script("collector", 1).argmax(axis=1)
    states = np.flatnonzero(visited)
    opponent_actions = collector[states % 100 * 100 + states // 100]
    assert len(states) > 100
    assert (agent.predict_opponent(states) == opponent_actions).mean() > 0.99


def test_patient_q_converges_to_traffic_protocol():
    env = pettingzoo.make("parallel", "coopenvs/Traffic-v0")
    agent = coopagents.make("patient-q", env, tables=4, seed=0).learn(100_000 * 120)
    assert env.task.succeeds(agent)


def test_sight_q_learns_cellular():
    env = pettingzoo.make("parallel", "coopenvs/Cellular-v0")
    agent = coopagents.make("sight-q", env, seed=0).learn(500_000)
    assert rollout.play("coopenvs/Cellular-v0", agent, episodes=8, seed=0).returns.mean() > 59


def test_binned_q_learns_mountain_car():
    env = gymnasium.make("MountainCar-v0")
    agent = coopagents.make("binned-q", env, seed=0).learn(150_000)
    env.reset(seed=0)
    # -200 means that the goal is never reached.
    assert evaluate_policy(agent, Monitor(env), 20)[0] > -190


def test_dyna_q_solves_the_maze_in_under_a_third_of_q_learnings_steps():
    env = gymnasium.make("coopenvs/Maze-v0")
    problem = exact.Problem(env)
    random_value, optimal_value = problem.value("random"), problem.solve().value

    def count_steps_to_solve(name):
        agent = coopagents.make(name, env, runs=30, seed=0)

        def is_unsolved(agent):
            values = [problem.value(policy) for policy in agent.policy]
            return np.median(values) < random_value + 0.95 * (optimal_value - random_value)

        return agent.learn(2_000_000, is_unsolved, callback_every=2000).num_timesteps

    assert count_steps_to_solve("dyna-q") < count_steps_to_solve("q-learning") / 3
