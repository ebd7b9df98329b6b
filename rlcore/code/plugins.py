"""Classes named in a config: by short name, entry point, `package.module:Class` or `./file.py:Class`."""

import hashlib
import importlib
import importlib.metadata
import sys
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from rlcore.code.ownership import file_of, scope_of
from rlcore.errors import ConfigError, suggestion
from rlcore.settings import Settings

T = TypeVar("T")

# Classes handed over as objects, by reference: one defined in a function or a notebook cannot be imported again.
_given: dict[str, type] = {}
_sources: dict[Path, bytes] = {}
_bundles: dict[str, dict[str, ModuleType]] = {}  # the modules of each policy's code, by its digest
_bundled: dict[type, "BundledFile"] = {}
_FILE_MODULE_PREFIX = "_rlcore_file_"


def resolve(name: str | type, base: type[T], built_in: Mapping[str, str], group: str) -> type[T]:
    """The subclass of `base` that `name` stands for."""
    found = name if isinstance(name, type) else _given.get(name) or load(_expand(name, built_in, group))
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{name!r} is not a subclass of rlcore.{base.__name__}.")
    return found


def _expand(name: str, built_in: Mapping[str, str], group: str) -> str:
    if ":" in name or name in built_in:
        return built_in.get(name, name)
    installed = {entry.name: entry.value for entry in importlib.metadata.entry_points(group=group)}
    if name not in installed:
        hint = suggestion(name, [*built_in, *installed])
        raise ConfigError(f"Unknown type {name!r}.{hint} Name your own as package.module:Class or ./file.py:Class.")
    return installed[name]


def load(reference: str) -> Any:
    """Import what `package.module:Name` or `path/file.py:Name` refers to."""
    where, _, name = reference.rpartition(":")
    try:
        found: Any = import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    except (ImportError, SyntaxError, OSError, ValueError) as error:
        raise ConfigError(f"Cannot import {reference!r}: {error}") from error
    return _within(found, where, name)


def _within(module: ModuleType, where: str, name: str) -> Any:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            classes = [key for key, value in vars(found).items() if isinstance(value, type)]
            raise ConfigError(f"{where} has no {name!r}.{suggestion(part, classes)}")
        found = getattr(found, part)
    return found


def _import_module(name: str) -> ModuleType:
    # `python -m rlcore` sees the working folder, and the `rlcore` script must be the same program.
    if "" not in sys.path:
        sys.path.append("")
    return importlib.import_module(name)


def import_file(path: Path) -> ModuleType:
    """Import a Python file, once for each version of its text."""
    path = path.resolve()
    source = _sources[path] = path.read_bytes()
    name = _FILE_MODULE_PREFIX + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        sys.path.append(str(path.parent))  # the file may import its neighbours
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]


def source_as_imported(file: Path) -> bytes:
    """A file may be edited or removed while its classes train."""
    return _sources[file] if file in _sources else file.read_bytes()


class BundledFile(NamedTuple):
    name: str
    files: dict[str, bytes]  # all that its folder held, by path within it


def load_bundled(folder: Path, reference: str) -> Any:
    """`file.py:Name` within a policy's folder of code. Its modules neither see nor replace any of the same names."""
    where, _, name = reference.rpartition(":")
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.py"))}
    if where not in files:
        raise ConfigError(f"The policy is damaged or incomplete: {folder} has no {where}.")
    key = hashlib.sha256(repr(files).encode()).hexdigest()
    modules = _bundles.setdefault(key, {})
    try:
        with _only_these_modules(folder, {Path(file).parts[0].removesuffix(".py") for file in files}, modules):
            module = importlib.import_module(where.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    except (ImportError, SyntaxError, NameError) as error:
        raise ConfigError(f"Cannot import the policy's {where}: {error}") from error
    cls = _within(module, where, name)
    _bundled[cls] = BundledFile(where, files)
    return cls


def bundled_file(cls: type) -> BundledFile | None:
    return _bundled.get(cls)


@contextmanager
def _only_these_modules(folder: Path, tops: set[str], modules: dict[str, ModuleType]) -> Iterator[None]:
    """Within the block, imports of `tops` come from `modules` or `folder`; those that it adds end up in `modules`."""

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}

    others, wrote_bytecode = take_out(), sys.dont_write_bytecode
    sys.modules |= modules
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # loading leaves the folder as it was
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(folder))
        modules |= take_out()
        sys.modules |= others


def reference_to(cls: type) -> str:
    """The text by which a saved config names `cls`."""
    file = file_of(cls)
    top = cls.__module__.partition(".")[0]
    in_package = hasattr(sys.modules.get(top), "__path__")
    reference = f"{cls.__module__ if in_package or file is None else file}:{cls.__qualname__}"
    if not top.startswith(_FILE_MODULE_PREFIX) and cls not in _bundled:
        _given[reference] = cls
    return reference


def remember(cls: type) -> str:
    """The same text, by which this process will find this very class, even one from a policy's copy of its code."""
    _given[reference_to(cls)] = cls
    return reference_to(cls)


def config_class(cls: type) -> type[Settings]:
    """The class in the nearest `config:` annotation of `cls`."""
    owner = next(base for base in cls.__mro__ if "config" in getattr(base, "__annotations__", {}))
    annotation = owner.__annotations__["config"]
    if isinstance(annotation, str):
        holder = type("holder", (), {"__annotations__": {"config": annotation}, "__module__": owner.__module__})
        annotation = typing.get_type_hints(holder, scope_of(owner))["config"]
    return annotation


def was_given(reference: str) -> bool:
    """Whether this process has met the class as an object."""
    return reference in _given
