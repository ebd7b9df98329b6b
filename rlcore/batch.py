"""The typed batches that trainers receive."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """The columns of an encoded feature matrix: first the numbers, then one index for each label feature."""

    numbers: int
    vocabularies: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return self.numbers + len(self.vocabularies)


@dataclass(frozen=True, slots=True, eq=False)
class State:
    """Encoded states, with the candidates on offer in each where actions are parametric."""

    features: Tensor  # [B, W], laid out as a Layout says
    items: Tensor | None = None  # [M, V]: encoded action features, shared by the rows
    candidates: Tensor | None = None  # [B, K]: padded indices into `items`; None where every row has all of them

    def __len__(self) -> int:
        return self.features.shape[0]

    def __getitem__(self, rows: Any) -> "State":
        return State(self.features[rows], self.items, None if self.candidates is None else self.candidates[rows])

    def to(self, device: torch.device | str) -> "State":
        return State(*(_move(getattr(self, field.name), device) for field in fields(self)))


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Transitions. An action is a column of `allowed`: one of the A actions, or of the row's padded candidates.

    A target is always `reward + discount * value(next_state)`: gamma, time gaps, n-step windows and
    terminal flags are already folded into `reward` and `discount`.
    """

    state: State
    action: Tensor  # [B] int64
    reward: Tensor  # [B], boosted, and summed over the n-step window
    discount: Tensor  # [B], 0 where the episode ends for good
    next_state: State
    next_action: Tensor  # [B] int64: the logged one; a valid index of no meaning where the discount is 0
    allowed: Tensor  # [B, A] bool
    next_allowed: Tensor  # [B, A] bool, with at least one true in each row

    def __len__(self) -> int:
        return self.action.shape[0]

    def __getitem__(self, rows: Any) -> "Batch":
        return Batch(*(getattr(self, name)[rows] for name in self.__slots__))

    def to(self, device: torch.device | str) -> "Batch":
        return Batch(*(_move(getattr(self, name), device) for name in self.__slots__))


def _move(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, Tensor) and value.is_cpu and torch.device(device).type == "cuda":
        # Only a copy from pinned memory lets the host run ahead of the device.
        return value.contiguous().pin_memory().to(device, non_blocking=True)
    return None if value is None else value.to(device)
