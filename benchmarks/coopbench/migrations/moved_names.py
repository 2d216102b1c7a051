"""Resolves the project names in a pickle, whose modules may have moved since it was written.

A pickle stores the module that defines an object. That path is usually private, but a public
object is also exported by a package above it, and that path is stable.
"""

from functools import reduce
from importlib import import_module
from types import ModuleType

from coopbench.execution.absent import Absent
from coopbench.experiments import user_modules

# The public names that no package above their defining module exports.
_MODULES_BY_NAME = {"Log": "coopagents.log", "Outcome": "coopenvs.rollout"}


def import_stored_module(module_name: str) -> ModuleType | Absent:
    """Import `module_name`, or return `Absent` if it is a project module that no longer exists."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        if not user_modules.is_project_module(error.name):
            raise
    return _create_absent(module_name)


def find_public_object(module_name: str, name: str) -> object | None:
    """Return the public object `name` that `module_name` defined, or None if none is exported."""
    if name in _MODULES_BY_NAME:
        return getattr(import_module(_MODULES_BY_NAME[name]), name, None)
    while module_name:
        module = import_stored_module(module_name)
        if name in getattr(module, "__all__", ()):
            return getattr(module, name, None)
        module_name = module_name.rpartition(".")[0]
    return None


def resolve_stored_name(module_name: str, qualname: str) -> object:
    """Return the object at its stored path or, failing that, its public path, or else `Absent`."""
    name, *attributes = qualname.split(".")
    root = getattr(import_stored_module(module_name), name, None)
    if root is None:
        root = find_public_object(module_name, name)
    value = reduce(lambda parent, attribute: getattr(parent, attribute, None), attributes, root)
    return _create_absent(f"{module_name}.{qualname}") if value is None else value


def _create_absent(path: str) -> Absent:
    return Absent(f"This agent was saved with {path}, which is private and no longer exists")
