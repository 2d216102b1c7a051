"""Snapshots a user's modules, and makes a process import that snapshot."""

import ast
import hashlib
import importlib
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec, resolve_name
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

from coopenvs.core import checks

PROJECT_PACKAGES = ("coopenvs", "coopagents", "coopbench")
DIGESTED_SUBPACKAGES = ("experiments", "evaluation", "execution")  # these determine a result
_QUALIFIED_NAME_PATTERN = re.compile(r"([A-Za-z_][\w.]*):[\w./-]+")
TEMPORARY_PREFIX = ".coopbench-"
_MAX_HASHED_MODULES = 300  # a library with more modules is identified by its version
_STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))


class Module(NamedTuple):
    root: str  # the directory from which the module is imported
    contents: bytes


Modules = dict[str, Module]  # by path within the root


def resolve_object(name: str, callables: bool = True) -> Any:
    """Return the object that `name`, of the form `module:attribute`, references."""
    module_name, _, attribute = name.partition(":")
    if module_name.endswith(".py") or not all(
        component.isidentifier() for component in module_name.split(".")
    ):
        checks.raise_invalid_value(
            "agent", name, "like my_module:MyAgent, for my_module.py in this directory"
        )
    value = import_user_module(module_name)
    for component in attribute.split("."):
        known_names = [
            key for key in dir(value) if not callables or callable(getattr(value, key, None))
        ]
        value = getattr(
            value, checks.check_choice(f"name in {module_name}", component, known_names)
        )
    return value


def import_user_module(module_name: str) -> ModuleType:
    try:
        add_working_directory_to_path()
        return importlib.import_module(module_name)
    except Exception as error:
        hint = ""
        if getattr(error, "name", None) == module_name:
            hint = ". " + checks.format_suggestion(
                module_name, (path.stem for path in Path().glob("*.py"))
            )
        raise ValueError(f"Importing {module_name!r} raised {error!r}{hint}") from error


def add_working_directory_to_path() -> None:
    """Add the working directory to the front of `sys.path`, as `python -m` does."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))


def is_installed(path: Path) -> bool:
    libraries = {"site-packages", "dist-packages"}
    return not libraries.isdisjoint(path.parts) or path.is_relative_to(_STDLIB_DIRECTORY)


def find_package_paths(package_name: str) -> list[Path]:
    """Return the file of a top-level module or a package's directories, without importing it."""
    with suppress(ImportError, ValueError):
        if package_name != "__main__" and (spec := find_spec(package_name)):
            locations = spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
            return [Path(location).absolute() for location in locations if location]
    return []


def collect_dependencies(names: Iterable[str]) -> tuple[Modules, dict[str, str]]:
    """Return the user's modules that importing `names` may run, and their libraries' digests."""
    add_working_directory_to_path()
    modules: Modules = {}
    libraries: dict[str, str] = {}
    pending_names, visited = list(names), set()
    while pending_names:
        if (name := pending_names.pop()) in visited:
            continue
        visited.add(name)
        package_name, *submodule_names = name.split(".")
        if package_name in PROJECT_PACKAGES or not package_name:
            continue
        pending_names.append(name.rpartition(".")[0])
        for location in find_package_paths(package_name):
            if not is_installed(location):
                for path in _find_module_files(location, submodule_names):
                    contents = path.read_bytes()
                    modules[path.relative_to(location.parent).as_posix()] = Module(
                        str(location.parent), contents
                    )
                    pending_names += _iter_imported_names(
                        contents, ".".join(path.relative_to(location.parent).parts[:-1])
                    )
            elif package_name not in sys.stdlib_module_names:
                libraries[package_name] = _compute_library_digest(package_name, location)
    return dict(sorted(modules.items())), dict(sorted(libraries.items()))


def _find_module_files(location: Path, submodule_names: list[str]) -> list[Path]:
    base = location.joinpath(*submodule_names)
    candidate_paths = [
        base,
        base / "__init__.py",
        *([base.with_name(f"{base.name}.py")] if submodule_names else []),
    ]
    return [path for path in candidate_paths if os.path.isfile(path)]


