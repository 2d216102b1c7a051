"""Korgaonkar's other proposals: the full state, models of the world and the rival, and networks."""

from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import coopagents
from coopbench.claims import plotting
from coopbench.claims.claim_group import (
    ClaimGroup,
    ClaimResult,
    Metrics,
    Options,
    Results,
    RunPlan,
    cite_korgaonkar,
)
from coopbench.claims.satyr_experiments import ENV_ID, train_both_seats
from coopbench.claims.vectors import (
    STAGE_5_OPTIONS,
    collect_returns,
    compare_joint_returns,
    compare_return_and_thefts,
    compute_joint_return,
    train_vector,
)

LONG_EPISODE_COUNT, BLOCK_SIZE = 3000, 50  # episodes per run, and per curve point
PLANNING_STEPS = 5
FULL_STATE_OPTIONS = STAGE_5_OPTIONS | {"observe_opponent": True}
VECTOR_REWARD_OPTIONS = STAGE_5_OPTIONS | {"vector_reward": True}


def get_one_step_settings(name: str) -> Options:
    """Return the settings of preset `name` without `lam`, for a learner that has no traces."""
    return {key: value for key, value in coopagents.NAMED[name].settings.items() if key != "lam"}


ONE_STEP_SETTINGS = get_one_step_settings("korgaonkar-weighted")
DYNA_SETTINGS = {"name": "dyna-q", "planning": PLANNING_STEPS}

CLAIM_GROUP = ClaimGroup(
    "satyr",
    "Satyr: the full state, models and networks",
    "The task, the joint return and the margins are those of the reward vectors above. Seeing the "
    "other's cell makes 10,000 states, so those comparisons have 3,000 episodes in place of 300, "
    "and a fifth of the runs. DynaQ, OpponentModel and Q-learning have the scalar learner's "
    "settings without its traces, and DynaQ rehearses 5 steps after each real one. NeuralQ has its "
    "default settings, and a tenth of the runs.",
    run_multiplier=1 / 2,
)


def train_thief(plan: RunPlan, name: str) -> Metrics:
    env = gymnasium.make(ENV_ID, seat="satyr_1", others="collector", **FULL_STATE_OPTIONS)
    agent = plan.create_agent(name, env, **ONE_STEP_SETTINGS).learn(
        total_episodes=LONG_EPISODE_COUNT, record="episodes"
    )
    return {"return": np.array([log.returns for log in agent.log])}


def add_training_experiment(name: str, env_options: Options, /, **settings: Any) -> None:
    CLAIM_GROUP.add_experiment(
        name, collect_returns, train=train_both_seats, env_options=env_options, **settings
    )


CLAIM_GROUP.add_experiment("vector", collect_returns, train=train_vector)
add_training_experiment(
    "no model", STAGE_5_OPTIONS, **ONE_STEP_SETTINGS | DYNA_SETTINGS | {"planning": 0}
)
add_training_experiment("model", STAGE_5_OPTIONS, **ONE_STEP_SETTINGS | DYNA_SETTINGS)
add_training_experiment(
    "vector model",
    VECTOR_REWARD_OPTIONS,
    **get_one_step_settings("korgaonkar-reward-vector") | DYNA_SETTINGS,
)
add_training_experiment(
    "partial state", STAGE_5_OPTIONS, run_fraction=1 / 5, episodes=LONG_EPISODE_COUNT
)
add_training_experiment(
    "full state", FULL_STATE_OPTIONS, run_fraction=1 / 5, episodes=LONG_EPISODE_COUNT
)
for name in ("q-learning", "opponent-model"):
    CLAIM_GROUP.add_experiment(f"{name}, thief", train_thief, run_fraction=1 / 5, name=name)
    add_training_experiment(
        name,
        FULL_STATE_OPTIONS,
        run_fraction=1 / 5,
        name=name,
        episodes=LONG_EPISODE_COUNT,
        **ONE_STEP_SETTINGS,
    )
