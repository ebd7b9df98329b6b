"""Whose code a class or function is, and what its names refer to."""

import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_BUILT_IN_TRAINERS = Path(__file__).resolve().parents[2] / "trainers"


def module_name(thing: Any) -> str:
    return thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None) or "builtins"


def file_of(thing: Any) -> Path | None:
    """The file of a module, or of the one that defines a class or function."""
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(module_name(thing))
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and file.endswith(".py") else None


def is_users(thing: Any) -> bool:
    """Whether it is neither rlcore's, Python's, nor an installed library's."""
    top, file = module_name(thing).partition(".")[0], file_of(thing)
    if top == "rlcore" or (file and file.is_relative_to(_BUILT_IN_TRAINERS)):
        return False
    if file:
        return not ("site-packages" in file.parts or any(map(file.is_relative_to, _INSTALLED)))
    # With no source file, it is compiled or it comes from a notebook.
    return top == "__main__" or (top not in sys.modules and top not in sys.stdlib_module_names)


def functions_of(definition: Any) -> Iterator[tuple[str, FunctionType]]:
    """A function itself, or a class's own methods and properties, by name."""
    members = vars(definition) if isinstance(definition, type) else {"": definition}
    for name, member in members.items():
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        member = inspect.unwrap(member) if callable(member) or isinstance(member, classmethod) else member
        if isinstance(member, FunctionType) and member.__module__ == definition.__module__:
            yield name, member


def scope_of(definition: Any) -> dict[str, Any]:
    """What the names in a class's or function's source stand for."""
    scope = dict(vars(sys.modules.get(definition.__module__, sys.modules["builtins"])))
    functions = [function for _, function in functions_of(definition)]
    for function in functions:
        scope |= function.__globals__
    if isinstance(definition, type):  # where it was defined within a function, only the class still knows these
        named = [*definition.__bases__, *vars(definition).get("__annotations__", {}).values()]
        scope |= {cls.__name__: cls for cls in named if isinstance(cls, type) and "<locals>" in cls.__qualname__}
        scope = {cls.__name__: cls for cls in named if isinstance(cls, type)} | scope
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                scope[name] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
    return scope