def _iter_imported_names(contents: bytes, package: str) -> Iterator[str]:
    """Yield possible module names: those in any import, and in `module:name` strings."""
    try:
        tree = ast.parse(contents)
    except SyntaxError, ValueError:  # the import itself reports the error
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from parse_module_names(node.value)


def parse_module_names(text: str) -> list[str]:
    """Return a list with the module of a `module:name` string, or an empty list."""
    match = _QUALIFIED_NAME_PATTERN.fullmatch(text)
    return [match[1]] if match else []


def _compute_library_digest(package_name: str, location: Path) -> str:
    paths = (
        [location]
        if location.is_file()
        else list(islice(location.rglob("*.py"), _MAX_HASHED_MODULES + 1))
    )
    if len(paths) <= _MAX_HASHED_MODULES:
        return _hash_files(paths)
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package_name)
    return " ".join(
        metadata.version(name) for name in metadata.packages_distributions().get(package_name, ())
    )


def is_project_module(module_name: str | None) -> bool:
    """Return whether `module_name` is one of this project's packages, or a module in one."""
    return (module_name or "").partition(".")[0] in PROJECT_PACKAGES


@cache
def compute_package_digest(package: str) -> str:
    """Return the digest of a project package's source, excluding display-only code."""
    subpackages = DIGESTED_SUBPACKAGES if package == "coopbench" else ("",)
    directory = find_package_paths(package)[0]
    paths = (path for subpackage in subpackages for path in (directory / subpackage).rglob("*.py"))
    return _hash_files(path for path in paths if path.parent.name != "render")


def _hash_files(paths: Iterable[Path]) -> str:
    contents = (
        path.read_bytes().replace(b"\r\n", b"\n") for path in sorted(paths, key=Path.as_posix)
    )
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:20]


_installed_modules: dict[
    str, tuple[bytes, bool]
] = {}  # path: (contents, is imported from its original path)


def install_modules(modules: Modules) -> None:
    """Make this process import `modules`, even if their files are missing or modified."""
    if not modules:
        return
    # Prefer the original paths, so that a module finds data files in its directory.
    is_unmodified = all(
        has_contents(Path(root, name), contents) for name, (root, contents) in modules.items()
    )
    directories = list(dict.fromkeys(module.root for module in modules.values()))
    if not is_unmodified:
        directories = [
            write_temporary_files(
                tuple((name, contents) for name, (_, contents) in modules.items())
            )
        ]
    requested = {name: (module.contents, is_unmodified) for name, module in modules.items()}
    outdated = _get_top_level_names(requested) - _get_top_level_names(_installed_modules)
    if any(_installed_modules.get(name, version) != version for name, version in requested.items()):
        outdated |= _get_top_level_names(
            _installed_modules
        )  # any of them may have imported the changed module
        _installed_modules.clear()
    for name in [name for name in sys.modules if name.partition(".")[0] in outdated]:
        del sys.modules[name]
    add_working_directory_to_path()  # a later call would put it before `directories`
    sys.path[:] = [*directories, *(entry for entry in sys.path if entry not in directories)]
    importlib.invalidate_caches()
    _installed_modules.update(requested)


def invalidate_modules(changed_paths: Collection[str]) -> None:
    """Unload the modules in `changed_paths`, and make `install_modules` import all again."""
    _installed_modules.clear()
    for name, module in list(sys.modules.items()):
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in changed_paths:
            del sys.modules[name]


def get_module_name(relative_path: str) -> str:
    return relative_path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _get_top_level_names(paths: Iterable[str]) -> set[str]:
    return {Path(path).parts[0].removesuffix(".py") for path in paths}


def has_contents(path: str | Path, contents: bytes) -> bool:
    return os.path.isfile(path) and Path(path).read_bytes() == contents


def write_temporary_files(files: tuple[tuple[str, bytes], ...]) -> str:
    """Return a temporary directory with `files`, which exists until the process exits."""
    return _create_temporary_directory(files).name


@cache
def _create_temporary_directory(files: tuple[tuple[str, bytes], ...]) -> TemporaryDirectory[str]:
    directory = TemporaryDirectory(prefix=TEMPORARY_PREFIX)
    for name, contents in files:
        path = Path(directory.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return directory
