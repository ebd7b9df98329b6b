"""Step 4, decide: the verdict follows from the lift's interval alone."""

from collections.abc import Sequence

from rlcore.evaluation.result import Estimate, Verdict
from rlcore.evaluation.verdict.widening import Diagnosis, Doubt


def decide(
    lift: Estimate | None, episodes: int, min_lift: float = 0.0, allowance: tuple[float, float] = (0.0, 0.0)
) -> tuple[Verdict, str]:
    """With the reason. The `allowance` is the part of each margin, below and above, that more logs would not shrink."""
    if lift is None:
        return (
            "inconclusive",
            "No lift is given, as the logs rule out no possible value. Log more episodes or exploration.",
        )
    if lift.low > min_lift:
        return "better", f"The policy earns {lift.value:.3g} more for each episode, and at least {lift.low:.3g} more."
    if lift.high < 0:
        return "worse", f"The policy earns {-lift.value:.3g} less for each episode, and at least {-lift.high:.3g} less."
    reason = f"The lift could be anywhere from {lift.low:.3g} to {lift.high:.3g}"
    if lift.high < min_lift:
        return (
            "inconclusive",
            f"{reason}, all of which is below evaluation.min_lift ({min_lift:.3g}): not worth acting on.",
        )
    reason += f", and must be above evaluation.min_lift ({min_lift:.3g})." if min_lift else "."
    distance = lift.value - min_lift if lift.value > 0 else -lift.value
    margin = lift.value - lift.low if lift.value > 0 else lift.high - lift.value
    fixed = allowance[lift.value <= 0]
    distance, margin = distance - fixed, margin - fixed
    if distance * 30 <= max(margin, 0):
        return "inconclusive", f"{reason} More episodes would be unlikely to show a difference that counts."
    factor = 2 * (margin / distance) ** 2  # margins shrink with the square root; twice that for a fair chance
    more = roughly(episodes * (factor - 1))
    return "inconclusive", f"{reason} If it really is {lift.value:.3g}, roughly {more} more episodes would show it."


def reasons_for(verdict: Verdict, reason: str, diagnoses: Sequence[Diagnosis]) -> list[str]:
    """What stands in the way of a verdict comes first, and in place of the `reason`."""
    obstacles = [
        diagnosis
        for diagnosis in diagnoses
        if diagnosis.doubt >= Doubt.SIGN or (diagnosis.is_biased_upward and verdict != "worse")
    ]
    notes = [diagnosis.message for diagnosis in diagnoses if diagnosis not in obstacles]
    return ([obstacle.message for obstacle in obstacles] or [reason]) + notes


def roughly(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
