"""The PPO iteration that the built-in, JAX and SB3 learners all run, with SB3's setting names."""

from typing import Any

ROWS, HIDDEN, MINIBATCHES = 128, (64, 64), 4  # a row is one seat of one world
SETTINGS: dict[str, Any] = {
    "n_steps": 128,
    "n_epochs": 4,
    "learning_rate": 3e-4,
    "gamma": 0.96,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "ent_coef": 0.01,
    "vf_coef": 0.5,
    "max_grad_norm": 0.5,
    "normalize_advantage": True,
}
STEPS: int = ROWS * SETTINGS["n_steps"]
