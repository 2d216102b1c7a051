"""Agents that release 0.2.0 saved keep their behaviour."""

from pathlib import Path

import numpy as np
import pytest
from agent_support import StubEnv
from gymnasium import spaces

import coopagents
from coopagents import PPO, checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures" / "ppo-v1"


@pytest.fixture
def custom_agent():
    """A PPO that was built with log_std_init=-2 and normalize_advantage=False."""
    return coopagents.load(FIXTURES / "custom.npz")


def test_old_default_log_std_init_becomes_none():
    agent = coopagents.load(FIXTURES / "default.npz")
    assert (agent.log_std_init, agent.normalize_advantage) == (None, True)


def test_old_agent_samples_the_same_actions(custom_agent):
    expected = np.load(FIXTURES / "custom-actions.npy")
    np.testing.assert_allclose(custom_agent.predict(np.zeros(8, int))[0], expected, rtol=1e-5)


def test_migrated_settings_rebuild_the_old_weights(custom_agent):
    rebuilt = PPO(custom_agent.interface, **custom_agent.settings)
    np.testing.assert_allclose(rebuilt._arrays["weights"], custom_agent._arrays["weights"], 1e-6)


def test_old_unnormalized_advantages_stay_scaled(custom_agent):
    assert custom_agent.normalize_advantage == "scale"


def test_settings_are_migrated_only_once(custom_agent, tmp_path):
    custom_agent.save(tmp_path / "agent")
    assert coopagents.load(tmp_path / "agent").settings == custom_agent.settings


def test_old_file_loads_onto_env_with_int32_spaces():
    env = StubEnv()
    env.observation_space = env.action_space = spaces.Discrete(3, dtype=np.int32)
    agent = coopagents.load(FIXTURES / "int32-table.npz", env)
    assert agent.predict(0, deterministic=True)[0] in env.action_space


@pytest.mark.parametrize("name", ["FORMAT_VERSION", "REVISION"])
def test_newer_format_is_rejected(name, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, name, getattr(checkpoint, name) + 1)
        coopagents.RandomAgent(StubEnv()).save(tmp_path / "agent")
    with pytest.raises(ValueError, match="upgrade coopenvs"):
        coopagents.load(tmp_path / "agent")
