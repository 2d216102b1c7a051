"""Snapshots a function with every rule that it can call and every value that they read.

Machine code is compiled from the snapshot and cached under the snapshot's digest, so the code and
its cache key cannot disagree, whatever is edited before or after.
"""

import dis
import hashlib
import math
import random
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, EnumType
from functools import cache, cached_property
from operator import is_
from types import CodeType, EllipsisType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from coopenvs.core.markers import HOOKS, ROLES, RULES, VECTOR_RULES, is_builtin

# A variable's name, and the attributes that are read from it: {"np": {"random": {"rand": {}}}}.
type AttributeTree = dict[str, AttributeTree]

_LITERAL_TYPES = (int, float, complex, str, bytes, range, EllipsisType, type(None))
_PACKAGES_COMPILED_BY_NUMBA = {"numpy", "numba", *sys.stdlib_module_names}
_INTRINSICS_MODULE = "coopenvs.core.intrinsics"


@dataclass
class ModuleSnapshot:
    """The attributes that a function reads from a module."""

    name: str
    attributes: dict[str, object]


@dataclass(eq=False)
class Node:
    """One function. In the values that it reads, a `Node` stands for each function.

    Attributes:
        checked_rule: The outermost bounds-checked rule on the call path, or None if this function
            is compiled without bounds checks.
        callees: For a hook, the rules that it can select.
        content: Describes the function's own code and values, identically in every process.
        identities: The classes and opaque objects that `content` does not identify.
    """

    function: FunctionType
    checked_rule: FunctionType | None
    code: CodeType
    global_values: dict[str, object] = field(default_factory=dict)
    closure_values: list[object] = field(default_factory=list)
    defaults: Any = None
    keyword_defaults: dict[str, object] = field(default_factory=dict)
    callees: list[Node] = field(default_factory=list)
    content: list[object] = field(default_factory=list)
    identities: list[object] = field(default_factory=list)

    @cached_property
    def reachable_nodes(self) -> dict[Node, int]:
        """This node and all that it can call, numbered in breadth-first order."""
        numbers, queue = {self: 0}, [self]
        for node in queue:
            for callee in node.callees:
                if callee not in numbers:
                    numbers[callee] = len(numbers)
                    queue.append(callee)
        return numbers

    @cached_property
    def _content_digest(self) -> bytes:
        return hashlib.sha256(repr(self.content).encode()).digest()

    @cached_property
    def digest(self) -> str:
        """A hash of all reachable code and values. Comments and line numbers do not affect it."""
        numbers = self.reachable_nodes
        parts = [(node._content_digest, [*map(numbers.get, node.callees)]) for node in numbers]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @cached_property
    def key(self) -> Hashable:
        """Like `digest`, but it also distinguishes equal definitions within one process."""
        nodes = self.reachable_nodes
        return self.digest, *(id(item) for node in nodes for item in node.identities)

    @property
    def location(self) -> str:
        """The rule's name for error messages."""
        name = _describe_rule(self.function)
        if self.checked_rule in (None, self.function):
            return name
        return f"{name}, called from {_describe_rule(self.checked_rule)}"


def _describe_rule(function: Any) -> str:
    name = f"{function.__module__}.{function.__qualname__}"
    return f"the rule {ROLES[function].name} ({name})" if function in ROLES else name


