"""Seeded trajectories are fixed per id version: optimisations keep them, rule changes bump it."""

import hashlib

import gymnasium
import numpy as np
import pytest

import coopenvs  # noqa: F401


def collect_trajectory(env_id, step_count, get_actions):
    env = gymnasium.make_vec(env_id, 5)
    outputs = [env.reset(seed=3)[0]]
    for step in range(step_count):
        outputs += env.step(get_actions(env, step + np.arange(5)))[:4]
    return np.concatenate(outputs, axis=None, dtype="<f8")


@pytest.mark.parametrize(
    ("task", "digest"),
    [
        ("Blackjack", "eab2f638a9cd"),
        ("Maze", "e3734b0526aa"),
        ("PrisonersDilemma", "f3f39f22d6b4"),
        ("Chicken", "b4b87d3b30e8"),
        ("Traffic", "d2a85ea90093"),
        ("Satyr", "993a0a2c4a67"),
    ],
)
def test_seeded_trajectory_matches_digest(task, digest):
    def get_actions(env, step_indices):
        return step_indices**3 % 101 % env.single_action_space.n

    trajectory = (
        collect_trajectory(f"coopenvs/{task}-v0", 600, get_actions) + 0.0
    )  # no negative zeros
    assert hashlib.sha256(trajectory.tobytes()).hexdigest()[:12] == digest


def test_cellular_trajectory_matches_checksum():
    trajectory = collect_trajectory(
        "coopenvs/Cellular-v0", 20, lambda _, step_indices: np.sin(np.outer(step_indices, [1, 2]))
    )
    assert trajectory.sum() == pytest.approx(303.853, abs=0.01)
