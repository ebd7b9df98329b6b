"""The typed batches that trainers receive. B counts rows, A actions, and K a row's padded candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from torch import Tensor

from rlcore.errors import ConfigError, suggestion


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """The columns of an encoded feature matrix: first the numbers, then the indices of labels.

    Attributes:
        numbers: How many columns are standardised numbers.
        vocabularies: For each label input, how many indices it has. 0 is an unseen label, and 1 a missing one.
        columns: For each input, the column of the logs that it comes from.
        lags: For each input, how many rows back it was read: 0, or up to `data.history`'s steps.
        lengths: For each label input, how many neighbouring inputs its feature has: 1, or more for a list with
            `data.sparse_lists`. A list's inputs share one vocabulary, and those past its end are missing.
        shapes: For each column that holds a vector, a matrix or an image, its shape.
    """

    numbers: int
    vocabularies: tuple[int, ...] = ()
    columns: tuple[str, ...] = field(default=(), repr=False)
    lags: tuple[int, ...] = field(default=(), repr=False)
    lengths: tuple[int, ...] = field(default=(), repr=False)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "lengths", self.lengths or (1,) * len(self.vocabularies))

    @property
    def width(self) -> int:
        """The number of columns, W."""
        return self.numbers + len(self.vocabularies)

    @property
    def steps(self) -> int:
        """How many earlier rows a state holds. Each has the same inputs, in the same order."""
        return max(self.lags, default=0)

    def places(self, lag: int | None = None, column: str | None = None) -> list[int]:
        """The inputs of one step, of one column, or of both, as in `features[:, layout.places(lag=1)]`."""
        origins = zip(self.columns or [None] * self.width, self.lags or [0] * self.width, strict=True)
        return [at for at, (name, back) in enumerate(origins) if lag in (None, back) and column in (None, name)]

    def shape(self, column: str) -> tuple[int, ...]:
        """That of a vector, matrix or image, whose values are the inputs `places(column=column)` in row-major order.

        Any indicators of missing values come after those, and with `data.history` each `lag` has its own.
        """
        if column not in self.shapes:
            raise ConfigError(f"The feature {column!r} is no list of numbers.{suggestion(column, self.shapes)}")
        return self.shapes[column]

    def select(self, places: list[int]) -> "Layout":
        """The layout of `features[:, places]`, for places in rising order."""
        labels = [at - self.numbers for at in places if at >= self.numbers]
        vocabularies, lengths = (tuple(sizes[at] for at in labels) for sizes in (self.vocabularies, self.lengths))
        columns, lags = (tuple(origins[at] for at in places if origins) for origins in (self.columns, self.lags))
        shapes = {column: shape for column, shape in self.shapes.items() if column in columns}
        return Layout(len(places) - len(labels), vocabularies, columns, lags, lengths, shapes)  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True, eq=False)
class State:
    """Encoded states, with the candidates on offer in each where actions have features. `state[rows]` takes some.

    Attributes:
        features: `[B, W]`, laid out as a `Layout` says.
        items: `[M, V]`, the encoded action features that the rows share; None for plain labels.
        candidates: `[B, K]`, padded indices into `items`; None where every row has all of them.
    """

    features: Tensor
    items: Tensor | None = None
    candidates: Tensor | None = None

    def __len__(self) -> int:
        return self.features.shape[0]

    def __getitem__(self, rows: Any) -> "State":
        return State(self.features[rows], self.items, None if self.candidates is None else self.candidates[rows])

    def __repr__(self) -> str:
        return _shapes(self)

    def for_candidates(self, by_item: Tensor) -> Tensor:
        """`[B, K, D]`: each row's candidates' rows of `by_item` `[M, D]`, such as `items` or a layer's output."""
        if self.candidates is None:
            return by_item.expand(self.features.shape[0], -1, -1)
        return torch.nn.functional.embedding(self.candidates, by_item)

    def to(self, device: torch.device | str) -> "State":
        """A copy on `device`."""
        return State(_move(self.features, device), _move(self.items, device), _move(self.candidates, device))


