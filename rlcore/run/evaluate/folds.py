"""`data.split.folds`: a policy for each fold of the groups, trained without it."""

import logging
from collections.abc import Iterator, Sequence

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


def fit_folds(folder: RunFolder, setup: Setup) -> Iterator[PolicyModel]:
    """Each is kept in the run's folder as soon as it is trained, so that a stopped run need not train it again."""
    split = setup.config.data.split
    fold, places = episode_folds(setup.store, split), folder.folds_of(split.folds or 0)
    for at, place in enumerate(places):
        kept = kept_policy(place)
        if kept and kept.chooser.config == setup.config.policy:
            yield kept
            continue
        store = holding_out(setup.store, fold == at)
        if not len(store.train):
            raise DataError(
                f"data.split.folds: without fold {at + 1}, no group is left to train on. Log more groups, or for a "
                "few long streams set data.split.by to time in place of folds."
            )
        own = Setup(setup.config, store, saved=setup.config.to_dict())  # with the run's defaults, not its own rows'
        logger.info("%s for fold %d of %d.", "Calibrating" if kept else "Training", at + 1, len(places))
        policy = deployable_policy(own, kept or _trained(own), earlier=kept)
        write_policy(policy, place)
        yield policy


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
