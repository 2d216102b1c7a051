"""Sterne's claims about the Prisoner's Dilemma and Chicken."""

from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from matplotlib.figure import Figure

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
    Proportion,
    estimate_from_means,
    estimate_proportion,
)
from coopbench.tournament import tournament
from coopenvs import rollout

DILEMMA_ID, CHICKEN_ID = "coopenvs/PrisonersDilemma-v0", "coopenvs/Chicken-v0"
EPISODE_COUNT = 500
TOP_COUNT = 4
GAMMAS = (0.0, 0.2, 0.4, 0.6, 0.8, 0.95)
LOW_GAMMA, HIGH_GAMMA = GAMMAS[0], GAMMAS[-1]
LEARNER_SETTINGS = {"alpha": {"power": 0.6}, "epsilon": {"start": 0.2, "end": 0.0}, "initial": 0.0}
SHIFTED_PAYOFFS = (2, 0, 3, 1)  # the thesis's payoffs plus 3, so that values of 0 are pessimistic

CLAIM_GROUP = ClaimGroup(
    "matrix",
    "Prisoner's Dilemma and Chicken",
    "Matches have 200 rounds. Learners are Q-learning over the last round, with α = visits^−0.6, "
    "values starting at 0, and ε falling from 0.2 to 0 over 500 matches. They then play one match "
    "frozen. The thesis's payoffs for the dilemma are at most 0, so values of 0 are optimistic. "
    "Adding 3 to each payoff leaves the game the same and makes them pessimistic.",
    run_multiplier=1 / 2,
)


def train_agent(
    plan: RunPlan,
    env_id: str,
    partner: str | None = None,
    payoffs: tuple[float, ...] | None = None,
    **settings: Any,
) -> Metrics:
    """Return each run's defection rate, and its rate of rounds in which the actions differ."""
    env: Any = (
        gymnasium.make(env_id, others=partner, payoffs=payoffs)
        if partner
        else pettingzoo.make("parallel", env_id, payoffs=payoffs)
    )
    agent = plan.create_agent("q-learning", env, **LEARNER_SETTINGS | settings)
    agent.learn(total_episodes=EPISODE_COUNT)
    players = [
        {0: agent.run(run_index), 1: partner or agent.run(run_index)}
        for run_index in range(plan.run_count)
    ]
    # With these payoffs, a seat's return counts the rounds in which the actions differ.
    matches = [rollout.play(env_id, pair, seed=plan.seed, payoffs=(0, 1, 1, 0)) for pair in players]
    return {
        "defection_rate": np.array([match.per_step("action") for match in matches]),
        "mismatch_rate": np.array([match.returns[0, 0] / match.lengths[0] for match in matches]),
    }


def run_round_robin(plan: RunPlan) -> Metrics:
    standings = tournament(repetitions=plan.run_count, seed=plan.seed)
    return {"table": standings.table, "scores": dict(zip(standings.names, standings.scores.T))}


CLAIM_GROUP.add_experiment("round robin", run_round_robin)
for gamma in GAMMAS:
    CLAIM_GROUP.add_experiment(
        ("tit-for-tat", gamma), train_agent, env_id=DILEMMA_ID, gamma=gamma, partner="tit-for-tat"
    )
    CLAIM_GROUP.add_experiment(("learner", gamma), train_agent, env_id=DILEMMA_ID, gamma=gamma)
for gamma in (LOW_GAMMA, HIGH_GAMMA):
    CLAIM_GROUP.add_experiment(("chicken", gamma), train_agent, env_id=CHICKEN_ID, gamma=gamma)
CLAIM_GROUP.add_experiment(
    ("constant alpha", HIGH_GAMMA), train_agent, env_id=CHICKEN_ID, gamma=HIGH_GAMMA, alpha=0.1
)
for label, partner in {"tit-for-tat": "tit-for-tat", "learner": None}.items():
    shifted: Options = {"env_id": DILEMMA_ID, "gamma": HIGH_GAMMA, "payoffs": SHIFTED_PAYOFFS}
    CLAIM_GROUP.add_experiment(
        (f"{label}, shifted", HIGH_GAMMA), train_agent, partner=partner, **shifted
    )


def compute_cooperation_rate(results: Results, partner: str, gamma: float) -> Array:
    return 1 - results[partner, gamma]["defection_rate"]


