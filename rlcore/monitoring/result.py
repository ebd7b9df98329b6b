"""What the monitor found."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from rlcore.evaluation.result import Estimate


@dataclass(frozen=True)
class MonitorFinding:
    """A `code` that programs may rely on, a `message` with its remedy, and whether it `is_alarm` or only informs."""

    code: str
    message: str
    is_alarm: bool = False


@dataclass(frozen=True)
class MonitoredPeriod:
    """A day or a week of a live policy's logs. What cannot be told from it is None.

    Attributes:
        start: The time of its first decision; None where the logs have no dates.
        end: That of its last.
        decisions: How many were checked.
        served_otherwise: The share of them whose action or propensity is not what the policy gives.
        input_distance: The largest total variation distance between a feature's values and those in training.
        reward: The mean reward of a decision.
        advantage: What the policy's choice gains over a uniform one, for each decision.
        expected_advantage: The same, as the run learned it for these states.
    """

    start: str | None
    end: str | None
    decisions: int
    served_otherwise: float
    input_distance: float | None
    reward: Estimate | None
    advantage: Estimate | None
    expected_advantage: float | None


@dataclass(frozen=True)
class Monitoring:
    """What `monitor` returns. `to_dict()` gives what `rlcore monitor --json` prints.

    Attributes:
        status: `alarm` if any finding is one, and otherwise `ok`.
        findings: The alarms come first.
        periods: A `MonitoredPeriod` for each day or week.
        detectable_loss: About the least fall in the policy's advantage, for each decision, that these logs would show
            four times in five; None where that was not checked.
        input_distances: For the features that have moved most in the latest period, by how much.
    """

    status: Literal["ok", "alarm"]
    findings: list[MonitorFinding]
    periods: list[MonitoredPeriod]
    detectable_loss: float | None
    input_distances: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return f"Monitoring({', '.join([self.status, *(finding.code for finding in self.findings)])})"

    def __str__(self) -> str:
        rows = [["from", "decisions", "served otherwise", "mean reward", "advantage", "expected"]]
        rows += [_cells(period) for period in self.periods]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        is_partial = self.status == "ok" and any(finding.code == "not_checked" for finding in self.findings)
        lines = [f"Status: {self.status}{', but not all could be checked' * is_partial}"]
        lines += [f"  - {'Alarm: ' * finding.is_alarm}{finding.message}" for finding in self.findings]
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self.detectable_loss is not None:
            lines.append(f"  These logs would show a fall in the advantage of about {self.detectable_loss:.2g}.")
        return "\n".join(lines)


def _cells(period: MonitoredPeriod) -> list[str]:
    expected = "" if period.expected_advantage is None else f"{period.expected_advantage:.4g}"
    counts = [f"{period.decisions:,}", f"{period.served_otherwise:.1%}"]
    reward = f"{period.reward.value:.4g}" if period.reward else ""
    return [period.start or "all", *counts, reward, str(period.advantage or "unknown"), expected]
