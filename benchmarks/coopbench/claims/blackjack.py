"""Sterne's claims about Blackjack."""

from collections.abc import Hashable
from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from coopbench.claims import plotting
from coopbench.claims.claim_group import (
    ClaimGroup,
    ClaimResult,
    Metrics,
    Results,
    RunPlan,
    cite_sterne,
)
from coopbench.claims.hypothesis_tests import (
    Array,
    combine_checks,
    estimate_difference,
    estimate_from_means,
    estimate_mean,
    estimate_proportion,
    estimate_ratio,
    estimate_relative_range,
)
from coopenvs import exact
from coopenvs.tasks.blackjack import HIT, STICK

ENV_ID = "coopenvs/Blackjack-v0"
EPISODE_COUNT, BLOCK_SIZE = 1000, 20  # episodes per run, and per curve point
ALPHAS = tuple(tenths / 10 for tenths in range(11))
HAND_TOTALS = np.arange(2, 22)
GAIN_MARGIN = 10
_CURVE_EPISODES = np.arange(BLOCK_SIZE, EPISODE_COUNT + 1, BLOCK_SIZE)

CLAIM_GROUP = ClaimGroup(
    "blackjack",
    "Blackjack",
    "A run has 1,000 games, and its gain is the sum of their rewards. The learner is Hybrid with "
    "α = 0.1 and ε = 0.1 unless stated. The margin is a gain of 10.",
    run_multiplier=10,  # the variance of the deals is large relative to the tested differences
)


def train_agent(plan: RunPlan, **overrides: Any) -> Metrics:
    """Return the mean rewards, `[run, block]`, and Q(hit) - Q(stick), `[run, hand total]`."""
    agent = plan.create_agent(
        "sterne-blackjack", gymnasium.make(ENV_ID), **{"alpha": 0.1, "epsilon": 0.1} | overrides
    )
    agent.learn(total_episodes=EPISODE_COUNT, record="episodes")
    return {
        "rewards": plotting.average_blocks(
            np.array([log.returns[:, 0] for log in agent.log]), BLOCK_SIZE
        ),
        "hit_advantage": agent.q[:, HAND_TOTALS, HIT] - agent.q[:, HAND_TOTALS, STICK],
    }


def solve_exactly(plan: RunPlan) -> Metrics:
    return {"hits": exact.solve(gymnasium.make(ENV_ID)).policy[HAND_TOTALS] == HIT}


for alpha in ALPHAS:
    CLAIM_GROUP.add_experiment(alpha, train_agent, alpha=alpha)
CLAIM_GROUP.add_experiment("decaying", train_agent, epsilon={"start": 0.1, "end": 0.0})
CLAIM_GROUP.add_experiment("average", train_agent, alpha={"power": 1.0})
CLAIM_GROUP.add_experiment("random initial values", train_agent, initial_spread=0.01)
CLAIM_GROUP.add_experiment("random", train_agent, epsilon=1.0)
CLAIM_GROUP.add_experiment("optimum", solve_exactly)
DEFAULT_ALPHA = 0.1


def compute_cumulative_gain(results: Results, key: Hashable) -> Array:
    return BLOCK_SIZE * results[key]["rewards"].cumsum(axis=1)


def compute_total_gain(results: Results, key: Hashable) -> Array:
    return compute_cumulative_gain(results, key)[:, -1]


@CLAIM_GROUP.register_claim("The learner beats random play", cite_sterne("3.2"), "observed")
def check_beats_random(results: Results) -> ClaimResult:
    """Its gain is higher."""
    learner, random = (
        compute_total_gain(results, DEFAULT_ALPHA),
        compute_total_gain(results, "random"),
    )
    return ClaimResult(
        f"It gains {estimate_mean(learner):.0f}, and random play gains "
        f"{estimate_mean(random):.0f}.",
        [estimate_difference(learner, random).is_above(GAIN_MARGIN)],
    )


@CLAIM_GROUP.register_claim(
    "Learning is over after about 400 games", cite_sterne("3.2"), "observed"
)
def check_early_convergence(results: Results) -> ClaimResult:
    """Games 401 to 600 show 90% of the rise from random play to the last 200 games; and the
    reward of a game changes by less than 0.02 between the two."""
    fifths = plotting.average_blocks(
        results[DEFAULT_ALPHA]["rewards"], EPISODE_COUNT // BLOCK_SIZE // 5
    )
    middle, late, random = fifths[:, 2], fifths[:, 4], results["random"]["rewards"].mean(axis=1)
    early_fraction = estimate_ratio(middle - random, late - random)
    change = estimate_difference(late, middle)
    return ClaimResult(
        f"They show {early_fraction:.0%} of the rise. The reward then changes by {change:+.3f}.",
        [early_fraction.is_above(0.9), change.is_within(0.02)],
    )


