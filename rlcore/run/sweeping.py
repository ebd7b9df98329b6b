"""`rlcore.sweep`: train each combination, and pick one on the validation split."""

import copy
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rlcore.data.reading.frames import as_table
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError, DataError, DivergenceError, Error, FolderError
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.evaluation.result import Evaluation
from rlcore.policy.policy import model_of
from rlcore.run.config.config import Config, ConfigSource
from rlcore.run.config.yaml_files import parse_yaml
from rlcore.run.evaluate.evaluating import write_verdict
from rlcore.run.evaluate.folds import fitting_folds
from rlcore.run.fit.observers import Observer
from rlcore.run.fit.processes import helpers_for, side_by_side
from rlcore.run.fit.selection import Score, Selector
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import threads
from rlcore.run.folder.curves import add_scalar_once
from rlcore.run.folder.folder import RunFolder
from rlcore.run.training import Run, prepare_run, run_training
from rlcore.training.workers import Workers

logger = logging.getLogger(__name__)
_MOST_TRIALS = 1000
_TRIALS_AT_ONCE = 24  # whose prepared logs are held open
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
    # A process that is forked cannot read a polars frame.
    tables = {key: as_table(source) for key, source in _frames(base).items()}
    runner, finished = _Runner(base, resume, overwrite, observers), list[tuple[Score, Trial, Config]]()
    for start in range(0, len(trials), _TRIALS_AT_ONCE):
        finished += runner.run(trials[start : start + _TRIALS_AT_ONCE], config, fixed | tables)
    if not finished:
        raise runner.failures[0]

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
        folder, setup = RunFolder(best.dir), Setup(best_config)
        with fitting_folds(folder, setup) as folds:
            evaluation = write_verdict(folder, setup, model_of(Run(best.dir).policy), folds())
    return Sweep(trials, best, clear, evaluation)


def _frames(config: Config) -> dict[str, Any]:
    """The tables in memory, by key path."""
    catalogue = config.data.action_features
    sources = {"data.path": config.data.path, "data.action_features.path": catalogue.path if catalogue else []}
    return {key: source for key, source in sources.items() if not isinstance(source, list)}


class _Runner:
    """Trains trials, side by side unless observers must see one after another, and scores them."""

    def __init__(self, base: Config, resume: bool, overwrite: bool, observers: Sequence[Observer]) -> None:
        self._scorer, self._options, self._observers = _Scorer(base), (Workers(), resume, overwrite), observers
        self.failures: list[Exception] = []

    def run(
        self, trials: list[Trial], config: ConfigSource, fixed: dict[str, Any]
    ) -> Iterator[tuple[Score, Trial, Config]]:
        prepared = []
        for trial in trials:
            with self._noting_failure(trial):
                own = Config.load(config, fixed | trial.settings | {"run.dir": str(trial.dir)})
                prepared.append((trial, prepare_run(own, *self._options)))
        is_observed = self._observers or any(setup.config.run.observers for _, setup in prepared)
        helpers = 0 if is_observed else min((helpers_for(setup) for _, setup in prepared), default=0)
        with side_by_side([partial(self._train, setup) for _, setup in prepared], helpers) as waits:
            for (trial, setup), wait in zip(prepared, waits, strict=True):
                logger.info("%s: %s", trial.dir.name, trial.settings)
                with self._noting_failure(trial):
                    wait()
                    score = self._scorer.score(Run(trial.dir), setup)
                    trial.value, curves = score.value, RunFolder(trial.dir).tensorboard
                    add_scalar_once(curves, setup.config.run.steps, "sweep/policy_value", score.value)
                    yield score, trial, setup.config

    def _train(self, setup: Setup) -> None:
        # The copy takes the models that validation fits with it.
        run_training(copy.copy(setup), *self._options, self._observers, judge=False)

    @contextmanager
    def _noting_failure(self, trial: Trial) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a user's trainer may raise anything
            if not _lies_in_the_settings(error):
                raise
            trial.error = str(error) if isinstance(error, Error) else repr(error)
            logger.warning("%s failed: %s", trial.dir.name, trial.error)
            self.failures.append(error)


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
