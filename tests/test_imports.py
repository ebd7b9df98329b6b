"""Imports run one way, as each package's docstring says."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.helpers import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "rlcore").rglob("*.py"))
}
PACKAGES = [name for name, path in FILES.items() if path.name == "__init__.py" and name != "rlcore"]


def imports_of(module):
    """The project's modules that it imports anywhere, even within a function or only for type checking."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {member if member in FILES else node.module for member in members}
    return found & FILES.keys()


def package_of(module):
    return module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]


def is_within(name, package):
    return f"{name}.".startswith(f"{package}.")


def allowed_in(package):
    docstring = ast.get_docstring(ast.parse(FILES[package].read_text(encoding="utf-8")))
    return {f"rlcore.{name}" for name in re.findall(r"`([\w.]+)`", docstring.split("It may import")[1])}


def foreign_imports(package):
    """The packages that its own modules import, other than those that hold it or that it holds."""
    modules = [module for module in FILES if package_of(module) == package]
    imported = {package_of(other) for module in modules for other in imports_of(module)}
    return {other for other in imported if not (is_within(other, package) or is_within(package, other))}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_just_what_its_docstring_says(package):
    allowed, imported = allowed_in(package), foreign_imports(package)
    assert {other for other in imported if not any(is_within(other, name) for name in allowed)} == set()
    assert {name for name in allowed if not any(is_within(other, name) for other in imported)} == set()


def test_no_packages_import_each_other_in_a_circle():
    """What a package's subpackages import from outside it counts as its own."""
    graph = {package: set() for package in PACKAGES}
    for package in PACKAGES:
        for holder in (name for name in PACKAGES if is_within(package, name)):
            graph[holder] |= {name for name in allowed_in(package) if not is_within(name, holder)}
    assert len(list(TopologicalSorter(graph).static_order())) == len(PACKAGES)


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: imports_of(module) for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_what_the_developers_guide_points_to_exists():
    guide = (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
    pointers = re.findall(r"`((?!rlcore|tests)\w+/[\w/]+\.py)(?::(\w+))?`", guide)
    assert len(pointers) > 20
    for path, name in pointers:
        source = (ROOT / "rlcore" / path).read_text(encoding="utf-8")
        assert not name or re.search(rf"(?m)^(def |class )?{name}\b", source), f"{path}:{name}"
