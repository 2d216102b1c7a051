"""`coopbench list`."""

import inspect
from pkgutil import resolve_name


def list_components() -> None:
    """List the tasks, agents and suites."""
    from rich.console import Console
    from rich.table import Column, Table

    import coopagents
    import coopenvs
    from coopbench.experiments import schema
    from coopbench.experiments.agent_spec import is_installed
    from coopbench.experiments.baselines import BASELINES

    task_table = Table(Column("Task", no_wrap=True), "Seats", "Options", "Scripts", box=None)
    for env_id, entry in coopenvs.REGISTRY.items():
        task_class = resolve_name(entry.task)
        task, options = task_class(), ", ".join(inspect.signature(task_class).parameters)
        task_table.add_row(env_id, str(len(task.seats)), options, ", ".join(task.scripts))

    agent_table = Table(Column("Agent", no_wrap=True), "What it is", box=None)
    descriptions = {name: preset.description for name, preset in coopagents.NAMED.items()}
    descriptions |= {
        name: f"Stable-Baselines3's {baseline.description}" for name, baseline in BASELINES.items()
    }
    for name, description in descriptions.items():
        agent_table.add_row(name, description + ("" if is_installed(name) else " (needs [deep])"))
    agent_table.add_row("module:name", "Your own class or factory")

    suite_table = Table(Column("Suite", no_wrap=True), "What it is", box=None)
    for name in schema.list_suite_names():
        suite_table.add_row(name, schema.read_experiment(name)["description"])
    Console(markup=False, highlight=False, emoji=False).print(
        task_table, "", agent_table, "", suite_table
    )
