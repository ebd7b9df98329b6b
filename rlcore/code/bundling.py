"""A user's classes as a folder of Python files, from which another process can import them.

A module is copied whole, with the neighbours that it imports. A script or a notebook must not be run again, so from
those only the definitions that a class needs are taken.
"""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import textwrap
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from rlcore.code import plugins
from rlcore.code.ownership import file_of, functions_of, is_users, module_name, scope_of

_DEFINITIONS = "script_definitions.py"


class BundlingError(Exception):
    """Why a class cannot be taken along."""


class Bundle:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}  # by path within the folder
        self._statements: dict[str, str] = {}  # by the name that each defines, in an order that runs

    def add(self, cls: type) -> str | None:
        """Where `cls` is within the folder, as `file.py:Name`; None for an installed one, which is imported by name."""
        if not is_users(cls):
            return None
        if file := plugins.bundled_file(cls):  # from a policy that was loaded, whose folder stands as it is
            self.files |= file.files
            return f"{file.name}:{cls.__qualname__}"
        if _is_importable(cls):
            return f"{self._copy(cls)}:{cls.__qualname__}"
        self._define(cls.__name__, cls)
        self.files[_DEFINITIONS] = "\n\n\n".join(filter(None, self._statements.values())).encode() + b"\n"
        return f"{_DEFINITIONS}:{cls.__name__}"

    def _copy(self, thing: Any) -> str:
        """The file that defines `thing`, and its place in the folder."""
        file, name = file_of(thing), module_name(thing)
        if file is None:
            raise BundlingError(f"{name} has no Python file to copy")
        depth = name.count(".") + (file.name == "__init__.py")
        self._copy_file(file, root=file.parents[depth])
        return file.relative_to(file.parents[depth]).as_posix()

    def _copy_file(self, file: Path, root: Path) -> None:
        place = file.relative_to(root)
        source = plugins.source_as_imported(file)
        if place.as_posix() in self.files:
            if self.files[place.as_posix()] != source:
                raise BundlingError(f"it needs two files named {place}")
            return
        self.files[place.as_posix()] = source
        package = place.parent.parts
        wanted = [package]
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                wanted += [tuple(alias.name.split(".")) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = (*package[: len(package) + 1 - node.level],) if node.level else ()
                base += tuple(node.module.split(".")) if node.module else ()
                wanted += [(*base, alias.name) for alias in node.names]
        for parts in {name[: end + 1] for name in wanted for end in range(len(name))}:
            for neighbour in (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts[:-1], f"{parts[-1]}.py")):
                if neighbour.is_file() and not _is_ours(root, parts[0]):
                    self._copy_file(neighbour, root)

    def _define(self, name: str, value: Any) -> None:
        """Add a statement that gives `name` this value, after those that it needs."""
        if name in self._statements:
            return
        self._statements[name] = ""  # so that definitions may refer to each other
        statement = self._statement(name, value)
        del self._statements[name]
        self._statements[name] = statement

    def _statement(self, name: str, value: Any) -> str:
        if isinstance(value, ModuleType | type | FunctionType) and is_users(value):
            if isinstance(value, ModuleType) or _is_importable(value):
                module = self._copy(value).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                return _import(name, module, None if isinstance(value, ModuleType) else value.__name__)
            source, scope = _source_of(value), scope_of(value)
            for needed in _global_names(source):
                if needed in scope and scope[needed] is not getattr(builtins, needed, scope):
                    self._define(needed, scope[needed])
            return source if name == value.__name__ else f"{source}\n\n\n{name} = {value.__name__}"
        if isinstance(value, ModuleType):
            return _import(name, value.__name__, None)
        if exporter := _exporter_of(value, name):
            return _import(name, *exporter)
        try:
            if ast.literal_eval(repr(value)) == value:
                return f"{name} = {value!r}"
        except (ValueError, SyntaxError):
            pass
        raise BundlingError(f"it uses {name}, a {type(value).__name__} that was made as the script ran")


def _is_importable(thing: Any) -> bool:
    is_script = module_name(thing) in ("__main__", "__mp_main__") or file_of(thing) == file_of(sys.modules["__main__"])
    return file_of(thing) is not None and not is_script and "<locals>" not in thing.__qualname__


def _is_ours(root: Path, top: str) -> bool:
    return top in ("rlcore", "trainers") and root == Path(__file__).resolve().parents[2]


def _import(name: str, module: str, attribute: str | None) -> str:
    if attribute is None:
        return f"import {module}" if name == module else f"import {module} as {name}"
    return f"from {module} import {attribute}" + ("" if name == attribute else f" as {name}")


def _exporter_of(value: Any, name: str) -> tuple[str, str] | None:
    """The module and name by which to import it. The shortest path is the public one, which will not move."""
    parts = module_name(value).split(".")
    for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
        for candidate in ("rlcore.trainers",) if parts[0] in ("trainers", "_rlcore_trainers") else (module,):
            for attribute in (name, getattr(value, "__name__", name)):
                if candidate != "__main__" and getattr(sys.modules.get(candidate), attribute, None) is value:
                    return candidate, attribute
    return None


def _global_names(source: str) -> list[str]:
    names, tables = [], [symtable.symtable(source, "<definition>", "exec")]
    for table in tables:
        tables += table.get_children()
        names += [symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()]
    return list(dict.fromkeys(names))


def _source_of(definition: Any) -> str:
    if not isinstance(definition, type) or file_of(definition):
        try:
            if definition.__name__ != "<lambda>":
                return textwrap.dedent(inspect.getsource(definition)).rstrip()
        except (OSError, TypeError):
            pass
    # A notebook keeps its cells in linecache. A method tells which cell; otherwise the newest one to define it has it.
    cells = [function.__code__.co_filename for _, function in functions_of(definition)]
    for cell in cells or [name for name in reversed(linecache.cache) if not Path(name).is_file()]:
        lines = linecache.getlines(cell)
        try:
            nodes = list(ast.walk(ast.parse("".join(lines))))
        except SyntaxError:
            continue
        for node in reversed(nodes):
            if isinstance(node, ast.ClassDef) and node.name == definition.__name__:
                return ast.unparse(node)
    raise BundlingError(f"the source of {definition.__name__} is not at hand")
