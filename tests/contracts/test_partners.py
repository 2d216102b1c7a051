"""Every type of player that `others=` accepts, and the errors for invalid ones."""

import gymnasium
import numpy as np
import pytest
from registry_cases import (
    TIME_LIMIT,
    assert_nested_equal,
    create_task_from_id,
    parametrize_cases,
    parametrize_multi_seat_cases,
    sample_actions,
)

DILEMMA_ID = "coopenvs/PrisonersDilemma-v0"


class Predictor:
    """An agent with SB3's `predict` signature that reads its actions from a table."""

    def __init__(self, table):
        self.table, self.calls = table, []

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.calls.append((state, episode_start.tolist(), deterministic))
        return self.table[observation], len(self.calls)


class TabularPredictor(Predictor):
    action_count = 2

    def action_probabilities(self, observations):
        return np.eye(self.action_count)[self.table[observations]]


def collect_trajectory(env_id, options, **seat_options):
    env = gymnasium.make_vec(env_id, 3, max_episode_steps=TIME_LIMIT, **seat_options, **options)
    return [
        env.reset(seed=0),
        *map(env.step, sample_actions(env.single_action_space, 3 * TIME_LIMIT, 3)),
    ]


@parametrize_multi_seat_cases
def test_every_script_runs_and_first_is_default(env_id, options):
    task = create_task_from_id(env_id, options)
    default = collect_trajectory(env_id, options)
    assert_nested_equal(collect_trajectory(env_id, options, others=task.scripts[0]), default)
    for name in task.scripts:
        by_seat = dict.fromkeys(task.seats[1:], name)
        assert_nested_equal(
            collect_trajectory(env_id, options, others=name),
            collect_trajectory(env_id, options, others=by_seat),
        )


@parametrize_cases(lambda _, task: len(task.seats) > 1 and task.action_count and task.has_indices)
def test_function_agent_and_table_partners_are_equivalent(env_id, options):
    task = create_task_from_id(env_id, options)
    table = sample_actions(task.action_space, task.observation_count, seed=4)
    expected = collect_trajectory(env_id, options, seat=1, others=table.__getitem__)
    predictor, tabular = Predictor(table), TabularPredictor(table)
    tabular.action_count = task.action_count
    assert_nested_equal(collect_trajectory(env_id, options, seat=1, others=table), expected)
    assert_nested_equal(collect_trajectory(env_id, options, seat=1, others=predictor), expected)
    assert_nested_equal(collect_trajectory(env_id, options, seat=1, others=tabular), expected)
    assert predictor.calls
    assert not tabular.calls  # it ran in compiled code


def test_predict_receives_deterministic_flag_and_previous_state():
    agent = Predictor(np.zeros(5, int))
    env = gymnasium.make(DILEMMA_ID, others=agent)
    env.reset(seed=0)
    env.step(0)
    env.step(0)
    assert agent.calls == [(None, [True], True), (1, [False], True)]


def test_predict_receives_action_masks():
    class FirstValidAction:
        def predict(self, observation, action_masks):
            return action_masks.argmax(axis=1), None

    env = gymnasium.make("coopenvs/Satyr-v0", others=FirstValidAction())
    env.reset(seed=0)
    assert env.step(2)[4]["other_action"] == 1  # on the top row, north is masked


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_tabular_partner_update_applies_at_next_reset(make):
    agent = TabularPredictor(np.zeros(5, int))
    env = make(DILEMMA_ID, others=agent)
    for action in (0, 1):
        agent.table = np.full(5, action)
        env.reset(seed=0)
        assert env.step(env.action_space.sample())[4]["other_action"] == action


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_grudger_state_is_cleared_between_episodes(mode):
    env = gymnasium.make_vec(DILEMMA_ID, others="grudger", max_episode_steps=2, autoreset_mode=mode)
    env.reset(seed=0)
    assert [env.step([1])[1][0] for _ in range(2)] == [0, -2]
    if mode == "NextStep":
        env.step([1])
    assert env.step([1])[1][0] == 0


@parametrize_multi_seat_cases
def test_invalid_partner_is_rejected(env_id, options):
    task = create_task_from_id(env_id, options)
    for others, message in [
        ("saint", f"Unknown strategy='saint'.*Known: {', '.join(task.scripts)}"),
        (42, "a strategy's name, a table, an agent or a function"),
        ({"nobody": "random"}, "Unknown seat='nobody'"),
        ({task.seats[0]: "random"}, "your own seat"),
    ]:
        with pytest.raises(ValueError, match=message):
            gymnasium.make(env_id, others=others, **options)


@parametrize_multi_seat_cases
@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_partner_function_error_names_seat(env_id, options, make):
    name = create_task_from_id(env_id, options).seats[-1]

    def step_with_partner(player):
        env = make(env_id, others={name: player}, **options)
        env.reset(seed=0)
        env.step(env.action_space.sample())

    with pytest.raises(RuntimeError, match=f"{name} raised ZeroDivisionError") as caught:
        step_with_partner(lambda _: 1 // 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    for invalid_action in (None, 99, "go", np.nan):
        with pytest.raises(ValueError, match=f"{invalid_action!r} that the player of {name} gave"):
            step_with_partner(lambda _, action=invalid_action: action)


def test_partner_with_mismatched_space_or_invalid_table_is_rejected():
    agent = Predictor(np.zeros(5, int))
    agent.observation_space = gymnasium.spaces.Discrete(21)
    with pytest.raises(ValueError, match=r"player_1 has the observation_space Discrete\(21\)"):
        gymnasium.make(DILEMMA_ID, others=agent)
    for table in (np.full(5, 2), np.zeros(4, int)):
        with pytest.raises(ValueError, match="for player_1"):
            gymnasium.make(DILEMMA_ID, others=table)
