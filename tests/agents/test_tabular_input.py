"""Input validation, and atomic saving and loading, for tabular agents."""

from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward

import coopagents
from coopagents import Hybrid, Linear, QLearning, RewardVector, Scripted, checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures"


def make_maze(**options):
    return gymnasium.make("coopenvs/Maze-v0", **{"size": 7} | options)


def make_satyr():
    return pettingzoo.make("aec", "coopenvs/Satyr-v0", vector_reward=True)


def shift_observations(env):
    return TransformObservation(env, lambda cell: cell + 100, env.observation_space)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: QLearning(make_maze(), alhpa=0.1), "alhpa.*Did you mean 'alpha'"),
        (lambda: QLearning(make_maze(), alpha=float("nan")), "alpha=nan.*0 to 1"),
        (lambda: QLearning(make_maze(), epsilon=Linear(2, 0)), "epsilon=2"),
        (lambda: QLearning(make_maze(), gamma=[0.9, 0.9]), "gamma.*4 values"),
        (lambda: QLearning(make_maze(), trace="dutch"), "replacing, accumulating"),
        (lambda: QLearning(make_maze(), tables=2), "tables=2"),
        (lambda: QLearning(make_maze(size=301), runs=100_000), "too large for memory"),
        (lambda: QLearning(pettingzoo.make("aec", "classic/connect_four-v3")), "too large"),
        (lambda: QLearning(gymnasium.make("MountainCar-v0")), "discretiser=Bins"),
        (lambda: coopagents.make("binned-q", gymnasium.make("CartPole-v1")), "bounded"),
        (lambda: QLearning(gymnasium.make_vec("coopenvs/Maze-v0")), "runs="),
        (lambda: QLearning(make_maze()).learn(), "exactly one"),
        (lambda: QLearning(make_maze()).learn(-1), "total_timesteps=-1"),
        (lambda: QLearning(make_maze()).predict(49), "49 is outside"),
        (lambda: QLearning(make_maze()).step(-1), "-1 is outside"),
        (
            lambda: QLearning(make_maze()).step(8, 0, False, False, {"action_mask": [0] * 4}),
            "no action",
        ),
        (lambda: QLearning(shift_observations(make_maze())).learn(9), "is outside"),
        (lambda: QLearning(TransformReward(make_maze(), lambda _: np.nan)).learn(9), "reward=nan"),
        (lambda: Hybrid(make_maze(), reading="printed"), "scaled-step, scaled-target"),
        (lambda: QLearning(make_satyr()), "scalar rewards"),
        (lambda: RewardVector(make_maze()), "vector_reward=True"),
        (lambda: RewardVector(make_satyr(), weights=[0.5] * 4), "sum to 1"),
        (lambda: RewardVector(make_satyr(), alpha={"chese": 0.1}), "Did you mean 'cheese'"),
        (lambda: RewardVector(make_satyr(), seat="satyr_2"), "satyr_0, satyr_1"),
        (lambda: RewardVector(make_satyr(), seat="satyr_0").learn(9), "custom loop"),
        (lambda: coopagents.OpponentModel(make_maze()).learn(9), "other_action"),
        (lambda: Scripted(make_satyr(), "robber"), "collector, thief, random"),
        (lambda: coopagents.make("q-lerning", make_maze()), "Did you mean 'q-learning'"),
    ],
)
def test_errors_name_the_cause(operation, message):
    with pytest.raises((ValueError, TypeError), match=message):
        operation()


@pytest.mark.parametrize(
    ("name", "make_env"),
    [
        ("q-learning", make_maze),
        ("sterne-maze", make_maze),
        ("max-trace", make_maze),
        ("korgaonkar-reward-vector", make_satyr),
    ],
)
def test_loaded_agent_trains_identically(name, make_env, tmp_path):
    agent = coopagents.make(name, make_env(), runs=2, seed=0).learn(1000)
    agent.save(tmp_path / "agent.npz")
    loaded = coopagents.load(tmp_path / "agent.npz", make_env())
    assert loaded.settings == agent.settings
    assert np.array_equal(loaded.learn(1000).q, agent.learn(1000).q)
    assert np.array_equal(loaded.policy, agent.policy)


def test_load_rejects_corrupted_file(tmp_path):
    path = tmp_path / "agent.npz"
    QLearning(make_maze(), seed=0).learn(1000).save(path)
    original, (class_name, header, arrays) = path.read_bytes(), checkpoint.read(path)
    for corrupted in (
        b"",
        b"not an agent",
        original[:-40],
        original[:200] + bytes(50) + original[250:],
    ):
        path.write_bytes(corrupted)
        with pytest.raises(ValueError, match="damaged"):
            QLearning.load(path)
    checkpoint.save(path, class_name, header, arrays | {"q": arrays["q"][:, :, :5]})
    with pytest.raises(ValueError, match="damaged"):
        QLearning.load(path)
    np.savez(path, header=np.array([print], dtype=object))
    with pytest.raises(ValueError, match="damaged"):
        QLearning.load(path)


def test_failed_save_preserves_existing_file(tmp_path, monkeypatch):
    path, agent = tmp_path / "agent.npz", QLearning(make_maze())
    agent.save(path)
    before = path.read_bytes()

    def raise_disk_full(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez_compressed", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        agent.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_v1_checkpoint_loads_and_trains():
    env = make_maze()
    agent = QLearning.load(FIXTURES / "maze-agent-v1.npz", env)
    assert (agent.num_timesteps, agent.settings["epsilon"]) == (20_000, Linear(1, 0.1, 20_000))
    assert env.unwrapped.task.wrong_cells(agent.policy) == 0
    assert agent.learn(100).num_timesteps == 20_100


@pytest.mark.parametrize(
    "mask", [[0, 256, 0, 0], np.array([0, 0.5, 0, 0]), np.array([0, -1, 0, 0], np.int8)]
)
def test_nonzero_mask_entry_marks_action_valid(mask):
    agent = QLearning(TransformObservation(make_maze(), int, None), seed=0)
    assert {agent.step(8, 0, False, False, {"action_mask": mask}) for _ in range(20)} == {1}
    assert agent.policy[8].tolist() == [0, 1, 0, 0]


def test_set_env_checks_component_count_only_for_vector_learners():
    scalar_env = gymnasium.make("coopenvs/Satyr-v0")
    vector_env = gymnasium.make("coopenvs/Satyr-v0", vector_reward=True)
    agent = QLearning(TransformReward(vector_env, sum))
    agent.set_env(scalar_env)
    assert agent.env is scalar_env
    with pytest.raises(ValueError, match="reward components of env is 1"):
        RewardVector(vector_env).set_env(scalar_env)
