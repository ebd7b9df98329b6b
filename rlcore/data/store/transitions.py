"""Batches of transitions from a store. Rewards are boosted and summed here, so no trainer sees gamma."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.batch import Batch, Extras, State
from rlcore.data import flags
from rlcore.data.features.actions import places_among
from rlcore.data.store.action_space import compact
from rlcore.data.store.discounting import Discounting
from rlcore.data.store.sampling import Shuffler
from rlcore.data.store.store import Store, chunks
from rlcore.errors import DataError

_OF_A_STATE = ("state", "recalled", "allowed", "offsets", "candidates", "items")
_OF_A_DECISION = ("action", "label", "outcomes", "gap", "flags", "propensity", "weight", "extras")
_DRAW_BYTES = 2**22  # many batches are gathered at once, but no more than stays in the cache
_MOST_BATCHES_DRAWN = 64  # more would be no faster, and a short run would not use them


def as_tensor(array: np.ndarray) -> Tensor:
    with warnings.catch_warnings():  # the store is mapped read-only, and nothing writes to it
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


class Transitions:
    """The store as a trainer sees it."""

    def __init__(
        self,
        store: Store,
        discounting: Discounting,
        n_step: int = 1,
        reward_boost: Mapping[str, float] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.store, self.discounting, self.n_step, self.device = store, discounting, n_step, torch.device(device)
        names = [name for name in (*_OF_A_STATE, *_OF_A_DECISION) if name in store.arrays]
        self._home = (
            self.device if _fits(sum(store.arrays[name].nbytes for name in names), self.device) else torch.device("cpu")
        )
        self._arrays = {name: as_tensor(store.arrays[name]).to(self._home) for name in names}
        self._boost = _boosts(reward_boost, store.codec.labels).to(self._home) if reward_boost else None

    @cached_property
    def _mean_weight(self) -> float:
        """Of the training rows, so that weights leave the loss its usual size."""
        rows, weight = self.store.train, self.store.arrays["weight"]
        return sum(weight[rows[part]].sum(dtype=float) for part in chunks(len(rows))) / len(rows) if len(rows) else 1.0

    def require_next_actions(self) -> None:
        """SARSA needs the logged action in every state that it bootstraps from."""
        marks, action = self.store.flags, self.store.action
        for part in chunks(len(marks) - 1):
            bootstraps = flags.has(marks[part], flags.TRAINED) & ~flags.has(marks[part], flags.TERMINAL)
            if (bootstraps & (action[1:][part] < 0)).any():
                raise DataError(
                    "target: sarsa needs the action taken in each logged next state. Set data.next_action. A last row "
                    "that holds only the final state has none: leave it out."
                )

    def rewards_and_discounts(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For one step from each row. The discount is 0 at a terminal one."""
        rows = rows.to(self._home)
        reward = self._take("outcomes", rows)[:, 0]
        if self._boost is not None:
            reward = reward + self._boost[self._take("label", rows)]
        return reward.contiguous(), self.discounting(self._take("gap", rows)) * ~self._has(rows, flags.TERMINAL)

    def states(self, rows: Tensor) -> tuple[State, Tensor]:
        """The states in these rows, and their masks."""
        rows = rows.to(self._home)
        if self.store.codec.history:
            features = torch.from_numpy(self.store.state[rows.cpu().numpy()]).to(self._home)
        else:
            features = self._take("state", rows)
        return self.store.actions.states(features, rows, self._arrays)

    def batch(self, rows: Any) -> Batch:
        """The transitions that begin at these rows of the store."""
        index = torch.as_tensor(rows)
        rows = last = index.to(self._home)
        reward, discount = self.rewards_and_discounts(rows)
        for _ in range(self.n_step - 1):
            following = last + ~self._has(last, flags.TERMINAL)
            goes_on = (following > last) & self._has(following, flags.TRAINED)
            last = last + goes_on
            further_reward, further_discount = self.rewards_and_discounts(last)
            reward = torch.where(goes_on, reward + discount * further_reward, reward)
            discount = torch.where(goes_on, discount * further_discount, discount)
        # A terminal row stands in as its own next state: its discount is 0, and its mask is never empty.
        following = last + ~self._has(last, flags.TERMINAL)
        state, allowed = self.states(rows)
        next_state, next_allowed = self.states(following)
        extras = self._take("extras", rows).T.contiguous() if "extras" in self._arrays else ()
        return Batch(
            state=state,
            action=self._take("action", rows).long(),
            reward=reward,
            discount=discount,
            next_state=next_state,
            next_action=self._take("action", following).long().clamp_(min=0),
            allowed=allowed,
            next_allowed=next_allowed,
            index=index,
            propensity=self._take("propensity", rows) if "propensity" in self._arrays else None,
            weight=self._take("weight", rows) / self._mean_weight if "weight" in self._arrays else None,  # type: ignore[arg-type]
            extras=Extras(zip(self.store.description.extras, extras, strict=True)),
        )

    def ready(self, batch: Batch) -> Batch:
        """`batch` on the device, carrying only the items that its rows offer."""
        if batch.state.candidates is not None:
            batch = replace(batch, state=compact(batch.state), next_state=compact(batch.next_state))
        return batch if self._home == self.device else batch.to(self.device)

    def rows_of(self, split: str) -> np.ndarray:
        """Where the split's transitions begin; an error if it has none."""
        rows = self.store.rows_of(split)
        if not len(rows):
            raise DataError(
                f"The {split} split has no transitions. A truncated episode's last row is not trained on; if "
                "episodes really end there, set data.episode_end to terminal."
            )
        return rows

    def batches(
        self, size: int, seed: int = 0, start: int = 0, split: str = "train", share: slice = slice(None)
    ) -> Iterator[Batch]:
        """Shuffled batches without end, from batch number `start`; of each, the rows in `share`."""
        rows = self.rows_of(split)
        shuffler = Shuffler(len(rows), self.store.row_bytes, seed)
        at_once = min(max(1, _DRAW_BYTES // (2 * size * self.store.row_bytes)), _MOST_BATCHES_DRAWN)
        if self.store.actions.is_ragged:
            at_once = 1  # padding would otherwise depend on the neighbouring batches
        while True:
            drawn = shuffler.draw(start * size, (start + at_once) * size).reshape(at_once, size)[:, share]
            many = self.ready(self.batch(rows[drawn.ravel()]))
            yield from _split(many, drawn.shape[1]) if at_once > 1 else [many]
            start += at_once

    def _take(self, name: str, rows: Tensor) -> Tensor:
        return self._arrays[name].index_select(0, rows)

    def _has(self, rows: Tensor, flag: int) -> Tensor:
        return (self._take("flags", rows) & flag) != 0


def _split(many: Batch, size: int) -> Iterator[Batch]:
    """Each field is cut in one call, which costs far less than slicing the batch over and over."""

    def pieces(value: Any) -> Iterable[Any]:
        if isinstance(value, State):
            return [State(features, value.items) for features in value.features.split(size)]
        if isinstance(value, Extras):
            cut = {name: column.split(size) for name, column in value.items()}
            return [Extras({name: part[at] for name, part in cut.items()}) for at in range(len(many) // size)]
        return repeat(None) if value is None else value.split(size)

    names = Batch.__slots__
    for parts in zip(*(pieces(getattr(many, name)) for name in names), strict=False):
        yield Batch(**dict(zip(names, parts, strict=True)))


def _fits(size: int, device: torch.device) -> bool:
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 2


def _boosts(by_label: Mapping[str, float], labels: list[str]) -> Tensor:
    boosts = torch.zeros(len(labels))
    boosts[places_among(labels, by_label, "trainer.reward_boost")] = torch.tensor(list(map(float, by_label.values())))
    return boosts
