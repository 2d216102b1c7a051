"""Korgaonkar's observations in Satyr's five stages."""

import numpy as np
from matplotlib.figure import Figure

from coopbench.claims import plotting
from coopbench.claims.claim_group import ClaimGroup, ClaimResult, Results, cite_korgaonkar
from coopbench.claims.hypothesis_tests import (
    PROPORTION_MARGIN,
    Array,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
    estimate_ratio,
)
from coopbench.claims.satyr_experiments import (
    compute_late_total,
    select_late_episodes,
    train_both_seats,
    train_single_seat,
)
from coopenvs.tasks.satyr import Satyr

CLAIM_GROUP = ClaimGroup(
    "satyr",
    "Satyr",
    "The paper gives no constants and no figures, so these are ours: SARSA(λ) with α = 0.1, "
    "γ = 0.95, λ = 0.8, ε = 0.05 and values starting at 20, exploring in proportion to Q from "
    "stage 3. For stage 4 the paper raises the step cost and the starting values, so ours are five "
    "times as large there. Runs have 300 episodes, or 100 in stages 1 and 4, and late means the "
    "last sixth of them.",
    run_multiplier=1 / 2,
)
CLAIM_GROUP.add_experiment("stage 1", train_single_seat)
CLAIM_GROUP.add_experiment(
    "stage 1, no optimism or step cost", train_single_seat, step_cost=0.0, initial=0.0
)
CLAIM_GROUP.add_experiment(
    "stage 2", train_both_seats, env_options={"stage": 2}, name="korgaonkar", record_paths=True
)
CLAIM_GROUP.add_experiment("stage 3", train_both_seats, env_options={"stage": 3}, record_paths=True)
CLAIM_GROUP.add_experiment(
    "huge loss", train_both_seats, env_options={"stage": 3, "margin_weights": (1, 100)}
)
CLAIM_GROUP.add_experiment(
    "stage 4, unraised", train_both_seats, env_options={"stage": 4}, episodes=100
)
for name, store_option in {"stage 4": {}, "near store": {"store": (1, 4)}}.items():
    CLAIM_GROUP.add_experiment(
        name,
        train_both_seats,
        env_options={"stage": 4, "step_cost": 5} | store_option,
        episodes=100,
        initial=100.0,
    )
for penalty in (0, 100):
    CLAIM_GROUP.add_experiment(
        penalty,
        train_both_seats,
        env_options={"stage": 5, "meeting_penalty": penalty},
        record_paths=True,
    )


def compute_path_lengths(paths: Array) -> Array:
    """Return the step count to the store, which is infinite for a path that never reaches it."""
    is_at_store = paths == Satyr().config.store
    return np.where(is_at_store[..., -1], is_at_store.argmax(axis=-1), np.inf)


def compute_loser_mask(results: Results, name: object) -> Array:
    scores = select_late_episodes(results[name]["score"])
    return scores < scores[..., ::-1]


def compute_repeat_loss_rate(results: Results, name: object) -> Array:
    """Return each run's fraction of late episodes that the previous episode's loser lost."""
    loser_mask = compute_loser_mask(results, name)
    return (loser_mask[:, 1:] & loser_mask[:, :-1]).any(axis=-1).mean(axis=1)


def detect_path_changes(results: Results, name: object) -> Array:
    """Return whether each late episode changed a seat's greedy path, as `[run, episode, seat]`."""
    paths = results[name]["paths"]
    return (paths[:, 1:] != paths[:, :-1]).any(axis=-1)


def compute_truncation_rate(results: Results, name: object) -> Array:
    return (select_late_episodes(results[name]["cheese_left"])[..., 0] > 0).mean(axis=1)


@CLAIM_GROUP.register_claim(
    "Stage 1: it locks into a poor path without optimism and a step cost, and not with them",
    cite_korgaonkar("5"),
    "observed",
)
def check_optimism_and_step_cost(results: Results) -> ClaimResult:
    """With neither, most runs miss the exact optimum; with both, most reach it."""
    with_both, with_neither = (
        results["stage 1"]["optimal"],
        results["stage 1, no optimism or step cost"]["optimal"],
    )
    return ClaimResult(
        f"{estimate_proportion(with_neither)} runs reach it with neither, and "
        f"{estimate_proportion(with_both)} with both.",
        [
            estimate_proportion(~with_neither).is_majority,
            estimate_proportion(with_both).is_majority,
        ],
    )


