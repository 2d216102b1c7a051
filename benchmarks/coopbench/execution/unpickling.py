"""Loads cloudpickle's output without running another interpreter's bytecode.

cloudpickle stores by value the classes and functions that cannot be imported by name: those of
`__main__`, closures and lambdas. Their bytecode is valid only for the Python minor version that
wrote it. On another version, each is replaced by the current definition of the same name.
"""

import inspect
import pickle
import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from pkgutil import resolve_name
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, NoReturn

from cloudpickle import cloudpickle

from coopbench.experiments import user_modules
from coopbench.migrations import moved_names


def get_minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


PYTHON_VERSION = get_minor_version(platform.python_version())


class _CodeSignature(NamedTuple):
    """Identifies a function's code in any Python version."""

    qualname: str
    argument_names: tuple[str, ...]
    free_variables: tuple[str, ...]


class VersionedUnpickler(pickle.Unpickler):
    """Unpickles `data`, which was written by Python `python_version` (major.minor)."""

    def __init__(self, data: bytes, python_version: str) -> None:
        super().__init__(BytesIO(data))
        self._python_version = python_version
        self._rebuilt_closures: set[FunctionType] = set()

    def find_class(self, module: str, name: str) -> Any:
        if user_modules.is_project_module(module):
            return moved_names.resolve_stored_name(module, name)
        overrides: dict[str, Callable[..., object]]
        if self._python_version == PYTHON_VERSION:
            overrides = {"_make_skeleton_class": _make_class, "_make_skeleton_enum": _make_enum}
        else:
            overrides = {
                "_builtin_type": _get_builtin_type,
                "_make_skeleton_class": self._resolve_class,
                "_make_skeleton_enum": self._resolve_enum,
                "_class_setstate": lambda cls, state: None,
                "_make_function": self._resolve_function,
                "_function_setstate": self._restore_closure,
            }
        overrides["subimport"] = moved_names.import_stored_module
        if module.partition(".")[0] == "cloudpickle" and name in overrides:
            return overrides[name]
        return super().find_class(module, name)

    def _resolve_class(
        self, _metaclass: type, name: str, _bases: object, namespace: dict[str, str], *_: object
    ) -> type:
        return self._find_current_class(namespace.get("__module__", "__main__"), name)

    def _resolve_enum(
        self, _bases: object, name: str, _qualname: str, _members: object, module: str, *_: object
    ) -> type:
        return self._find_current_class(module, name)

    def _find_current_class(self, module: str, name: str) -> type:
        """Return the class, or a placeholder that raises on use, since the agent may not use it."""
        with suppress(ImportError):
            namespace = vars(import_module(module))
            if isinstance(cls := namespace.get(name), type):
                return cls
            # cloudpickle does not store the qualified name of a nested class.
            nested_classes = {cls for cls in _iter_classes(namespace) if cls.__name__ == name}
            if len(nested_classes) == 1:
                return nested_classes.pop()
        raise_error = self._make_placeholder("class", module, name)
        metaclass = type("MissingClass", (type,), {"__getattr__": raise_error})
        return metaclass(name, (), {"__new__": raise_error})

    def _resolve_function(
        self,
        signature: _CodeSignature,
        saved_globals: dict[str, str],
        _name: None,
        _defaults: None,
        closure: tuple[CellType, ...] | None,
    ) -> Callable[..., object]:
        module = saved_globals.get("__name__", "__main__")
        outer_name, is_nested, _ = signature.qualname.partition(".<locals>.")
        if outer := _find_function(module, outer_name):
            if not is_nested:
                return outer
            codes = [
                code for code in _iter_codes(outer.__code__) if _get_signature(code) == signature
            ]
            if len(codes) == 1:
                function = FunctionType(codes[0], outer.__globals__, closure=closure)
                self._rebuilt_closures.add(function)
                return function
        return self._make_placeholder("function", module, signature.qualname)

    def _restore_closure(
        self, function: FunctionType, state: tuple[dict[str, object], dict[str, Any]]
    ) -> None:
        if function in self._rebuilt_closures:
            attributes, slots = state
            # The function shares the globals of a live module, which must not be overwritten.
            cloudpickle._function_setstate(function, (attributes, slots | {"__globals__": {}}))

    def _make_placeholder(self, category: str, module: str, name: str) -> Callable[..., NoReturn]:
        message = (
            f"The {category} {module}.{name} was saved as bytecode of Python "
            f"{self._python_version}, which Python {PYTHON_VERSION} cannot run, and {module} has "
            f"no unique definition of that name. Define it before loading the agent, or load "
            f"the agent with Python {self._python_version}"
        )

        def raise_error(*_args: object, **_kwargs: object) -> NoReturn:
            raise ValueError(message)

        return raise_error


def _make_class(*args: object) -> type:
    """Drop the tracking id, with which cloudpickle overwrites the methods of the live class.

    The loaded methods have a copy of their globals, so they would ignore later edits in a notebook.
    """
    return cloudpickle._make_skeleton_class(*args[:-2], None, None)


def _make_enum(*args: object) -> type:
    return cloudpickle._make_skeleton_enum(*args[:-2], None, None)


def _get_builtin_type(name: str) -> Callable[..., object]:
    return _read_signature if name == "CodeType" else cloudpickle._builtin_type(name)


def _read_signature(*args: Any) -> _CodeSignature:
    """Take the arguments of `CodeType`, which have had the same order since Python 3.11."""
    argument_count, variable_names = args[0], args[9]
    return _CodeSignature(args[12], variable_names[:argument_count], args[16])


def _get_signature(code: CodeType) -> _CodeSignature:
    return _CodeSignature(code.co_qualname, code.co_varnames[: code.co_argcount], code.co_freevars)


def _find_function(module: str, qualname: str) -> FunctionType | None:
    """Return the undecorated function: the pickle stores each decorator's wrapper separately."""
    with suppress(ImportError, AttributeError, ValueError):
        value = resolve_name(f"{module}:{qualname}")
        function = inspect.unwrap(getattr(value, "__func__", value))
        if isinstance(function, FunctionType) and function.__code__.co_qualname == qualname:
            return function
    return None


def _iter_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _iter_codes(constant)


def _iter_classes(namespace: dict[str, object], prefix: str = "") -> Iterator[type]:
    for name, value in namespace.items():
        if isinstance(value, type) and value.__qualname__ == prefix + name:
            yield value
            yield from _iter_classes(dict(vars(value)), f"{value.__qualname__}.")
