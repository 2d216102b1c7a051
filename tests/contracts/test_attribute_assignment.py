"""Every attribute assignment and reset option of a view either takes effect or raises."""

import copy
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo.utils.wrappers import TerminateIllegalWrapper
from registry_cases import assert_nested_equal, run_aec_steps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import set_random_seed

import coopenvs
from coopagents import QLearning
from coopenvs import exact, sb3
from coopenvs.views.single import SingleEnv

DILEMMA_ID, MAZE_ID, SATYR_ID = (
    f"coopenvs/{name}-v0" for name in ("PrisonersDilemma", "Maze", "Satyr")
)
SINGLE_WORLD_FACTORIES = {
    "single": lambda env_id, **options: gymnasium.make(env_id, **options).unwrapped,
    "joint": lambda env_id, **options: gymnasium.make(env_id, seat="all", **options).unwrapped,
    "aec": partial(pettingzoo.make, "aec"),
    "parallel": partial(pettingzoo.make, "parallel"),
}
VIEW_FACTORIES = SINGLE_WORLD_FACTORIES | {
    "vector": partial(gymnasium.make_vec, num_envs=2),
    "batch": partial(coopenvs.make_batch, num_worlds=2),
}
# Outputs that a wrapper may overwrite, and attributes that the libraries maintain.
WRITABLE_ATTRIBUTES = {"metadata", "spec", "closed", "resets", "rewards", "reset_infos"}
AEC_ATTRIBUTES = {"agents", "agent_selection", "terminations", "truncations"}


def parametrize_factories(factories):
    return pytest.mark.parametrize("make", factories.values(), ids=factories)


@parametrize_factories(VIEW_FACTORIES | {"sb3": sb3.make_vec_env})
def test_assignment_without_effect_raises(make):
    env = make(SATYR_ID, **{} if make is sb3.make_vec_env else {"vector_reward": True})
    env.reset()
    assert env.state_space.shape[-1] == len(env.state_names)
    attribute_names = (
        {name for name in vars(env) if name[0] != "_"} - WRITABLE_ATTRIBUTES - AEC_ATTRIBUTES
    )
    options = {"cheese", "stage", "prosocial", "max_episode_steps", "gamma", "seat", "cell"}
    unsupported_names = {"others", "deterministic", "max_cycles", "time_limit", "copy"} - set(
        dir(env)
    )
    for name in attribute_names | options | unsupported_names | {"state"}:
        with pytest.raises(AttributeError, match=f"{name} cannot be set"):
            setattr(env, name, 7)
    for name in attribute_names:
        setattr(env, name, getattr(env, name))


@parametrize_factories(VIEW_FACTORIES)
def test_methods_metadata_and_new_attributes_are_writable(make):
    env = make(DILEMMA_ID)
    env.step, env.spec, env.metadata, env.nickname = len, None, {}, "mine"
    assert (env.step("ab"), env.spec, env.metadata, env.nickname) == (2, None, {}, "mine")


def test_subclass_can_set_new_attributes_and_spaces():
    class CustomEnv(SingleEnv):
        def __init__(self):
            super().__init__("coopenvs.tasks.maze:Maze")
            self.size, self.action_space = 3, spaces.Discrete(9)

    env = CustomEnv()
    env.reset(seed=0)
    assert (env.size, env.action_space.n) == (3, 9)
    with pytest.raises(ValueError, match="from 0 to 3"):  # actions are still validated
        env.step(8)
    with pytest.raises(AttributeError, match="seat cannot be set"):
        env.seat = 1


def test_set_wrapper_attr_applies_to_view():
    env = gymnasium.make(DILEMMA_ID)
    env.reset(seed=0)
    env.set_wrapper_attr("others", "defector")
    assert env.step(0)[1] == -3
    with pytest.raises(AttributeError, match="noise cannot be set"):
        env.set_wrapper_attr("noise", 1)


@pytest.mark.parametrize("view", ["single", "vector"])
def test_others_can_be_replaced_during_episode(view):
    env = VIEW_FACTORIES[view](DILEMMA_ID, others="cooperator")
    cooperate = np.zeros(env.action_space.shape, int)
    env.reset(seed=0)
    for others, reward in [("defector", -3), (lambda _: 0, -1), ([1] * 5, -3), (None, -1)]:
        env.others = others
        with pytest.raises(ValueError, match="Unknown strategy"):
            env.others = "nobody"
        assert env.others is others
        assert np.all(copy.deepcopy(env).step(cooperate)[1] == reward)
        assert np.all(env.step(cooperate)[1] == reward)


