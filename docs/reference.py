"""Writes docs/api.md, docs/config.md's tables and the examples' lengths from the code: python -m docs.reference"""

import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import rlcore
import rlcore.functional
import rlcore.testing
import rlcore.trainers
from rlcore.data.config import CatalogueConfig, DataConfig, Encoding, HistoryConfig, SplitConfig
from rlcore.evaluation.config import EvaluationConfig
from rlcore.evaluation.result import (
    Baseline,
    Comparison,
    ConfirmingTest,
    Constraint,
    Estimate,
    Finding,
    Period,
    Segment,
)
from rlcore.monitoring.result import MonitoredPeriod, MonitorFinding, Monitoring
from rlcore.networks.bodies import MLPConfig
from rlcore.networks.ensemble.config import EnsembleConfig, Member
from rlcore.policy.config import PolicyConfig
from rlcore.run.config.config import RunConfig
from rlcore.run.trials import SeedMean, Setting, Sweep, Trial

DOCS = Path(__file__).parent
MODULES = [rlcore, rlcore.trainers, rlcore.functional, rlcore.testing]
# Calls return these, so their fields are public, though nobody needs to import them.
RESULTS = [Estimate, Comparison, Finding, Baseline, Constraint, Segment, Period, ConfirmingTest]
RESULTS += [Monitoring, MonitorFinding, MonitoredPeriod, Sweep, Trial, Setting, SeedMean]
# By the name in each table's marker: its section, and the one whose keys it does not repeat.
SECTIONS: dict[str, tuple[type[BaseModel], type[BaseModel]]] = {
    "top": (rlcore.Config, BaseModel),
    "data": (DataConfig, BaseModel),
    "split": (SplitConfig, BaseModel),
    "encoding": (Encoding, BaseModel),
    "history": (HistoryConfig, BaseModel),
    "catalogue": (CatalogueConfig, BaseModel),
    "trainer": (rlcore.TrainerConfig, BaseModel),
    "dqn": (rlcore.trainers.DQNConfig, rlcore.TrainerConfig),
    "c51": (rlcore.trainers.C51Config, rlcore.TrainerConfig),
    "qr_dqn": (rlcore.trainers.QRDQNConfig, rlcore.TrainerConfig),
    "iqn": (rlcore.trainers.IQNConfig, rlcore.TrainerConfig),
    "ensemble": (EnsembleConfig, BaseModel),
    "member": (Member, BaseModel),
    "mlp": (MLPConfig, BaseModel),
    "policy": (PolicyConfig, BaseModel),
    "evaluation": (EvaluationConfig, BaseModel),
    "run": (RunConfig, BaseModel),
}


def key_table(section: type[BaseModel], base: type[BaseModel] = BaseModel) -> str:
    lines, inherited = ["| key | default | meaning |", "| --- | --- | --- |"], getattr(base, "__pydantic_fields__", {})
    for key, field in section.model_fields.items():
        if key not in inherited:
            lines.append(f"| `{key}` | {_default(field.default)} | {field.description} |")
    return "\n".join(lines)


def _default(value: Any) -> str:
    is_plain = all(
        isinstance(each, bool | int | float | str) for each in (value if isinstance(value, list) else [value])
    )
    return f"`{json.dumps(value).strip(chr(34))}`" if is_plain and value != [] else ""


def config_page() -> str:
    def table(match: re.Match[str]) -> str:
        return f"<!-- keys: {match[1]} -->\n{key_table(*SECTIONS[match[1]])}\n"

    return re.sub(r"<!-- keys: (\w+) -->\n(?:\|.*\n)*", table, (DOCS / "config.md").read_text())


def extending_page() -> str:
    """With the length of each example."""

    def row(match: re.Match[str]) -> str:
        return f"{match[1]} | {len((DOCS / match[2]).read_text().splitlines())} |"

    return re.sub(r"(\((\.\./examples/\w+\.py)\)) \| \d+ \|", row, (DOCS / "extending.md").read_text())


def public_things() -> Iterator[tuple[str, Any]]:
    """Each class and function once, under the first name that it has."""
    seen = []
    for module in MODULES:
        for name in module.__all__:
            thing = getattr(module, name)
            if callable(thing) and thing not in seen:
                seen.append(thing)
                yield f"{module.__name__}.{name}", thing


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    """Its public methods and properties, but for those that a public base already has."""
    bases = [base for base in cls.__mro__[1:] if base in [thing for _, thing in public_things()]]
    for name, member in vars(cls).items():
        is_code = inspect.isfunction(member) or isinstance(member, property | cached_property | classmethod)
        if is_code and not name.startswith("_") and not any(hasattr(base, name) for base in bases):
            yield name, getattr(cls, name)


def _signature(thing: Any) -> str:
    if not callable(thing):
        return ""
    shown = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(shown))


def _markdown(thing: Any) -> str:
    """A docstring's Args and Attributes become lists, and its Example a block."""
    parts = []
    for paragraph in re.split(r"\n\n(?! )", inspect.cleandoc(thing.__doc__ or "")):
        title, _, body = paragraph.partition(":\n")
        body = textwrap.dedent(body)
        if title == "Example":
            parts.append(f"```pycon\n{body.replace('  # doctest: +SKIP', '')}\n```")
        elif title in ("Args", "Attributes"):
            parts.append(f"{title}:\n\n" + re.sub(r"(?m)^(\w+): ", r"- `\1`: ", body))
        else:
            parts.append(f"Returns: {body}" if title == "Returns" else paragraph)
    return "\n\n".join(parts)


def api_page() -> str:
    parts = ["# API", "Every public name, from its docstring. `python -m docs.reference` writes this page."]
    parts.append(
        "In shapes, B counts rows, A actions, K a row's padded candidates, W encoded features and H hidden units."
    )
    for name, thing in public_things():
        is_class = isinstance(thing, type)
        is_called = not is_class or ("__init__" in vars(thing) and "Args:" in (thing.__doc__ or ""))
        signature = _signature(thing.__init__ if is_class else thing) if is_called else ""
        parts += [f"## `{name}{signature}`", _markdown(thing)]
        if is_class and issubclass(thing, BaseModel):
            parts.append("Its keys are in [Config](config.md)." if name.endswith("Config") else key_table(thing))
        for member, code in members_of(thing) if is_class else ():
            parts += [f"### `{thing.__name__}.{member}{_signature(code)}`", _markdown(code)]
    parts.append("## What calls return")
    for result in RESULTS:
        parts += [f"### `{result.__name__}`", _markdown(result)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (DOCS / "config.md").write_text(config_page())
    (DOCS / "extending.md").write_text(extending_page())
    (DOCS / "api.md").write_text(api_page())