@CLAIM_GROUP.register_claim(
    "The learner's table says to hit until 16", cite_sterne("3.2"), "observed"
)
def check_hits_below_sixteen(results: Results) -> ClaimResult:
    """The final table prefers to hit on every total below 16, and on no other: when the runs'
    tables are averaged; and in most single runs."""
    hit_advantage = results[DEFAULT_ALPHA]["hit_advantage"]
    agreement = np.where(HAND_TOTALS < 16, hit_advantage, -hit_advantage)
    agreeing_runs = estimate_proportion((agreement > 0).all(axis=1))
    return ClaimResult(
        f"The average table {_describe_policy(hit_advantage.mean(axis=0) > 0)}, and the exact "
        f"optimum {_describe_policy(results['optimum']['hits'])}. {agreeing_runs} single runs "
        "agree at every total.",
        [
            combine_checks(estimate_mean(improvement).is_above(0) for improvement in agreement.T),
            agreeing_runs.is_majority,
        ],
    )


def _describe_policy(hit_mask: Array) -> str:
    stick_totals = HAND_TOTALS[~hit_mask].tolist()
    if stick_totals and not hit_mask[-len(stick_totals) :].any():
        return f"sticks from {stick_totals[0]}"
    return f"sticks on the totals {stick_totals}"


def _compare_gains(
    results: Results, key: Hashable, baseline: Hashable, margin: float
) -> ClaimResult:
    improvement = estimate_difference(
        compute_total_gain(results, key), compute_total_gain(results, baseline)
    )
    return ClaimResult(f"It is higher by {improvement:.1f}.", [improvement.is_above(margin)])


@CLAIM_GROUP.register_claim("Decaying ε beats constant ε", cite_sterne("3.2"), "observed")
def check_epsilon_decay(results: Results) -> ClaimResult:
    """The gain is higher with ε falling from 0.1 to 0."""
    return _compare_gains(results, "decaying", DEFAULT_ALPHA, GAIN_MARGIN)


@CLAIM_GROUP.register_claim(
    "Constant α slightly beats the sample average", cite_sterne("3.2.1"), "observed"
)
def check_constant_alpha(results: Results) -> ClaimResult:
    """The gain is higher with α = 0.1. Any lead counts, since only a slight one is claimed."""
    return _compare_gains(results, DEFAULT_ALPHA, "average", 0)


@CLAIM_GROUP.register_claim(
    "Zero and small random initial values do alike", cite_sterne("3.2.2"), "observed"
)
def check_initial_value_sensitivity(results: Results) -> ClaimResult:
    """With values drawn from ±0.01, the gain changes by less than the margin."""
    change = estimate_difference(
        compute_total_gain(results, "random initial values"),
        compute_total_gain(results, DEFAULT_ALPHA),
    )
    return ClaimResult(f"It changes by {change:+.1f}.", [change.is_within(GAIN_MARGIN)])


@CLAIM_GROUP.register_claim(
    "Performance is flat for α from 0.1 to 0.7, and worst at 0", cite_sterne("3.2.3"), "observed"
)
def check_alpha_sensitivity(results: Results) -> ClaimResult:
    """Mean gains from 0.1 to 0.7 span under 10% of the best one's lead over α = 0; and every
    other α gains more than 0 does."""
    untrained, *trained = (compute_total_gain(results, alpha) for alpha in ALPHAS)
    relative_range = estimate_relative_range(untrained, *trained[: ALPHAS.index(0.7)])
    improvement = estimate_from_means(
        lambda baseline_mean, *trained_means: np.min(trained_means, axis=0) - baseline_mean,
        untrained,
        *trained,
    )
    return ClaimResult(
        f"They span {relative_range:.1%} of it. The worst other α leads by {improvement:.0f}.",
        [relative_range.is_below(0.1), improvement.is_above(GAIN_MARGIN)],
    )


@CLAIM_GROUP.register_figure("gains")
def plot_gains(results: Results) -> Figure:
    """These curves of the gain so far redraw Sterne's figures 3.3.1 to 3.3.4."""
    comparisons = {
        "Against random play": {"learner": DEFAULT_ALPHA, "random": "random"},
        "Exploration": {"constant ε": DEFAULT_ALPHA, "decaying ε": "decaying"},
        "Update rule": {"constant α": DEFAULT_ALPHA, "sample average": "average"},
        "Initial values": {"zero": DEFAULT_ALPHA, "small and random": "random initial values"},
    }
    figure, subplots = plotting.create_subplots(*comparisons, column_count=2, height=2.8)
    for axes, keys in zip(subplots, comparisons.values()):
        curves = {label: compute_cumulative_gain(results, key) for label, key in keys.items()}
        plotting.plot_mean_curves(axes, curves, "games", "gain", _CURVE_EPISODES)
    return figure


@CLAIM_GROUP.register_figure("alpha-surface")
def plot_alpha_surface(results: Results) -> Figure:
    """These plots of the gain for each α redraw Sterne's figures 3.3.5 and 3.3.6."""
    curves = [compute_cumulative_gain(results, alpha) for alpha in ALPHAS]
    return plotting.plot_alpha_surface(ALPHAS, curves, _CURVE_EPISODES, "games", "gain")
