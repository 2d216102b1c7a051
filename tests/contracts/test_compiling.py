"""Compiled code is cached, is never stale, and needs no writable directory."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from scipy.linalg import cython_blas

from coopenvs.core import intrinsics
from coopenvs.core.batch import Batch
from coopenvs.tasks.blackjack import Blackjack

PRIZES_SOURCE = """
from coopenvs.core.compiling import rule

@rule
def get_prize(table):
    return table[{index}]
"""
TASK_SOURCE = """
from typing import NamedTuple
import numpy as np
from gymnasium import spaces
import prizes
from bonus import BONUS
from coopenvs.core.compiling import rule
from coopenvs.core.task import Rules, Task

class Config(NamedTuple):
    table: np.ndarray

@rule
def reset(config, world, pieces):
    pass

@rule
def step(config, world, pieces, actions, rewards):
    return True

@rule
def observe(config, world, pieces, seat):
    return prizes.get_prize(config.table) + BONUS

class Lottery(Task):
    rules = Rules(Config, reset, step, observe, actions=1, seats=1)
    config = Config(np.array([10, 20]))
    observation_space = spaces.Discrete(99)
"""
MAIN_SOURCE = """
import gymnasium, coopenvs
coopenvs.register("Lottery-v0", "lottery:Lottery", several_seats=False)
print(gymnasium.make("Lottery-v0").reset()[0])
"""


@pytest.fixture
def run_lottery(tmp_path):
    """Return a function that writes a three-module task, runs it and returns the output lines."""

    def run_process(index=0, bonus=0, **variables):
        files = {
            "lottery": TASK_SOURCE,
            "prizes": PRIZES_SOURCE.format(index=index),
            "bonus": f"BONUS = {bonus}",
        }
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        command = [sys.executable, "-B", "-c", MAIN_SOURCE]
        process = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return (process.stdout + process.stderr).splitlines()

    return run_process


def test_cache_is_used_until_imported_rule_or_constant_changes(run_lottery):
    assert run_lottery() == ["10"]
    *cache_log, result = run_lottery(NUMBA_DEBUG_CACHE="1")
    assert result == "10"
    assert any("data loaded" in line for line in cache_log)
    assert not any("saved" in line for line in cache_log)
    assert run_lottery(index=1) == ["20"]
    assert run_lottery(index=1, bonus=3) == ["23"]


def test_disabling_bounds_checks_takes_effect_with_warm_cache(run_lottery):
    assert "RuleError: The rule observe returned 110" in run_lottery(bonus=100)[-1]
    assert run_lottery(bonus=100, NUMBA_BOUNDSCHECK="0") == ["110"]


def test_cache_directory_need_not_be_writable(run_lottery, tmp_path):
    (tmp_path / "cache").write_text("a file, so that even root cannot create the directory")
    assert run_lottery(NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator") == ["10"]


def test_corrupt_cache_is_rewritten_and_unwritable_cache_is_skipped(run_lottery, tmp_path):
    run_lottery()
    (index_file,), (data_file,) = (
        list((tmp_path / "cache").rglob(f"*.{extension}")) for extension in ("nbi", "nbc")
    )
    for file, byte_count in ((index_file, 0), (data_file, 99)):
        file.write_bytes(file.read_bytes()[:byte_count])
        assert run_lottery() == ["10"]
        assert len(file.read_bytes()) > 99
    data_file.unlink()
    data_file.mkdir()  # even root cannot overwrite a directory
    assert run_lottery() == ["10"]


def test_rules_cannot_share_config_class():
    with pytest.raises(ValueError, match="class of their own"):
        replace(Blackjack.rules, actions=3)


def test_seat_count_must_match_rules():
    class TwoSeatBlackjack(Blackjack):
        seats = ("first", "second")

    with pytest.raises(ValueError, match="TwoSeatBlackjack's seats=2"):
        Batch(TwoSeatBlackjack(), 1)


def test_import_loads_no_heavy_dependency():
    heavy = "{'numba', 'scipy', 'torch', 'pygame', 'pandas', 'matplotlib', 'coopagents'}"
    code = f"import sys, coopenvs; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_blas_with_64_bit_integers_is_rejected(monkeypatch):
    signature = "void (char *, char *, int64_t *, int64_t *)"
    monkeypatch.setitem(cython_blas.__pyx_capi__, "sgemm", signature)
    with pytest.raises(ImportError, match="32-bit integers"):
        intrinsics.load_blas_routine("sgemm")
