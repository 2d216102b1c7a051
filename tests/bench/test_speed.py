"""The step counts and output of `coopbench speed`. No test depends on a measured rate."""

import ast
import importlib.util
import runpy
import sys
from pathlib import Path

import gymnasium
import pettingzoo
import pytest
from typer.testing import CliRunner

import coopenvs
from coopbench.cli import app
from coopbench.speed import loops, peers, rows, startup, workloads
from coopbench.speed.cases import select_cases
from coopbench.speed.peers import worker
from coopbench.speed.timing import Timer

DOCS = Path(__file__).parents[2] / "docs"


def test_rate_is_steps_per_elapsed_second():
    ticks = []

    def run_rounds(rounds):
        ticks.extend(range(rounds))
        return 6 * rounds

    assert Timer(run_rounds, 100, clock=lambda: len(ticks) * 2.0).measure_rate() == 3


@pytest.mark.parametrize(("mode", "expected"), [("NextStep", 8 * 30), ("SameStep", 8 * 40)])
def test_rows_that_only_reset_are_not_counted(mode, expected):
    env = gymnasium.make_vec("coopenvs/Chicken-v0", 8, max_episode_steps=3, autoreset_mode=mode)
    assert loops.create_vector_loop(env)(40) == expected


@pytest.mark.parametrize("view", ["aec", "parallel"])
def test_step_count_is_the_number_of_seat_actions(view):
    env = pettingzoo.make(view, "coopenvs/Chicken-v0", max_cycles=7)
    assert getattr(loops, f"create_{view}_loop")(env)(10) == 20
    assert env.state()[0] == 3  # rounds into the second episode


def test_every_id_is_timed_through_every_interface():
    timed = {(case.env_id, case.interface) for case in select_cases()}
    for env_id, entry in coopenvs.REGISTRY.items():
        multi_seat_interfaces = ("aec", "parallel", "make_batch") if entry.several_seats else ()
        if env_id.startswith("coopenvs/"):
            assert {
                (env_id, workload)
                for workload in ("make", "make_vec", "sb3", *multi_seat_interfaces)
            } <= timed
    special = {*startup.PROGRAMS, "threads"}
    assert {workload for _, workload in timed} - special == set(workloads.WORKLOADS)


def test_the_command_times_the_peers_that_are_installed(tmp_path):
    only = [
        "--only",
        "Blackjack make rules=textbook",
        "--only",
        "Blackjack make_vec rules=textbook",
    ]
    result = CliRunner().invoke(app, ["speed", "--out", str(tmp_path), "--seconds", "0.002", *only])
    assert result.exit_code == 0, result.output
    row, row_without_peer = rows.read_rows(tmp_path / "speed.csv")
    assert (row.interface, row.peer) == ("make", "Gymnasium Blackjack-v1")
    assert row.ratio == pytest.approx(row.rate / row.peer_rate, 1e-3)
    assert row_without_peer.ratio is None
    assert "EnvPool Blackjack-v1 (not installed)" in result.output
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_worker_reports_a_peer_error_and_serves_the_next_call():
    with worker.start_worker(sys.executable, 0.001) as measure_rate:
        with pytest.raises(worker.PeerError, match="no attribute 'missing'"):
            measure_rate(("peers.python_envs:missing", (), {}))
        assert measure_rate(("peers.python_envs:prepare_frozen_lake", (), {})) > 0


def test_baseline_process_runs_a_workload_by_interface():
    call = worker.WORKLOAD_FUNCTION, ("make", "coopenvs/Blackjack-v0", 1), {}
    with worker.start_worker(sys.executable, 0.001) as measure_rate:
        assert measure_rate(call) > 0


def test_every_peer_names_a_defined_function():
    for peer in (value for value in vars(peers).values() if isinstance(value, peers.Peer)):
        module_name, function_name = worker.create_peer_call(peer)[0].split(":")
        # Parsed, because the module may import a library that only the peer's interpreter has.
        path = Path(importlib.util.find_spec(f"coopbench.speed.{module_name}").origin)
        statements = ast.parse(path.read_bytes()).body
        assert function_name in {s.name for s in statements if isinstance(s, ast.FunctionDef)}


def test_page_tables_are_generated_from_the_rows():
    script = runpy.run_path(str(DOCS.parent / "benchmarks" / "update_speed_page.py"))
    builtin_row = rows.Row("CoinGame", "make_batch", 1024, "", "steps", 6e7)
    measured = [
        builtin_row.with_peer(4e6, comparison=rows.SAME_RULES, peer="Theirs", peer_version="1.0"),
        rows.Row("Maze", "make_vec", 100, "", "steps", 2e6, peak_mb=1.0),
        rows.Row("Maze", "make_vec", 1000, "", "steps", 1e6, peak_mb=7.0),
    ]
    text = script["fill_tables"]((DOCS / "speed.md").read_text("utf-8"), measured)
    assert text.count("<!-- table: ") == len(script["create_tables"]([]))
    assert "| CoinGame, `make_batch` × 1,024 | 60M | Theirs (1.0) | 4M | 15× |" in text
    assert "| 100 | 1,000 | 2M | 1M | 7.0 MB | 20.0× | 7.0× |" in text
    assert script["fill_tables"](text, measured) == text


def test_timed_user_learner_matches_the_manual():
    manual = (DOCS / "adding-a-learner.md").read_text("utf-8")
    example = manual.split('title="my_module.py"\n')[1].split("```")[0]
    timed = Path(workloads.__file__).with_name("user_rules.py").read_text("utf-8").splitlines()
    assert {line for line in example.splitlines() if not line.startswith("def ")} <= set(timed)


def test_unmatched_filter_raises_an_error_that_quotes_it():
    with pytest.raises(ValueError, match=r"'Mace' matches nothing.*Maze"):
        select_cases(["Mace"])
