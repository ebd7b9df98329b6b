"""The report's HTML."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np

from rlcore.evaluation.estimators.estimators import ESTIMATORS
from rlcore.evaluation.report import charts
from rlcore.evaluation.result import Evaluation

_CURVES = {
    "estimated value": {
        "new policy": "validation/policy_value",
        "logged policy": "validation/logged_value",
        "low": "validation/policy_value_low",
        "high": "validation/policy_value_high",
    },
    "loss": {"training": "train/loss", "validation": "validation/loss"},
    "mean value": {"Q of the logged action": "q_values/logged_action", "logged return": "q_values/logged_return"},
}


@dataclass(frozen=True)
class Entry:
    name: str
    evaluation: Evaluation
    details: dict[str, Any]
    scalars: dict[str, list[tuple[int, float]]]
    config: dict[str, Any]
    warnings: list[str]  # from training

    def estimates(self, whole_episode: bool) -> dict[str, Any]:
        """The latest in the table first: they improve on those before them."""
        found = self.evaluation.estimators
        shown = {
            name: estimator
            for name, estimator in reversed(ESTIMATORS.items())
            if estimator.is_one_step != whole_episode
        }
        return {estimator.title: found.get(name) for name, estimator in shown.items()}

    def segment_scale(self) -> Callable[[float], float]:
        """From a lift to its place along a bar, in percent. Wild intervals run off it rather than flatten the rest."""
        segments = [segment for column in self.evaluation.segments.values() for segment in column.values()]
        value, low, high = np.transpose([astuple(segment.lift) for segment in segments if segment.lift] or [(0, 0, 0)])
        reach = 2 * np.median(high - low)
        ends = [min(np.maximum(low, value - reach).min(), 0), max(np.minimum(high, value + reach).max(), 0)]
        return lambda lift: round(float(np.interp(lift, ends, [0, 100])), 1)

    def curves(self) -> dict[str, dict[str, Any]]:
        groups = {
            title: {name: self.scalars[tag] for name, tag in tags.items() if tag in self.scalars}
            for title, tags in _CURVES.items()
            if self.evaluation.policy or title != "estimated value"
        }
        return {title: lines for title, lines in groups.items() if lines}


def render_template(name: str, /, **values: Any) -> str:
    return _environment().get_template(name).render(charts=charts, **values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value: f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    environment.filters["percent"] = lambda share, digits=0: f"{share:.{digits}%}"
    environment.filters["known"] = lambda estimates: {
        name: estimate for name, estimate in estimates.items() if estimate
    }
    return environment


def render(entries: Sequence[Entry]) -> str:
    objectives = {
        repr((entry.config["gamma"], entry.config["data"]["path"], entry.config["data"]["reward"])) for entry in entries
    }
    lifts = {entry.name: entry.evaluation.lift for entry in entries}
    comparable = len(objectives) == 1
    return render_template("page.html", entries=entries, lifts=lifts, estimators=ESTIMATORS, comparable=comparable)
