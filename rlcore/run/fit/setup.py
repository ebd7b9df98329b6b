"""A resolved config with its logs prepared: what runs, sweeps and `Experiment` all start from."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch
from rlcore.data.config import DataConfig
from rlcore.data.features.codec import Codec
from rlcore.data.features.new_labels import NewLabels
from rlcore.data.prepare.pipeline import prepare
from rlcore.data.store.coverage import untried_share
from rlcore.data.store.discounting import Discounting, with_half_life
from rlcore.data.store.store import Store
from rlcore.data.store.transitions import Transitions
from rlcore.errors import ConfigError
from rlcore.evaluation.estimators.power import detectable_lift, training_sample
from rlcore.evaluation.nuisance.cross_fitting import TrainingSplit
from rlcore.evaluation.sample.overlap import joined, sketch
from rlcore.evaluation.sample.truncation import describe_truncation, with_stay_chances
from rlcore.evaluation.scores import effective_size
from rlcore.evaluation.verdict.limits import require_known_limits
from rlcore.inspection.retirement import retired_actions
from rlcore.inspection.summary import summarise
from rlcore.networks.bodies import Table, network_class
from rlcore.networks.carrying_over import carry_over
from rlcore.networks.heads import ValueScale
from rlcore.networks.q_network import Blueprint, QNetwork
from rlcore.policy.chooser import Chooser
from rlcore.policy.model import PolicyModel
from rlcore.run.config.config import Config, trainer_class
from rlcore.run.config.defaults import resolve
from rlcore.training.out_of_distribution import OutOfDistributionStates
from rlcore.training.scale import LoggedReturns, value_scale
from rlcore.training.task import Task, sample_logs
from rlcore.training.trainer import Trainer
from rlcore.training.workers import Workers, choose_device

_ROWS_FOR_A_SCALE = 200_000
_LEAST_EFFECTIVE_SHARE = 0.02


class Setup:
    def __init__(self, config: Config, store: Store | None = None, saved: dict[str, Any] | None = None) -> None:
        """`store` stands in for the config's own logs, split another way. `saved` is the config of a resumed run."""
        if torch.get_default_dtype() != torch.float32:
            raise ConfigError("Training is in float32. Call torch.set_default_dtype(torch.float32) first.")
        self._device = choose_device(config.run.device)
        resolved = resolve(config, _prepare_logs if store is None else lambda *_: store, saved)
        self.config = config = resolved.config
        self.is_resumed = bool(saved)
        self.store, self.reasons, self._earlier = resolved.store, resolved.reasons, resolved.earlier
        self._trainer_class = trainer_class(config.trainer.type)
        self.data = _data_config(config)
        _check_actions(config, self._trainer_class, self.store)
        require_known_limits(config.policy, self.store)
        discounting = Discounting.of(self.store, config.gamma, config.time_unit)
        weighted = with_half_life(self.store, config.data.half_life)
        self.transitions = Transitions(
            weighted, discounting, config.n_step, config.trainer.reward_boost, self._device, config.trainer.lookahead
        )
        if config.trainer.target == "sarsa":
            self.transitions.require_next_actions()

    @cached_property
    def training_split(self) -> TrainingSplit:
        return TrainingSplit(Transitions(self.store, self.transitions.discounting), self.config.data.memory_limit)

    def summary(self, is_thorough: bool) -> dict[str, Any]:
        config, warnings = self.config, []
        if config.data.action_features and not self.data.action_features:
            warnings.append(f"data.action_features is not used by {config.trainer.type}, only by parametric_dqn.")
        if config.data.split.test_from and not len(self.store.test):
            warnings.append("No transition lies after data.split.test_from, so there is nothing to evaluate on.")
        if config.data.time_gap and not config.time_unit:
            warnings.append("data.time_gap does not affect the discount unless time_unit is set.")
        warnings += retired_actions(self.store, [name for name, cap in config.policy.max_share.items() if not cap])
        if config.data.half_life and (warning := _too_few_recent_rows(self.transitions.store)):
            warnings.append(warning)
        summary = summarise(self.store, self.transitions.discounting, is_thorough)
        sample = training_sample(self.store, self.transitions.discounting)
        lift = sample and detectable_lift(self.store, sample, bool(config.data.split.folds))
        if is_thorough and sample and (stay := with_stay_chances(self.store, sample.uncut).stay) is not None:
            warnings.append(describe_truncation(stay))
        return summary | {"detectable_lift": lift, "warnings": warnings + summary["warnings"]}

    @cached_property
    def quick_summary(self) -> dict[str, Any]:
        """For a run's warnings, and for its report."""
        return self.summary(is_thorough=False)

    @property
    def rows_in_a_step(self) -> int:
        return self.config.run.batch_size * self.config.trainer.accumulate

    def batches(self, split: str, start: int, workers: Workers) -> Iterator[Batch]:
        rows = self.rows_in_a_step
        return self.transitions.batches(rows, self.config.run.seed, start, split, workers.share(rows))

    def trainer(self, workers: Workers) -> Trainer:
        config, codec = self.config, self.store.codec
        self.transitions.rows_of("train")
        self._require_room_for_a_step(workers)
        returns = LoggedReturns.sample(self.transitions, "train", _ROWS_FOR_A_SCALE)
        body = network_class(config.network.type)
        task = Task(
            blueprint=Blueprint(body, config.network, codec.encoder.layout, codec.action_shape),
            scale=self._earlier.scale if self._earlier else value_scale(returns),
            steps=config.run.steps,
            max_steps=config.run.max_steps or 0,
            untried_share=untried_share(self.store) if config.trainer.cql_weight is None else 0.0,
            out_of_distribution=OutOfDistributionStates.of(self.transitions, returns),
            seed=config.run.seed,
            device=self._device,
            low_precision=config.run.precision == "bf16",
            compile=config.run.compile,
            workers=workers,
            sample=sample_logs(self.transitions, returns),
            holds_test_rows=self._holds_test_rows,
            scale_of_extra=self._scale_of_extra,
        )
        trainer = self._trainer_class(config.trainer, task)
        if self._earlier:
            _copy_weights(self._earlier, trainer, codec)
        return trainer

    def _scale_of_extra(self, column: str) -> ValueScale:
        store = self.transitions.store
        if column not in store.description.extras:
            raise ConfigError(f"There is no extra column {column!r} to take a scale from. List it in data.extras.")
        extra = store.arrays["extras"][:, store.description.extras.index(column)]
        transitions = Transitions(store.rewarding(extra), self.transitions.discounting)
        return value_scale(LoggedReturns.sample(transitions, "train", _ROWS_FOR_A_SCALE))

    def _require_room_for_a_step(self, workers: Workers) -> None:
        """A step holds each row's state and the next one, and a micro-batch's values and activations."""
        batch_size, limit = self.config.run.batch_size, self.config.data.memory_limit
        for_the_networks = batch_size * (256 + 8 * self.store.actions.mean_width)
        transitions = self.rows_in_a_step * (1 + self.config.trainer.lookahead)
        needed = (transitions * (2 * self.store.row_bytes + 64) + for_the_networks) / workers.count
        if needed > limit:
            raise ConfigError(
                f"A step of {self.rows_in_a_step:,} rows (run.batch_size times trainer.accumulate), with "
                f"{self.store.actions.mean_width:,.0f} actions in each, needs at least {needed / 2**20:,.0f} MiB. "
                f"Use fewer rows{' or less trainer.lookahead' * bool(self.config.trainer.lookahead)}, or raise "
                f"data.memory_limit from {limit / 2**20:,.0f} MiB."
            )

    def chooser(self, trainer: Trainer) -> Chooser:
        """The trainer's live networks, choosing as the shipped policy would before it explores or keeps to limits."""
        config = self.config.policy.for_training()
        return Chooser(trainer.policy_network, trainer.imitator, trainer.config.bcq_threshold, config)

    def model(self, trainer: Trainer) -> PolicyModel:
        """What `trainer` has learned so far, as a copy on the CPU."""
        chooser = copy.deepcopy(self.chooser(trainer)).cpu().requires_grad_(False).eval()
        for network in chooser.modules():
            if isinstance(network, QNetwork):
                network.low_precision = False
        catalogue = self.store.actions.catalogue
        items = None if catalogue is None else torch.tensor(catalogue)
        saw_test_rows = trainer.full_objective.watch.saw_test_rows
        trained_on = joined(self._trained_on, sketch(self.store, ["test"] if saw_test_rows else []))
        return PolicyModel(self.store.codec, items, chooser, trainer.scale, trained_on)

    def _holds_test_rows(self, index: Tensor) -> bool:
        return bool(self._is_test_row.take(index.numpy(), mode="wrap").any())

    @cached_property
    def _is_test_row(self) -> np.ndarray:
        marks = np.zeros(len(self.store) + 1, bool)  # the last stands for a batch made by hand, whose index is -1
        marks[self.store.test] = True
        return marks

    @cached_property
    def _trained_on(self) -> np.ndarray:
        return joined(sketch(self.store, ["train", "validation"]), self._earlier.trained_on if self._earlier else None)


