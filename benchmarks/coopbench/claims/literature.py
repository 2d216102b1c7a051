"""Well-known results of other papers, on the matrix games that they use."""

from typing import Any

import numpy as np
import pettingzoo
from matplotlib.figure import Figure

from coopbench.claims import plotting
from coopbench.claims.claim_group import ClaimGroup, ClaimResult, Metrics, Results, RunPlan
from coopbench.claims.hypothesis_tests import Array, estimate_mean, estimate_proportion
from coopenvs import exact
from coopenvs.tasks.matrix.presets import compute_profit_gain

ENV_ID = "coopenvs/MatrixGame-v0"
SEAT_COUNT = 2  # a round is one step per seat
CLIMBING_ROUNDS, MIXING_ROUNDS, PRICING_ROUNDS = 15_000, 1_000_000, 3_000_000
SNAPSHOT_COUNT, LATE_SNAPSHOT_COUNT = 200, 40  # of the policy: per run, and in its last fifth
TOLERANCE = 0.05  # of a probability, or of the profit gain
INITIAL_POLICIES = {
    "matching-pennies": [[0.8, 0.2], [0.3, 0.7]],
    "rock-paper-scissors": [[0.8, 0.1, 0.1], [0.1, 0.2, 0.7]],
}
# δ = 1 / (20,000 + rounds). The paper's α = 1 / (100 + rounds / 10,000) has these endpoints.
WOLF_SETTINGS = {
    "alpha": {"start": 0.01, "end": 0.005},
    "delta": 1 / 20_000,
    "delta_halves": 20_000,
}
PUBLISHED_PROFIT_GAIN = 0.849
CALVANO_PAPER = "Calvano, Calzolari, Denicolò and Pastorello (2020), table I"
WOLF_PAPER = "Bowling and Veloso (2002)"

CLAIM_GROUP = ClaimGroup(
    "matrix-game",
    "Results of other papers",
    "The learner fills both seats of a MatrixGame, and only in the pricing game does it see the "
    "last round. In the climbing game it has its default settings and 15,000 rounds. WoLF-PHC has "
    "a million rounds from a lopsided start, with α falling from 0.01 to 0.005 and δ = 1 / (20,000 "
    "+ rounds), doubled when losing. It has a tenth of the runs. The pricing firms are the agent "
    "calvano. They learn for 3 million rounds, where the paper waits for their prices to settle, "
    "and then go on greedily from the last round.",
    run_multiplier=1 / 2,
)


def train_climbing(plan: RunPlan, name: str) -> Metrics:
    """Train on the climbing game, and return the greedy actions, `[run, seat]`."""
    agent = plan.create_agent(name, pettingzoo.make("parallel", ENV_ID, game="climbing", memory=0))
    return {"actions": agent.learn(SEAT_COUNT * CLIMBING_ROUNDS).policy[:, :, 0].argmax(axis=-1)}


