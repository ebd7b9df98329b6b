"""`policy.max_share` and `policy.budget`, and whether a policy keeps to them."""

from dataclasses import dataclass
from typing import Literal

from rlcore.data.features.actions import places_among
from rlcore.data.store.store import Store
from rlcore.errors import ConfigError, suggestion
from rlcore.evaluation.result import Constraint, ConstraintVerdict, Estimate
from rlcore.evaluation.verdict.widening import Diagnosis, Valuation, shown_value, value_of
from rlcore.policy.config import PolicyConfig


@dataclass(frozen=True)
class Limit:
    kind: Literal["max_share", "budget"]
    name: str
    place: int  # of the action among the labels, or of the metric among the outcomes
    amount: float | None  # None for the logging policy's own

    @property
    def is_cap(self) -> bool:
        return self.kind == "max_share"

    @property
    def key(self) -> str:
        return f"policy.{self.kind}.{self.name}"


def require_known_limits(config: PolicyConfig, store: Store) -> None:
    if config.max_share:
        places_among(store.codec.labels, config.max_share, "policy.max_share")
    metrics = store.description.metrics
    for name in (name for name in config.budget if name not in metrics):
        advice = suggestion(name, metrics) or " Add its column to data.metrics."
        raise ConfigError(f"policy.budget: there is no metric {name!r}.{advice}")


def limits_of(config: PolicyConfig, store: Store) -> list[Limit]:
    """Those that these logs can speak of: the caps, and then the budgets."""
    places = {label: at for at, label in enumerate(store.codec.labels)}
    metrics = store.description.metrics
    caps = [Limit("max_share", name, places[name], cap) for name, cap in config.max_share.items() if name in places]
    return caps + [
        Limit("budget", name, 1 + metrics.index(name), None if amount == "logged" else amount)
        for name, amount in config.budget.items()
        if name in metrics
    ]


def constraint(limit: Limit, amount: float, valuation: Valuation, excess: Estimate) -> Constraint:
    """`excess` is what is used beyond the `amount`, which for the logging policy's own is an estimate too."""
    used = value_of(valuation)
    rounding = 1e-6 * max(abs(amount), used.high - used.low, 1e-3)
    verdict: ConstraintVerdict = "met" if excess.high <= rounding else "broken" if excess.low > rounding else "at_limit"
    return Constraint(limit.name, limit.kind, amount, used if verdict == "broken" else shown_value(valuation), verdict)


def breach(found: Constraint) -> Diagnosis:
    message = (
        f"On these logs the policy would exceed policy.{found.kind}.{found.name}: it uses {found.value}, where the "
        f"limit is {found.limit:.4g}."
    )
    return Diagnosis("constraint_broken", message)
