"""A codec that was fitted on earlier logs, meeting actions and labels that it does not know."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.data.config import DataConfig, Encoding
from rlcore.data.features.actions import LabelledActions
from rlcore.data.features.codec import ActionSurvey, Codec, in_order, read_catalogue
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.fitting import frequent_labels, ignore, storage_of
from rlcore.data.features.kinds import Bag, Label, Matrix
from rlcore.errors import ConfigError

# To `refuse` new actions; to `append` them, so that a policy can be judged; or to `update` the codec for more training,
# in which the features' new labels join it too, and actions that data.actions or the flags no longer list leave it.
NewLabels = Literal["refuse", "append", "update"]


def with_actions(codec: Codec, items: Matrix | None, labels: Sequence[str]) -> tuple[Codec, Matrix | None]:
    """Those of the `labels` that are new follow the others. In a catalogue, their features are zeros."""
    assert isinstance(codec.actions, LabelledActions)
    known = set(codec.labels)
    added = [label for label in labels if label not in known]
    items = None if items is None else np.pad(items, ((0, len(added)), (0, 0)))
    return changed(codec, actions=changed(codec.actions, labels=codec.labels + added)), items


def changed(model: Any, **fields: Any) -> Any:
    """A copy, without what was cached of the old fields."""
    return type(model)(**{name: getattr(model, name) for name in type(model).model_fields} | fields)


def with_actions_of_logs(
    codec: Codec, items: Matrix | None, survey: ActionSurvey, mode: NewLabels, warnings: list[str]
) -> tuple[Codec, Matrix | None]:
    """`items` are a policy's own encoded catalogue, to which the catalogue's file only adds."""
    config, actions = survey.config, codec.actions
    if not isinstance(actions, LabelledActions):
        return changed(codec, allowed_column=config.allowed_actions), None
    labels, order = actions.labels, actions.flag_order or actions.labels
    in_logs = in_order(survey.logged if survey.flags else survey.logged | survey.offered)
    if actions.encoder:
        labels, items = _catalogue(actions, items, config)
    elif mode == "update":
        if survey.flags and (config.actions or survey.flags != len(order)):
            order = survey.flag_order(warnings) or order
        wanted = dict.fromkeys(config.actions or (order if survey.flags else [*labels, *in_logs]))
        labels = list(dict.fromkeys([*filter(wanted.__contains__, labels), *wanted]))
        if not config.allowed_actions and (absent := in_order(set(labels) - survey.logged)):
            warnings.append(
                f"The new logs never take {', '.join(absent)}, which the policy may still choose. "
                "To retire an action, list only the others in data.actions."
            )
    if mode == "append" and survey.flags > len(order):
        order = list(dict.fromkeys([*order, *in_logs]))
    actions = changed(actions, labels=labels, flag_order=order if survey.flags else None)
    codec = changed(codec, actions=actions, allowed_column=config.allowed_actions)
    return with_actions(codec, items, in_logs) if mode == "append" else (codec, items)


def _catalogue(actions: LabelledActions, own: Matrix | None, config: DataConfig) -> tuple[list[str], Matrix]:
    if not config.action_features:
        raise ConfigError("data.action_features is needed: the policy scores the items of a catalogue.")
    labels, _, items = read_catalogue(config.action_features, {}, actions.stored_as == "text", actions.encoder)
    if own is None:
        return labels, items
    is_new = values.index_in(pa.array(labels), pa.array(actions.labels)) < 0
    return actions.labels + list(compress(labels, is_new)), np.vstack([own, items[is_new]])


def with_labels_of_logs(encoder: Encoder, sample: Callable[[str], pa.Array], rules: Mapping[str, Encoding]) -> Encoder:
    """Each vocabulary gains the labels that are now frequent, after its own."""

    def extended(feature: Any) -> Any:
        if not feature.is_indexed:
            return feature
        column = encoder.origin(feature.path[0])[0]
        found, rule = feature.leaf(sample(column), ignore), rules.get(column, Encoding())
        found = values.entries(found)[1] if isinstance(feature, Bag) and pa.types.is_list(found.type) else found
        if values.is_nested(found.type) or (isinstance(feature, Label) and storage_of(found.type) != feature.stored_as):
            return feature
        labels = list(dict.fromkeys([*feature.labels, *frequent_labels(found, rule)]))
        return changed(feature, labels=labels[: max(rule.max_labels, len(feature.labels))])

    return changed(encoder, features=list(map(extended, encoder.features)))
