"""Agents and BLAS limits, used from more than one thread."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_support import make_dilemma, make_env
from threadpoolctl import threadpool_info, threadpool_limits

from coopagents import PPO, NeuralQ, QLearning, RandomAgent
from coopagents.neural.threads import limit_blas_threads


def call_in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(timeout=60)


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def get_counts_with_limit_of_three():
    with threadpool_limits(3, "blas"):
        return get_blas_thread_counts()


@pytest.mark.parametrize("cls", [QLearning, PPO, NeuralQ, RandomAgent])
def test_learn_in_second_thread_raises(cls):
    agent = cls(make_dilemma())
    with pytest.raises(RuntimeError, match="another thread"):
        agent.learn(1, lambda _: call_in_thread(lambda: agent.learn(1)))


@pytest.mark.parametrize("method", ["run", "seat"])
def test_learn_on_child_in_second_thread_raises(method):
    agent = PPO(make_env("parallel", "PrisonersDilemma"), runs=2)
    child = getattr(agent, method)(1)
    with pytest.raises(RuntimeError, match="another thread"):
        agent.learn(1, lambda _: call_in_thread(lambda: child.learn(1)))


def test_lock_is_released_after_an_error():
    agent = RandomAgent(make_dilemma())
    with pytest.raises(ZeroDivisionError):
        agent.learn(1, lambda _: 1 / 0)
    assert call_in_thread(lambda: agent.learn(1)).num_timesteps == 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_copy_made_during_learn_trains_in_another_thread(clone):
    copies = []
    PPO(make_dilemma(), worlds=1).learn(
        1, lambda agent: copies.append(call_in_thread(lambda: clone(agent).learn(1)))
    )
    assert copies[0].num_timesteps == 2


def test_other_thread_can_limit_blas_after_context_exits():
    with limit_blas_threads():
        assert get_blas_thread_counts() == {1}
    assert call_in_thread(get_counts_with_limit_of_three) == {3}


def test_last_thread_to_exit_restores_blas_limit():
    entered, released = threading.Event(), threading.Event()

    def hold_limit():
        with limit_blas_threads():
            entered.set()
            released.wait(60)
            return get_blas_thread_counts()

    original_counts = get_blas_thread_counts()
    with ThreadPoolExecutor(1) as pool:
        with limit_blas_threads():
            future = pool.submit(hold_limit)
            entered.wait(60)
        released.set()
        assert future.result() == {1}
        assert get_blas_thread_counts() == original_counts
        assert get_counts_with_limit_of_three() == {3}