class Extras(dict[str, Tensor]):
    def __missing__(self, column: str) -> Tensor:
        raise ConfigError(f"The batch has no extra column {column!r}. List it in data.extras.")


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Transitions. `batch[rows]` takes some, and `dataclasses.replace(batch, weight=...)` changes a field.

    A target is always `reward + discount * value(next_state)`: gamma, time gaps, n-step windows and terminal flags
    are already folded into `reward` and `discount`.

    Attributes:
        state: The states in which the decisions were made.
        action: `[B]` int64, a column of `allowed`: one of the A actions, or of the row's padded candidates.
        reward: `[B]`, boosted, and summed over the n-step window.
        discount: `[B]`, 0 where the episode ends for good.
        next_state: The states that the targets bootstrap from.
        next_action: `[B]` int64, the logged one; a valid index of no meaning where the discount is 0.
        allowed: `[B, A]` bool.
        next_allowed: `[B, A]` bool, with at least one true in each row.
        index: `[B]` int64, the rows of the prepared logs, as `Experiment.batch` takes them. It stays on the CPU.
        propensity: `[B]`, the logging policy's probability of `action`; None without `data.propensity`.
        weight: `[B]`, by which the trainer multiplies each row's loss: `data.weight` over its mean, or else 1.
        extras: `[B]` for each column in `data.extras`, by name: the first row's own, not summed over an n-step window.
        following: `trainer.lookahead` batches, with each row's next transitions in its episode. Each begins at the
            `next_state` of the one before it.
        has_following: `[B, lookahead]` bool, false past either kind of end. There the batches hold finite filler.
        returns_at: It gives `logged_return` from `index`. Only a batch that is made by hand needs it.
    """

    state: State
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_state: State
    next_action: Tensor
    allowed: Tensor
    next_allowed: Tensor
    index: Tensor = None  # type: ignore[assignment]  # filled in below, for a batch that is made by hand
    propensity: Tensor | None = None
    weight: Tensor = None  # type: ignore[assignment]
    extras: Mapping[str, Tensor] = field(default_factory=Extras)
    following: tuple["Batch", ...] = ()
    has_following: Tensor = None  # type: ignore[assignment]
    returns_at: Callable[[Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        if self.index is None:
            object.__setattr__(self, "index", torch.full(self.action.shape, -1))
        if self.weight is None:
            object.__setattr__(self, "weight", torch.ones_like(self.reward))
        if self.has_following is None:
            shape = (len(self), len(self.following))
            object.__setattr__(self, "has_following", self.reward.new_ones(shape, dtype=torch.bool))

    @property
    def logged_return(self) -> Tensor:
        """`[B]`: the discounted sum of the boosted rewards from this row to its episode's last logged one.

        Nothing is added for what would have followed a truncation. The first use works it out for all of the logs.
        """
        if self.returns_at is None:
            raise ConfigError("A batch that is made by hand has no logged_return, unless it is given returns_at.")
        return self.returns_at(self.index).to(self.reward.device)

    def __len__(self) -> int:
        return self.action.shape[0]

    def __getitem__(self, rows: Any) -> "Batch":
        on_host = rows.cpu() if isinstance(rows, Tensor) else rows
        return self._map(lambda part: part[rows], lambda index: index[on_host])

    def __repr__(self) -> str:
        return _shapes(self)

    def to(self, device: torch.device | str) -> "Batch":
        """A copy on `device`."""
        return self._map(lambda part: _move(part, device), lambda index: index)

    def _map(self, change: Callable[[Any], Any], change_index: Callable[[Tensor], Tensor]) -> "Batch":
        parts = {name: getattr(self, name) for name in BY_ROW}
        changed: Any = {name: None if part is None else change(part) for name, part in parts.items()}
        extras: Any = type(self.extras)({name: change(column) for name, column in self.extras.items()})  # type: ignore[call-arg]
        following = tuple(later._map(change, change_index) for later in self.following)
        return replace(self, **changed, index=change_index(self.index), extras=extras, following=following)


# The fields that are a tensor or a state with an entry for each row, on the batch's device.
BY_ROW = [name for name in Batch.__slots__ if name not in ("index", "extras", "following", "returns_at")]


def _move(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, Tensor) and value.is_cpu and torch.device(device).type == "cuda":
        # Only a copy from pinned memory lets the host run ahead of the device.
        return value.contiguous().pin_memory().to(device, non_blocking=True)
    return None if value is None else value.to(device)


def _shapes(record: Any) -> str:
    parts = {member.name: getattr(record, member.name) for member in fields(record)}
    parts.pop("returns_at", None)
    if following := parts.pop("following", None):
        parts["following"] = len(following)
    else:
        parts.pop("has_following", None)
    shown = {
        name: list(part.shape) if isinstance(part, Tensor) else list(part) if isinstance(part, Mapping) else part
        for name, part in parts.items()
        if part is not None
    }
    return f"{type(record).__name__}({', '.join(f'{name}={shape}' for name, shape in shown.items())})"
