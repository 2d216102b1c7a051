"""Converts what earlier releases saved to the current format.

Files are recognised by their contents, since a user's subclass is saved under its own name.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from coopagents.interface import EnvInterface, deserialize_space
from coopagents.training.settings import MAX_LOG_STD, SCALE_ONLY
from coopagents.training.space_encoder import get_action_scaling
from coopenvs.core.task import Array

type Json = dict[str, Any]
type Contents = tuple[Json, dict[str, Array]]


def migrate_file(revision: int, header: Json, arrays: dict[str, Array]) -> Contents:
    """Return the header and arrays of a file of this `revision`, as `save` writes them now."""
    if "clocks" in header and "trainings" in header["clocks"]:
        return _migrate_single_run_neural_q(header, arrays)
    if "settings" not in header:
        return _migrate_random_agent(header, arrays)
    if revision == 1 and "adam_steps" in arrays:
        action_space = deserialize_space(header["interface"]["action_space"])
        return header | {
            "settings": _migrate_ppo_settings(header["settings"], action_space)
        }, arrays
    return header, arrays


def _migrate_ppo_settings(settings: Json, action_space: spaces.Space) -> Json:
    """Return the settings that behave as `settings` did in revision 1.

    There, `log_std_init` was relative to half the width of the action bounds, and
    `normalize_advantage=False` still divided advantages by the running scale of the returns.
    """
    log_std_init = None
    if settings["log_std_init"] and isinstance(action_space, spaces.Box):
        half_widths = get_action_scaling(action_space)[1].astype(float).ravel()
        log_stds = settings["log_std_init"] + np.log(np.where(half_widths, half_widths, 1))
        log_stds = log_stds.clip(-MAX_LOG_STD, MAX_LOG_STD)
        log_std_init = log_stds.tolist() if np.ptp(log_stds) else log_stds.item(0)
    return settings | {
        "log_std_init": log_std_init,
        "normalize_advantage": settings["normalize_advantage"] or SCALE_ONLY,
    }


def restore_discrete_dtypes(saved: EnvInterface, current: EnvInterface) -> EnvInterface:
    """Return `saved` with the `Discrete` dtypes of `current`, which revision 1 did not store."""
    return replace(
        saved,
        observation_space=_copy_dtypes(saved.observation_space, current.observation_space),
        action_space=_copy_dtypes(saved.action_space, current.action_space),
    )


def _copy_dtypes(saved: spaces.Space, current: spaces.Space) -> spaces.Space:
    match saved, current:
        case spaces.Discrete() as old, spaces.Discrete() as new:
            return new if (old.n, old.start) == (new.n, new.start) else old
        case spaces.Tuple() as old_tuple, spaces.Tuple() as new_tuple if len(old_tuple) == len(
            new_tuple
        ):
            return spaces.Tuple(list(map(_copy_dtypes, old_tuple, new_tuple)))
        case spaces.Dict(spaces=old_entries), spaces.Dict(spaces=new_entries):
            return spaces.Dict(
                [
                    (key, _copy_dtypes(subspace, new_entries.get(key, subspace)))
                    for key, subspace in old_entries.items()
                ]
            )
    return saved


def _migrate_single_run_neural_q(header: Json, arrays: dict[str, Array]) -> Contents:
    """Migrate a first-format NeuralQ file, which has no run axis and counters in its header."""
    counters, network_count = header["clocks"], len(arrays["weights"])
    arrays = arrays | {
        "scale": arrays["scale"].reshape(network_count),
        "trainings": np.full(network_count, counters["trainings"]),
        "steps": np.array(counters["steps"]),
        "episodes": np.array(counters["episodes"]),
    }
    return {
        "interface": header["interface"] | {"groups": header["species"]},
        "settings": header["settings"] | {"seed": header["seed"]},
        "first_run": 0,
    }, {name: array[None] for name, array in arrays.items()}


def _migrate_random_agent(header: Json, arrays: dict[str, Array]) -> Contents:
    """Migrate a first-format RandomAgent file, which has a seed but no settings or counters."""
    counters = dict.fromkeys(("steps", "episodes"), np.zeros(1, np.int64))
    return header | {"settings": {"seed": header["seed"]}, "first_run": 0}, arrays | counters
