"""A sweep's results: its trials, and their means over the seeds of each setting."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit

from rlcore.code.plugins import reference_to
from rlcore.evaluation.result import Evaluation

SEED = "run.seed"


@dataclass
class Trial:
    """One run of a sweep. Whatever takes a run's folder takes it.

    Attributes:
        dir: Its run folder.
        settings: The values of the keys that were varied.
        value: Its policy's estimated value on the validation split.
        error: Why it failed, if it did.
        evaluators: Each evaluator's result at the last validation, by tag.
    """

    dir: Path
    settings: dict[str, Any]
    value: float | None = None
    error: str | None = None
    evaluators: dict[str, float] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return str(self.dir)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"dir": str(self.dir), "settings": _as_in_a_config(self.settings)}


@dataclass(frozen=True)
class SeedMean:
    """A mean `value` over seeds, with Student's 95% interval from `low` to `high`, which are None for one seed.

    The seeds share the logs. So the interval covers the chance in training, and not that in the logs.
    """

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        mean, count = float(np.mean(values)), len(values)
        if count < 2:
            return cls(mean, None, None)
        margin = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))
        return cls(mean, mean - margin, mean + margin)

    def __str__(self) -> str:
        return f"{self.value:.4g}" + ("" if self.low is None else f" [{self.low:.4g}, {self.high:.4g}]")


@dataclass(frozen=True)
class Setting:
    """The trials of a sweep that differ only in `run.seed`.

    Attributes:
        settings: The values of the other keys that were varied.
        trials: One for each seed, with any that failed.
        name: Its keys and values, as text.
        value: The `SeedMean` of the trials' values.
        evaluators: The `SeedMean` of each evaluator's last results, by tag.
    """

    settings: dict[str, Any]
    trials: list[Trial]

    @property
    def name(self) -> str:
        """Its keys and values, with a class's file left out."""
        shown = {key: getattr(value, "__name__", value) for key, value in self.settings.items()}
        shown |= {key: str(value).rpartition(":")[2] for key, value in shown.items() if key.endswith(".type")}
        return " ".join(f"{key}={value}" for key, value in shown.items()) or "the config"

    @property
    def finished(self) -> list[Trial]:
        """Those that did not fail."""
        return [trial for trial in self.trials if trial.value is not None]

    @property
    def value(self) -> SeedMean | None:
        values = [trial.value for trial in self.trials if trial.value is not None]
        return SeedMean.of(values) if values else None

    @property
    def evaluators(self) -> dict[str, SeedMean]:
        results = [trial.evaluators for trial in self.finished]
        tags = dict.fromkeys(tag for found in results for tag in found)
        return {tag: SeedMean.of([found[tag] for found in results if tag in found]) for tag in tags}

    def to_dict(self) -> dict[str, Any]:
        counts = {"seeds": len(self.finished), "failed": len(self.trials) - len(self.finished)}
        means = {name: mean and asdict(mean) for name, mean in {"value": self.value, **self.evaluators}.items()}
        return {"settings": _as_in_a_config(self.settings), **counts, **means}


def _as_in_a_config(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: reference_to(value) if isinstance(value, type) else value for key, value in settings.items()}


def by_setting(trials: Sequence[Trial]) -> list[Setting]:
    found: dict[str, Setting] = {}
    for trial in trials:
        settings = {key: value for key, value in trial.settings.items() if key != SEED}
        found.setdefault(repr(settings), Setting(settings, [])).trials.append(trial)
    return list(found.values())


@dataclass(frozen=True)
class Sweep:
    """What `sweep` returns. `to_dict()` gives what `rlcore sweep --json` prints.

    Attributes:
        trials: A `Trial` for each combination.
        settings: A `Setting` for each combination of the keys other than `run.seed`.
        best: The trial that was picked: the best seed of the setting with the best mean.
        clear: Whether its setting clearly beats every other.
        evaluation: Its verdict on the test split.
        report: One page with the table of `settings`, and their curves.
    """

    trials: list[Trial]
    best: Trial
    clear: bool
    evaluation: Evaluation
    report: Path | None = None

    @property
    def settings(self) -> list[Setting]:
        return by_setting(self.trials)

    def to_dict(self) -> dict[str, Any]:
        best, *trials = (trial.to_dict() for trial in [self.best, *self.trials])
        settings = [setting.to_dict() for setting in self.settings]
        evaluation = self.evaluation.to_dict()
        return {"best": best, "clear": self.clear, "trials": trials, "settings": settings, "evaluation": evaluation}
