"""Allocates a tabular agent's tables and sets their initial values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coopagents import schedules
from coopagents.components import expand_by_component
from coopagents.tabular.algorithm import Algorithm
from coopagents.tabular.settings import Layout
from coopagents.tabular.state import allocate_arrays, get_table_shape
from coopenvs.core import checks
from coopenvs.core.randomness import derive_stream_states, generate_consecutive_seeds
from coopenvs.core.task import Array

_INITIAL_SALT = "initial"


def get_table_count(tables: object, seat_count: int) -> int:
    if isinstance(tables, str):
        return (
            seat_count if checks.check_choice("tables", tables, ("each", "shared")) == "each" else 1
        )
    return checks.check_integer("tables", tables, 1, seat_count)


def check_initial(initial: Any, layout: Layout, state_count: int, table_count: int) -> Any:
    """Validate `initial`. Return a number, a list by component, or a table as nested tuples."""
    if checks.is_sequence(initial) and (np.ndim(initial) > 1 or not layout.components):
        table, shapes = (
            np.asarray(initial),
            [(state_count, layout.action_count), (layout.action_count,)],
        )
        shapes.append((table_count, *shapes[0]))
        if table.shape not in shapes or table.dtype.kind not in "iuf":
            raise ValueError(
                f"initial has shape {table.shape} and dtype {table.dtype}: a table of initial "
                f"values must be numbers of shape {' or '.join(map(str, shapes))}"
            )
        checks.number("initial's largest value", float(np.abs(table).max()))
        return _to_nested_tuples(table.astype(float).tolist())
    values = expand_by_component("initial", initial, layout.components, 0.0)
    # A single value is split, so that the components add up to it.
    divisor = 1 if isinstance(initial, dict) or checks.is_sequence(initial) else len(values)
    return layout.unwrap_if_scalar([checks.number("initial", value) / divisor for value in values])


def _to_nested_tuples(rows: list[Any]) -> tuple[Any, ...]:
    return tuple(map(_to_nested_tuples, rows) if isinstance(rows[0], list) else rows)


def create_tables(
    algorithm: Algorithm,
    settings: Mapping[str, Any],
    layout: Layout,
    shape: tuple[int, int, int],
    first_seat: int,
) -> dict[str, Array]:
    """Return each non-scratch table, `[run, table, ...]`. `shape` is (runs, tables, states)."""
    run_count, table_count, state_count = shape
    persistent = {name: table for name, table in algorithm.all_tables.items() if not table.scratch}
    state_count_text = f"{state_count:,}" if state_count < 10**30 else "over 10^30"
    arrays = allocate_arrays(
        f"{run_count * table_count:,} table(s) of {state_count_text} states "
        f"and {layout.action_count:,} actions",
        {
            n: (
                [run_count, table_count, *get_table_shape(t, state_count, layout, settings)],
                t.dtype,
            )
            for n, t in persistent.items()
        },
    )
    for name, table in persistent.items():
        initial = table.initial
        if initial == "initial":
            initial = _broadcast_initial(settings["initial"], table.axes, layout)
        elif isinstance(initial, str):
            initial = 1 / layout.action_count if initial == "uniform" else settings[initial]
            initial = getattr(initial, "start", initial)
        if np.any(initial):
            arrays[name][:] = initial
        if table.initial == "initial" and (spread := settings["initial_spread"]):
            for run, values in enumerate(arrays[name]):
                name_salt = () if name == "q" else (name,)
                salts = settings["seed"], run, first_seat, _INITIAL_SALT, *name_salt
                bits = derive_stream_states(generate_consecutive_seeds(0, values.size), *salts)
                values += spread * (bits.reshape(values.shape) / 2.0**63 - 1)
    return arrays


def _broadcast_initial(initial: Any, axes: tuple[Any, ...], layout: Layout) -> Any:
    if not isinstance(initial, tuple):
        return initial
    table = np.repeat(initial, layout.action_count if "pair" in axes else 1, axis=-1)
    return table[..., None] / (len(layout.components) or 1) if "component" in axes else table


def get_structural_settings(algorithm: Algorithm) -> set[str]:
    """Return the names of the settings that table shapes and initial values depend on."""
    persistent = [table for table in algorithm.all_tables.values() if not table.scratch]
    return {name for t in persistent for name in (*t.axes, t.initial) if isinstance(name, str)}


def bind_schedules_for_query(settings: Mapping[str, Any], steps: int) -> dict[str, Any]:
    """Return `settings` with each unbound schedule held at its start value."""
    return {
        name: schedules.bind_to_budget(value, 2**53, since=steps)
        for name, value in settings.items()
    }