def _too_few_recent_rows(store: Store) -> str | None:
    assert store.weight is not None
    rows, effective = len(store.train), effective_size(store.weight[store.train].astype(float))
    if effective >= _LEAST_EFFECTIVE_SHARE * rows:
        return None
    return f"With data.half_life, the {rows:,} training rows count as only {effective:,.0f}. Is it too short?"


def _prepare_logs(config: Config, earlier: PolicyModel | None) -> Store:
    if not earlier:
        return prepare(_data_config(config), subsets=config.evaluation)
    _check_history(config.data, earlier)
    new_labels: NewLabels = "update" if config.run.update_labels else "refuse"
    return prepare(_data_config(config), earlier.codec, subsets=config.evaluation, new_labels=new_labels)


def _data_config(config: Config) -> DataConfig:
    is_parametric = trainer_class(config.trainer.type).parametric
    data = config.data if is_parametric else config.data.model_copy(update={"action_features": None})
    return data.with_every_state(kind="label") if issubclass(network_class(config.network.type), Table) else data


def _check_history(data: DataConfig, earlier: PolicyModel) -> None:
    history = earlier.codec.history
    if data.history and data.history.steps != (history.steps if history else 0):
        seen = f"{history.steps} earlier rows" if history else "no history"
        raise ConfigError(f"run.init_from: that run's network sees {seen}, so data.history cannot ask for another.")


