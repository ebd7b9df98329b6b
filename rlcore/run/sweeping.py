"""`rlcore.sweep`: train each combination, and pick one on the validation split."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rlcore.data.store.discounting import Discounting
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError, DataError, DivergenceError, Error, FolderError
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.evaluation.result import Evaluation
from rlcore.policy.policy import model_of
from rlcore.run.config.config import Config, ConfigSource
from rlcore.run.config.yaml_files import parse_yaml
from rlcore.run.evaluate.evaluating import write_verdict
from rlcore.run.fit.observers import Observer
from rlcore.run.fit.selection import Score, Selector
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import threads
from rlcore.run.folder.curves import add_scalar_once
from rlcore.run.folder.folder import RunFolder
from rlcore.run.training import Run, run_training
from rlcore.training.workers import Workers

logger = logging.getLogger(__name__)
_MOST_TRIALS = 1000
_COMPARABLE_DATA_KEYS = ("data.features", "data.history", "data.categorical", "data.encoding", "data.action_features")


@dataclass
class Trial:
    """One run of a sweep. Whatever takes a run's folder takes it.

    Attributes:
        dir: Its run folder.
        settings: The values of the keys that were varied.
        value: Its policy's estimated value on the validation split.
        error: Why it failed, if it did.
    """

    dir: Path
    settings: dict[str, Any]
    value: float | None = None
    error: str | None = None

    def __fspath__(self) -> str:
        return str(self.dir)


@dataclass(frozen=True)
class Sweep:
    """What `sweep` returns. `to_dict()` gives what `rlcore sweep --json` prints.

    Attributes:
        trials: A `Trial` for each combination.
        best: The one that was picked.
        clear: Whether it clearly beats every other.
        evaluation: Its verdict on the test split.
    """

    trials: list[Trial]
    best: Trial
    clear: bool
    evaluation: Evaluation

    def to_dict(self) -> dict[str, Any]:
        trials = [asdict(trial) | {"dir": str(trial.dir)} for trial in [self.best, *self.trials]]
        return {"best": trials[0], "clear": self.clear, "trials": trials[1:], "evaluation": self.evaluation.to_dict()}


def parse_grid(arguments: Sequence[str]) -> dict[str, list[Any]]:
    """From `key.path=a,b` texts; a value may be a YAML list, as in `network.hidden=[64],[64,64]`."""
    grid = {}
    for key, equals, values in (argument.partition("=") for argument in arguments):
        if not (key and equals and values) or key in grid:
            raise ConfigError(f"Give each key once, with the values to try, as in trainer.lr=0.001,0.01; not {key!r}.")
        grid[key] = parse_yaml(f"[{values}]", key)
    return grid


def sweep(
    config: ConfigSource,
    grid: Mapping[str, Sequence[Any]],
    *,
    resume: bool = False,
    overwrite: bool = False,
    observers: Sequence[Observer] = (),
) -> Sweep:
    """Train each combination, and pick one on the validation split. Only that one is evaluated on the test split.

    Args:
        config: A path, a dict or a `Config`.
        grid: The values to try, by key path.
        resume: Continue the trials that are in the folder.
        overwrite: Replace them.
        observers: As for `train`. They see one trial after another, and each counts its steps from 1.

    Returns:
        `trials`, each with its `dir`, `settings`, `value` and `error`; the `best` of them; whether its lead is `clear`;
        and its `evaluation`.
    """
    fixed = {key: values[0] for key, values in grid.items() if len(values) == 1}
    varied = {key: values for key, values in grid.items() if key not in fixed}
    # With the keys that apply to every trial, except those that belong to a type that varies.
    base = Config.load(
        config, {key: value for key, value in fixed.items() if not key.startswith(("trainer.", "network."))}
    )
    for key in varied:
        if key == "run.dir" or (key.partition(".")[0] == "data" and not key.startswith(_COMPARABLE_DATA_KEYS)):
            raise ConfigError(f"{key} cannot vary in a sweep: the trials are compared on the same logs and reward.")
    combinations = list(itertools.islice(itertools.product(*varied.values()), _MOST_TRIALS + 1))
    if not 0 < len(combinations) <= _MOST_TRIALS:
        raise ConfigError(f"A sweep must have from 1 to {_MOST_TRIALS:,} combinations.")
    if not base.data.split.validation:
        raise ConfigError("A sweep chooses on the validation split, so data.split.validation must be above 0.")

    trials = [
        Trial(Path(str(base.run.dir)) / f"trial-{at:03d}", dict(zip(varied, combination, strict=True)))
        for at, combination in enumerate(combinations)
    ]
    for trial in trials:
        RunFolder(trial.dir).require_usable(resume or overwrite)
    if RunFolder(str(base.run.dir)).status():
        logger.warning(
            "%s already holds a run, which stays as it is. The trials go in folders within it.", base.run.dir
        )
    scorer, finished, failures = _Scorer(base), list[tuple[Score, Trial, Config]](), list[Exception]()
    for at, trial in enumerate(trials, 1):
        logger.info("Trial %d of %d: %s", at, len(trials), trial.settings)
        try:
            trial_config = Config.load(config, fixed | trial.settings | {"run.dir": str(trial.dir)})
            run, setup = run_training(trial_config, Workers(), resume, overwrite, observers, judge=False)
            score = scorer.score(run, setup)
        except Exception as error:  # a user's trainer may raise anything
            if not _lies_in_the_settings(error):
                raise
            trial.error = str(error) if isinstance(error, Error) else repr(error)
            logger.warning("Trial %d failed: %s", at, trial.error)
            failures.append(error)
            continue
        trial.value = score.value
        add_scalar_once(RunFolder(trial.dir).tensorboard, setup.config.run.steps, "sweep/policy_value", score.value)
        finished.append((score, trial, setup.config))
    if not finished:
        raise failures[0]

    score, best, best_config = max(finished, key=lambda scored: (scored[0].cautious_value, scored[0].value))
    clear = all(score.clearly_beats(other) for other, trial, _ in finished if trial is not best)
    if (best_config.gamma, best_config.time_unit) != (base.gamma, base.time_unit):
        logger.warning(
            "The trials were compared under the config's discount, but the verdict uses the best trial's own."
        )
    for earlier in map(RunFolder, best.dir.parent.glob("trial-*")):  # only one is ever judged on the test split
        if earlier.status():
            earlier.forget_results()
    with threads(best_config.run.threads or 1):
        evaluation = write_verdict(RunFolder(best.dir), Setup(best_config), model_of(Run(best.dir).policy))
    return Sweep(trials, best, clear, evaluation)


def _lies_in_the_settings(error: Exception) -> bool:
    """A full disk or a refused resume says nothing of a trial, so no best can be named among the others."""
    if isinstance(error, FolderError | OSError):
        return False
    return isinstance(error, ConfigError | DataError | DivergenceError) or not isinstance(error, Error)


class _Scorer:
    """Judges every trial by the base config's discount, so that gamma can be swept like any other setting."""

    def __init__(self, base: Config) -> None:
        self._base, self._selectors = base, dict[Path, Selector]()

    @threads(1)
    def score(self, run: Run, setup: Setup) -> Score:
        base, store = self._base, setup.store
        if store.folder not in self._selectors:
            transitions = Transitions(store, Discounting.of(store, base.gamma, base.time_unit))
            self._selectors = {store.folder: Selector(TrainingSplit(transitions, base.data.memory_limit))}
        selector = self._selectors[store.folder]
        selector.validate(model_of(run.policy).chooser, setup.config.run.steps)
        if selector.last is None:
            raise ConfigError("The validation split has no episodes to choose by. Raise data.split.validation.")
        return selector.last
