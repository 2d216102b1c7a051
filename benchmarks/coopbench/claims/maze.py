"""Sterne's claims about the maze."""

from collections.abc import Hashable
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
    cite_sterne,
)
from coopbench.claims.hypothesis_tests import (
    Array,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
    estimate_ratio,
    estimate_relative_range,
)
from coopenvs.render.maze import draw_policy
from coopenvs.tasks.maze import Maze

ENV_ID = "coopenvs/Maze-v0"
SHORT_EPISODE_COUNT, LONG_EPISODE_COUNT = 100, 2000
SNAPSHOT_COUNT = 20  # per run, in addition to the snapshot before training
ALPHAS = (0.0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
PLOTTED_EPISODES = (0, 1, 20, LONG_EPISODE_COUNT)
OPTIMISTIC_STEPS = 40_000
OPTIMISTIC_SETTINGS = {"initial": 2.0, "epsilon": 0.0, "alpha": 1.0}  # above the goal's reward of 1
LEARNERS: dict[str, Options] = {
    "Hybrid": {"name": "sterne-maze", "reading": "scaled-step"},
    "Hybrid, second reading": {"name": "sterne-maze", "reading": "scaled-target"},
    "MaxTrace": {"name": "max-trace"},
}
CELL_MARGIN = 2
HYBRID_VARIANTS = ("Hybrid", "Hybrid, second reading")

CLAIM_GROUP = ClaimGroup(
    "maze",
    "Maze",
    "Runs use the default maze, with α = 0.1 and with ε falling from 0.75 to 0 unless stated. A "
    "cell is wrong if a greedy move there is not on a shortest path. The update printed in the "
    "thesis does not learn, so Hybrid has two readings: the first is α·e·(r − Q), and the second "
    "is α·(e·r − Q). The margin is 2 wrong cells.",
)


def train_agent(plan: RunPlan, name: str, episodes: int, **settings: Any) -> Metrics:
    env: Any = gymnasium.make(ENV_ID)
    agent = plan.create_agent(name, env, **settings)
    wrong_counts = {}

    def record_snapshot(agent: Any) -> None:
        wrong_counts[agent.num_episodes] = env.unwrapped.task.wrong_cells(agent.policy)

    record_snapshot(agent)
    agent.learn(
        total_episodes=episodes, callback=record_snapshot, callback_every=episodes // SNAPSHOT_COUNT
    )
    return {"wrong_cells": np.column_stack(list(wrong_counts.values()))}


def record_single_run(plan: RunPlan) -> Metrics:
    agent = coopagents.make("sterne-maze", gymnasium.make(ENV_ID), seed=plan.seed)
    snapshots = {}

    def record_snapshot(agent: Any) -> None:
        if agent.num_episodes in PLOTTED_EPISODES:
            snapshots[agent.num_episodes] = agent.q.copy(), agent.policy

    record_snapshot(agent)
    agent.learn(total_episodes=LONG_EPISODE_COUNT, callback=record_snapshot, callback_every=1)
    return {f"Episode {episode:,}": tables for episode, tables in snapshots.items()}


def train_for_steps(plan: RunPlan, name: str, **settings: Any) -> Metrics:
    env: Any = gymnasium.make(ENV_ID)
    agent = plan.create_agent(name, env, **settings)
    agent.learn(OPTIMISTIC_STEPS, record="episodes")
    return {
        "wrong_cells": env.unwrapped.task.wrong_cells(agent.policy),
        "arrivals": np.array([log.returns.sum() for log in agent.log]),
    }


for label, learner in LEARNERS.items():
    for episode_count in (SHORT_EPISODE_COUNT, LONG_EPISODE_COUNT):
        CLAIM_GROUP.add_experiment(
            (label, episode_count), train_agent, episodes=episode_count, **learner
        )
for alpha in ALPHAS:
    CLAIM_GROUP.add_experiment(
        alpha, train_agent, name="sterne-maze", episodes=SHORT_EPISODE_COUNT, alpha=alpha
    )
CLAIM_GROUP.add_experiment("one run", record_single_run)
CLAIM_GROUP.add_experiment(
    "optimistic Hybrid", train_for_steps, name="sterne-maze", **OPTIMISTIC_SETTINGS
)
CLAIM_GROUP.add_experiment(
    "plain Hybrid", train_for_steps, name="sterne-maze", **OPTIMISTIC_SETTINGS | {"initial": 0.0}
)
CLAIM_GROUP.add_experiment(
    "optimistic Q", train_for_steps, name="q-learning", gamma=0.95, **OPTIMISTIC_SETTINGS
)


def get_final_wrong_counts(results: Results, key: Hashable) -> Array:
    return results[key]["wrong_cells"][:, -1]


@CLAIM_GROUP.register_claim("Most learning is done by 100 episodes", cite_sterne("4.3"), "observed")
def check_early_convergence(results: Results) -> ClaimResult:
    """In runs of 2,000 episodes, three quarters of the fall in wrong cells comes in the first
    100."""
    first, early, last = results["Hybrid", LONG_EPISODE_COUNT]["wrong_cells"][
        :, [0, SHORT_EPISODE_COUNT * SNAPSHOT_COUNT // LONG_EPISODE_COUNT, -1]
    ].T
    early_fraction = estimate_ratio(first - early, first - last)
    return ClaimResult(
        f"The first 100 bring {early_fraction:.0%} of it. Wrong cells fall from "
        f"{first.mean():.0f} to {early.mean():.0f}, and end at {last.mean():.0f}.",
        [early_fraction.is_above(0.75)],
    )


@CLAIM_GROUP.register_claim(
    "A run ends with 7 wrong cells after 2,000 episodes", cite_sterne("4.3"), "observed"
)
def check_seven_wrong_cells(results: Results) -> ClaimResult:
    """The thesis shows one run, so it is enough that one run in twenty does as well: under the
    first reading; and under the second."""
    wrong_counts = [
        get_final_wrong_counts(results, (label, LONG_EPISODE_COUNT)) for label in HYBRID_VARIANTS
    ]
    first, second = (estimate_proportion(counts <= 7) for counts in wrong_counts)
    return ClaimResult(
        f"{first} runs do under the first reading, and {second} under the second. Their means "
        f"are {estimate_mean(wrong_counts[0]):.0f} and {estimate_mean(wrong_counts[1]):.0f} wrong "
        "cells.",
        [first.is_above(0.05), second.is_above(0.05)],
    )


@CLAIM_GROUP.register_claim(
    "After 100 episodes α hardly matters, unless it is 0", cite_sterne("4.4"), "observed"
)
def check_alpha_sensitivity(results: Results) -> ClaimResult:
    """Mean wrong cells for α from 0.1 to 1 span under 10% of the best one's lead over α = 0."""
    relative_range = estimate_relative_range(
        *(get_final_wrong_counts(results, alpha) for alpha in ALPHAS)
    )
    return ClaimResult(f"They span {relative_range:.1%} of it.", [relative_range.is_below(0.1)])


@CLAIM_GROUP.register_claim("MaxTrace beats Hybrid", cite_sterne("4.5"), "observed")
def check_max_trace(results: Results) -> ClaimResult:
    """It has fewer wrong cells than each reading, in runs of 100 episodes and of 2,000."""
    improvements = [
        estimate_difference(
            *(
                get_final_wrong_counts(results, (label, episode_count))
                for label in (variant, "MaxTrace")
            )
        )
        for episode_count in (SHORT_EPISODE_COUNT, LONG_EPISODE_COUNT)
        for variant in HYBRID_VARIANTS
    ]
    template = (
        "It leads by {:.1f} and {:.1f} after 100 episodes, and by {:.1f} and {:.1f} after 2,000."
    )
    return ClaimResult(
        template.format(*improvements),
        [improvement.is_above(CELL_MARGIN) for improvement in improvements],
    )


@CLAIM_GROUP.register_claim(
    "Optimism traps Hybrid, but not a learner that updates at every step",
    cite_sterne("2.4.4"),
    "conjectured",
)
def check_optimistic_initial_values(results: Results) -> ClaimResult:
    """In 40,000 greedy steps with α = 1, Hybrid arrives less than half as often from values of 2
    as from 0; and Q-learning from 2 ends with under 5 wrong cells in most runs."""
    optimistic, zero_initial = (
        results[f"{initialisation} Hybrid"]["arrivals"]
        for initialisation in ("optimistic", "plain")
    )
    wrong_counts = results["optimistic Q"]["wrong_cells"]
    return ClaimResult(
        f"Hybrid arrives {estimate_mean(optimistic):.0f} times from 2, and "
        f"{estimate_mean(zero_initial):.0f} times from 0. Q-learning has under 5 wrong cells in "
        f"{estimate_proportion(wrong_counts < 5)} runs.",
        [
            estimate_difference(zero_initial / 2, optimistic).is_above(0),
            estimate_proportion(wrong_counts < 5).is_majority,
        ],
    )


@CLAIM_GROUP.register_figure("policies")
def plot_policies(results: Results) -> Figure:
    """The arrows are Hybrid's greedy moves during one run, and then the optimal ones, as in
    Sterne's figures 4.4.3 to 4.4.7."""
    maze = Maze()
    optimal = maze.gamma**maze.distances, maze.shortest_moves.astype(float)
    tables_by_label = results["one run"] | {"Optimal": optimal}
    titles = [
        f"{label}: {maze.wrong_cells(policy)} wrong cells"
        for label, (_, policy) in tables_by_label.items()
    ]
    figure, subplots = plotting.create_subplots(*titles, column_count=3, height=3.9)
    for axes, (values, policy) in zip(subplots, tables_by_label.values()):
        axes.imshow(draw_policy(maze, values, policy))
        axes.set_axis_off()
    return figure


@CLAIM_GROUP.register_figure("learning")
def plot_learning(results: Results) -> Figure:
    """Wrong cells fall under each update rule, as in Sterne's figures 4.4.8 and 4.4.10."""
    figure, subplots = plotting.create_subplots("Runs of 100 episodes", "Runs of 2,000 episodes")
    for axes, episode_count in zip(subplots, (SHORT_EPISODE_COUNT, LONG_EPISODE_COUNT)):
        curves = {label: results[label, episode_count]["wrong_cells"] for label in LEARNERS}
        plotting.plot_mean_curves(
            axes,
            curves,
            "episodes",
            "wrong cells",
            np.linspace(0, episode_count, SNAPSHOT_COUNT + 1),
        )
    return figure


@CLAIM_GROUP.register_figure("alpha-surface")
def plot_alpha_surface(results: Results) -> Figure:
    """These plots of the wrong cells for each α redraw Sterne's figure 4.4.9."""
    curves = [results[alpha]["wrong_cells"] for alpha in ALPHAS]
    episodes = np.arange(0, SHORT_EPISODE_COUNT + 1, SHORT_EPISODE_COUNT // SNAPSHOT_COUNT)
    return plotting.plot_alpha_surface(ALPHAS, curves, episodes, "episodes", "wrong cells")
