"""JAX peers in their fastest form: many steps per call, under `jit`, `vmap` and `scan`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coopbench.speed.timing import Workload

WORLDS, MAZE_WORLDS, ROOMS_SIDE = 1024, 4096, 13
EPSILON = 0.1
# Rounds per call: the fastest of 16, 64 and 256. The maze's results then stay in the CPU cache.
ROUNDS, MAZE_ROUNDS = 256, 16
FORAGING_ROUNDS = 50  # an episode


def create_keys(key_count: int) -> jax.Array:
    return jax.random.split(jax.random.key(0), key_count)


def _create_scan_loop(
    step: Callable[..., Any],
    state: Any,
    inputs: Callable[..., Any],
    seat_count: int,
    reset: Callable[[Any], Any] | None = None,
) -> Workload:
    """Return a workload that scans `step(state, keys, inputs)` over many rounds.

    `step` returns all worlds' next state and the user's outputs. `inputs(key)` returns the inputs
    as `[round, world]`, since sampling in bulk is faster than per round. With `reset(keys)`, every
    call resets all worlds.
    """
    shape = jax.tree.leaves(inputs(jax.random.key(0)))[0].shape[:2]

    def step_round(state: Any, round_inputs: Any) -> Any:
        return step(state, *round_inputs)

    def scan_rounds(key: jax.Array, state: Any) -> Any:
        key, world_key, input_key = jax.random.split(key, 3)
        round_inputs = jax.random.split(world_key, shape), inputs(input_key)
        if reset:
            state = reset(round_inputs[0][0])
        return key, *jax.lax.scan(step_round, state, round_inputs)

    run, key = jax.jit(scan_rounds, donate_argnums=1), jax.random.key(1)
    state = jax.tree.map(jnp.copy, state)  # a donated state must not hold one buffer twice

    def run_calls(calls: int) -> int:
        nonlocal key, state
        for _ in range(calls):
            key, state, results = run(key, state)
            jax.tree.map(np.asarray, results)
        jax.block_until_ready(state)
        return calls * shape[0] * shape[1] * seat_count

    return run_calls


def prepare_four_rooms() -> Workload:
    import gymnax

    env, params = gymnax.make("FourRooms-misc")

    def step(state: Any, key: jax.Array, action: Any) -> Any:
        observations, state, reward, terminated, truncated, _ = env.step(key, state, action, params)
        return state, (observations, reward, terminated, truncated)

    _, state = jax.vmap(env.reset)(create_keys(MAZE_WORLDS))
    actions = np.random.default_rng(0).integers(4, size=(MAZE_ROUNDS, MAZE_WORLDS))
    return _create_scan_loop(jax.vmap(step), state, lambda _: actions, 1)


def _create_jaxmarl_loop(env: Any, step_env: Callable[..., Any]) -> Workload:
    def step(state: Any, key: jax.Array, actions: Any) -> Any:
        observations, state, rewards, dones, _ = step_env(key, state, actions)
        return state, (observations, rewards, dones)

    rng = np.random.default_rng(0)
    actions = {seat: rng.integers(5, size=(ROUNDS, WORLDS)) for seat in env.agents}
    _, state = jax.vmap(env.reset)(create_keys(WORLDS))
    return _create_scan_loop(jax.vmap(step), state, lambda _: actions, len(env.agents))


def create_coin_env() -> Any:
    """Create the Coin Game. Its `step_env` autoresets after 100 rounds, faster than `step`."""
    import jaxmarl

    return jaxmarl.make("coin_game", num_inner_steps=100, num_outer_steps=1)


def prepare_coin_game() -> Workload:
    env = create_coin_env()
    return _create_jaxmarl_loop(env, env.step_env)


def prepare_simple_tag() -> Workload:
    import jaxmarl

    env = jaxmarl.make("MPE_simple_tag_v3")
    return _create_jaxmarl_loop(env, env.step)


def prepare_foraging(reset_mode: str) -> Workload:
    """Prepare foraging. `reset_mode` is Jumanji's `"wrapper"`, or the faster `"together"`."""
    from jumanji.environments.routing.lbf import LevelBasedForaging
    from jumanji.environments.routing.lbf.generator import RandomGenerator
    from jumanji.wrappers import VmapAutoResetWrapper, VmapWrapper

    generator = RandomGenerator(grid_size=8, num_agents=2, num_food=2, fov=8)
    wrapper = VmapAutoResetWrapper if reset_mode == "wrapper" else VmapWrapper
    env = wrapper(LevelBasedForaging(generator, time_limit=FORAGING_ROUNDS))
    actions = np.random.default_rng(0).integers(6, size=(FORAGING_ROUNDS, WORLDS, 2))

    def step(state: Any, _: Any, actions: Any) -> Any:
        state, time_step = env.step(state, actions)
        return state, (time_step.observation, time_step.reward, time_step.step_type)

    def reset(world_keys: Any) -> Any:
        return env.reset(world_keys)[0]

    state = jax.jit(reset)(create_keys(WORLDS))
    return _create_scan_loop(
        step, state, lambda _: actions, 2, reset if reset_mode == "together" else None
    )


def prepare_q_learning() -> Workload:
    """Prepare ε-greedy Q-learning with a table for each run."""
    import gymnax

    env, params = gymnax.make("FourRooms-misc")

    def get_cell_index(position: Any) -> Any:
        return (position[0] * ROOMS_SIDE + position[1]).astype(int)

    def step(learner: Any, key: jax.Array, uniform_sample: Any) -> Any:
        q, state = learner
        cell_index = get_cell_index(state.pos)
        action = jnp.where(
            uniform_sample < EPSILON,
            (uniform_sample / EPSILON * 4).astype(int),
            q[cell_index].argmax(),
        )
        _, state, reward, terminated, _, info = env.step(key, state, action, params)
        next_value = jnp.where(terminated, 0.0, q[get_cell_index(info["final_observation"])].max())
        q = q.at[cell_index, action].add(0.1 * (reward + 0.95 * next_value - q[cell_index, action]))
        return (q, state), None

    _, state = jax.vmap(env.reset)(create_keys(WORLDS))
    learners = jnp.ones((WORLDS, ROOMS_SIDE**2, 4)), state
    return _create_scan_loop(
        jax.vmap(step), learners, lambda key: jax.random.uniform(key, (ROUNDS, WORLDS)), 1
    )
