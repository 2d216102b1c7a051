"""The manual's Double Q-learning example as a user module, and errors in user-defined rules."""

import re
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from agent_support import StubEnv, force_trajectory, make_dilemma, make_env, make_maze
from gymnasium import spaces

import coopagents
from coopagents import Linear, QLearning, TabularAgent
from coopagents.tabular import VALUES, Table
from coopenvs.core.compiling import allocating

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "adding-a-learner.md"


@pytest.fixture(scope="module")
def DoubleQ(tmp_path_factory):
    directory = tmp_path_factory.mktemp("user_module")
    source = re.search(r'title="my_module.py"\n(.*?)```', MANUAL_PAGE.read_text("utf-8"), re.S)[1]
    assert len(source.splitlines()) <= 30
    (directory / "my_module.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        yield import_module("my_module").DoubleQ
    sys.modules.pop("my_module", None)


def test_double_q_selects_with_one_table_and_evaluates_with_other(DoubleQ, interpreted):
    results = set()
    for seed in range(8):
        agent = DoubleQ(StubEnv(), alpha=0.5, gamma=0.5, seed=seed)
        agent.table("q1")[1], agent.table("q2")[1] = [4, 8], [16, 2]
        agent.step(0, info={"action_mask": [1, 0]})
        agent.step(1, 1.0, False, True)
        results.add((agent.table("q1")[0, 0], agent.table("q2")[0, 0]))
    assert results == {(0.5 * (1 + 0.5 * 2), 0), (0, 0.5 * (1 + 0.5 * 4))}


def test_custom_learner_supports_both_loops_runs_masks_schedules_and_checkpoints(DoubleQ, tmp_path):
    def train(env):
        return DoubleQ(env, epsilon=Linear(1, 0.1), runs=2, seed=0).learn(3000)

    compiled_agent, python_agent = train(make_maze()), train(gymnasium.Wrapper(make_maze()))
    assert np.array_equal(compiled_agent.table("q2"), python_agent.table("q2"))
    assert not compiled_agent.table("visits")[:, make_maze().unwrapped.task.legal == 0].any()
    assert not make_maze().unwrapped.task.wrong_cells(compiled_agent.policy).any()
    compiled_agent.save(tmp_path / "agent")
    assert np.array_equal(
        DoubleQ.load(tmp_path / "agent", make_maze()).learn(99).q, python_agent.learn(99).q
    )
    with pytest.raises(ValueError, match=r"my_module:DoubleQ.*DoubleQ\.load"):
        coopagents.load(tmp_path / "agent")
    with pytest.raises(ValueError, match="read-only"):
        compiled_agent.q[0] = 1


def test_custom_learner_controls_multiple_seats(DoubleQ, interpreted):
    agent = DoubleQ(make_env("parallel", "PrisonersDilemma"), gamma=0, seed=0).learn(1000)
    assert (agent.policy[:, 1:, 1] == 1).all()


class MaximisationBiasEnv(gymnasium.Env):
    """Sutton and Barto's example 6.7: going left leads to ten bets that lose 0.1 on average."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(10)
    left_or_right = np.arange(10) < 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.betting = False
        return 0, {"action_mask": self.left_or_right}

    def step(self, action):
        if self.betting:
            return 1, self.np_random.normal(-0.1), True, False, {}
        self.betting = True
        return 1, 0.0, action == 1, False, {}


def test_double_q_has_less_maximisation_bias(DoubleQ):
    def measure_left_fraction(agent_class):
        agent = agent_class(
            MaximisationBiasEnv(), alpha=0.1, epsilon=0.1, gamma=1, runs=100, seed=0
        )
        logs = agent.learn(total_episodes=100, record="episodes").log
        return np.mean([log.lengths[20:] == 2 for log in logs])

    assert measure_left_fraction(QLearning) > 0.5 > 0.25 > measure_left_fraction(DoubleQ)


def create_learner_class(**overrides):
    return type(
        "CustomAgent", (TabularAgent,), {"algorithm": replace(QLearning.algorithm, **overrides)}
    )


def update_with_wrong_rank(learner, step):
    learner.baseline[step.state, step.action] = 1


def update_out_of_bounds(learner, step):
    learner.q[step.state, step.action] = learner.baseline[step.state]


def update_reading_alpha(learner, step):
    learner.q[step.state, step.action] += learner.alpha


def update_calling_repr(learner, step):
    learner.q[step.state, step.action] = len(repr(learner).encode())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"update": None}, "rule update.*is missing"),
        ({"tables": {"q1": VALUES}}, "rule value.*is missing"),
        ({"act": lambda learner: 0}, r"act\(learner, state, mask\)"),
        ({"tables": {"q": VALUES, "n": Table("stat")}}, "table n.*Did you mean 'state'"),
        ({"tables": {"q": VALUES, "actor": VALUES}}, "'actor' is taken"),
        (
            {"update": update_with_wrong_rank, "tables": {"q": VALUES, "baseline": Table("state")}},
            "update",
        ),
        (
            {"update": update_out_of_bounds, "tables": {"q": VALUES, "baseline": Table(2)}},
            r"baseline\(2,\)",
        ),
        ({"update": lambda learner, step: step.next_action}, "declare on_policy=True"),
        ({"settings": {"step": 0.5}}, "already have a 'step'"),
        ({"update": update_reading_alpha}, r"update of CustomAgent.*visit\("),
        (
            {"value": lambda learner, state, action: learner.q[state]},
            "value of CustomAgent.*one number",
        ),
        (
            {"update": update_calling_repr},
            r"test_own_algorithms.py:\d+: the rule update.*cannot be compiled",
        ),
    ],
)
def test_invalid_algorithm_error_names_cause(overrides, message):
    with pytest.raises(ValueError, match=message):
        create_learner_class(**overrides)(make_dilemma()).step(0)


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
def test_learn_rejects_action_outside_space(wrap, interpreted):
    with pytest.raises(ValueError, match="act must return an action from 0 to 1"):
        create_learner_class(act=lambda learner, state, mask: 2)(wrap(make_dilemma())).learn(5)


def test_allocating_rule_can_use_numpy_on_rows():
    @allocating
    def update(learner, step):
        row = learner.q[step.next_state]
        weights = np.exp(row - row.max())
        learner.q[step.state, step.action] = step.reward + (weights / weights.sum() * row).sum()

    agent = create_learner_class(update=update)(StubEnv(), initial=[0, np.log(3)])
    assert force_trajectory(agent, [0, 1], [2.0])[0] == pytest.approx(2 + 0.75 * np.log(3))


def test_out_of_bounds_error_names_rule():
    def update(learner, step):
        learner.history[learner.actor.age] = step.reward

    cls = create_learner_class(update=update, tables={"q": VALUES, "history": Table(8)})
    with pytest.raises(IndexError, match="out of bounds in the rule update"):
        cls(gymnasium.Wrapper(make_dilemma())).learn(1000)


def test_predict_rejects_an_action_outside_the_space(interpreted):
    agent = create_learner_class(act=lambda learner, state, mask: -1)(make_dilemma())
    with pytest.raises(ValueError, match=r"act must return an action from 0 to 1.*returned -1"):
        agent.predict(0)


def test_fractional_action_is_rejected(interpreted):
    with pytest.raises(ValueError, match=r"act must return.*returned 0\.5"):
        create_learner_class(act=lambda learner, state, mask: 0.5)(make_dilemma()).learn(5)


def test_nan_value_error_names_rule(interpreted):
    with pytest.raises(FloatingPointError, match="rule value returned NaN"):
        create_learner_class(value=lambda learner, state, action: np.nan)(make_dilemma()).learn(5)


def test_unnormalised_policy_error_names_rule(interpreted):
    def policy(learner, state, mask, probabilities):
        probabilities[0] = 0.5

    with pytest.raises(ValueError, match=r"rule policy.*sum to 1"):
        create_learner_class(policy=policy)(make_dilemma()).predict(0, deterministic=True)


def test_subclass_without_algorithm_raises():
    with pytest.raises(ValueError, match="algorithm"):
        type("CustomAgent", (TabularAgent,), {})(StubEnv())


def test_custom_settings_can_be_scheduled_and_changed(interpreted):
    def update(learner, step):
        learner.q[step.state, step.action] = learner.bonus * learner.times

    agent = create_learner_class(update=update, settings={"bonus": 1.0, "times": 2})(StubEnv())
    assert force_trajectory(agent, [0, 1], [0.0])[0] == 2
    agent.bonus = Linear(0, 8, over=4)
    assert force_trajectory(agent, [0, 1], [0.0])[0] == 2 * 2  # a quarter of the way