def train_wolf_phc(plan: RunPlan, game: str, losing: float) -> Metrics:
    """Train on `game`, and return the policies, `[run, snapshot, seat, action]`."""
    env = pettingzoo.make("parallel", ENV_ID, game=game, memory=0, max_cycles=-1)
    snapshots = {}
    agent = plan.create_agent("wolf-phc", env, losing=losing, **WOLF_SETTINGS)
    agent.table("pi")[:, :, 0] = INITIAL_POLICIES[game]

    def record_snapshot(agent: Any) -> None:
        snapshots[agent.num_timesteps] = agent.policy[:, :, 0]

    steps = SEAT_COUNT * MIXING_ROUNDS
    agent.learn(steps, record_snapshot, callback_every=steps // SNAPSHOT_COUNT)
    return {"policies": np.stack(list(snapshots.values()), axis=1)}


def train_pricing(plan: RunPlan) -> Metrics:
    env: Any = pettingzoo.make("parallel", ENV_ID, game="pricing", max_cycles=-1)
    agent = plan.create_agent("calvano", env).learn(SEAT_COUNT * PRICING_ROUNDS, record="episodes")
    task = env.unwrapped.task
    game = exact.Game(env, gamma=agent.gamma)
    rows = []
    for prices, log in zip(agent.q.argmax(axis=-1), agent.log):
        first_action, second_action = log.info["action"][-1].astype(int)
        gains = game.path_gains(
            dict(enumerate(prices)),
            encode_observation(first_action, second_action, task.action_count),
        )
        profit = task.payoffs[
            tuple(find_action_cycle(prices, first_action, second_action, task.action_count).T)
        ].mean()
        rows.append((compute_profit_gain(profit), gains.one_round.max(), gains.best_response.max()))
    return dict(zip(("profit gain", "one round", "best response"), np.transpose(rows)))


def encode_observation(action: int, opponent_action: int, action_count: int) -> int:
    """Return a seat's observation of the previous round."""
    return 1 + action * action_count + opponent_action


def find_action_cycle(
    actions: Array, first_action: int, second_action: int, action_count: int
) -> Array:
    """Return the cycle, `[round, seat]`, that `actions[seat, observation]` reach from a round."""
    rounds: list[tuple[int, int]] = []
    while (first_action, second_action) not in rounds:
        rounds.append((first_action, second_action))
        observations = (
            encode_observation(first_action, second_action, action_count),
            encode_observation(second_action, first_action, action_count),
        )
        first_action, second_action = actions[range(SEAT_COUNT), observations]
    return np.array(rounds[rounds.index((first_action, second_action)) :])


CLAIM_GROUP.add_experiment("pricing", train_pricing)
for name in ("q-learning", "lenient-q"):
    CLAIM_GROUP.add_experiment(name, train_climbing, name=name)
for game in INITIAL_POLICIES:
    CLAIM_GROUP.add_experiment(
        (game, "WoLF-PHC"), train_wolf_phc, run_fraction=1 / 10, game=game, losing=2
    )
    CLAIM_GROUP.add_experiment(
        (game, "one speed"), train_wolf_phc, run_fraction=1 / 10, game=game, losing=1
    )


def is_optimal_joint_action(results: Results, name: str) -> Array:
    return (results[name]["actions"] == 0).all(axis=1)


def compute_equilibrium_gaps(results: Results, learner: str) -> list[Array]:
    """Return, for each game and run, the largest distance of a late probability from uniform."""
    policies = (
        results[game, learner]["policies"][:, -LATE_SNAPSHOT_COUNT:] for game in INITIAL_POLICIES
    )
    return [
        np.abs(late_policies - 1 / late_policies.shape[-1]).max(axis=(1, 2, 3))
        for late_policies in policies
    ]


@CLAIM_GROUP.register_claim(
    "Independent Q-learners miss the optimum of the climbing game",
    "Claus and Boutilier (1998)",
    "observed",
)
def check_q_learning_misses_optimum(results: Results) -> ClaimResult:
    """Under 10% of runs end on it."""
    optimal_runs = estimate_proportion(is_optimal_joint_action(results, "q-learning"))
    return ClaimResult(f"{optimal_runs} runs end on it.", [optimal_runs.is_below(0.1)])


@CLAIM_GROUP.register_claim("Lenient learners find it", "Wei and Luke (2016)", "observed")
def check_lenient_q_finds_optimum(results: Results) -> ClaimResult:
    """Over 90% of runs end on it."""
    optimal_runs = estimate_proportion(is_optimal_joint_action(results, "lenient-q"))
    return ClaimResult(f"{optimal_runs} runs end on it.", [optimal_runs.is_above(0.9)])


def _describe_gaps(gaps: list[Array]) -> str:
    return "The largest gap is {:.3f} in the first game, and {:.3f} in the second.".format(
        *map(estimate_mean, gaps)
    )


@CLAIM_GROUP.register_claim("WoLF-PHC converges to the mixed equilibrium", WOLF_PAPER, "observed")
def check_wolf_convergence(results: Results) -> ClaimResult:
    """In most runs every probability stays within 0.05 of it for the last fifth of the rounds: in
    matching pennies; and in rock-paper-scissors."""
    gaps = compute_equilibrium_gaps(results, "WoLF-PHC")
    return ClaimResult(
        _describe_gaps(gaps), [estimate_proportion(gap < TOLERANCE).is_majority for gap in gaps]
    )


@CLAIM_GROUP.register_claim("Hill-climbing at one speed circles it instead", WOLF_PAPER, "observed")
def check_fixed_rate_cycling(results: Results) -> ClaimResult:
    """If δ is not doubled, most runs fail that test: in matching pennies; and in
    rock-paper-scissors."""
    gaps = compute_equilibrium_gaps(results, "one speed")
    return ClaimResult(
        _describe_gaps(gaps), [estimate_proportion(gap >= TOLERANCE).is_majority for gap in gaps]
    )


@CLAIM_GROUP.register_claim(
    "Pricing algorithms collude, with a profit gain of 0.849", CALVANO_PAPER, "observed"
)
def check_profit_gain(results: Results) -> ClaimResult:
    """The mean profit gain is within 0.05 of that. It is 0 at the Nash profit, and 1 at the
    monopoly's."""
    gain = estimate_mean(results["pricing"]["profit gain"])
    return ClaimResult(
        f"It is {gain:.3f}.", [gain.is_within(TOLERANCE, center=PUBLISHED_PROFIT_GAIN)]
    )


@CLAIM_GROUP.register_claim(
    "Half of their runs are in equilibrium on the path of play", CALVANO_PAPER, "observed"
)
def check_on_path_equilibrium(results: Results) -> ClaimResult:
    """The paper has 50.5%. Our share is nearer to a half than to none or all: if a firm may change
    its price for one round only; and if it may change its whole policy."""
    one_round, best_response = (
        estimate_proportion(results["pricing"][deviation] == 0)
        for deviation in ("one round", "best response")
    )
    return ClaimResult(
        f"No firm gains by one round's change in {one_round} runs, or by any change in "
        f"{best_response}.",
        [proportion.is_within(0.25, center=0.5) for proportion in (one_round, best_response)],
    )


@CLAIM_GROUP.register_figure("other-papers")
def plot_other_papers(results: Results) -> Figure:
    """The first two panels follow one run of each hill-climber, with the equilibrium in grey. The
    third counts the pricing runs by their profit gain, with the paper's mean in grey."""
    figure, (*policy_subplots, pricing_axes) = plotting.create_subplots(
        "Matching pennies", "Rock-paper-scissors", "Pricing"
    )
    for axes, game in zip(policy_subplots, INITIAL_POLICIES):
        for learner in ("one speed", "WoLF-PHC"):
            policy = results[game, learner]["policies"][0, :, 0]
            axes.plot(
                np.linspace(1 / SNAPSHOT_COUNT, 1, SNAPSHOT_COUNT),
                policy[:, 0],
                label=learner,
                linewidth=1,
            )
        axes.axhline(1 / policy.shape[-1], color="grey", lw=1)
        axes.set(xlabel="millions of rounds", ylabel="seat 0's chance of the first move")
    policy_subplots[0].legend(fontsize=8, frameon=False)
    pricing_axes.hist(results["pricing"]["profit gain"], bins=20)
    pricing_axes.axvline(PUBLISHED_PROFIT_GAIN, color="grey", lw=1)
    pricing_axes.set(xlabel="profit gain", ylabel="runs")
    return figure
