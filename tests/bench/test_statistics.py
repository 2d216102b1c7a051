"""A report's statistics, checked against SciPy and their definitions."""

import itertools
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from coopbench.clock import cpu_clock
from coopbench.evaluation import statistics
from coopbench.reports import comparisons, tables

NAN = float("nan")


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 8, 30])
def test_iqm_trims_a_quarter_from_each_end(count):
    values = np.random.default_rng(count).exponential(size=count)
    trim_count = count // 4
    assert statistics.estimate_statistic(values).value == pytest.approx(
        np.sort(values)[trim_count : count - trim_count].mean()
    )


@pytest.mark.parametrize("task_count", [1, 3])
def test_intervals_are_scipys_percentile_bootstrap(task_count):
    samples = np.random.default_rng(1).exponential(size=(task_count, 20)) + np.c_[:task_count]

    def compute_pooled_iqm(*groups, axis):
        return stats.trim_mean(np.concatenate(groups, axis), 0.25, axis)

    estimate = statistics.estimate_statistic if task_count == 1 else statistics.estimate_aggregate
    expected = stats.bootstrap(
        samples,
        compute_pooled_iqm,
        n_resamples=statistics.RESAMPLE_COUNT,
        method="percentile",
        rng=0,
    )
    assert estimate(*samples)[1:] == pytest.approx(tuple(expected.confidence_interval))


def test_task_weights_are_independent_of_run_counts():
    assert statistics.estimate_aggregate([0.0] * 40, [1.0] * 2) == pytest.approx((0.5, 0.5, 0.5))


@pytest.mark.parametrize("run_counts", [(2, 2, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4), (5, 1, 7)])
def test_aggregate_of_constant_tasks_equals_its_limits_for_any_run_counts(run_counts):
    tasks = [[score] * count for score, count in zip((0, 0, 1), run_counts)]
    # The quantile function is 1 above 2/3, which is 1/6 of the interquartile range.
    assert statistics.estimate_aggregate(*tasks) == pytest.approx((1 / 6,) * 3)


