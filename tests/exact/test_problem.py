import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

from coopagents import QLearning, RandomAgent
from coopenvs import exact
from coopenvs.views.single import SingleEnv

DILEMMA, MAZE = "coopenvs/PrisonersDilemma-v0", "coopenvs/Maze-v0"
TIT_FOR_TAT = [0, 0, 1, 0, 1]


class Partner:
    """Cooperates with the mutable probability `cooperation`."""

    cooperation = 1.0

    def action_probabilities(self, observations):
        return np.tile([self.cooperation, 1 - self.cooperation], (len(observations), 1))


def test_value_accepts_every_player_type():
    class TitForTatPolicy:
        def action_probabilities(self, observations):
            return np.eye(2)[TIT_FOR_TAT][observations]

    problem = exact.Problem(gymnasium.make(DILEMMA, others="alternator"))
    # CC, and then CD and DC in turn.
    expected = -1 - 3 * 0.95 / (1 - 0.95**2)
    tables = TIT_FOR_TAT, np.eye(2)[TIT_FOR_TAT]
    for player in ("tit-for-tat", *tables, TIT_FOR_TAT.__getitem__, TitForTatPolicy()):
        assert problem.value(player) == pytest.approx(expected)


def test_agent_value_follows_deterministic_flag():
    env = gymnasium.make(MAZE, size=7)
    problem, agent = exact.Problem(env), QLearning(env, epsilon=1.0, seed=0).learn(50_000)
    assert problem.value(agent) == pytest.approx(problem.solve().value)
    for stochastic_agent in (agent, RandomAgent(env)):
        assert problem.value(stochastic_agent, deterministic=False) == pytest.approx(
            problem.value("random")
        )


@pytest.mark.parametrize(("size", "gamma", "horizon"), [(7, 1, 9), (21, 0.99, 40), (21, 0.5, 999)])
def test_horizon_values_match_backward_induction(size, gamma, horizon):
    env = gymnasium.make(MAZE, size=size)
    table, problem = env.unwrapped.P, exact.Problem(env, gamma, horizon)
    outcomes = np.array([[table[cell][action][0] for action in range(4)] for cell in table])
    _, next_state, reward, terminated = outcomes.transpose(2, 0, 1)
    for policy in np.random.default_rng(0).dirichlet(np.ones(4), (2, len(table))):
        v = np.zeros(len(table))
        for _ in range(horizon):
            v = (policy * (reward + gamma * (1 - terminated) * v[next_state.astype(int)])).sum(
                axis=1
            )
        assert problem.value(policy) == pytest.approx(env.unwrapped.initial_state_distrib @ v)


def test_start_accepts_unreachable_cell_and_rejects_wall():
    env = gymnasium.make(MAZE, layout=["SG..#"])
    assert exact.solve(env, start=3).value == pytest.approx(0.95)
    with pytest.raises(ValueError, match="start=4"):
        exact.solve(env, start=4)


def test_table_updates_when_partner_changes():
    partner = Partner()
    env = gymnasium.make(DILEMMA, others=partner)
    assert env.unwrapped.P is env.unwrapped.P
    assert (env.unwrapped.P[0][1], exact.solve(env).value) == ([(1, 3, 0, False)], 0)
    partner.cooperation = 0.0
    assert env.unwrapped.P[0][1] == [(1, 4, -2, False)]
    assert exact.solve(env).value == pytest.approx(-40)


def test_table_lists_terminations_and_has_size_limit(monkeypatch):
    table = gymnasium.make(DILEMMA, continue_prob=0.75).unwrapped.P
    assert sorted(table[1][1]) == [(0.25, 3, 0, True), (0.75, 3, 0, False)]
    monkeypatch.setattr("coopenvs.exact.toy_text.MAX_OUTCOMES", 1000)
    with pytest.raises(AttributeError, match=r"1,764 outcomes.*coopenvs.exact"):
        _ = gymnasium.make(MAZE).unwrapped.P


def create_overriding_subclass(base, name):
    def call_base_method(self, *args, **kwargs):
        return getattr(base, name)(self, *args, **kwargs)

    return type("Changed", (base,), {name: call_base_method})


@pytest.mark.parametrize(
    ("base", "arguments"), [(FrozenLakeEnv, ()), (SingleEnv, ("coopenvs.tasks.maze:Maze",))]
)
def test_overridden_step_or_reset_is_rejected(base, arguments):
    for name in ("step", "reset"):
        with pytest.raises(ValueError, match=f"Changed overrides {name}"):
            exact.solve(create_overriding_subclass(base, name)(*arguments))
    env = create_overriding_subclass(base, "render")(*arguments)
    value = exact.solve(env).value
    env.reset = env.reset  # as agents do during a callback
    assert exact.solve(env).value == value
    env.step = env.step
    with pytest.raises(ValueError, match="step has been replaced"):
        exact.solve(env)


def test_override_is_accepted_with_matching_table_or_start():
    class CustomTableEnv(create_overriding_subclass(FrozenLakeEnv, "step")):
        def __init__(self):
            super().__init__()
            self.P = {state: [[(1.0, 0, -1.0, True)]] * 4 for state in self.P}

    assert exact.solve(CustomTableEnv()).value == -1
    custom_reset_env = create_overriding_subclass(FrozenLakeEnv, "reset")()
    assert exact.solve(custom_reset_env, start=14).value == exact.solve(FrozenLakeEnv()).v[14]


def test_solution_player_follows_policy_with_or_without_masks():
    env = gymnasium.make("Taxi-v4")
    solution = exact.solve(env)
    assert exact.value(env, solution.player) == pytest.approx(solution.value)
    actions = solution.player.action_probabilities(np.arange(500)).argmax(axis=1)
    np.testing.assert_array_equal(actions, solution.policy)