def _check_actions(config: Config, trainer: type[Trainer], store: Store) -> None:
    name = config.trainer.type
    if trainer.parametric and not store.codec.parametric:
        raise ConfigError(
            f"{name} needs features for the actions: a catalogue in data.action_features, or actions that are "
            "themselves vectors, structs or maps, with each row's candidates in data.allowed_actions. For plain "
            "labels, use dqn."
        )
    if store.codec.parametric and not trainer.parametric:
        raise ConfigError(
            f"The actions are described by features, which {name} cannot use. Set trainer.type to parametric_dqn."
        )


def _copy_weights(earlier: PolicyModel, trainer: Trainer, codec: Codec) -> None:
    """Into the network that ships, which is all that a policy holds, and into its target copies."""
    theirs, ours = earlier.chooser.network, trainer.policy_network
    vocabularies = [known.encoder.layout.vocabularies for known in (earlier.codec, codec)]
    has_same_labels = vocabularies[0] == vocabularies[1] and (codec.parametric or earlier.known_labels == codec.labels)
    shapes = [{name: tensor.shape for name, tensor in network.state_dict().items()} for network in (theirs, ours)]
    heads = [(type(network.head).__name__, network.head.model_dump()) for network in (theirs, ours)]
    if (has_same_labels and shapes[0] != shapes[1]) or heads[0] != heads[1]:
        raise ConfigError(
            "run.init_from: that run has another network or head. Use its trainer type and network settings."
        )
    for source, target in ((theirs, ours), (earlier.chooser.imitator, trainer.imitator)):
        if source and target:
            carry_over(source, earlier.known_labels, target, codec.labels)
    trainer.start_from(ours)