@pytest.mark.parametrize("statistic", ["iqm", "mean"])
def test_aggregate_matches_trim_mean_of_runs_replicated_to_equal_weights(statistic):
    rng = np.random.default_rng(0)
    for _ in range(30):
        tasks = [
            rng.normal(size=count).round(1) for count in rng.integers(1, 7, rng.integers(2, 5))
        ]
        # 240 is a multiple of 4 and of every run count, so trim_mean splits no replica.
        pooled = np.concatenate([task.repeat(240 // len(task)) for task in tasks])
        expected = stats.trim_mean(pooled, 0.25) if statistic == "iqm" else pooled.mean()
        value = statistics.estimate_aggregate(*tasks, statistic=statistic).value
        assert value == pytest.approx(expected)


def test_aggregate_lies_within_its_interval():
    rng = np.random.default_rng(1)
    for _ in range(50):
        tasks = [rng.integers(3, size=count) for count in (2, *rng.integers(1, 7, 2))]
        value, low, high = statistics.estimate_aggregate(*tasks)
        assert low - 1e-12 <= value <= high + 1e-12


def test_undefined_resamples_make_the_interval_unbounded():
    # Every defined ratio is 2, but (2/3)^3 of the resamples are 0 / 0.
    ratio = statistics.bootstrap_statistic(
        lambda runs, axis: np.divide(*runs.mean(axis)), [[0, 0, 2], [0, 0, 1]]
    )
    assert ratio == (2, -np.inf, np.inf)


def test_summary_of_a_metric_covers_the_runs_that_have_it():
    run = {"step": 1, "cpu_seconds": 1, "return": 0}
    finals = [run, run | {"share": NAN}, run | {"share": 0.2}, run | {"share": 0.4}]
    assert tables.summarise_runs(finals, "mean", True)["share"] == pytest.approx(0.3)


def test_one_run_has_no_interval():
    assert statistics.estimate_statistic([3.0]) == pytest.approx((3, NAN, NAN), nan_ok=True)


def test_solved_index_starts_the_final_sequence_of_passes():
    assert statistics.find_solved_index([True, False, True, True]) == 2
    assert statistics.find_solved_index([True, True, False]) is None


def test_an_unsolved_median_run_gives_only_a_bound():
    solved, unsolved = (
        statistics.compute_median_solve_cost(s, [9, 9, 9]) for s in ([1, 2, NAN], [1, NAN, NAN])
    )
    assert solved == pytest.approx((2, NAN), nan_ok=True)
    assert unsolved == pytest.approx((NAN, 9), nan_ok=True)


def test_improvement_probability_counts_pairs_and_weights_tasks_equally():
    estimate = statistics.estimate_improvement([[1, 2, 3], [5.0]], [[2, 0], [5.0] * 9])
    assert estimate.value == pytest.approx((4.5 / 6 + 0.5) / 2)
    assert estimate.low < estimate.value < estimate.high


def test_profile_is_the_fraction_of_runs_that_reach_each_score():
    estimate = statistics.estimate_profile(np.array([0, 0.5, 1]), [0.2, 0.6, 1.0, -1], [1.0])
    assert estimate.value.tolist() == [(0.75 + 1) / 2, (0.5 + 1) / 2, (0.25 + 1) / 2]


@pytest.mark.parametrize(("statistic", "expected"), [("iqm", (-400, 0)), ("mean", (-380, 0.1))])
def test_returns_and_metrics_share_one_statistic(statistic, expected):
    finals = [{"step": 1, "cpu_seconds": 1, "return": -400, "cooperation": 0}] * 9
    finals.append(finals[0] | {"return": -200, "cooperation": 1})
    row = tables.summarise_runs(finals, statistic, True)
    assert (row["return"], row["cooperation"]) == pytest.approx(expected)


@pytest.mark.parametrize(("tick", "is_used"), [(1e-6, True), (0.0156, False)])
def test_a_coarse_cpu_clock_is_not_used(monkeypatch, tick, is_used):
    readings = (tick * (count // 3) for count in itertools.count())
    monkeypatch.setattr(time, "process_time", lambda: next(readings))
    assert cpu_clock.__wrapped__() is (time.process_time if is_used else time.perf_counter)


def test_the_aggregate_compares_agents_on_the_same_tasks():
    scores = {"wide": {"a": 1.0, "b": 1.0, "c": -9.0}, "narrow": {"a": 0.0, "b": 0.5}}
    finals = pd.DataFrame(
        {"task": task, "agent": agent, "score": task_scores[task], "solved": task_scores[task] == 1}
        for task in "abc"
        for agent, task_scores in scores.items()
        if task in task_scores
    )
    rows = comparisons.compute_aggregate(finals).query("tasks == 'a; b'")
    assert rows[["agent", "score", "solved"]].values.tolist() == [
        ["wide", 1, 1],
        ["narrow", 0.25, 0],
    ]


@pytest.mark.parametrize(
    ("builtin_seconds", "sb3_seconds", "verdict"),
    [
        (0.01, 2, "Ours takes 200 times less"),
        (4, 2, "SB3 wins: it takes 2.0 times less"),
        (0.1, NAN, "Only ours solves it, in over 50 times less"),
        (NAN, 2, "SB3 wins: only it solves it; sb3 scores higher (1.00 against 0.50)"),
        (0, 2, "Both solve it, and the clock was too coarse for a ratio"),
        (NAN, NAN, "Neither solves it"),
    ],
)
def test_contest_verdict_identifies_the_faster_family(builtin_seconds, sb3_seconds, verdict):
    families, seconds = ["coopagents", "sb3"], np.array([builtin_seconds, sb3_seconds], float)
    solved = ~np.isnan(seconds)
    summary = pd.DataFrame({"task": "t", "agent": families, "family": families}).assign(
        solved=solved,
        solved_untrained=False,
        score=np.where(solved, 1, 0.5),
        cpu_seconds_to_solve=seconds,
        cpu_seconds_to_solve_above=np.where(solved, NAN, 5),
    )
    assert comparisons.compare_solve_times(summary)["verdict"].tolist() == [verdict]
