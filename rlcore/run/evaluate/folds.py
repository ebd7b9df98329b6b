"""`data.split.folds`: a policy for each fold of the groups, trained without it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from rlcore.data import flags
from rlcore.data.config import SplitConfig
from rlcore.data.hashing import mix, unit_interval
from rlcore.data.store.store import Store
from rlcore.errors import ConfigError, DataError, option
from rlcore.evaluation.arrays import Indices
from rlcore.policy.model import PolicyModel
from rlcore.policy.saving import damage_in, policy_digest, read_policy, saved_choice, write_policy
from rlcore.run.evaluate.fold_policies import FoldPolicies
from rlcore.run.fit.deployment import deployable_policy, kept_policy
from rlcore.run.fit.fitting import fit
from rlcore.run.fit.processes import helpers_for, side_by_side
from rlcore.run.fit.setup import Setup
from rlcore.run.folder.folder import RunFolder
from rlcore.training.workers import Workers

logger = logging.getLogger(__name__)
_TEST = flags.SPLITS.index("test")


def episode_folds(store: Store, split: SplitConfig) -> Indices:
    """A group's fold depends only on its id and the seed, independently of its split."""
    assert split.folds
    return (unit_interval(mix(store.episode_group), split.seed) * split.folds).astype(np.int64)


def policies_by_fold(models: Sequence[PolicyModel], store: Store, split: SplitConfig) -> FoldPolicies:
    """Its training split is all of the logs, each group under the policy that never saw it."""
    return FoldPolicies(store.resplit(np.zeros_like(store.episode_split)), models, episode_folds(store, split))


def holding_out(store: Store, is_held_out: np.ndarray) -> Store:
    return store.resplit(np.where(is_held_out, _TEST, store.episode_split))


@contextmanager
def fitting_folds(folder: RunFolder, setup: Setup) -> Iterator[Callable[[], list[PolicyModel]]]:
    """Idle cores begin at once. The function that it yields waits for them, or does their work, and gives the policies.

    Each policy is kept in the run's folder as soon as it is trained, so that a stopped run need not train it again.
    """
    places = folder.folds_of(setup.config.data.split.folds or 0)
    helpers = helpers_for(setup) if places else 0

    def write_fold(at: int) -> None:
        _fold_policy(setup, at, places[at])

    def policies() -> list[PolicyModel]:
        for wait in waits if helpers else ():
            wait()
        return [_fold_policy(setup, at, place) for at, place in enumerate(places)]

    with side_by_side([partial(write_fold, at) for at in range(len(places))], helpers) as waits:
        yield policies


def _fold_policy(setup: Setup, at: int, place: Path) -> PolicyModel:
    split, kept = setup.config.data.split, kept_policy(place)
    if kept and kept.chooser.config == setup.config.policy:
        return kept
    store = holding_out(setup.store, episode_folds(setup.store, split) == at)
    if not len(store.train):
        raise DataError(
            f"data.split.folds: without fold {at + 1}, no group is left to train on. Log more groups, or for a "
            "few long streams set data.split.by to time in place of folds."
        )
    own = Setup(setup.config, store, saved=setup.config.to_dict())  # with the run's defaults, not its own rows'
    logger.info("%s for fold %d of %d.", "Calibrating" if kept else "Training", at + 1, split.folds)
    policy = deployable_policy(own, kept or _trained(own), earlier=kept)
    write_policy(policy, place)
    return policy


def _trained(setup: Setup) -> PolicyModel:
    fitted = fit(setup, setup.trainer(Workers()))
    assert fitted
    return fitted.policy


def read_folds(folder: RunFolder, folds: int, allow_code: bool) -> Sequence[PolicyModel]:
    places, choice = folder.folds_of(folds), saved_choice(folder.policy)
    are_current = not any(damage_in(place) or saved_choice(place) != choice for place in places)
    if not are_current or folder.status().get("policy") != policy_digest(folder.policy):
        raise ConfigError(
            f"{folder.path} holds no policies for its folds that were trained and calibrated as its policy was. Finish "
            f"them with run.evaluate on and {option('resume')}, or judge the policy on other logs with "
            f"{option('data', '...')}."
        )
    return [read_policy(place, allow_code) for place in places]
