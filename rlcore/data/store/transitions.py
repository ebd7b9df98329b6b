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
from rlcore.functional.returns import reverse_scan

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
        lookahead: int = 0,
    ) -> None:
        self.lookahead = lookahead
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

    @cached_property
    def _returns(self) -> Tensor:
        """Of every row, by a reverse scan over a chunk at a time."""
        returns, later = torch.empty(len(self.store)), 0.0
        for part in reversed(list(chunks(len(self.store)))):
            marks = self.store.flags[part]
            reward, discount = (
                found.cpu().double() for found in self.rewards_and_discounts(torch.arange(part.start, part.stop))
            )
            reward = reward.where(torch.from_numpy(~flags.has(marks, flags.CLOSING)), 0)
            discount = discount * torch.from_numpy(
                flags.has(marks, flags.TRAINED)
            )  # a sum is cut at either kind of end
            reward[-1] += discount[-1] * later
            found = reverse_scan(reward, discount)
            returns[part], later = found, found[0].item()
        return returns

    def _returns_at(self, index: Tensor) -> Tensor:
        return self._returns[index]

    def batch(self, rows: Any) -> Batch:
        """The transitions that begin at these rows of the store."""
        index = torch.as_tensor(rows)
        batch, last = self._transitions(index)
        if not self.lookahead:
            return batch
        following, has_following, first = [], [], index.to(self._home)
        for _ in range(self.lookahead):
            has_following.append(self._goes_on(last))
            first = torch.where(has_following[-1], last + 1, first)
            later, last = self._transitions(first.cpu())
            following.append(later)
        return replace(batch, following=tuple(following), has_following=torch.stack(has_following, 1))

    def _goes_on(self, rows: Tensor) -> Tensor:
        """Whether a transition begins at the next state of each of these."""
        is_terminal = self._has(rows, flags.TERMINAL)
        return ~is_terminal & self._has(rows + ~is_terminal, flags.TRAINED)

    def _transitions(self, index: Tensor) -> tuple[Batch, Tensor]:
        """With the last row of each one's n-step window."""
        rows = last = index.to(self._home)
        reward, discount = self.rewards_and_discounts(rows)
        for _ in range(self.n_step - 1):
            goes_on = self._goes_on(last)
            last = last + goes_on
            further_reward, further_discount = self.rewards_and_discounts(last)
            reward = torch.where(goes_on, reward + discount * further_reward, reward)
            discount = torch.where(goes_on, discount * further_discount, discount)
        # A terminal row stands in as its own next state: its discount is 0, and its mask is never empty.
        following = last + ~self._has(last, flags.TERMINAL)
        state, allowed = self.states(rows)
        next_state, next_allowed = self.states(following)
        extras = self._take("extras", rows).T.contiguous() if "extras" in self._arrays else ()
        batch = Batch(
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
            returns_at=self._returns_at,
        )
        return batch, last

    def ready(self, batch: Batch) -> Batch:
        """`batch` on the device, carrying only the items that its rows offer."""
        batch = batch if batch.state.candidates is None else _compact(batch)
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
        at_once = min(
            max(1, _DRAW_BYTES // (2 * size * self.store.row_bytes * (1 + self.lookahead))), _MOST_BATCHES_DRAWN
        )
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


def _compact(batch: Batch) -> Batch:
    following = tuple(map(_compact, batch.following))
    return replace(batch, state=compact(batch.state), next_state=compact(batch.next_state), following=following)


def _split(many: Batch, size: int) -> Iterator[Batch]:
    """Each field is cut in one call, which costs far less than slicing the batch over and over."""

    def pieces(value: Any) -> Iterable[Any]:
        if isinstance(value, State):
            return [State(features, value.items) for features in value.features.split(size)]
        if isinstance(value, Extras):
            cut = {name: column.split(size) for name, column in value.items()}
            return [Extras({name: part[at] for name, part in cut.items()}) for at in range(len(many) // size)]
        if isinstance(value, tuple) and value:
            return zip(*(_split(later, size) for later in value), strict=True)
        return value.split(size) if isinstance(value, Tensor) else repeat(value)

    names = Batch.__slots__
    for parts in zip(*(pieces(getattr(many, name)) for name in names), strict=False):
        yield Batch(**dict(zip(names, parts, strict=True)))


def _fits(size: int, device: torch.device) -> bool:
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 2


def _boosts(by_label: Mapping[str, float], labels: list[str]) -> Tensor:
    boosts = torch.zeros(len(labels))
    boosts[places_among(labels, by_label, "trainer.reward_boost")] = torch.tensor(list(map(float, by_label.values())))
    return boosts