add_training_experiment("scalar", STAGE_5_OPTIONS, run_fraction=1 / 10)
add_training_experiment("network", STAGE_5_OPTIONS, run_fraction=1 / 10, name="neural-q")
add_training_experiment(
    "vector network",
    VECTOR_REWARD_OPTIONS,
    run_fraction=1 / 10,
    name="neural-q",
    gamma={"meeting": 0.0},
)


@CLAIM_GROUP.register_claim(
    "The full state mends what the meeting penalty breaks", cite_korgaonkar("10"), "conjectured"
)
def check_full_state(results: Results) -> ClaimResult:
    """The scalar learner's joint return is higher if it sees the other's cell; and its thief
    steals more."""
    return compare_return_and_thefts(results, "full state", "partial state")


@CLAIM_GROUP.register_claim(
    "Learning a model of the next state would help", cite_korgaonkar("11.1"), "conjectured"
)
def check_planning(results: Results) -> ClaimResult:
    """DynaQ's joint return is higher than it is with no rehearsals."""
    return compare_joint_returns(results, {"It earns": ("model", "no model")})


@CLAIM_GROUP.register_claim(
    "An agent would gain by predicting its opponent's move", cite_korgaonkar("11.2"), "conjectured"
)
def check_opponent_model(results: Results) -> ClaimResult:
    """Seeing the other's cell, OpponentModel earns more than Q-learning: as the thief, beside the
    scripted collector; and in both seats."""
    return compare_joint_returns(
        results,
        {
            "As the thief it earns": ("opponent-model, thief", "q-learning, thief"),
            "In both seats it earns": ("opponent-model", "q-learning"),
        },
    )


@CLAIM_GROUP.register_claim(
    "Reward vectors and a model together would be very effective",
    cite_korgaonkar("11.3"),
    "conjectured",
)
def check_vector_model(results: Results) -> ClaimResult:
    """With RewardVector's settings, DynaQ's joint return is above that of scalar DynaQ; and of
    RewardVector."""
    return compare_joint_returns(
        results,
        {
            "Beside scalar DynaQ it earns": ("vector model", "model"),
            "Beside RewardVector it earns": ("vector model", "vector"),
        },
    )


@CLAIM_GROUP.register_claim(
    "Networks bear promise, the more so with reward vectors", cite_korgaonkar("11.4"), "conjectured"
)
def check_networks(results: Results) -> ClaimResult:
    """NeuralQ's joint return is above the scalar table's; and it is higher again with a head for
    each component, equally weighted, and γ = 0 for meetings."""
    return compare_joint_returns(
        results,
        {
            "Beside the table it earns": ("network", "scalar"),
            "With the heads it earns": ("vector network", "network"),
        },
    )


@CLAIM_GROUP.register_figure("models")
def plot_models(results: Results) -> Figure:
    """On the left, each dot is one run's joint return after 300 episodes. On the right is the
    joint return while learning for 3,000."""
    figure, (short_run_axes, long_run_axes) = plotting.create_subplots(
        "Models and networks", "Seeing the other", height=3.6
    )
    labels = {
        "scalar": "scalar SARSA(λ)",
        "vector": "RewardVector",
        "no model": "DynaQ, no rehearsals",
        "model": "DynaQ",
        "vector model": "DynaQ, vectors",
        "network": "NeuralQ",
        "vector network": "NeuralQ, vectors",
    }
    plotting.plot_run_values(
        short_run_axes,
        {labels[name]: compute_joint_return(results, name) for name in labels},
        "joint return",
    )
    labels = {
        "partial state": "SARSA(λ), own cell only",
        "full state": "SARSA(λ)",
        "q-learning": "Q-learning",
        "opponent-model": "OpponentModel",
    }
    curves = {
        label: plotting.average_blocks(results[name]["return"].sum(axis=-1), BLOCK_SIZE)
        for name, label in labels.items()
    }
    plotting.plot_mean_curves(
        long_run_axes,
        curves,
        "episodes",
        "joint return",
        range(BLOCK_SIZE, LONG_EPISODE_COUNT + 1, BLOCK_SIZE),
    )
    return figure