@CLAIM_GROUP.register_claim(
    "In a round robin, nice, forgiving and responsive strategies lead, tit-for-tat among them",
    cite_sterne("5.2, 5.3, citing Axelrod"),
    "cited",
)
def check_round_robin_ranking(results: Results) -> ClaimResult:
    """Of the twelve scripted strategies, the top four are all nice; the least forgiving nice one
    is last of the nice ones; the top four are more responsive than the rest, on average; and
    tit-for-tat is among them."""
    table = results["round robin"]["table"].set_index("player")
    is_nice = (table["niceness"] == 1).to_numpy()
    responsiveness = table["responsiveness"].to_numpy()
    is_least_forgiving = table.index == table["forgiveness"][is_nice].idxmin()
    is_tit_for_tat = table.index == "tit-for-tat"

    def compute_margins(*means: Array) -> Array:
        """Return a margin for each check, which is positive if the check passes."""
        scores = np.array(means)
        order = np.argsort(-scores, axis=0)
        return np.array(
            [
                np.sort(scores[is_nice], axis=0)[-TOP_COUNT] - scores[~is_nice].max(axis=0),
                scores[is_nice & ~is_least_forgiving].min(axis=0) - scores[is_least_forgiving][0],
                responsiveness[order[:TOP_COUNT]].mean(axis=0)
                - responsiveness[order[TOP_COUNT:]].mean(axis=0),
                scores[is_tit_for_tat][0] - np.sort(scores[~is_tit_for_tat], axis=0)[-TOP_COUNT],
            ]
        )

    scores = [results["round robin"]["scores"][name] for name in table.index]
    margins = [
        estimate_from_means(lambda *means, index=index: compute_margins(*means)[index], *scores)
        for index in range(4)
    ]
    return ClaimResult(
        f"The leaders are {', '.join(table.index[:TOP_COUNT])}. The least forgiving nice one is "
        f"{table.index[is_least_forgiving][0]}, and the last nice one is "
        f"{table.index[is_nice][-1]}. The leaders are more responsive by {margins[2].value:.2f}.",
        [margin.is_above(0) for margin in margins],
    )


@CLAIM_GROUP.register_claim(
    "A learner that values the future cooperates with tit-for-tat, and a myopic one defects",
    cite_sterne("5.3.4, 8"),
    "conjectured",
)
def check_cooperation_with_tit_for_tat(results: Results) -> ClaimResult:
    """At γ = 0.95 most runs cooperate in over 90% of moves: with the thesis's payoffs; and with 3
    added. At γ = 0 most cooperate in under 10%."""
    high_gamma, shifted = _estimate_cooperating_runs(results, "tit-for-tat")
    low_gamma = estimate_proportion(
        compute_cooperation_rate(results, "tit-for-tat", LOW_GAMMA) < 0.1
    )
    return ClaimResult(
        f"At γ = 0.95, {high_gamma} runs cooperate, or {shifted} with 3 added. At γ = 0, "
        f"{low_gamma} defect.",
        [high_gamma.is_majority, shifted.is_majority, low_gamma.is_majority],
    )


def _estimate_cooperating_runs(results: Results, partner: str) -> list[Proportion]:
    return [
        estimate_proportion(compute_cooperation_rate(results, key, HIGH_GAMMA) > 0.9)
        for key in (partner, f"{partner}, shifted")
    ]


@CLAIM_GROUP.register_claim(
    "Two learners that value the future cooperate with each other",
    cite_sterne("5.3.4, 8"),
    "conjectured",
)
def check_mutual_cooperation(results: Results) -> ClaimResult:
    """At γ = 0.95 most runs cooperate in over 90% of moves: with the thesis's payoffs; and with 3
    added."""
    high_gamma, shifted = _estimate_cooperating_runs(results, "learner")
    return ClaimResult(
        f"{high_gamma} runs cooperate with the thesis's payoffs, and {shifted} with 3 added.",
        [high_gamma.is_majority, shifted.is_majority],
    )


@CLAIM_GROUP.register_claim(
    "In Chicken, learners settle on opposite moves", cite_sterne("5.6"), "conjectured"
)
def check_opposite_actions(results: Results) -> ClaimResult:
    """In most runs exactly one drives straight in over 90% of rounds: at γ = 0; and at 0.95."""
    low_gamma, high_gamma = (
        estimate_proportion(results["chicken", gamma]["mismatch_rate"] > 0.9)
        for gamma in (LOW_GAMMA, HIGH_GAMMA)
    )
    swerve_rate = compute_cooperation_rate(results, "constant alpha", HIGH_GAMMA)
    return ClaimResult(
        f"{low_gamma} runs do at γ = 0, and {high_gamma} at 0.95. With γ = 0.95 and a constant α "
        f"= 0.1, both swerve in {estimate_proportion(swerve_rate > 0.9)}.",
        [low_gamma.is_majority, high_gamma.is_majority],
    )


@CLAIM_GROUP.register_figure("cooperating")
def plot_cooperating(results: Results) -> Figure:
    """The left panel ranks the scripts. The right shows how much learners cooperate in the
    Prisoner's Dilemma at each γ, with the thesis's payoffs."""
    figure, (ranking_axes, learner_axes) = plotting.create_subplots(
        "Round robin", "Learners", height=3.8
    )
    standings = results["round robin"]
    scores = {name: standings["scores"][name] for name in standings["table"]["player"]}
    plotting.plot_run_values(ranking_axes, scores, "payoff a round")
    curves = {
        f"against {label}": np.column_stack(
            [compute_cooperation_rate(results, partner, gamma) for gamma in GAMMAS]
        )
        for label, partner in {"tit-for-tat": "tit-for-tat", "a learner": "learner"}.items()
    }
    plotting.plot_mean_curves(learner_axes, curves, "γ", "share of moves that cooperate", GAMMAS)
    return figure