def test_solver_and_learner_use_replaced_partners():
    env = gymnasium.make(DILEMMA_ID, others="tit-for-tat")
    agent = QLearning(env, gamma=0.95, seed=0)
    assert exact.solve(env).value == pytest.approx(-20)
    assert env.unwrapped.P[0][0][0][2] == -1
    env.unwrapped.others = "defector"
    assert exact.solve(env).value == pytest.approx(-40)
    assert env.unwrapped.P[0][0][0][2] == -3
    assert agent.learn(200_000).q[4].max() == pytest.approx(-40, abs=0.1)  # after both defect


class DeterministicCooperator:
    def action_probabilities(self, observations, deterministic):
        return np.eye(2)[[int(not deterministic)] * len(observations)]


def test_deterministic_can_be_passed_or_assigned():
    env = gymnasium.make(
        DILEMMA_ID, others=DeterministicCooperator(), deterministic=False
    ).unwrapped
    vec_env = sb3.make_vec_env(DILEMMA_ID, others=DeterministicCooperator(), deterministic=False)
    env.reset()
    vec_env.reset()
    assert env.step(0)[1] == vec_env.step([0])[1] == -3
    env.deterministic = vec_env.deterministic = True
    assert env.step(0)[1] == vec_env.step([0])[1] == -1


@parametrize_factories(VIEW_FACTORIES)
def test_render_mode_can_be_assigned(make):
    env = make(DILEMMA_ID)
    env.reset(seed=0)
    env.render_mode = "ansi"
    assert isinstance(np.ravel(env.render())[0], str)
    with pytest.raises(ValueError, match="render_mode='png'"):
        env.render_mode = "png"


def test_batch_time_limit_and_copy_can_be_assigned():
    env = coopenvs.make_batch(DILEMMA_ID)
    env.reset(seed=0)
    env.time_limit, env.copy = 2, False
    first, second = env.step([0, 0]), env.step([0, 0])
    assert second[3].all()
    assert first[0] is second[0]
    with pytest.raises(ValueError, match="time_limit=0"):
        env.time_limit = 0


def test_wrapper_can_end_aec_episode_but_not_change_turn_order():
    env = TerminateIllegalWrapper(pettingzoo.make("aec", SATYR_ID), illegal_reward=-7)
    for _ in range(2):
        env.reset(seed=0)
        view, (first, second) = env.unwrapped, sorted(env.agents, key=env.agent_selection.__ne__)
        changes = {"agent_selection": second, "agents": [first]}
        for name, value in (changes | {"truncations": {first: True, second: False}}).items():
            with pytest.raises(AttributeError, match=name):
                setattr(view, name, value)
        turns = run_aec_steps(env, [0] * 9)  # north, off the grid
        assert {turn[0]: turn[2:4] for turn in turns[1:]} == {first: (-7, True), second: (0, True)}
    view.reset(seed=0)
    view.truncations = dict.fromkeys(view.agents, True)
    assert len(run_aec_steps(view, [0] * 9)) == 2


@parametrize_factories(SINGLE_WORLD_FACTORIES)
def test_resets_are_counted(make):
    env = make(DILEMMA_ID)
    counts = [env.resets]
    for seed in (None, None, 3):
        env.reset(seed=seed)
        counts.append(env.resets)
    assert counts == [0, 1, 2, 3]


def collect_start_states(env, seed=None):
    """Return the start states of three consecutive episodes."""
    states = []
    for _ in range(3):
        env.reset(seed=seed)
        states.append(env.state().tolist())
        seed = None
    return states


@parametrize_factories(VIEW_FACTORIES)
def test_np_random_and_np_random_seed_reproduce_episodes(make):
    env, reference_env, unseeded_env = (make("coopenvs/Traffic-v0", cars=9) for _ in range(3))
    seed = env.np_random_seed
    assert (
        collect_start_states(env)
        == collect_start_states(reference_env, seed)
        != collect_start_states(unseeded_env)
    )
    assert env.np_random.random() == reference_env.np_random.random()
    start_states = collect_start_states(new_env := make("coopenvs/Traffic-v0", cars=9))
    assert start_states == collect_start_states(env, new_env.np_random_seed)
    results = []
    for seeded_env, generator_seed in (
        (env, 1),
        (make("coopenvs/Traffic-v0", cars=9), 1),
        (reference_env, 2),
    ):
        seeded_env.np_random = np.random.default_rng(generator_seed)
        results.append(collect_start_states(seeded_env))
        assert seeded_env.np_random_seed == -1
    assert results[0] == results[1] != results[2]
    with pytest.raises(ValueError, match="Generator"):
        env.np_random = 3


def test_sb3_global_seed_matches_dummy_vec_env():
    starts = []
    for make in (sb3.make_vec_env, sb3.make_vec_env, make_vec_env):
        set_random_seed(0)
        starts.append(make(MAZE_ID, 8).reset().tolist())
    assert starts[0] == starts[1] == starts[2] != sb3.make_vec_env(MAZE_ID, 8).reset().tolist()


