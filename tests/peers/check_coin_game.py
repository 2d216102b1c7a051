"""Compares CoinGame with JaxMARL's. `make agreement` runs this; the test suite does not."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import coopenvs


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("jaxmarl") / "coin_game.npz"
    recorder = Path(__file__).with_name("record_jaxmarl.py")
    subprocess.run([os.environ["JAXMARL_PYTHON"], recorder, path], check=True, timeout=300)
    return dict(np.load(path))


@pytest.fixture(scope="module")
def actual(expected):
    world_count = len(expected["positions"])
    env = coopenvs.make_batch("coopenvs/CoinGame-v0", world_count)
    env.reset(seed=0)
    pieces = env.batch.arrays.pieces
    starts = np.stack([pieces["row"], pieces["col"]], axis=-1)
    pieces["row"], pieces["col"] = np.moveaxis(expected["positions"], -1, 0)
    observations, rewards, *_, info = env.step(expected["actions"].ravel())
    own_coins, other_coins = (
        info[name].reshape(world_count, 2) for name in ("own_coins", "other_coins")
    )
    return {
        "starts": starts,
        "next_positions": np.stack([pieces["row"], pieces["col"]], axis=-1),
        "observations": observations.reshape(world_count, 2, 36),
        "rewards": rewards.reshape(world_count, 2),
        "is_collected": (own_coins | other_coins[:, ::-1]) > 0,  # [world, coin]
    }


def test_rewards_match_for_every_state_and_action(actual, expected):
    assert actual["rewards"].shape == (9**4 * 25, 2)
    assert np.array_equal(actual["rewards"], expected["rewards"])


def test_observations_match_except_for_respawned_coins(actual, expected):
    grids = (results["observations"].reshape(-1, 2, 9, 4) for results in (actual, expected))
    differs = np.not_equal(*grids).any(axis=2)  # [world, seat, channel]
    assert not differs[..., :2].any()
    assert not (differs[:, 0, 2:] & ~actual["is_collected"]).any()
    assert not (differs[:, 1, :1:-1] & ~actual["is_collected"]).any()
    has_same_positions = (actual["next_positions"] == expected["next_positions"]).all(axis=(1, 2))
    assert not differs[has_same_positions].any()


def test_start_and_respawn_distributions_match(actual, expected):
    def count_positions(positions):
        digits = positions.reshape(len(positions), -1).T
        return np.bincount(np.ravel_multi_index(digits, (3,) * len(digits)))

    tables = [[count_positions(results["starts"]) for results in (actual, expected)]]
    for coin, is_collected in enumerate(
        actual["is_collected"].T
    ):  # jointly with both players' positions
        tables += [
            [
                count_positions(results["next_positions"][is_collected][:, [0, 1, 2 + coin]])
                for results in (actual, expected)
            ]
        ]
    for table in tables:
        assert stats.chi2_contingency(table).pvalue > 0.001
