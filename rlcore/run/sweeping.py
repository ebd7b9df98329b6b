"""`rlcore.sweep`: train each combination, and pick one on the validation split."""

import copy
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rlcore.atomic import write_text
from rlcore.data.reading.frames import as_table
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError, DataError, DivergenceError, Error, FolderError
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.policy.policy import model_of
from rlcore.run.config.config import Config, ConfigSource
from rlcore.run.config.yaml_files import parse_yaml
from rlcore.run.evaluate.evaluating import write_verdict
from rlcore.run.evaluate.folds import fitting_folds
from rlcore.run.fit.evaluators import Evaluators, load_evaluators
from rlcore.run.fit.observers import Observer
from rlcore.run.fit.processes import helpers_for, side_by_side
from rlcore.run.fit.selection import Score, Selector, mean_score
from rlcore.run.fit.setup import Setup
from rlcore.run.fit.threads import threads
from rlcore.run.folder.curves import add_scalar_once, read_scalars
from rlcore.run.folder.folder import RunFolder
from rlcore.run.folder.reporting import require_report_or_nothing
from rlcore.run.training import Run, prepare_run, run_training
from rlcore.run.trials import SEED, SeedMean, Setting, Sweep, Trial, by_setting
from rlcore.training.workers import Workers

logger = logging.getLogger(__name__)
_MOST_TRIALS = 1000
_TRIALS_AT_ONCE = 24  # whose prepared logs are held open
_COMPARABLE_DATA_KEYS = tuple(
    f"data.{key}" for key in ("features", "history", "categorical", "encoding", "action_features", "half_life")
)
_CURVES = ("validation/policy_value", "q_values/best_action", "validation/loss")


class _Finished(NamedTuple):
    score: Score
    trial: Trial
    config: Config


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
    evaluators: Evaluators | None = None,
    jobs: int | None = None,
) -> Sweep:
    """Train each combination, and pick one on the validation split. Only that one is evaluated on the test split.

    Args:
        config: A path, a dict or a `Config`.
        grid: The values to try, by key path. Those of `run.seed` are repeats, and settings are compared by their means.
        resume: Continue the trials that are in the folder.
        overwrite: Replace them.
        observers: As for `train`. They see one trial after another, and each counts its steps from 1.
        evaluators: As for `train`. Their last results join the table, and have no say in the choice.
        jobs: How many trials to train at once, as `run.jobs`.
    """
    fixed = {key: values[0] for key, values in grid.items() if len(values) == 1}
    varied = {key: values for key, values in grid.items() if key not in fixed}
    fixed |= {} if jobs is None else {"run.jobs": jobs}
    if len(set(map(repr, varied.get(SEED, ())))) < len(varied.get(SEED, ())):
        raise ConfigError(f"{SEED} has a value twice. Its trials would be the same, and no repeats.")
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
    report = Path(str(base.run.dir)) / "sweep.html"
    require_report_or_nothing(report, advice="Move it, or choose another run.dir.")
    evaluators = load_evaluators(base.run.evaluators, evaluators)
    if RunFolder(str(base.run.dir)).status():
        logger.warning(
            "%s already holds a run, which stays as it is. The trials go in folders within it.", base.run.dir
        )
    # A process that is forked cannot read a polars frame.
    tables = {key: as_table(source) for key, source in _frames(base).items()}
    runner, finished = _Runner(base, resume, overwrite, observers, evaluators), list[_Finished]()
    for start in range(0, len(trials), _TRIALS_AT_ONCE):
        finished += runner.run(trials[start : start + _TRIALS_AT_ONCE], config, fixed | tables)
    if not finished:
        raise runner.failures[0]

    (_, best, best_config), clear = _choose(by_setting(trials), finished)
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
    result = Sweep(trials, best, clear, evaluation, report)
    _write_report(result, list(evaluators), report)
    return result


def _choose(settings: list[Setting], finished: list[_Finished]) -> tuple[_Finished, bool]:
    """The best trial of the best setting, and whether that clearly beats the others. A failed seed puts one last."""
    by_folder = {entry.trial.dir: entry for entry in finished}
    settings = [setting for setting in settings if setting.finished]
    entries = [[by_folder[trial.dir] for trial in setting.finished] for setting in settings]
    means = [mean_score([entry.score for entry in own]) for own in entries]

    def merit(score: Score) -> tuple[float, float]:
        return score.cautious_value, score.value

    best = max(range(len(means)), key=lambda at: (len(entries[at]) == len(settings[at].trials), *merit(means[at])))
    is_clear = all(means[best].clearly_beats(other) for other in means if other is not means[best])
    return max(entries[best], key=lambda entry: merit(entry.score)), is_clear