class CallGraph:
    """A snapshot of `roots`, with hooks resolved for the named tuple classes in `argument_classes`.

    Attributes:
        roots: A `Node` for each function.
        is_cacheable: False if a value has no description that is valid in another process.
    """

    def __init__(
        self, roots: Iterable[Callable[..., Any]], argument_classes: Iterable[type] = ()
    ) -> None:
        self._argument_classes = tuple(dict.fromkeys(argument_classes))
        self._nodes: dict[tuple[FunctionType, FunctionType | None], Node] = {}
        self._variables: dict[tuple[int, str], tuple[dict[str, object], str, object]] = {}
        self._attributes: list[tuple[object, str, object]] = []
        self._hook_targets: list[tuple[Callable[[Hashable], object], Hashable, object]] = []
        self._arrays: dict[int, tuple[np.ndarray, bytes]] = {}
        self.is_cacheable = True
        self.roots = [self._add_function(function, None) for function in roots]
        self._watched_columns: list[tuple[Any, ...]] = [
            (get_value, *zip(*rows))
            for get_value, rows in (
                (dict.get, self._variables.values()),
                (getattr, self._attributes),
                (lambda resolve, key: resolve(key), self._hook_targets),
            )
            if rows
        ]

    def is_current(self) -> bool:
        """Return whether every function and value is still as it was in the snapshot."""
        for get_value, containers, keys, values in self._watched_columns:
            if not all(map(is_, map(get_value, containers, keys), values)):
                return False
        return all(array.tobytes() == data for array, data in self._arrays.values())

    def _read_variable(self, namespace: dict[str, object], name: str) -> object:
        value = namespace.get(name)
        self._variables[id(namespace), name] = namespace, name, value
        return value

    def _read_attribute(self, container: object, name: str) -> Any:
        value = getattr(container, name)
        self._attributes.append((container, name, value))
        return value

    def _add_function(self, function: Any, checked_rule: FunctionType | None) -> Node:
        if checked_rule is None and not is_builtin(function):
            checked_rule = function
        if (function, checked_rule) in self._nodes:
            return self._nodes[function, checked_rule]
        node = Node(function, checked_rule, function.__code__, identities=[function])
        self._nodes[function, checked_rule] = node
        if function in HOOKS:
            self._add_hook_targets(node)
        else:
            self._add_body(node)
        return node

    def _add_hook_targets(self, node: Node) -> None:
        hook = HOOKS[node.function]
        for key in hook.keys or self._argument_classes:
            if (target := hook.resolve(key)) is not None:
                self._hook_targets.append((hook.resolve, key, target))
                is_checked = hook.checked_with in self._argument_classes
                checked_rule: Any = node.checked_rule or (target if is_checked else None)
                node.content.append(key)
                node.callees.append(self._add_function(target, checked_rule))

    def _add_body(self, node: Node) -> None:
        function, namespace = node.function, node.function.__globals__
        global_names, local_names = _find_variable_reads(node.code)
        node.content += [node.location, bool(node.checked_rule), function in VECTOR_RULES]
        self._snapshot_value(node, self._read_attribute(function, "__code__"), {})
        for name, attributes in global_names.items():
            value = self._read_variable(namespace, name)
            if name in namespace:
                node.content.append(name)
                node.global_values[name] = self._snapshot_value(node, value, attributes)
        for name, cell in zip(node.code.co_freevars, function.__closure__ or ()):
            value = self._read_attribute(cell, "cell_contents")
            node.closure_values.append(self._snapshot_value(node, value, local_names.get(name, {})))
        node.defaults = self._snapshot_value(
            node, self._read_attribute(function, "__defaults__"), {}
        )
        for name in (keyword_defaults := function.__kwdefaults__ or {}):
            value = self._read_variable(keyword_defaults, name)
            node.keyword_defaults[name] = self._snapshot_value(node, value, {})

    def _snapshot_value(self, node: Node, value: Any, attributes: AttributeTree) -> object:
        """Describe `value` in `node.content`, and return the object to compile in its place."""
        content = node.content
        match value:
            case Enum():
                self._snapshot_value(node, type(value), {})
                content.append(value.name)
            case np.ndarray() | np.generic():
                data = value.tobytes()
                content += [value.dtype, value.shape, value.strides, hashlib.sha256(data).digest()]
                if isinstance(value, np.ndarray):
                    self._arrays[id(value)] = value, data
                return value.copy("K")
            case _ if isinstance(value, (*_LITERAL_TYPES, np.dtype)):
                content.append(value)
            case tuple():
                content += [getattr(value, "_fields", "tuple"), len(value)]
                node.identities.append(type(value))
                items = [self._snapshot_value(node, item, attributes) for item in value]
                return tuple.__new__(type(value), items)
            case slice():
                content.append("slice")
                self._snapshot_value(node, (value.start, value.stop, value.step), {})
            case frozenset():
                content.append(sorted(map(repr, value)))
            case CodeType():
                content += [value.co_code, value.co_exceptiontable, value.co_flags]
                content += [value.co_argcount, value.co_names, value.co_varnames, value.co_freevars]
                self._snapshot_value(node, value.co_consts, {})
            case ModuleType():
                return self._snapshot_module(node, value, attributes)
            case type():
                self._describe_class(node, value)
            case _:
                return self._snapshot_object(node, value)
        return value

    def _snapshot_module(self, node: Node, module: ModuleType, attributes: AttributeTree) -> object:
        snapshot = ModuleSnapshot(module.__name__, {})
        for name, inner_attributes in attributes.items():
            if module not in (np, math):
                self._read_variable(vars(module), name)
            if hasattr(module, name):
                node.content.append(name)
                value = getattr(module, name)
                snapshot.attributes[name] = self._snapshot_value(node, value, inner_attributes)
        return snapshot

    def _describe_class(self, node: Node, cls: type) -> None:
        node.identities.append(cls)
        node.content += [cls, getattr(cls, "_fields", None)]
        if isinstance(cls, EnumType):
            members: Mapping[str, Enum] = cls.__members__
            values = tuple((name, member.value) for name, member in members.items())
            node.content.append(cls.__bases__)
            self._snapshot_value(node, values, {})
        elif issubclass(cls, tuple):
            self._snapshot_value(node, getattr(cls.__new__, "__defaults__", None), {})
        elif not (_is_compiled_by_numba(cls) or issubclass(cls, BaseException)):
            self.is_cacheable = False

    def _snapshot_object(self, node: Node, value: Any) -> object:
        if isinstance(getattr(value, "__self__", None), random.Random | np.random.RandomState):
            raise ValueError(
                f"{node.code.co_filename}:{node.code.co_firstlineno}: {node.location} calls "
                f"{value.__name__} of a global random generator, which no seed controls. Use "
                "chance, below or uniform from coopenvs.core.randomness"
            )
        value = getattr(value, "py_func", value)  # numba.njit keeps machine code that may be stale
        if isinstance(value, FunctionType) and (value in RULES or not _is_compiled_by_numba(value)):
            node.content.append("callee")
            node.callees.append(callee := self._add_function(value, node.checked_rule))
            return callee
        node.identities.append(value)
        # A function pointer has no name of its own: `__module__` is that of its class.
        if _is_compiled_by_numba(value) and hasattr(value, "__name__") and callable(value):
            node.content += [value.__module__, getattr(value, "__qualname__", value.__name__)]
        elif isinstance(value, numba.types.Type):
            node.content.append(value)
        else:
            node.content.append("opaque")
            self.is_cacheable = False
        return value


def _is_compiled_by_numba(definition: object) -> bool:
    """Return whether numba supplies the implementation, so that a name identifies it."""
    module = str(getattr(definition, "__module__", ""))
    return module.partition(".")[0] in _PACKAGES_COMPILED_BY_NUMBA or module == _INTRINSICS_MODULE


@cache
def _find_variable_reads(code: CodeType) -> tuple[AttributeTree, AttributeTree]:
    """Return the global variables and the closure variables that `code` loads."""
    trees: dict[str, AttributeTree] = {"LOAD_GLOBAL": {}, "LOAD_DEREF": {}}
    current: AttributeTree | None = None
    for instruction in _iterate_instructions(code):
        if instruction.opname in trees:
            current = trees[instruction.opname].setdefault(instruction.argval, {})
        elif instruction.opname == "LOAD_ATTR" and current is not None:
            current = current.setdefault(instruction.argval, {})
        elif instruction.opname != "EXTENDED_ARG":
            current = None
    return trees["LOAD_GLOBAL"], trees["LOAD_DEREF"]


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)
