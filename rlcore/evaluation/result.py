"""What an evaluation found."""

from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any, Literal, Self

from pydantic import TypeAdapter

Verdict = Literal["better", "worse", "inconclusive"]
MetricVerdict = Literal["higher", "lower", "inconclusive"]
ConstraintVerdict = Literal["met", "at_limit", "broken"]


@dataclass(frozen=True)
class Estimate:
    """A `value`, with its 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4g} [{self.low:.4g}, {self.high:.4g}]"

    def __repr__(self) -> str:
        return f"Estimate({self})"

    def holding(self, *points: float) -> "Estimate":
        """With the interval widened to hold these points."""
        return Estimate(self.value, float(min(self.low, *points)), float(max(self.high, *points)))

    def widened(self, below: float, above: float) -> "Estimate":
        return Estimate(self.value, self.low - below, self.high + above)

    def within(self, least: float, most: float) -> "Estimate":
        return Estimate(*(float(min(max(number, least), most)) for number in (self.value, self.low, self.high)))


@dataclass(frozen=True)
class Comparison:
    """A metric's value under the `logged` policy and the `policy`, the `lift` between them, and its `verdict`."""

    logged: Estimate | None = None
    policy: Estimate | None = None
    lift: Estimate | None = None
    verdict: MetricVerdict = field(init=False, default="inconclusive")

    def __post_init__(self) -> None:
        if self.lift and not self.lift.low <= 0 <= self.lift.high:
            object.__setattr__(self, "verdict", "higher" if self.lift.low > 0 else "lower")


@dataclass(frozen=True)
class Finding:
    """Something that bears on the verdict: a `code` that programs may rely on, and a `message` for people."""

    code: str
    message: str


@dataclass(frozen=True)
class Baseline:
    """A simple rule's `value`, and the policy's `lift` over it."""

    name: str
    value: Estimate | None
    lift: Estimate | None


@dataclass(frozen=True)
class Constraint:
    """A cap or a budget. The interval of one that binds usually holds its limit, which makes it `at_limit`."""

    name: str
    kind: Literal["max_share", "budget"]
    limit: float
    value: Estimate | None
    verdict: ConstraintVerdict

    def __str__(self) -> str:
        return f"{self.value or 'unknown'}, limit {self.limit:.4g}, {self.verdict.replace('_', ' ')}"


@dataclass(frozen=True)
class Segment:
    """The estimates within some of the `episodes`; None where those are too few, or were logged too briefly."""

    logged: Estimate | None = None
    policy: Estimate | None = None
    lift: Estimate | None = None
    episodes: int = 0


@dataclass(frozen=True)
class Period:
    """The `lift` by the `decisions` that were logged from `start` to `end`."""

    start: str
    end: str
    decisions: int
    lift: Estimate


@dataclass(frozen=True)
class ConfirmingTest:
    """An A/B test with `episodes_per_arm` in each of two arms would show a true `lift` four times in five."""

    episodes_per_arm: int
    lift: float