def _write_report(result: Sweep, evaluators: list[str], out: Path) -> None:
    from rlcore.evaluation.report.page import render_template  # matplotlib is slow to import

    curves: dict[str, dict[str, list[tuple[int, SeedMean]]]] = {tag: {} for tag in (*evaluators, *_CURVES)}
    for setting in result.settings:
        scalars = [read_scalars(RunFolder(trial.dir).tensorboard) for trial in setting.finished]
        for tag, lines in curves.items():
            by_seed = [dict(own.get(tag, ())) for own in scalars]
            steps = sorted({step for points in by_seed for step in points if all(step in other for other in by_seed)})
            lines[setting.name] = [(step, SeedMean.of([points[step] for points in by_seed])) for step in steps]
    drawn = {tag: lines for tag, lines in curves.items() if any(lines.values())}
    write_text(out, render_template("sweep.html", name=out.parent.name, sweep=result, tags=evaluators, curves=drawn))


def _frames(config: Config) -> dict[str, Any]:
    """The tables in memory, by key path."""
    catalogue = config.data.action_features
    sources = {"data.path": config.data.path, "data.action_features.path": catalogue.path if catalogue else []}
    return {key: source for key, source in sources.items() if not isinstance(source, list)}


class _Runner:
    """Trains trials and scores them. A user's functions may count on side effects, so they keep to one process."""

    def __init__(
        self, base: Config, resume: bool, overwrite: bool, observers: Sequence[Observer], evaluators: Evaluators
    ) -> None:
        self._evaluators = evaluators
        self._scorer, self._options, self._observers = _Scorer(base), (Workers(), resume, overwrite), observers
        self.failures: list[Exception] = []

    def run(self, trials: list[Trial], config: ConfigSource, fixed: dict[str, Any]) -> Iterator[_Finished]:
        prepared = []
        for trial in trials:
            with self._noting_failure(trial):
                own = Config.load(config, fixed | trial.settings | {"run.dir": str(trial.dir)})
                prepared.append((trial, prepare_run(own, *self._options)))
        is_observed = bool(self._observers) or any(setup.config.run.observers for _, setup in prepared)
        is_observed |= any(self._evaluators and not setup.config.run.jobs for _, setup in prepared)
        helpers = 0 if is_observed else min((helpers_for(setup) for _, setup in prepared), default=0)
        with side_by_side([partial(self._train, setup) for _, setup in prepared], helpers) as waits:
            for (trial, setup), wait in zip(prepared, waits, strict=True):
                logger.info("%s: %s", trial.dir.name, trial.settings)
                with self._noting_failure(trial):
                    wait()
                    score = self._scorer.score(Run(trial.dir), setup)
                    trial.value, curves = score.value, RunFolder(trial.dir).tensorboard
                    add_scalar_once(curves, setup.config.run.steps, "sweep/policy_value", score.value)
                    trial.evaluators = _last_results(read_scalars(curves), self._evaluators)
                    yield _Finished(score, trial, setup.config)

    def _train(self, setup: Setup) -> None:
        # The copy takes the models that validation fits with it.
        run_training(copy.copy(setup), *self._options, self._observers, self._evaluators, judge=False)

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


def _last_results(scalars: dict[str, list[tuple[int, float]]], tags: Iterable[str]) -> dict[str, float]:
    """An evaluator that failed at the last validation has none."""
    step = max((step for step, _ in scalars.get("q_values/best_action", ())), default=0)
    return {tag: value for tag in tags for at, value in scalars.get(tag, ()) if at == step}


def _lies_in_the_settings(error: Exception) -> bool:
    """A full disk or a refused resume says nothing of a trial, so no best can be named among the others."""
    if isinstance(error, FolderError | OSError):
        return False
    return isinstance(error, ConfigError | DataError | DivergenceError) or not isinstance(error, Error)


class _Scorer:
    """Judges every trial by the base config's discount and half-life, so that those can be swept like any setting."""

    def __init__(self, base: Config) -> None:
        self._base, self._selectors = base, dict[Path, Selector]()

    @threads(1)
    def score(self, run: Run, setup: Setup) -> Score:
        base, store = self._base, setup.store
        if store.folder not in self._selectors:
            transitions = Transitions(store, Discounting.of(store, base.gamma, base.time_unit))
            training = TrainingSplit(transitions, base.data.memory_limit)
            self._selectors = {store.folder: Selector(training, base.data.half_life)}
        selector = self._selectors[store.folder]
        selector.validate(model_of(run.policy).chooser, setup.config.run.steps)
        if selector.last is None:
            raise ConfigError("The validation split has no episodes to choose by. Raise data.split.validation.")
        return selector.last
