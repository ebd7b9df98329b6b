"""The built-in trainers, for programs in which `import trainers` finds a folder of the user's own."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING


def _built_in() -> ModuleType:
    ours = Path(__file__).resolve().parent.parent / "trainers" / "__init__.py"
    found = (
        getattr(sys.modules["trainers"], "__spec__", None)
        if "trainers" in sys.modules
        else importlib.util.find_spec("trainers")
    )
    if found and found.origin and Path(found.origin).resolve() == ours:
        return importlib.import_module("trainers")
    spec = importlib.util.spec_from_file_location("_rlcore_trainers", ours)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from trainers import *  # noqa: F403
else:
    _package = _built_in()
    __all__ = _package.__all__
    globals().update({name: getattr(_package, name) for name in __all__})
