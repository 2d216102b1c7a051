"""Sterne's claims about Traffic."""

from typing import Any

import numpy as np
import pettingzoo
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
    PROPORTION_MARGIN,
    Array,
    CheckResult,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
    estimate_ratio,
)
from coopenvs.core.episodes import play_task
from coopenvs.core.policies.players import Player
from coopenvs.tasks.traffic import task as traffic

ENV_ID = "coopenvs/Traffic-v0"
SHORT_STEP_COUNT, LONG_STEP_COUNT = 1500, 10_000  # world steps
BLOCK_SIZE = 10  # steps per curve point
LATE_BLOCKS = slice(-SHORT_STEP_COUNT // BLOCK_SIZE // 6, None)
GRIDLOCK_FRACTION = 0.05  # of the protocol's trips
DECAYING_EPSILON = {"start": 0.2, "end": 0.0, "fraction": 2 / 3}
BOOTSTRAP_SETTINGS = {"alpha": 0.2, "gamma": 0.95, "epsilon": DECAYING_EPSILON}
CARS_MARGIN, REWARD_MARGIN = 1, 0.2
CURVE_METRICS = ("collisions", "moving", "congestion", "reward")

CLAIM_GROUP = ClaimGroup(
    "traffic",
    "Traffic",
    "Each run has a city of its own, and lasts 1,500 unbroken steps. Where successes are counted, "
    "a quarter as many runs last 10,000 steps. The paper's learner ignores the future. It has one "
    "shared table, α = 0.1 and ε = 0.1 unless stated. Figures are for one step and all cars, and "
    "late means the last sixth of a run. A population succeeds if, frozen, it never collides in "
    "10,000 steps and makes 95% of the protocol's trips. It is in gridlock if it makes under 5% of "
    "them. The margins are one moving car, a reward of 0.2, and a twentieth of random play's "
    "collisions.",
)


def evaluate_players(players: Player, seed: int, light: bool = True) -> Metrics:
    """Return the per-step metrics of `players`, without learning, after the warm-up steps."""
    task = traffic.Traffic(light=light, layout_seed=seed)
    steps = traffic.WARM_UP_STEPS + SHORT_STEP_COUNT
    outcome = play_task(task, players, 1, seed, steps, warm_up=traffic.WARM_UP_STEPS)
    return task.metrics(outcome) | {"reward": outcome.returns.sum() / SHORT_STEP_COUNT}


def train_agent(seed: int, name: str, steps: int, options: Options, **settings: Any) -> Any:
    env = pettingzoo.make("parallel", ENV_ID, max_cycles=-1, layout_seed=seed, **options)
    agent = coopagents.make(name, env, seed=seed, **{"tables": "shared"} | settings)
    return agent.learn(
        steps * len(env.possible_agents), record="steps" if steps == SHORT_STEP_COUNT else None
    )


def measure_learning_curves(plan: RunPlan, light: bool = True, **overrides: Any) -> Metrics:
    def run_seed(seed: int) -> Metrics:
        agent = train_agent(
            seed,
            "sterne-traffic",
            SHORT_STEP_COUNT,
            {"light": light},
            **{"alpha": 0.1, "epsilon": 0.1} | overrides,
        )
        (log,) = agent.log
        step_metrics = {name: values[:, 0] for name, values in log.info.items()}
        step_metrics["reward"] = log.returns.sum(axis=1)
        curves = {
            name: plotting.average_blocks(step_metrics[name], BLOCK_SIZE) for name in CURVE_METRICS
        }
        return curves | {"trips": evaluate_players(agent, seed, light)["trips"]}

    return plan.collect_runs(run_seed)


def measure_success(
    plan: RunPlan, name: str, vector_reward: bool = False, **settings: Any
) -> Metrics:
    def run_seed(seed: int) -> Metrics:
        agent = train_agent(
            seed, name, LONG_STEP_COUNT, {"vector_reward": vector_reward}, **settings
        )
        return {"succeeds": agent.env.unwrapped.task.succeeds(agent, seed)}

    return plan.collect_runs(run_seed)


def create_give_way_policy() -> Array:
    """Return the protocol's action table with one change.

    On green, with exactly one other car and that car to one side, go only if it is on the right.
    """
    table = traffic.Traffic().script("protocol", 0).argmax(axis=1)
    for intent in (0, traffic.INTENT):
        table[intent + traffic.LIGHT + traffic.RIGHT] = traffic.GO
        table[intent + traffic.LIGHT + traffic.LEFT] = traffic.WAIT
    return table


def evaluate_fixed_policy(plan: RunPlan, players: Player) -> Metrics:
    return plan.collect_runs(lambda seed: evaluate_players(players, seed))


CLAIM_GROUP.add_experiment("shared", measure_learning_curves)
CLAIM_GROUP.add_experiment("no light", measure_learning_curves, light=False)
CLAIM_GROUP.add_experiment("greedy", measure_learning_curves, epsilon=0.0)
CLAIM_GROUP.add_experiment(
    "no light, bootstrapping", measure_learning_curves, light=False, gamma=0.95
)
CLAIM_GROUP.add_experiment("no light, greedy", measure_learning_curves, light=False, epsilon=0.0)
CLAIM_GROUP.add_experiment("decaying", measure_learning_curves, epsilon=DECAYING_EPSILON)
CLAIM_GROUP.add_experiment("four", measure_learning_curves, tables=4)
CLAIM_GROUP.add_experiment("each", measure_learning_curves, tables="each")
CLAIM_GROUP.add_experiment("protocol", evaluate_fixed_policy, players="protocol")
CLAIM_GROUP.add_experiment("random", evaluate_fixed_policy, players="random")
CLAIM_GROUP.add_experiment("always-go", evaluate_fixed_policy, players="always-go")
CLAIM_GROUP.add_experiment("give way", evaluate_fixed_policy, players=create_give_way_policy())
_SUCCESS_LEARNERS: dict[str, Options] = {
    "myopic": {"name": "sterne-traffic", "alpha": 0.1, "epsilon": 0.1},
    "myopic, decaying": {"name": "sterne-traffic", "alpha": 0.2, "epsilon": DECAYING_EPSILON},
    "plain Q": {"name": "q-learning", **BOOTSTRAP_SETTINGS},
    "patient Q": {"name": "patient-q"},
    "vector": {
        "name": "reward-vector",
        "vector_reward": True,
        "on_policy": False,
        **BOOTSTRAP_SETTINGS,
        "gamma": {"environment": BOOTSTRAP_SETTINGS["gamma"], "peers": 0.0},
    },
}
for label, learner in _SUCCESS_LEARNERS.items():
    CLAIM_GROUP.add_experiment(label, measure_success, run_fraction=1 / 4, **learner)


def compute_late_mean(results: Results, name: str, metric: str) -> Array:
    return results[name][metric][:, LATE_BLOCKS].mean(axis=1)


def is_gridlocked(results: Results, name: str) -> Array:
    return results[name]["trips"] < GRIDLOCK_FRACTION * results["protocol"]["trips"]


def compute_steps_to_halfway(results: Results, name: str) -> Array:
    """Return the first step at which each run's reward reaches the halfway value.

    That is the mean of the random policy's reward and the shared table's late reward.
    """
    halfway = (results["random"]["reward"] + compute_late_mean(results, "shared", "reward")) / 2
    reached = results[name]["reward"] >= halfway[:, None]
    return np.where(
        reached.any(axis=1), BLOCK_SIZE * (reached.argmax(axis=1) + 1), SHORT_STEP_COUNT
    )


@CLAIM_GROUP.register_claim(
    "A shared table cuts collisions but stays sub-optimal", cite_sterne("6.2.1"), "observed"
)
def check_collision_reduction(results: Results) -> ClaimResult:
    """Late collisions are below random play's; and most runs do not succeed."""
    collisions, random = (
        compute_late_mean(results, "shared", "collisions"),
        results["random"]["collisions"],
    )
    succeeds = results["myopic"]["succeeds"]
    return ClaimResult(
        f"{estimate_mean(collisions):.2f} cars collide, against {random.mean():.2f} under random "
        f"play. {estimate_proportion(succeeds)} runs succeed.",
        [
            estimate_ratio(collisions, random).is_below(1 - PROPORTION_MARGIN),
            estimate_proportion(~succeeds).is_majority,
        ],
    )


@CLAIM_GROUP.register_claim(
    "Without the light, cars learn not to go", cite_sterne("6.2.2"), "observed"
)
def check_no_light_stops_cars(results: Results) -> ClaimResult:
    """Late in a run fewer cars move than with the light and the same ε: at ε = 0.1; and at 0."""
    sentences, checks = [], []
    for epsilon, names in {0.1: ("no light", "shared"), 0: ("no light, greedy", "greedy")}.items():
        without_light, with_light = (compute_late_mean(results, name, "moving") for name in names)
        reduction = estimate_difference(with_light, without_light)
        sentences.append(
            f"At ε = {epsilon}, {without_light.mean():.1f} move without it and "
            f"{with_light.mean():.1f} with it, which is {reduction:.1f} fewer."
        )
        checks.append(reduction.is_above(CARS_MARGIN))
    return ClaimResult(" ".join(sentences), checks)


@CLAIM_GROUP.register_claim(
    "Without the light, cars that look ahead would learn to go whatever the congestion",
    cite_sterne("6.2.2"),
    "conjectured",
)
def check_bootstrapping_without_light(results: Results) -> ClaimResult:
    """With γ = 0.95 in place of 0, fewer runs end in gridlock; and most runs, frozen, make 95% of
    the trips of cars that always go."""
    gridlocked, myopic = (
        is_gridlocked(results, name) for name in ("no light, bootstrapping", "no light")
    )
    trips, always_go_trips = (
        results[name]["trips"] for name in ("no light, bootstrapping", "always-go")
    )
    moving_runs = estimate_proportion(trips >= traffic.MIN_TRIP_RATIO * always_go_trips)
    return ClaimResult(
        f"{estimate_proportion(gridlocked)} runs end in gridlock, against "
        f"{estimate_proportion(myopic)} at γ = 0. {moving_runs} make that many trips, and the "
        f"mean is {estimate_ratio(trips, always_go_trips):.0%}.",
        [
            estimate_difference(myopic, gridlocked).is_above(PROPORTION_MARGIN),
            moving_runs.is_majority,
        ],
    )


@CLAIM_GROUP.register_claim(
    "When exploration ends, caution rises and reward falls", cite_sterne("6.2.3"), "observed"
)
def check_end_of_exploration(results: Results) -> ClaimResult:
    """With ε falling from 0.2 to 0 at step 1,000, fewer cars move late than in steps 501 to 750;
    and the reward is lower."""
    exploring_blocks = slice(500 // BLOCK_SIZE, 750 // BLOCK_SIZE)
    moving, reward = (
        estimate_difference(
            results["decaying"][name][:, exploring_blocks].mean(axis=1),
            compute_late_mean(results, "decaying", name),
        )
        for name in ("moving", "reward")
    )
    return ClaimResult(
        f"{moving:.1f} fewer cars move, and the reward falls by {reward:.1f}. "
        f"{estimate_proportion(is_gridlocked(results, 'decaying'))} runs end in gridlock.",
        [moving.is_above(CARS_MARGIN), reward.is_above(REWARD_MARGIN)],
    )


def _compare_learning_speed(results: Results, name: str) -> ClaimResult:
    steps, shared = (
        compute_steps_to_halfway(results, name),
        compute_steps_to_halfway(results, "shared"),
    )
    slowdown = estimate_ratio(steps, shared)
    return ClaimResult(
        f"They take {slowdown:.1f} times as long: {steps.mean():.0f} steps against "
        f"{shared.mean():.0f}.",
        [slowdown.is_below(1.5)],
    )


@CLAIM_GROUP.register_claim("Four tables learn as fast as one", cite_sterne("6.3"), "observed")
def check_four_tables(results: Results) -> ClaimResult:
    """They take under 1.5 times as long for the reward to come half way from random play's to one
    table's late reward."""
    return _compare_learning_speed(results, "four")


@CLAIM_GROUP.register_claim(
    "That extends to any number of tables", cite_sterne("6.3"), "conjectured"
)
def check_table_per_car(results: Results) -> ClaimResult:
    """A table for each of the 120 cars passes the same test."""
    return _compare_learning_speed(results, "each")


@CLAIM_GROUP.register_claim("The protocol is optimal", cite_sterne("6.2"), "conjectured")
def check_protocol_optimality(results: Results) -> ClaimResult:
    """One rival does not earn more reward. It follows the protocol, except that on green with one
    other car, to one side, a car goes only if that one is on its right."""
    give_way, protocol = results["give way"], results["protocol"]
    improvement = estimate_difference(give_way["reward"], protocol["reward"])
    return ClaimResult(
        f"The rival earns {improvement:.2f} more, with "
        f"{estimate_ratio(give_way['trips'], protocol['trips']):.3f} times the trips and "
        f"{give_way['collisions'].mean():g} collisions.",
        [improvement.is_below(REWARD_MARGIN)],
    )


def _has_higher_success_rate(results: Results, name: str, baseline: str) -> CheckResult:
    return estimate_difference(results[name]["succeeds"], results[baseline]["succeeds"]).is_above(
        PROPORTION_MARGIN
    )


@CLAIM_GROUP.register_claim(
    "Ignoring the future cost of waiting was the mistake", cite_sterne("6.4"), "conjectured"
)
def check_bootstrapping_success(results: Results) -> ClaimResult:
    """Q-learning (γ = 0.95) succeeds more often than the paper's learner, both with α = 0.2 and ε
    falling from 0.2 to 0; and so does patient-q, which looks ahead only after a wait."""
    plain, patient, myopic = (
        estimate_proportion(results[name]["succeeds"])
        for name in ("plain Q", "patient Q", "myopic, decaying")
    )
    return ClaimResult(
        f"Q-learning succeeds in {plain} runs, patient-q in {patient}, and the paper's learner in "
        f"{myopic}.",
        [
            _has_higher_success_rate(results, name, "myopic, decaying")
            for name in ("plain Q", "patient Q")
        ],
    )


@CLAIM_GROUP.register_claim(
    "Telling peers' penalties from the environment's would help",
    cite_sterne("6.4, 8"),
    "conjectured",
)
def check_reward_vectors(results: Results) -> ClaimResult:
    """RewardVector, which looks ahead for the environment's reward only, succeeds more often than
    that Q-learning, whose other settings it shares."""
    vector, plain = (
        estimate_proportion(results[name]["succeeds"]) for name in ("vector", "plain Q")
    )
    return ClaimResult(
        f"RewardVector succeeds in {vector} runs, and Q-learning in {plain}.",
        [_has_higher_success_rate(results, "vector", "plain Q")],
    )


@CLAIM_GROUP.register_figure("learning")
def plot_learning(results: Results) -> Figure:
    """These curves of the paper's learner redraw Sterne's figures 6.6.1 to 6.6.13. The level grey
    line is the protocol."""
    labels = {
        "shared": "one table",
        "no light": "no light",
        "decaying": "ε ends at step 1,000",
        "four": "four tables",
        "each": "120 tables",
    }
    titles = ("Collisions", "Cars moving", "Cars at intersections", "Reward")
    figure, subplots = plotting.create_subplots(*titles, column_count=2)
    for axes, metric in zip(subplots, CURVE_METRICS):
        curves = {label: results[name][metric] for name, label in labels.items()}
        plotting.plot_mean_curves(
            axes, curves, "steps", "", np.arange(BLOCK_SIZE, SHORT_STEP_COUNT + 1, BLOCK_SIZE)
        )
        axes.axhline(results["protocol"][metric].mean(), color="grey", lw=1)
    for axes in subplots[1:]:
        axes.legend().remove()
    return figure
