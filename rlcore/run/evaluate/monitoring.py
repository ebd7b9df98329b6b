"""`rlcore.monitor`, and the record of a run's logs that it needs."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlcore.atomic import write_text
from rlcore.data.config import DataConfig
from rlcore.data.reading.logs import Logs
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError
from rlcore.evaluation.sample.loading import rows_within
from rlcore.monitoring.checking import Record, check, record_of
from rlcore.monitoring.result import Monitoring
from rlcore.policy.model import PolicyModel
from rlcore.policy.saving import policy_digest
from rlcore.run.config.config import Overrides, parse_override
from rlcore.run.evaluate.evaluating import NO_SPLIT, compared_run
from rlcore.run.evaluate.judging import prepared_for
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import threads
from rlcore.run.folder.folder import RunFolder
from rlcore.run.folder.reporting import require_report_or_nothing


@threads(1)
def monitor(
    run: str | os.PathLike[str],
    data: Any,
    overrides: Overrides = (),
    *,
    epsilon: float | None = None,
    out: str | os.PathLike[str] | None = None,
    allow_code: bool = False,
) -> Monitoring:
    """Check a live policy on its own new logs.

    Args:
        run: A `Run`, or its folder.
        data: What the policy has logged since it went live, as paths or a table.
        overrides: Keys of the `data` section that differ for these logs, such as `data.allowed_actions=eligible`.
        epsilon: The one with which it is served, if that is not its own.
        out: Where to write one page of charts.
        allow_code: Run the Python code of a custom network.

    Example:
        >>> rlcore.monitor("runs/live", "last_month.parquet").status  # doctest: +SKIP
        'ok'
    """
    if out and Path(out).suffix.lower() not in (".html", ".htm"):
        require_report_or_nothing(Path(out))
    folder = RunFolder.existing(run)
    live = compared_run(folder, allow_code)
    model, problem = live.model, live.problem
    if epsilon is not None:
        model = replace(model, chooser=model.chooser.configured(epsilon=epsilon))
    config = _config_for(problem.data, model, data, overrides)
    store = prepared_for(model, config, keep_unfinished=True)
    transitions = Transitions(store, Discounting.of(store, problem.gamma, problem.time_unit))
    most_rows = rows_within(store, config.memory_limit)
    found = check(model, transitions, read_record(folder) or Record(), most_rows, problem.evaluation.min_lift)
    if out:
        from rlcore.evaluation.report.page import render_template  # matplotlib is slow to import

        write_text(Path(out), render_template("monitor.html", name=folder.path.resolve().name, result=found))
    return found


def _config_for(trained_on: DataConfig, model: PolicyModel, data: Any, overrides: Overrides) -> DataConfig:
    """A trial's fixed propensities and sampling weights say nothing of the policy's own logs."""
    values: dict[str, Any] = dict(trained_on) | {"path": data, "split": NO_SPLIT, "extras": [], "adjust_for": []}
    columns = Logs(DataConfig.parse(values, "data").path).columns
    candidates = [name for name in (trained_on.propensity, "propensity") if isinstance(name, str) and name in columns]
    values["propensity"] = candidates[0] if candidates else None
    values["weight"] = trained_on.weight if trained_on.weight and trained_on.weight in columns else None
    values["metrics"] = list(model.chooser.config.budget)
    values["categorical"] = []  # the policy's own encoder has settled that
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(parse_override, overrides):
        if not key.startswith("data."):
            raise ConfigError(f"{key}: only keys of the data section can differ for the logs that are monitored.")
        values[key.removeprefix("data.")] = value
    return DataConfig.parse(values, "data")


def write_record(folder: RunFolder, setup: Setup, model: PolicyModel) -> None:
    """`model` is the policy that the folder holds."""
    record = record_of(model, Transitions(setup.transitions.store, setup.transitions.discounting))
    folder.write_json(folder.record, {"policy": policy_digest(folder.policy), **record.model_dump(mode="json")})


def read_record(folder: RunFolder) -> Record | None:
    """None for a run of an earlier release, and for a record that is damaged or is of another policy."""
    saved = folder.read_json(folder.record) or {}
    try:
        return Record.model_validate(saved) if saved.get("policy") == policy_digest(folder.policy) else None
    except ValidationError:
        return None
