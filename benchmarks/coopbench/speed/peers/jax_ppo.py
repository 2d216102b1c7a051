"""PPO in JAX on JaxMARL's Coin Game, with rollout collection and updates under one `jit`."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from coopbench.speed.peers.jax_envs import create_coin_env, create_keys
from coopbench.speed.ppo_settings import HIDDEN, MINIBATCHES, ROWS, SETTINGS, STEPS
from coopbench.speed.timing import Workload

SEATS, INPUTS, ACTIONS = 2, 36, 5
WORLDS, ROUNDS, SAMPLES = ROWS // SEATS, SETTINGS["n_steps"], STEPS // SEATS
_ENV = create_coin_env()
_ADAM = optax.chain(
    optax.clip_by_global_norm(SETTINGS["max_grad_norm"]),
    optax.adam(SETTINGS["learning_rate"], eps=1e-5),
)


class Learner(NamedTuple):
    """One seat's networks, as `(actor, critic)`, and its optimizer state."""

    networks: Any
    optimizer_state: Any


def _init_network(key: jax.Array, outputs: int, last_gain: float) -> list[Any]:
    shapes = list(pairwise((INPUTS, *HIDDEN, outputs)))
    gains = [2**0.5] * len(HIDDEN) + [last_gain]
    return [
        (jax.nn.initializers.orthogonal(gain)(subkey, shape), jnp.zeros(shape[1]))
        for subkey, shape, gain in zip(jax.random.split(key, len(shapes)), shapes, gains)
    ]


def _forward_pass(layers: list[Any], observations: jax.Array) -> jax.Array:
    activations = observations.astype(jnp.float32)
    for weights, biases in layers[:-1]:
        activations = jnp.tanh(activations @ weights + biases)
    return activations @ layers[-1][0] + layers[-1][1]


def _select_log_probs(log_probs: jax.Array, actions: jax.Array) -> jax.Array:
    return (log_probs * jax.nn.one_hot(actions, ACTIONS)).sum(-1)


def _collect_rollout(learners: dict[str, Learner], carry: Any, key: jax.Array) -> Any:
    def step_round(carry: Any, random_inputs: Any) -> Any:
        (observations, state), (world_keys, noise) = carry, random_inputs
        actions, logits = {}, {}
        for seat_index, (seat, learner) in enumerate(learners.items()):
            logits[seat] = _forward_pass(learner.networks[0], observations[seat])
            actions[seat] = (logits[seat] + noise[seat_index]).argmax(-1)
        next_observations, state, rewards, _, info = jax.vmap(_ENV.step_env)(
            world_keys, state, actions
        )
        rollout = {
            seat: (observations[seat], actions[seat], logits[seat], rewards[seat])
            for seat in observations
        }
        return (next_observations, state), (rollout, info["inner_episode_done"])

    world_keys, action_key = jax.random.split(key)
    noise = jax.random.gumbel(action_key, (ROUNDS, SEATS, WORLDS, ACTIONS))
    return jax.lax.scan(step_round, carry, (jax.random.split(world_keys, (ROUNDS, WORLDS)), noise))


def _create_samples(
    critic: Any, rollout: Any, dones: jax.Array, last_observations: jax.Array
) -> Any:
    """Add GAE advantages and returns to `rollout`, and flatten the round and world axes."""
    observations, actions, logits, rewards = rollout
    values = _forward_pass(critic, jnp.concatenate([observations, last_observations[None]]))[..., 0]
    discounts = SETTINGS["gamma"] * (1.0 - dones)
    td_errors = rewards + discounts * values[1:] - values[:-1]

    def accumulate_advantage(next_advantage: Any, step: Any) -> Any:
        advantage = step[0] + step[1] * SETTINGS["gae_lambda"] * next_advantage
        return advantage, advantage

    _, advantages = jax.lax.scan(
        accumulate_advantage, jnp.zeros(WORLDS), (td_errors, discounts), reverse=True
    )
    old_log_probs = _select_log_probs(jax.nn.log_softmax(logits), actions)
    columns = observations, actions, old_log_probs, advantages, advantages + values[:-1]
    return [column.reshape(SAMPLES, *column.shape[2:]) for column in columns]


def _compute_loss(networks: Any, minibatch: Any) -> Any:
    (actor, critic), (observations, actions, old_log_probs, advantages, returns) = (
        networks,
        minibatch,
    )
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    log_probs = jax.nn.log_softmax(_forward_pass(actor, observations))
    ratio = jnp.exp(_select_log_probs(log_probs, actions) - old_log_probs)
    clipped = ratio.clip(1 - SETTINGS["clip_range"], 1 + SETTINGS["clip_range"])
    surrogate = jnp.minimum(ratio * advantages, clipped * advantages).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()
    value_loss = jnp.square(_forward_pass(critic, observations)[:, 0] - returns).mean()
    return SETTINGS["vf_coef"] * value_loss - surrogate - SETTINGS["ent_coef"] * entropy


def _update_learner(learner: Learner, samples: Any, minibatches: Any) -> Learner:
    def apply_adam_step(learner: Learner, indices: Any) -> Any:
        gradient = jax.grad(_compute_loss)(
            learner.networks, [column[indices] for column in samples]
        )
        updates, optimizer_state = _ADAM.update(gradient, learner.optimizer_state)
        return Learner(optax.apply_updates(learner.networks, updates), optimizer_state), None

    return jax.lax.scan(apply_adam_step, learner, minibatches)[0]


def run_iteration(key: jax.Array, learners: dict[str, Learner], carry: Any) -> Any:
    """Run one iteration. Return the next call's arguments, and each seat's mean reward."""
    key, rollout_key, *epoch_keys = jax.random.split(key, 2 + SETTINGS["n_epochs"])
    carry, (rollouts, dones) = _collect_rollout(learners, carry, rollout_key)
    # XLA shuffles slowly, so the seats share their orders.
    orders = jnp.stack([jax.random.permutation(subkey, SAMPLES) for subkey in epoch_keys])
    minibatches = orders.reshape(-1, SAMPLES // MINIBATCHES)
    updated_learners = {}
    for seat, learner in learners.items():
        samples = _create_samples(learner.networks[1], rollouts[seat], dones, carry[0][seat])
        updated_learners[seat] = _update_learner(learner, samples, minibatches)
    return (key, updated_learners, carry), [rollout[-1].mean() for rollout in rollouts.values()]


def create_initial_arguments() -> Any:
    """Return the arguments of the first iteration."""
    subkeys, learners = iter(create_keys(2 * SEATS)), {}
    for seat in _ENV.agents:
        networks = _init_network(next(subkeys), ACTIONS, 0.01), _init_network(next(subkeys), 1, 1.0)
        learners[seat] = Learner(networks, _ADAM.init(networks))
    return jax.random.key(1), learners, jax.vmap(_ENV.reset)(create_keys(WORLDS))


def prepare_coin_game() -> Workload:
    run, arguments = jax.jit(run_iteration), jax.jit(create_initial_arguments)()

    def run_iterations(iterations: int) -> int:
        nonlocal arguments
        for _ in range(iterations):
            arguments, _ = run(*arguments)
        jax.block_until_ready(arguments)
        return iterations * STEPS

    return run_iterations
