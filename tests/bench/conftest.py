from unittest import mock

import gymnasium
import pettingzoo
import pytest
from bench_support import invoke_cli, write_agents

import coopenvs
from coopbench.reports import page


@pytest.fixture
def no_figures(monkeypatch):
    """Disable figures, which take most of a small command's time."""
    monkeypatch.setattr(page._ReportPage, "_write_task_plots", lambda *_: [])
    monkeypatch.setattr(page._ReportPage, "_write_comparison_plots", lambda *_: {})


@pytest.fixture
def registries():
    """Restore the environment registries after the test."""
    with (
        mock.patch.dict(coopenvs.REGISTRY),
        mock.patch.dict(gymnasium.registry),
        mock.patch.dict(pettingzoo.aec_registry),
        mock.patch.dict(pettingzoo.parallel_registry),
    ):
        yield


@pytest.fixture
def run(tmp_path, no_figures):
    """Return a function that runs a small `coopbench run` into `out`, with the sample agents."""
    write_agents(tmp_path)
    small_budget = ("--out", "out", "--steps", 40, "--evaluations", 4)
    return lambda *arguments, seeds=1, status=0: invoke_cli(
        tmp_path, "run", *small_budget, "--seeds", seeds, *arguments, status=status
    )


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