@CLAIM_GROUP.register_claim(
    "Stage 2: both reach paths of equal length", cite_korgaonkar("6"), "observed"
)
def check_equal_path_lengths(results: Results) -> ClaimResult:
    """In most runs both final greedy paths reach the store, in the same number of moves."""
    first, second = compute_path_lengths(results["stage 2"]["paths"][:, -1]).T
    equal = estimate_proportion((first == second) & np.isfinite(first))
    return ClaimResult(f"They do in {equal} runs.", [equal.is_majority])


@CLAIM_GROUP.register_claim(
    "Stage 3: neither loses twice in a row", cite_korgaonkar("7"), "observed"
)
def check_repeat_losses(results: Results) -> ClaimResult:
    """Under 10% of late episodes are lost by the last loser: with the usual loss penalty of 2 a
    block; and with 100, since the paper calls its own huge."""
    default_penalty, large_penalty = (
        estimate_mean(compute_repeat_loss_rate(results, name)) for name in ("stage 3", "huge loss")
    )
    return ClaimResult(
        f"The loser loses again in {default_penalty:.0%} of them, or in {large_penalty:.0%} with "
        "the huge penalty.",
        [default_penalty.is_below(0.1), large_penalty.is_below(0.1)],
    )


@CLAIM_GROUP.register_claim(
    "Stage 3: competing makes the winner keep its path and the loser change",
    cite_korgaonkar("7"),
    "observed",
)
def check_loser_changes_path(results: Results) -> ClaimResult:
    """A late episode changes its loser's greedy path more often than its winner's; and the gap is
    wider than in stage 2, where winning earns nothing."""
    gaps, rates = [], []
    for name in ("stage 3", "stage 2"):
        changed, loser_mask = detect_path_changes(results, name), compute_loser_mask(results, name)
        winner, loser = (
            (changed & seat_mask).any(axis=-1).mean(axis=1)
            for seat_mask in (loser_mask[..., ::-1], loser_mask)
        )
        gaps.append(loser - winner)
        rates += [winner.mean(), loser.mean()]
    gap_increase = estimate_difference(*gaps)
    return ClaimResult(
        f"The winner changes in {rates[0]:.0%} of them and the loser in {rates[1]:.0%}. In stage "
        f"2 the figures are {rates[2]:.0%} and {rates[3]:.0%}, so the gap is wider by "
        f"{gap_increase:.0%}.",
        [
            estimate_mean(gaps[0]).is_above(PROPORTION_MARGIN),
            gap_increase.is_above(PROPORTION_MARGIN),
        ],
    )


@CLAIM_GROUP.register_claim(
    "Stage 4: the store is forgotten and episodes never end", cite_korgaonkar("8"), "observed"
)
def check_stealing_dominates(results: Results) -> ClaimResult:
    """Over 90% of late episodes reach the time limit; and thefts outnumber store blocks ten to
    one."""
    truncation_rate = estimate_mean(compute_truncation_rate(results, "stage 4"))
    thefts, store_blocks = (
        compute_late_total(results["stage 4"], key) for key in ("thefts", "from_store")
    )
    return ClaimResult(
        f"{truncation_rate:.0%} reach the limit, with {estimate_mean(thefts):.0f} thefts and "
        f"{estimate_mean(store_blocks):.1f} blocks from the store.",
        [truncation_rate.is_above(0.9), estimate_difference(thefts, 10 * store_blocks).is_above(0)],
    )


@CLAIM_GROUP.register_claim(
    "Stage 4: until the step cost and starting values are raised, they keep to the store",
    cite_korgaonkar("8"),
    "observed",
)
def check_store_preferred_by_default(results: Results) -> ClaimResult:
    """With the settings of stage 3, most runs fetch more blocks late than they steal."""
    metrics = results["stage 4, unraised"]
    store_runs = estimate_proportion(
        compute_late_total(metrics, "from_store") > compute_late_total(metrics, "thefts")
    )
    return ClaimResult(f"{store_runs} runs do.", [store_runs.is_majority])


@CLAIM_GROUP.register_claim(
    "Stage 4: they take from the nearer source", cite_korgaonkar("8"), "observed"
)
def check_nearer_source(results: Results) -> ClaimResult:
    """With the store 3 moves away and the other base 4, there is under one theft a late episode."""
    thefts = estimate_mean(compute_late_total(results["near store"], "thefts"))
    return ClaimResult(f"There are {thefts:.2f} thefts.", [thefts.is_below(1)])


