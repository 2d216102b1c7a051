"""Records JaxMARL's Coin Game: start states and every transition. Run in JaxMARL's environment."""

import sys

import jax
import jaxmarl
import numpy as np

POSITION_FIELDS = ("red_pos", "blue_pos", "red_coin_pos", "blue_coin_pos")
env = jaxmarl.make("coin_game")


def stack_positions(state):
    return jax.numpy.stack([getattr(state, name) for name in POSITION_FIELDS])


@jax.jit
@jax.vmap
def simulate_case(key, positions, actions):
    start_key, step_key = jax.random.split(key)
    _, start = env.reset(start_key)
    state = start.replace(**dict(zip(POSITION_FIELDS, positions)))
    observations, next_state, rewards, *_ = env.step_env(
        step_key, state, dict(zip(env.agents, actions))
    )
    by_seat = (
        jax.numpy.stack([values[name] for name in env.agents]) for values in (observations, rewards)
    )
    return stack_positions(start), stack_positions(next_state), *by_seat


cases = np.indices((3,) * 8 + (5, 5)).reshape(10, -1).T
positions, actions = cases[:, :8].reshape(-1, 4, 2), cases[:, 8:]
results = simulate_case(jax.random.split(jax.random.key(0), len(cases)), positions, actions)
arrays = dict(zip(("starts", "next_positions", "observations", "rewards"), results))
np.savez(sys.argv[1], positions=positions, actions=actions, **arrays)
