import gymnasium
import numpy as np
import pettingzoo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from coopenvs import exact
from coopenvs.rollout import play
from coopenvs.tasks.grid import EAST, NORTH, SOUTH, WEST

ENV_ID = "coopenvs/Satyr-v0"
# Cells:  0 1 2 3     The base of satyr_0 is cell 0, and that of satyr_1 is cell 2.
#         4 5 6 7
#         8 9 . 11    The store is on 10.
SMALL_OPTIONS = {"size": (3, 4), "bases": ((0, 0), (0, 2)), "store": (2, 2)}
STORE, ABOVE_STORE = 10, 6


class Scene:
    """A small world with the given piece fields, in which satyr_0 acts first."""

    def __init__(self, state=None, **options):
        self.env = pettingzoo.make("aec", ENV_ID, vector_reward=True, **SMALL_OPTIONS | options)
        for seed in range(99):
            self.env.reset(seed=seed)
            if self.env.agent_selection == "satyr_0":
                break
        self.satyrs = self.env.unwrapped.batch.arrays.pieces[0]
        for name, values in (state or {}).items():
            self.satyrs[name] = values

    def step(self, direction):
        """Step the current seat, and return its (step, cheese, meeting, outcome) rewards."""
        agent = self.env.agent_selection
        self.env.step(direction)
        self.observation, self.info = self.env.observe(agent), self.env.infos[agent]
        return tuple(self.env.rewards[agent])

    def __getitem__(self, name):
        return self.satyrs[name].tolist()


def test_blocked_action_incurs_step_cost():
    scene = Scene()
    assert scene.env.infos["satyr_0"]["action_mask"].tolist() == [0, 1, 1, 0]
    assert [scene.step(SOUTH), scene.step(NORTH)] == [(-1, 0, 0, 0)] * 2
    assert scene["cell"] == [4, 2]


def test_entering_store_gives_reward_and_returns_seat_to_base():
    scene = Scene({"cell": (ABOVE_STORE, 3)})
    assert scene.step(SOUTH) == (-1, 20, 0, 0)
    assert scene.observation == 0
    info_values = [scene.info[name] for name in ("on_store", "score", "from_store", "cheese_left")]
    assert info_values == [1, 1, 1, 20]
    scene.step(SOUTH)
    scene.step(NORTH)  # off the grid
    assert not scene.info["on_store"]


def test_meeting_penalises_only_acting_seat_and_does_not_block():
    scene = Scene({"cell": (4, 5)}, meeting_penalty=7)
    assert scene.step(EAST) == (-1, 0, -7, 0)
    assert not scene.env.rewards["satyr_1"].any()
    assert (scene["cell"], scene["meetings"]) == ([5, 5], [1, 0])


def test_return_to_base_is_not_a_meeting():
    scene = Scene({"cell": (ABOVE_STORE, 0)}, meeting_penalty=7)
    assert scene.step(SOUTH) == (-1, 20, 0, 0)
    assert scene["cell"] == [0, 0]


@pytest.mark.parametrize(
    ("stage", "opponent_score", "opponent_cell", "reward", "scores"),
    [
        (4, 2, 7, (-1, 20, 0, 0), [1, 1]),
        (4, 2, 2, (-1, 20, -7, 0), [1, 1]),
        (4, 0, 7, (-1, 0, 0, 0), [0, 0]),
        (3, 2, 7, (-1, 0, 0, 0), [0, 2]),
        (5, 2, 7, (-1, 0, 0, 0), [0, 2]),
    ],
    ids=["opponent away", "opponent at base", "nothing to steal", "stage 3", "stage 5"],
)
def test_theft_depends_on_stage_and_opponent_score(
    stage, opponent_score, opponent_cell, reward, scores
):
    scene = Scene(
        {"cell": (1, opponent_cell), "score": (0, opponent_score)}, stage=stage, meeting_penalty=7
    )
    assert scene.step(EAST) == reward
    assert (scene["score"], scene["thefts"]) == (scores, [scores[0], 0])
    assert scene.observation == (0 if scores[0] else 2)
    assert not scene.env.rewards["satyr_1"].any()


def test_stage_5_has_asymmetric_capacity_and_theft():
    scene = Scene({"cell": (ABOVE_STORE, 1)}, stage=5)
    assert [scene.step(SOUTH), scene.step(WEST)] == [(-1, 60, 0, 0), (-1, 20, 0, 0)]
    assert scene["score"] == [2, 1]
    assert Scene({"cell": (ABOVE_STORE, 1)}, stage=5, cheese=2).step(SOUTH)[1] == 40


@pytest.mark.parametrize(
    ("stage", "scores", "outcomes"),
    [(2, (3, 1), [0, 0]), (3, (3, 1), [3, -6]), (3, (0, 3), [-4, 2]), (3, (0, 1), [0, 0])],
)
def test_empty_store_terminates_with_margin_reward(stage, scores, outcomes):
    scene = Scene({"cell": (ABOVE_STORE, 3), "score": scores}, stage=stage, cheese=1)
    scene.step(SOUTH)
    assert [reward[3] for reward in scene.env.rewards.values()] == outcomes
    assert all(scene.env.terminations.values())