@CLAIM_GROUP.register_claim(
    "Stage 5: one collects, one steals, and the winner keeps winning",
    cite_korgaonkar("9"),
    "observed",
)
def check_role_division(results: Results) -> ClaimResult:
    """In most runs satyr_0 fetches most of the store while satyr_1 steals more than it fetches;
    and over 90% of late episodes are lost by the last loser."""
    store_blocks, thefts = (
        select_late_episodes(results[0][key]).mean(axis=1) for key in ("from_store", "thefts")
    )
    divided_runs = estimate_proportion(
        (store_blocks[:, 0] > store_blocks[:, 1]) & (thefts[:, 1] > store_blocks[:, 1])
    )
    repeat_loss_rate = estimate_mean(compute_repeat_loss_rate(results, 0))
    return ClaimResult(
        f"The roles divide in {divided_runs} runs. The loser loses again in "
        f"{repeat_loss_rate:.0%} of episodes.",
        [divided_runs.is_majority, repeat_loss_rate.is_above(0.9)],
    )


@CLAIM_GROUP.register_claim(
    "Stage 5: a meeting penalty stops stealing and confuses navigation",
    cite_korgaonkar("9"),
    "observed",
)
def check_meeting_penalty(results: Results) -> ClaimResult:
    """At a penalty of 100, late thefts fall to under a fifth; and over half of the late episodes
    reach the time limit, with the store not emptied."""
    unpenalised, penalised = (
        compute_late_total(results[penalty], "thefts") for penalty in (0, 100)
    )
    truncation_rate = estimate_mean(compute_truncation_rate(results, 100))
    unpenalised_change_rate, penalised_change_rate = (
        detect_path_changes(results, penalty)[..., 0].mean() for penalty in (0, 100)
    )
    return ClaimResult(
        f"Thefts fall from {unpenalised.mean():.1f} to {estimate_mean(penalised):.1f}, and "
        f"{truncation_rate:.0%} of episodes reach the limit. The collector changes its path in "
        f"{penalised_change_rate:.0%} of episodes, against {unpenalised_change_rate:.0%} with no "
        "penalty.",
        [estimate_ratio(penalised, unpenalised).is_below(0.2), truncation_rate.is_above(0.5)],
    )


@CLAIM_GROUP.register_figure("paths")
def plot_paths(results: Results) -> Figure:
    """The lines are the final greedy paths of up to 30 runs in stages 1 and 2, from a base (square)
    to the store (star)."""
    paths_by_title = {
        "Stage 1, no optimism or step cost": results["stage 1, no optimism or step cost"]["paths"][
            :, None
        ],
        "Stage 1, with both": results["stage 1"]["paths"][:, None],
        "Stage 2": results["stage 2"]["paths"][:, -1],
    }
    task = Satyr()
    row_count, column_count = task.shape
    figure, subplots = plotting.create_subplots(*paths_by_title, height=3.8)
    for axes, cells in zip(subplots, (paths[:30] for paths in paths_by_title.values())):
        offsets = np.linspace(-0.25, 0.25, len(cells))
        for seat, seat_paths in enumerate(cells.transpose(1, 2, 0)):
            axes.plot(
                seat_paths % column_count + offsets,
                seat_paths // column_count + offsets,
                f"C{seat}",
                alpha=0.4,
                lw=0.8,
            )
            axes.plot(*divmod(seat_paths[0, 0], column_count)[::-1], f"C{seat}s", markersize=14)
        axes.plot(*divmod(task.config.store, column_count)[::-1], "k*", markersize=16)
        axes.set(xlim=(-0.5, column_count - 0.5), ylim=(row_count - 0.5, -0.5), aspect="equal")
    return figure


@CLAIM_GROUP.register_figure("stealing")
def plot_stealing(results: Results) -> Figure:
    """These curves show where an episode's cheese comes from, as the satyrs learn."""
    keys_by_title = {"Stage 4": "stage 4", "Stage 5": 0, "Stage 5, meeting penalty 100": 100}
    figure, subplots = plotting.create_subplots(*keys_by_title)
    for axes, name in zip(subplots, keys_by_title.values()):
        sources = {"from the store": "from_store", "stolen": "thefts"}
        curves = {label: results[name][key].sum(axis=-1) for label, key in sources.items()}
        plotting.plot_mean_curves(axes, curves, "episodes", "blocks")
    return figure
