"""The monitor's two halves: what a run records of its own logs, and the check of later logs against that."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from rlcore.data import flags
from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.errors import DataError, option
from rlcore.evaluation.arrays import Indices, Mask
from rlcore.evaluation.estimators.estimators import logged_return
from rlcore.evaluation.sample.loading import load_sample
from rlcore.evaluation.verdict.intervals import interval
from rlcore.evaluation.verdict.limits import limits_of
from rlcore.monitoring.choices import Choices, decisions_in
from rlcore.monitoring.effects import FEWEST_EXPLORED, Contrast, Effects
from rlcore.monitoring.inputs import Inputs
from rlcore.monitoring.result import MonitoredPeriod, MonitorFinding, Monitoring
from rlcore.monitoring.rules import better_rules, broken_limits, mean_of
from rlcore.monitoring.serving import Serving
from rlcore.policy.model import PolicyModel

_FEWEST_ROWS, _MOST_RECORDED_ROWS, _MOST_RECORDED_VALUES = 100, 100_000, 2**24
_TESTED_ACTIONS, _SHOWN_FEATURES = 8, 10
_TWO_QUESTIONS = (
    "Whether the actions still do what the run learned, and whether a simple rule has overtaken the policy,"
)


class Record(BaseModel):
    """A summary of a run's logs, which holds none of their rows."""

    inputs: Inputs | None = None  # of the training split
    tested: list[str] = []  # the commonest actions
    contrasts: dict[str, Contrast] = {}  # on the held-out rows
    level: float | None = None
    logged_amounts: dict[str, float] = {}  # for the budgets that are `logged`


def record_of(model: PolicyModel, transitions: Transitions) -> Record:
    """The store is the one that the policy was trained on, with its weights."""
    store = transitions.store
    record = Record(inputs=Inputs.of(store, store.train))
    for limit in limits_of(model.chooser.config, store):
        if limit.amount is None and (
            sample := load_sample(store, "train", transitions.discounting, _MOST_RECORDED_ROWS)
        ):
            record.logged_amounts[limit.name] = logged_return(sample.episodes, limit.place).mean
    most = min(_MOST_RECORDED_ROWS, int(_MOST_RECORDED_VALUES / store.actions.mean_width))
    rows = decisions_in(store, store.episode_split > flags.SPLITS.index("train"), most)
    if store.propensity is not None and len(rows):
        tested = _commonest(store, rows, range(len(store.codec.labels)))
        effects, everything = Effects(Choices(model, transitions, rows, tested)), np.ones(len(rows), bool)
        record.tested = [store.codec.labels[item] for item in tested]
        record.contrasts, record.level = effects.contrasts(everything), effects.level(everything)
    return record


def _commonest(store: Store, rows: Indices, among: range) -> list[int]:
    if not among:
        return []
    counts = np.bincount(store.actions.logged_items(rows), minlength=store.actions.count)[among]
    return sorted(among[at] for at in np.argsort(-counts, kind="stable")[:_TESTED_ACTIONS])


def check(model: PolicyModel, transitions: Transitions, record: Record, most_rows: int, min_lift: float) -> Monitoring:
    store, known = transitions.store, len(model.known_labels)
    rows = decisions_in(store, np.ones(len(store.episode_start), bool), most_rows)
    if len(rows) < _FEWEST_ROWS:
        raise DataError(f"These logs hold {len(rows)} decisions, and the monitor needs {_FEWEST_ROWS}. Wait for more.")
    tested = list(map(store.codec.labels.index, record.tested)) or _commonest(store, rows, range(known))
    choices = Choices(model, transitions, rows, tested + _commonest(store, rows, range(known, len(store.codec.labels))))

    serving = Serving(choices)
    findings = list(serving.findings())
    is_served = not any(finding.is_alarm for finding in findings)
    effects = Effects(choices) if is_served and store.propensity is not None else None
    detectable_loss = effects.detectable_loss(record.contrasts) if effects else None
    if effects and detectable_loss is not None:
        findings += effects.findings(record.contrasts, record.level)
        findings += better_rules(choices, effects.better_actions(), min_lift)
        findings += effects.lack_of_power(detectable_loss, record.contrasts)
    else:
        findings.append(
            MonitorFinding("not_checked", f"{_TWO_QUESTIONS} was not checked: {_obstacle(choices, is_served)}")
        )
    findings += broken_limits(choices, record.logged_amounts)

    members = [choices.periods.index == at for at in range(len(choices.periods))]
    distances = [record.inputs.distances(store, rows[own]) if record.inputs else {} for own in members]
    findings += _of_the_inputs(record, distances[-1], choices, members[-1])
    findings.sort(key=lambda finding: not finding.is_alarm)
    is_alarm = any(finding.is_alarm for finding in findings)
    if not (is_alarm or model.chooser.is_greedy):
        _require_exploration(choices)

    def period(own: Mask, moved: dict[str, float]) -> MonitoredPeriod:
        finished = own & choices.is_finished
        return MonitoredPeriod(
            *choices.span(own),
            int(own.sum()),
            float(serving.differs[own].mean()),
            max(moved.values(), default=None),
            interval(mean_of(choices, choices.reward, finished)) if finished.any() else None,
            *(effects.advantage(own, record.contrasts) if effects else (None, None)),
        )

    return Monitoring(
        status="alarm" if is_alarm else "ok",
        findings=findings,
        periods=list(map(period, members, distances)),
        detectable_loss=detectable_loss,
        input_distances=dict(list(distances[-1].items())[:_SHOWN_FEATURES]),
    )


def _require_exploration(choices: Choices) -> None:
    """A job that only reads the status must not take logs that could never raise an alarm for sound ones."""
    if choices.store.propensity is None:
        raise DataError(f"The policy explores, but {_obstacle(choices, is_served=True)}")
    answers = choices.answers
    explored = int((answers.probability[:, 0] < answers.candidates[:, 0] / answers.choosable).sum())
    if explored < FEWEST_EXPLORED:
        raise DataError(
            f"These logs hold {explored} explored decisions, and the monitor needs {FEWEST_EXPLORED}. Wait for more."
        )


def _obstacle(choices: Choices, is_served: bool) -> str:
    chooser, store = choices.model.chooser, choices.store
    if not is_served:
        return "these are not the policy's own decisions."
    if chooser.is_greedy:
        return "the policy does not explore. Serve it with a policy.epsilon above 0, such as 0.1."
    if store.propensity is None:
        return "the logs have no propensities. Log them in a column called propensity, or name it in data.propensity."
    return "too few explored decisions have a complete reward and a next state yet. Give it longer logs."


def _of_the_inputs(
    record: Record, distances: dict[str, float], choices: Choices, rows: Mask
) -> Iterator[MonitorFinding]:
    if record.inputs:
        yield from record.inputs.findings(distances, int(rows.sum()), choices.since(rows))
        return
    message = (
        "Whether the inputs have moved was not checked, as the run holds no summary of its own. To add one, train it "
        f"with {option('resume')}, which changes nothing else."
    )
    yield MonitorFinding("not_checked", message)