def test_sb3_set_attr_takes_effect_or_raises():
    env = sb3.make_vec_env(DILEMMA_ID, 2, seed=0)
    env.reset()
    env.set_attr("others", "defector")
    assert env.get_attr("others") == ["defector"] * 2
    assert env.step([0, 0])[1].tolist() == [-3, -3]
    with pytest.raises(ValueError, match="for all or none"):
        env.set_attr("others", "grudger", indices=[0])
    for name in ("noise", "seat", "step"):
        with pytest.raises(AttributeError, match=f"{name} cannot be set"):
            env.set_attr(name, 1)
    with pytest.raises(ValueError, match="per row"):
        env.env_method("step", 0)
    with pytest.raises(TypeError, match="no option 'autoreset_mode'"):
        sb3.make_vec_env(DILEMMA_ID, autoreset_mode="Disabled")


def test_sb3_env_method_resets_only_selected_worlds():
    env = sb3.make_vec_env(DILEMMA_ID, 2, seed=0, max_episode_steps=3)
    env.reset()
    env.step([0, 0])
    env.step([0, 0])
    assert env.env_method("reset", indices=[0]) == [(0, {"action": -1, "other_action": -1})]
    step_infos = [env.step([0, 0])[3] for _ in range(3)]
    for step, row in ((0, 1), (2, 0)):
        assert (step_infos[step][row]["episode"]["r"], step_infos[step][row]["episode"]["l"]) == (
            -3,
            3,
        )
    all_seats_env = sb3.make_vec_env(DILEMMA_ID, 2, all_seats=True)
    all_seats_env.reset()
    with pytest.raises(ValueError, match=r"indices=.*all rows of one or more worlds"):
        all_seats_env.env_method("reset", indices=[0])


def test_sb3_reset_options_match_dummy_vec_env():
    results = []
    for env in (sb3.make_vec_env(MAZE_ID, 3, seed=5), make_vec_env(MAZE_ID, 3, seed=5)):
        env.set_options([{"start": 22}, {}, {"start": (1, 3)}])
        outputs = [env.reset(), copy.deepcopy(env.reset_infos), env.reset()]
        env.set_options({"start": 22})
        outputs += [env.reset(), env.env_method("reset", seed=8, indices=[2, 1])]
        results.append([*outputs, env.env_method("reset", options={"start": 24}, indices=0)])
    assert_nested_equal(*results)
    assert results[0][0][[0, 2]].tolist() == [22, 24]


def test_sb3_get_images_returns_one_frame_per_row():
    env = sb3.make_vec_env(SATYR_ID, 2, seed=0, all_seats=True, render_mode="rgb_array")
    env.reset()
    env.step([1, 1, 2, 2])
    first, second = env.rows.render()
    assert_nested_equal(env.get_images(), [first, first, second, second])
    assert env.render().size == 2 * first.size
    assert sb3.make_vec_env(SATYR_ID, 2).get_images() == [None, None]


def test_maze_start_option_sets_start_cell():
    layout = ["S.#.", "..#.", ".G##"]
    env = gymnasium.make(MAZE_ID, layout=layout)
    for start in (5, (1, 1), np.int64(5)):
        observation, info = env.reset(options={"start": start})
        assert (observation, info["action_mask"].tolist()) == (5, [1, 0, 1, 1])
        assert env.step(2)[:3] == (9, 1, True)
    assert env.reset()[0] == 0
    errors_by_start = {
        2: "is a wall",
        9: "is a goal",
        3: "cut off",
        12: "0 to 11",
        (0, 4): "column=4",
    }
    for start, message in (errors_by_start | {"5": "an integer"}).items():
        with pytest.raises(ValueError, match=message):
            env.reset(options={"start": start})
    assert gymnasium.make(MAZE_ID).reset(options={"start": 22})[0] == 22
    vector_env = gymnasium.make_vec(MAZE_ID, 2, layout=layout)
    assert vector_env.reset(options={"start": 4})[0].tolist() == [4, 4]
    options = {"start": 5, "reset_mask": np.array([False, True])}
    assert vector_env.reset(options=options)[0].tolist() == [4, 5]


@pytest.mark.parametrize("view", VIEW_FACTORIES)
def test_unknown_reset_option_raises_or_warns(view, caplog):
    env = VIEW_FACTORIES[view](DILEMMA_ID)
    with pytest.raises(ValueError, match="Unknown reset option='noise'"):
        env.reset(options={"noise": 1})
    with pytest.raises(ValueError, match="a dict"):
        env.reset(options=["noise"])
    if view in ("aec", "parallel"):  # PettingZoo requires that unknown options are accepted
        env.reset(options={"start": 1})
        assert "PrisonersDilemma ignores the reset option 'start'" in caplog.text
    else:
        with pytest.raises(ValueError, match="Unknown reset option='start'"):
            env.reset(options={"start": 1})
