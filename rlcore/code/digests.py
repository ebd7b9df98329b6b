"""Digests of the user's own code that a class relies on. Comments, docstrings and layout have no say in them."""

import ast
import dis
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rlcore.code import plugins
from rlcore.code.ownership import file_of, functions_of, is_users, scope_of


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def source_digest(cls: type) -> str | None:
    """Of a class and its bases alone; None where their source is not at hand. It holds on any version of Python."""
    ours = ("rlcore", "trainers", "_rlcore_trainers", "torch", "builtins")
    theirs = [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in ours]
    try:
        return digest("".join(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(base)))) for base in theirs))
    except (OSError, TypeError, SyntaxError):
        return None


def bytecode_digests(*classes: type) -> dict[str, str]:
    """By name, of every class and function of the user's that these reach. They need no source, but one Python."""
    texts: dict[str, list[str]] = {}
    seen, waiting = set(), list[Any](classes)
    while waiting:
        definition = waiting.pop()
        if definition in seen or not is_users(definition):
            continue
        seen.add(definition)
        used = _used_by(definition)
        waiting += [value for value in used.values() if isinstance(value, type | FunctionType)]
        constants = sorted(_constants(definition, used).items())
        code = [(name, _instructions(function.__code__)) for name, function in sorted(functions_of(definition))]
        texts.setdefault(definition.__name__, []).append(repr((code, constants)))
    return {name: digest("".join(sorted(versions))) for name, versions in sorted(texts.items())}


def _used_by(definition: Any) -> dict[str, Any]:
    """What it refers to, under some name: globals, their modules' attributes, defaults, bases and class attributes."""
    scope, used = scope_of(definition), {}
    for method, function in functions_of(definition):
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        # A name that the code itself assigns to is a counter or the like, not a setting.
        assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
        attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        for name in (loaded - assigned) & scope.keys():
            used[name] = value = scope[name]
            if isinstance(value, ModuleType) and is_users(value):
                used |= {f"{name}.{attribute}": vars(value)[attribute] for attribute in attributes & vars(value).keys()}
        used[f"defaults of {method}"] = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
    if isinstance(definition, type):
        used |= {f"base {at}": base for at, base in enumerate(definition.__bases__)}
        used |= {f".{name}": value for name, value in vars(definition).items() if not name.startswith("__")}
    return {name: inspect.unwrap(value) if isinstance(value, FunctionType) else value for name, value in used.items()}


def _constants(definition: Any, used: dict[str, Any]) -> dict[str, Any]:
    """As they are written, where there is a file: a flag that a program sets as it runs is no edit."""
    live = {name: value for name, value in used.items() if _is_constant(value)}
    file = file_of(definition)
    if file is None:
        return live
    try:
        module = ast.parse(plugins.source_as_imported(file))
    except (OSError, SyntaxError):
        return live
    written = {name: assignment for name, assignment in _assignments(module).items() if name in used}
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef) and node.name == definition.__name__:
            written |= {f".{name}": assignment for name, assignment in _assignments(node).items()}
    return written | {
        name: value for name, value in live.items() if name.find(".") > 0 or name.startswith("defaults of")
    }


def _assignments(block: ast.Module | ast.ClassDef) -> dict[str, str]:
    found: dict[str, str] = {}
    for node in block.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = (child for target in targets for child in ast.walk(target) if isinstance(child, ast.Name))
            found |= {name.id: ast.unparse(node.value) for name in names}
    return found


def _is_constant(value: Any) -> bool:
    """A list or dict may be where a hook keeps its notes, so only what cannot change counts."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, bool | int | float | str)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> list[tuple[str, str]]:
    def argument(step: dis.Instruction) -> str:
        if isinstance(step.argval, CodeType):
            return ""
        if step.opcode in dis.hasjrel:  # layout moves its target, by the no-ops that mark lines
            return ""
        return repr(sorted(map(repr, step.argval)) if isinstance(step.argval, frozenset) else step.argval)

    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return [(step.opname, argument(step)) for step in steps if step.opname not in ("NOP", "EXTENDED_ARG")]