@pytest.mark.parametrize(("last_action", "totals"), [(SOUTH, [-3, 20]), (NORTH, [-1, -1])])
def test_outcome_reward_at_time_limit_requires_termination(last_action, totals):
    scene = Scene({"cell": (4, ABOVE_STORE)}, stage=3, cheese=1, max_cycles=1)
    scene.step(SOUTH)
    scene.step(last_action)
    received = {}
    for name in scene.env.agent_iter():
        _, reward, terminated, _, _ = scene.env.last()
        received[name] = reward.sum()
        assert terminated == (last_action == SOUTH)
        scene.env.step(None)
    assert [received["satyr_0"], received["satyr_1"]] == totals


def test_walk_delivery_rewards_twice_and_scores_at_base():
    scene = Scene({"cell": ABOVE_STORE}, stage=1, delivery="walk")
    path = [SOUTH, NORTH, SOUTH, NORTH, WEST, WEST, NORTH]
    steps = [(scene.step(action)[1], scene.observation, scene.info["score"]) for action in path]
    loaded = [(0, 12 + cell, 0) for cell in (6, STORE, 6, 5, 4)]
    assert steps == [(20, 12 + STORE, 0), *loaded, (20, 0, 1)]


def test_second_seat_observes_action_of_first():
    scene = Scene(observe_opponent=True)
    scene.step(EAST)
    assert scene.env.last()[0] == 2 * 12 + 1
    assert scene.env.last()[4]["other_action"] == EAST


def test_first_seat_is_sampled_uniformly():
    env = pettingzoo.make("aec", ENV_ID)
    first_agents = []
    for seed in range(400):
        env.reset(seed=seed)
        first_agents.append(env.agent_selection)
    assert stats.binomtest(first_agents.count("satyr_0"), 400).pvalue > 0.001


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    stage=st.integers(1, 5),
    delivery=st.sampled_from(["instant", "walk"]),
    cheese=st.integers(1, 30),
    seed=st.integers(0, 2**32),
)
def test_cheese_is_conserved_under_random_actions(stage, delivery, cheese, seed):
    scene = Scene(stage=stage, delivery=delivery, cheese=cheese)
    for action in np.random.default_rng(seed).integers(4, size=300):
        reward = scene.step(action)
        cheese_left, cheese_counts = scene.info["cheese_left"], scene["score"] + scene["carrying"]
        assert cheese_left + sum(cheese_counts) == cheese_left + sum(scene["from_store"]) == cheese
        assert min(cheese_left, *cheese_counts) >= 0
        assert np.array(reward, np.float32) in scene.env.reward_space("satyr_0")
        if not cheese_left:
            break


def test_stage_1_optimum_is_21_trips_of_ten_moves():
    env = gymnasium.make(ENV_ID, stage=1)
    rewards = np.tile([-1] * 9 + [19], 21)
    assert exact.solve(env).value == pytest.approx(rewards @ 0.95 ** np.arange(210))
    assert exact.solve(env, gamma=1).value == pytest.approx(rewards.sum())
    assert play(ENV_ID, "collector", stage=1, seed=0).returns.item() == rewards.sum()


@pytest.mark.parametrize(
    ("others", "options"),
    [
        ("collector", {"stage": 3}),
        ("thief", {"stage": 5, "meeting_penalty": 5}),
        ("random", {"stage": 4, "delivery": "walk"}),
        ("random", {"stage": 2, "observe_opponent": True, "meeting_penalty": 5}),
    ],
)
def test_exact_values_match_rollouts(others, options):
    options = SMALL_OPTIONS | options | {"cheese": 4}
    env = gymnasium.make(ENV_ID, others=others, **options)
    players = {0: "random", 1: others}
    returns = play(ENV_ID, players, episodes=10_000, seed=0, gamma=0.95, **options).returns[:, 0]
    assert returns.mean() == pytest.approx(exact.value(env, "random"), abs=4 * stats.sem(returns))
    solution = exact.solve(env)
    assert exact.value(env, solution.policy) == pytest.approx(solution.value)
    assert solution.value >= exact.value(env, env.unwrapped.task.script("collector", 0)) - 1e-9


def test_thief_steals_and_collector_does_not():
    last = play(ENV_ID, {0: "collector", 1: "thief"}, stage=5, episodes=4, seed=0).last
    assert (last["from_store"] == [21, 0]).all()
    assert ((last["thefts"] > 0) == [False, True]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stage": 6}, "stage=6"),
        ({"bases": ((0, 2), (0, 10))}, r"bases=\(0, 10\).*10 by 10"),
        ({"bases": ((0, 2), (8, 4))}, "bases=.*store"),
        ({"bases": ((0, 2), (0, 2))}, "bases=.*each other"),
        ({"store": (-1, 0)}, r"store=\(-1, 0\)"),
        ({"size": 501}, "size=501"),
        ({"size": 33, "observe_opponent": True}, "size=33"),
        ({"stage": 1, "observe_opponent": True}, "observe_opponent"),
        ({"cheese": 0}, "cheese=0"),
        ({"meeting_penalty": -1}, "meeting_penalty=-1"),
        ({"delivery": "post"}, "delivery='post'"),
        ({"capacity": (0, 1)}, "capacity=0"),
        ({"can_steal": True}, "can_steal=True"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(ENV_ID, **options)
