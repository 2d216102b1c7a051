"""A Stable-Baselines3 `VecEnv` that steps many worlds in one call."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from coopenvs.core import checks
from coopenvs.registry import get_registration, make_batch
from coopenvs.views.attribute_guard import AttributeGuard
from coopenvs.views.dicts import InfoList, create_info_list_builder
from coopenvs.views.vector import BatchVectorEnv

try:
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnv
    from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, tile_images
except ImportError as error:
    raise ImportError("coopenvs.sb3 needs Stable-Baselines3: install coopenvs[deep]") from error


def make_vec_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    all_seats: bool = False,
    **options: Any,
) -> NativeVecEnv:
    """Create a `VecEnv` of `n_envs` worlds, with one row per world, or per seat if `all_seats`.

    `options` are those of `gymnasium.make_vec`, or those of `make_batch` if `all_seats`. If `seed`
    is None, it is sampled from NumPy's global generator, which `set_random_seed` seeds.
    """
    get_registration(env_id)
    if invalid_names := options.keys() & {"autoreset_mode", "copy"}:
        raise TypeError(
            f"make_vec_env has no option {min(invalid_names)!r}: SB3 determines its value"
        )
    if options.get("vector_reward"):
        checks.raise_invalid_value(
            "vector_reward", True, "False: Stable-Baselines3 needs scalar rewards"
        )
    make: Any = make_batch if checks.check_bool("all_seats", all_seats) else gymnasium.make_vec
    env = NativeVecEnv(make(env_id, n_envs, **options))
    env.seed(seed)
    return env


def _create_proxy(name: str) -> Any:
    """Return a property that forwards `name` to the underlying vector environment."""
    return property(
        lambda env: getattr(env.rows, name), lambda env, value: setattr(env.rows, name, value)
    )


class NativeVecEnv(AttributeGuard, VecEnv):
    """Steps all worlds in one compiled call, and reports episodes as SB3's `Monitor` does."""

    task, render_mode, time_limit = map(_create_proxy, ("task", "render_mode", "time_limit"))
    others, deterministic, np_random = map(_create_proxy, ("others", "deterministic", "np_random"))
    state_names, state_space = map(_create_proxy, ("state_names", "single_state_space"))

    _actions: np.ndarray

    def __init__(self, vector_env: BatchVectorEnv) -> None:
        self.rows = vector_env
        self._pending_seed: int | None = None
        self._episode_returns = np.zeros(vector_env.num_envs)
        self._start_time = time.time()
        super().__init__(
            vector_env.num_envs, vector_env.single_observation_space, vector_env.single_action_space
        )
        self.metadata = dict(vector_env.metadata)
        self._cache_step_attributes()
        self._built = True

    def _cache_step_attributes(self) -> None:
        self._build_step_infos = create_info_list_builder(
            self.rows.task, **{"TimeLimit.truncated": False}
        )
        self._build_reset_infos = create_info_list_builder(self.rows.task)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_build_step_infos": None, "_build_reset_infos": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._cache_step_attributes()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed world `i` with `seed + i` at the next reset."""
        self._pending_seed = first_seed = checks.check_integer(
            "seed", super().seed()[0] if seed is None else seed
        )
        self._reset_seeds()
        return [first_seed + row // len(self.rows.seats) for row in range(self.num_envs)]

    def reset(self) -> np.ndarray:
        """Reset every world, applying the values passed to `seed` and `set_options`."""
        seat_count = len(self.rows.seats)
        row_options = self._options
        checks.check_sequence("options", row_options, self.num_envs)
        if all(map(_has_equal_options, row_options, row_options[1:])):
            self._reset_worlds(
                self._pending_seed, row_options[0], np.ones(self.rows.num_worlds, bool)
            )
        else:
            for row in range(self.num_envs):
                if not _has_equal_options(row_options[row], row_options[row - row % seat_count]):
                    checks.raise_invalid_value(
                        "options", row_options, "the same for all rows of a world"
                    )
            for world_index, options in enumerate(row_options[::seat_count]):
                self._reset_worlds(
                    self._pending_seed, options, np.arange(self.rows.num_worlds) == world_index
                )
        self._pending_seed = None
        self._reset_options()
        return self.rows.observe()

    def _reset_worlds(self, seed: object, options: object, world_mask: np.ndarray) -> None:
        self.rows.reset_worlds(seed, options, world_mask)
        self._record_episode_starts(np.flatnonzero(np.repeat(world_mask, len(self.rows.seats))))

    def _record_episode_starts(self, reset_rows: np.ndarray) -> None:
        self._episode_returns[reset_rows] = 0
        info_values, action_masks = self.rows.get_info_arrays()
        infos = self._build_reset_infos(
            info_values[:, reset_rows], None if action_masks is None else action_masks[reset_rows]
        )
        for row, info in zip(reset_rows.tolist(), infos):
            self.reset_infos[row] = info

    def _reset_rows(
        self, row_indices: list[int], *, seed: object = None, options: object = None
    ) -> list[Any]:
        """Implement `env_method("reset")`, which gives all selected worlds the same `seed`."""
        row_mask = np.zeros(self.num_envs, bool)
        row_mask[row_indices] = True
        world_mask = self.rows.to_world_mask(row_mask, "indices")
        self._reset_worlds(None if seed is None else [seed] * len(world_mask), options, world_mask)
        observations = self.rows.observe()
        return [(observations[row], self.reset_infos[row]) for row in row_indices]

    def step_async(self, actions: np.ndarray) -> None:
        self.__dict__["_actions"] = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        vector_env = self.rows
        ended_count = vector_env.step_worlds(self._actions)
        rewards, terminated, truncated = vector_env.get_step_results()
        np.add(self._episode_returns, rewards, out=self._episode_returns)
        rewards = rewards.astype(np.float32)
        done = terminated | truncated
        observations = vector_env.observe()
        infos = self._build_step_infos(*vector_env.get_info_arrays())
        if ended_count:
            observations = self._finish_episodes(np.flatnonzero(done), observations, infos)
        if vector_env.render_mode == "human":
            vector_env.render()
        return observations, rewards, done, infos

    def _finish_episodes(
        self, done_rows: np.ndarray, final_observations: np.ndarray, infos: InfoList
    ) -> np.ndarray:
        """Record the ended episodes in `infos`, reset their worlds and return the observations."""
        vector_env = self.rows
        elapsed_seconds = round(time.time() - self._start_time, 6)
        lengths = vector_env.batch.arrays.worlds["steps"][done_rows // len(vector_env.seats)]
        columns = (
            done_rows,
            self._episode_returns[done_rows],
            lengths,
            vector_env.get_step_results()[1][done_rows],
        )
        for row, episode_return, length, terminated in zip(
            *(column.tolist() for column in columns)
        ):
            info = infos[row]
            info["episode"] = {"r": episode_return, "l": length, "t": elapsed_seconds}
            info["terminal_observation"] = final_observations[row]
            info["TimeLimit.truncated"] = not terminated
        vector_env.reset_ended_worlds()
        self._record_episode_starts(done_rows)
        return vector_env.observe()

    def close(self) -> None:
        self.rows.close()

    def state(self) -> np.ndarray:
        """Return the global states as `float32[world, entry]`, in the order of `state_names`."""
        return self.rows.state()

    def get_images(self) -> Sequence[np.ndarray | None]:
        """Return, for each row, a frame of its world."""
        return (
            self.env_method("render") if self.render_mode == "rgb_array" else [None] * self.num_envs
        )

    def render(self, mode: str | None = None) -> np.ndarray | None:
        if self.render_mode == "rgb_array" and mode in (None, "rgb_array"):
            return tile_images(self.rows.render())  # one tile per world, not per seat
        return super().render(mode)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name in ("observation_space", "action_space", "state_space"):
            attr_name = f"single_{attr_name}"
        return [getattr(self.rows, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        if not self._has_all_rows(indices):
            raise ValueError(f"All rows share their attributes: set {attr_name} for all or none")
        if attr_name in ("step", "reset", "copy"):  # this class does not use these
            self._raise_read_only(attr_name)
        setattr(self.rows, attr_name, value)

    def _has_all_rows(self, indices: VecEnvIndices) -> bool:
        return len(set(np.arange(self.num_envs)[list(self._get_indices(indices))])) == self.num_envs

    def env_method(
        self,
        method_name: str,
        *method_args: Any,
        indices: VecEnvIndices = None,
        **method_kwargs: Any,
    ) -> list[Any]:
        row_indices, method = list(self._get_indices(indices)), getattr(self.rows, method_name)
        if method_name == "reset":
            return self._reset_rows(row_indices, *method_args, **method_kwargs)
        is_per_row = method_name in ("action_masks", "render", "state")
        if method_name == "step" or not (is_per_row or self._has_all_rows(row_indices)):
            raise ValueError(
                f"All worlds share one batch, so {method_name} cannot be called per row"
            )
        result = method(*method_args, **method_kwargs)
        if result is None or not is_per_row:
            return [result] * len(row_indices)
        # All seats of a world share its frame and state.
        rows_per_result = self.num_envs // len(result)
        return [result[row // rows_per_result] for row in row_indices]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        # evaluate_policy checks for a Monitor to detect info["episode"], which this class sets.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _has_equal_options(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return first is second or data_equivalence(first, second, exact=True)
