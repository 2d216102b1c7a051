"""A run is repeated when a path that its code read, tested for or listed has changed."""

from unittest import mock

import pytest
from bench_support import BLACKJACK, unload_user_modules, write_agents

from coopbench import api
from coopbench.execution import file_tracking, workers
from coopbench.experiments import schema, user_modules
from coopbench.experiments.plan import make_plan

AGENT = """
import glob, importlib, os
from concurrent.futures import ThreadPoolExecutor
from os.path import isfile
from pathlib import Path
from my_agents import Fixed

def read(path):
    try:
        return int(Path(path).read_text())
    except FileNotFoundError:
        return 0

CONSTANT = read("constant.txt")

class Reader(Fixed):
    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed, action=int({expression}))
"""


@pytest.fixture
def run_agent(tmp_path, monkeypatch):
    """Return a function that runs in this process and returns the job count and the actions."""
    write_agents(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(user_modules, "_installed_modules", {})
    monkeypatch.setattr(workers, "LocalWorkers", lambda count: workers.InProcessWorker())

    def run(expression, task_count=1, scheduler=None):
        (tmp_path / "my_reader.py").write_text(AGENT.format(expression=expression))
        tasks = [{"name": f"{n}", "env": BLACKJACK, "steps": 2 + n} for n in range(task_count)]
        experiment = {"tasks": tasks, "agents": [{"agent": "my_reader:Reader", "name": "reader"}]}
        plan = make_plan(schema.validate_experiment(experiment | {"seeds": 1, "evaluations": 1}))
        runner = api.execute_plan(plan, tmp_path / "out", None, scheduler)
        assert not runner.failures
        actions = {runner.store.load_agent(task["name"], "reader").action for task in tasks}
        return runner.completed_count, actions

    yield run
    unload_user_modules()


@pytest.mark.parametrize("name", [".env", ".config/action.txt", ".cache/action.txt"])
def test_editing_a_hidden_file_repeats_the_run(run_agent, tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    for action, job_count in ((0, 1), (0, 0), (1, 1)):
        path.write_text(str(action))
        assert run_agent(f"read({name!r})") == (job_count, {action})


@pytest.mark.parametrize(
    "expression",
    [
        "read('data/a.txt')",
        "ThreadPoolExecutor(1).submit(read, 'data/a.txt').result()",
        "os.path.exists('data/a.txt')",
        "isfile('data/a.txt')",
        "Path('data/a.txt').exists()",
        "Path('data/a.txt').is_file()",
        "len(os.listdir('data'))",
        "len(glob.glob('data/*.txt'))",
        "len(list(Path('data').glob('*.txt')))",
    ],
)
def test_creating_or_deleting_an_optional_file_repeats_the_run(run_agent, tmp_path, expression):
    path = tmp_path / "data" / "a.txt"
    path.parent.mkdir()
    assert run_agent(expression) == (1, {0})
    assert run_agent(expression) == (0, {0})
    path.write_text("1")
    assert run_agent(expression) == (1, {1})
    path.unlink()
    assert run_agent(expression) == (1, {0})


def test_file_read_on_import_repeats_the_runs_of_every_task(run_agent, tmp_path):
    for action in (0, 1):
        (tmp_path / "constant.txt").write_text(str(action))
        assert run_agent("CONSTANT", task_count=2) == (2, {action})


def test_dynamically_imported_module_is_reloaded_after_an_edit(run_agent, tmp_path):
    for action in (0, 1):
        (tmp_path / "my_late.py").write_text(f"ACTION = {action}" + " " * action)
        assert run_agent("importlib.import_module('my_' + 'late').ACTION") == (1, {action})


def test_editing_a_file_that_was_only_tested_for_repeats_nothing(run_agent, tmp_path):
    for text, job_count in (("old", 1), ("edited", 0)):
        (tmp_path / "a.txt").write_text(text)
        assert run_agent("isfile('a.txt')") == (job_count, {1})


def test_file_edited_during_the_run_repeats_it(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with file_tracking.track_reads(str(tmp_path), {}) as states:
        path.read_text()
        with mock.patch.object(file_tracking, "_scopes", []):  # as another process would
            path.write_text("edited")
    assert file_tracking.has_changed_paths(states, {})


@pytest.mark.parametrize("machine", ["worker", "client"])
def test_file_on_only_one_machine_of_a_cluster_repeats_nothing(
    run_agent, tmp_path, monkeypatch, machine
):
    for name in ("worker", "client"):
        (tmp_path / name).mkdir()
    (tmp_path / machine / "a.txt").write_text("1")

    def execute_remotely(self, jobs):
        for job in jobs:
            monkeypatch.chdir(tmp_path / "worker")
            (job_result,) = workers.InProcessWorker().execute_jobs([job])
            monkeypatch.chdir(tmp_path / "client")
            yield job_result

    monkeypatch.setattr(workers.Cluster, "__init__", lambda self, address: None)
    monkeypatch.setattr(workers.Cluster, "close", lambda self: None)
    monkeypatch.setattr(workers.Cluster, "execute_jobs", execute_remotely)
    assert [run_agent("read('a.txt')", scheduler="mock")[0] for _ in range(2)] == [1, 0]
