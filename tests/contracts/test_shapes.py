"""Every view supports combinations of spaces and turn order that no built-in task has."""

from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from registry_cases import assert_nested_equal, sample_actions

from coopenvs.core.compiling import rule
from coopenvs.core.task import Rules, Task
from coopenvs.sb3 import NativeVecEnv
from coopenvs.views.aec import AECView
from coopenvs.views.joint import JointEnv
from coopenvs.views.parallel import ParallelView
from coopenvs.views.single import SingleEnv
from coopenvs.views.vector import AllSeatsEnv


class TurnBasedConfig(NamedTuple):
    unused: int = 0


class ImageConfig(NamedTuple):
    unused: int = 0


@rule
def reset(config, world, pieces):
    world.mover = 0
    for seat in range(2):
        pieces[seat].memory[0] = pieces[seat].memory[1] = 0


@rule
def step_turn_based(config, world, pieces, actions, rewards):
    pieces[world.mover].memory[1] += actions[world.mover, 0] > 0
    rewards[world.mover, 0] += actions[world.mover, 1]
    world.mover = 1 - world.mover
    return False


@rule
def observe_parity(config, world, pieces, seat):
    return pieces[seat].memory[1] % 2


@rule
def step_image(config, world, pieces, actions, rewards):
    for seat in range(2):
        pieces[seat].memory[1] = rewards[seat, 0] = actions[seat]
    return False


@rule
def observe_image(config, world, pieces, observations):
    for seat in range(2):
        for cell in range(12):
            observations[seat, cell // 4, cell % 4, 0] = 255 * (cell == pieces[seat].memory[1])


@rule
def mask_last_action(config, world, pieces, seat, mask):
    for action in range(12):
        mask[action] = action != pieces[seat].memory[1]


COMMON_RULE_OPTIONS = {"actions": 0, "seats": 2, "piece": (("memory", (np.int16, 2)),)}


class TurnBasedTask(Task):
    """A turn-based task with continuous actions and a discrete observation."""

    rules = Rules(
        TurnBasedConfig,
        reset,
        step_turn_based,
        observe_parity,
        turn_based=True,
        **COMMON_RULE_OPTIONS,
    )
    config = TurnBasedConfig()
    seats = ("left_0", "right_0")
    observation_space = spaces.Discrete(2)
    action_space = property(lambda _: spaces.Box(-1, 1, (2,)))

    def get_expected_result(self, history, seat):
        return (history[:, seat, 0] > 0).sum() % 2, history[-1, seat, 1]


class ImageTask(Task):
    """A task with an image observation and twelve masked actions."""

    rules = Rules(
        ImageConfig, reset, step_image, observe_image, mask=mask_last_action, **COMMON_RULE_OPTIONS
    )
    config = ImageConfig()
    seats = ("left_0", "right_0")
    observation_space = spaces.Box(0, 255, (3, 4, 1), np.uint8)
    action_space = property(lambda _: spaces.Discrete(12))

    def get_expected_result(self, history, seat):
        action = history[-1, seat]
        return (np.eye(12, dtype=np.uint8)[action] * 255).reshape(3, 4, 1), action


@pytest.mark.parametrize("task", [TurnBasedTask(), ImageTask()], ids=["turn-based", "image"])
def test_every_view_returns_expected_results(task):
    actions = sample_actions(task.action_space, 4, 2, seed=1)
    partner_actions = iter(actions[:, 0])
    single = SingleEnv(task, seat=1, others=lambda _: next(partner_actions))
    aec, parallel, joint = AECView(task), ParallelView(task), JointEnv(task)
    batch = AllSeatsEnv(task, max_cycles=4, autoreset_mode="SameStep")
    vec_env = NativeVecEnv(AllSeatsEnv(task))
    for env in (single, aec, parallel, joint, batch, vec_env):
        env.reset()
    for step_count, step_actions in enumerate(actions, 1):
        for action in step_actions:
            aec.step(action)
        observations, rewards, *_, info = batch.step(step_actions)
        results = [
            single.step(step_actions[1])[:2],
            (aec.observe("right_0"), aec.rewards["right_0"]),
            [
                output["right_0"]
                for output in parallel.step(dict(zip(task.seats, step_actions)))[:2]
            ],
            *([output[1] for output in env.step(step_actions)[:2]] for env in (joint, vec_env)),
            (info.get("final_obs", observations)[1], rewards[1]),
        ]
        assert_nested_equal(
            results, [task.get_expected_result(actions[:step_count], 1)] * len(results)
        )
        if task.has_masks:
            assert np.flatnonzero(single.action_masks() == 0) == step_actions[1]
    state = dict(zip(aec.state_names, aec.state()))
    assert state["right_0.memory[1]"] == aec.batch.arrays.pieces["memory"][0, 1, 1] > 0
    assert aec.state_space.high[-1] == 2**15 - 1
    env = SingleEnv(task)
    env.spec = gymnasium.envs.registration.EnvSpec("Shape-v0", lambda: SingleEnv(task))
    check_env(env, skip_render_check=True)