@dataclass(frozen=True)
class Evaluation:
    """A value is the expected discounted sum of the logged reward from an episode's first row.

    An estimate is None where its interval would hold all that is possible, and the `reasons` then say why.

    Attributes:
        verdict: `better`, `worse` or `inconclusive`.
        reasons: Why, as text.
        findings: What the diagnostics found, each with a `code` for programs and a `message`.
        logged: The logging policy's value. Like every estimate, it has `value`, `low` and `high`, or is None.
        policy: The new policy's value.
        lift: The second less the first; or less `against`.
        against: The value of the policy to beat, where one was named. Then every lift and verdict is over that.
        metrics: The same three for each of `data.metrics`, and a `verdict`: `higher`, `lower` or `inconclusive`.
        baselines: Simple rules, each with its `name`, its `value` and the policy's `lift` over it.
        action_shares: Each action's share of the policy's decisions once it is deployed, by label.
        constraints: Each cap and budget, with its `name`, `kind`, `limit`, the policy's `value`, and a `verdict`:
            `met`, `at_limit` or `broken`.
        exploration_cost: The value that `epsilon` gives up; None without it.
        segments: By column of `evaluation.segments`, then by value: `logged`, `policy`, `lift` and `episodes`. Their
            intervals are wider, so that all the lifts' hold at once.
        periods: Where the logs have dates, the `lift` from each `start` to its `end`, and the number of `decisions`.
        where: The setting of `evaluation.where`, by which the rows were selected.
        confirming_test: The size of an A/B test that would confirm the lift; None unless it is above `min_lift`.
        episodes: How many were judged.
        horizon: Over how many steps; None if unlimited.
        horizon_unit: `steps`, or `time units` where the logs end on a date and the discount goes by `time_unit`.
        effective_sample_size: How many episodes of the new policy they count as.
        estimator: The source of `policy`.
        estimators: Every estimator's result, by name.
    """

    episodes: int = 0
    horizon: int | None = None
    estimator: str | None = None
    logged: Estimate | None = None
    policy: Estimate | None = None
    lift: Estimate | None = None
    verdict: Verdict = "inconclusive"
    reasons: list[str] = field(default_factory=list)
    effective_sample_size: float | None = None
    estimators: dict[str, Estimate | None] = field(default_factory=dict)
    metrics: dict[str, Comparison] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    baselines: list[Baseline] = field(default_factory=list)
    horizon_unit: str = "steps"
    against: Estimate | None = None
    action_shares: dict[str, float] = field(default_factory=dict)
    constraints: list[Constraint] = field(default_factory=list)
    exploration_cost: Estimate | None = None
    segments: dict[str, dict[str, Segment]] = field(default_factory=dict)
    periods: list[Period] = field(default_factory=list)
    where: dict[str, list[str | None]] = field(default_factory=dict)
    confirming_test: ConfirmingTest | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `rlcore evaluate --json` prints."""
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """The evaluation whose `to_dict` is `saved`."""
        return TypeAdapter(cls).validate_python(saved)

    def _headline(self) -> dict[str, Estimate | None]:
        against = {"against": self.against} if self.against else {}
        return {"logged value": self.logged, "policy value": self.policy, **against, "lift": self.lift}

    def _others(self) -> dict[str, str]:
        found = {
            f"lift in {name}": f"{metric.lift or 'unknown'}, {metric.verdict}" for name, metric in self.metrics.items()
        }
        found |= {f"lift over {baseline.name}": str(baseline.lift or "unknown") for baseline in self.baselines}
        found |= {
            f"{'budget for' if constraint.kind == 'budget' else 'share of'} {constraint.name}": str(constraint)
            for constraint in self.constraints
        }
        found |= {f"lift by {column}": _extremes(segments) for column, segments in self.segments.items()}
        found |= {"cost of exploring": str(self.exploration_cost)} if self.exploration_cost else {}
        test = self.confirming_test
        return found | ({"A/B test to confirm": f"{test.episodes_per_arm:,} episodes in each arm"} if test else {})

    def __str__(self) -> str:
        lines = [f"Verdict: {self.verdict}"]
        if self.logged:
            lines += [
                f"  {name:<12}  {text or 'unknown'}" for name, text in (self._headline() | self._others()).items()
            ]
            horizon = f", over their first {self.horizon:,} {self.horizon_unit}" if self.horizon else ""
            lines.append(
                f"  95% intervals from {self.episodes:,} episodes{horizon}; "
                f"effective sample size {self.effective_sample_size:,.1f}"
            )
        return "\n".join([*lines, *(f"  - {reason}" for reason in self.reasons)])

    def __repr__(self) -> str:
        return f"Evaluation({self.verdict}, lift {self.lift or 'unknown'}, {self.episodes:,} episodes)"

    def _repr_html_(self) -> str:
        estimates = self._headline() | self._others()
        rows = "".join(
            f"<tr><td>{escape(name)}</td><td>{escape(str(estimate or 'unknown'))}</td></tr>"
            for name, estimate in estimates.items()
        )
        header = f"<tr><th>Verdict: {self.verdict}</th><th>95% intervals from {self.episodes:,} episodes</th></tr>"
        return (
            f"<table>{header}{rows}</table><ul>{''.join(f'<li>{escape(reason)}</li>' for reason in self.reasons)}</ul>"
        )


def _extremes(segments: dict[str, Segment]) -> str:
    """The least and the greatest of their lifts."""
    lifts = {name: segment.lift for name, segment in segments.items() if segment.lift}
    if len(lifts) < 2:
        return "too few segments can be estimated"
    least, *_, most = sorted(lifts, key=lambda name: lifts[name].value)
    return f"from {lifts[least]} for {least!r} to {lifts[most]} for {most!r}"
