"""`evaluate --against`: two runs' policies on the same rows, in groups that neither was trained on."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sparse
import torch

from rlcore.data import flags
from rlcore.data.config import DataConfig, Subsets
from rlcore.data.features.actions import places_among
from rlcore.data.features.new_labels import with_actions
from rlcore.data.store.store import Store
from rlcore.errors import ConfigError, DataError, option
from rlcore.evaluation.arrays import Indices, Mask
from rlcore.evaluation.sample.overlap import surely_unseen
from rlcore.evaluation.sample.probabilities import ActionProbabilities
from rlcore.evaluation.verdict.widening import Diagnosis
from rlcore.policy.model import PolicyModel
from rlcore.run.config.config import ProblemConfig
from rlcore.run.config.identity import logs_digest
from rlcore.run.evaluate.fold_policies import FoldPolicies
from rlcore.run.evaluate.folds import episode_folds, read_folds
from rlcore.run.evaluate.judging import prepared_for
from rlcore.run.evaluate.references import Reference
from rlcore.run.folder.folder import RunFolder

logger = logging.getLogger(__name__)
_OF_THE_STATE = ("categorical", "encoding", "next_features", "action_features", "actions")


@dataclass(frozen=True)
class ComparedRun:
    folder: RunFolder
    model: PolicyModel
    problem: ProblemConfig


def paired(
    ours: ComparedRun, theirs: ComparedRun, data: DataConfig, split: str | None, allow_code: bool
) -> tuple[FoldPolicies, Reference, list[Diagnosis]]:
    """Both runs' policies, whose test split is all that may be judged: of our `split`, or of all the logs."""
    _require_same_problem(ours, theirs)
    their_data = data.model_copy(update={key: getattr(theirs.problem.data, key) for key in _OF_THE_STATE})
    reader = _also_reading(ours.model, theirs.model.codec.labels)
    both = (
        _policies_of(ours, reader, data, split, allow_code, ours.problem.evaluation),
        _policies_of(theirs, theirs.model, their_data, split, allow_code),
    )
    if logs_digest(both[0].store) != logs_digest(both[1].store):
        raise DataError("The two runs drop different rows of these logs as bad, so their choices cannot be paired.")

    store = both[0].store
    wanted = store.episode_split == flags.SPLITS.index("test")
    fair = wanted & _unseen(both[0], ours) & _unseen(both[1], theirs)
    fair &= ~np.isin(store.episode_group, store.episode_group[wanted & ~fair])
    ours_left, theirs_left = (_testing(policies, fair) for policies in both)
    if wanted.any() and (not fair.any() or ours_left.has_seen("test") or theirs_left.has_seen("test")):
        raise DataError(
            f"None of these episodes is known to be new to both {ours.folder.path} and {theirs.folder.path}. Train "
            f"both with the same data.split, or judge them on later logs with {option('data', '...')}."
        )
    message = (
        f"{(wanted & ~fair).sum():,} of {wanted.sum():,} episodes were left out, as a run may have trained on them."
    )
    known = [Diagnosis("seen_episodes_left_out", message)] if (wanted & ~fair).any() else []
    return ours_left, Reference(partial(_by_our_items, theirs_left)), known


def _also_reading(model: PolicyModel, labels: list[str]) -> PolicyModel:
    """Only to prepare logs with, so that the other run's actions have places in them."""
    if not labels:
        return model
    codec, items = with_actions(model.codec, None if model.items is None else model.items.numpy(), labels)
    return replace(model, codec=codec, items=None if items is None else torch.from_numpy(items))


def _by_our_items(theirs: FoldPolicies, store: Store, rows: Indices) -> ActionProbabilities:
    pi = theirs.probabilities(rows)
    if store.codec.labels == theirs.store.codec.labels:
        return pi
    places = np.array(places_among(store.codec.labels, theirs.models[0].codec.labels, "against"))
    return sparse.csr_array((pi.data, places[pi.indices], pi.indptr), (len(rows), store.actions.count)).sorted_indices()


def _require_same_problem(ours: ComparedRun, theirs: ComparedRun) -> None:
    runs = f"{ours.folder.path} and {theirs.folder.path}"
    rewards = [run.problem.data.reward_weights for run in (ours, theirs)]
    if rewards[0] != rewards[1]:
        raise ConfigError(
            f"{runs} have different rewards, {rewards[0]} and {rewards[1]}, so neither can beat the other."
        )
    if bool(ours.model.codec.labels) != bool(theirs.model.codec.labels):
        raise ConfigError(f"Of {runs}, only one has actions with names, so their choices cannot be paired.")
    if len({(run.problem.gamma, run.problem.time_unit) for run in (ours, theirs)}) > 1:
        logger.warning("%s discount differently. Both are judged by the discount of the first.", runs)


def _policies_of(
    run: ComparedRun,
    reader: PolicyModel,
    data: DataConfig,
    split: str | None,
    allow_code: bool,
    subsets: Subsets | None = None,
) -> FoldPolicies:
    """Where a run with folds was trained on these logs, its folds' policies stand in for it."""
    store, own_split = prepared_for(reader, data, subsets), run.problem.data.split
    shipped = FoldPolicies(store, [run.model])
    shipped = _testing(shipped, store.episode_split == flags.SPLITS.index(split) if split else np.True_)
    if own_split.folds and (run.folder.status().get("logs") == logs_digest(store) or shipped.has_seen("test")):
        return FoldPolicies(
            shipped.store, read_folds(run.folder, own_split.folds, allow_code), episode_folds(store, own_split)
        )
    return shipped


def _unseen(policies: FoldPolicies, run: ComparedRun) -> Mask | np.bool_:
    if run.model.trained_on is None or not policies.has_seen("test"):
        return np.True_
    return surely_unseen(run.model.trained_on, policies.store, run.problem.data.split)


def _testing(policies: FoldPolicies, is_tested: Mask | np.bool_) -> FoldPolicies:
    """The other episodes are left for the baselines to choose by, and the models to learn from."""
    test, splits = flags.SPLITS.index("test"), policies.store.episode_split
    return replace(policies, store=policies.store.resplit(np.where(is_tested, test, splits * (splits != test))))
