"""The `trainer` section of the config."""

import math
from typing import Literal

from pydantic import Field, field_validator

from rlcore.data import limits
from rlcore.settings import Name, Settings


class TrainerConfig(Settings):
    """The `trainer` section, with what every trainer has. A subclass adds its own fields."""

    type: str = Field("dqn", description="`dqn`, `parametric_dqn`, `c51`, `qr_dqn`, `iqn`, or a class of your own.")
    plain: bool = Field(False, description="The textbook algorithm: one network, and no penalty that is not asked for.")
    target: Literal["max", "sarsa"] = Field(
        "max", description="Bootstrap from the best action (`max`), or the logged one (`sarsa`)."
    )
    double: bool = Field(
        True, description="The online network chooses the next action, and the target network values it."
    )
    tau: float = Field(
        0.02, gt=0, le=1, description="The share by which the target network follows; 0.1 for the ensemble."
    )
    target_update_every: int = Field(
        1, ge=1, description="Optimizer steps between target updates; with `tau` 1, hard copies."
    )
    lookahead: int = Field(0, strict=True, description="How many batches fill `batch.following`, up to 256.")
    reward_boost: dict[Name, float] = Field({}, description="Added to each named action's reward, in training only.")
    bcq_threshold: float = Field(
        0.0, ge=0, le=1, description="Drop actions that the logs make this unlikely, beside the likeliest."
    )
    cql_weight: float | None = Field(
        None, ge=0, description="The penalty on actions that were not taken; by default up to 0.01."
    )
    extrapolation_weight: float = Field(0.5, ge=0, description="The penalty on high values beyond the logged states.")

    optimizer: Literal["adam", "rmsprop", "sgd"] = Field("adam", description="`adam`, `rmsprop` or `sgd`.")
    lr: float = Field(1e-3, gt=0, description="The highest learning rate; 0.01 for the ensemble.")
    schedule: Literal["cosine", "linear", "constant"] = Field("cosine", description="`cosine`, `linear` or `constant`.")
    warmup: int = Field(0, ge=0, description="Steps over which the rate rises.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled, as in AdamW.")
    max_grad_norm: float | None = Field(
        10.0, gt=0, description="Gradients are clipped to this norm; `null` for no clipping."
    )
    accumulate: int = Field(1, ge=1, description="Micro-batches of `run.batch_size` rows in one optimizer step.")

    @field_validator("lookahead")
    @classmethod
    def _within_limit(cls, lookahead: int) -> int:
        """A subclass that sets another default keeps a validator, but would lose a field's bounds."""
        if not 0 <= lookahead <= limits.LOOKAHEAD:
            raise ValueError(f"it must be from 0 to {limits.LOOKAHEAD}, not {lookahead}.")
        return lookahead

    def cql_weight_for(self, untried_share: float) -> float:
        """The weight for logs that leave `untried_share` of the actions untried: by default, enough to sink those."""
        return min(0.01, untried_share) if self.cql_weight is None else self.cql_weight

    def learning_rate(self, step: int, steps: int) -> float:
        """The rate for the step that follows `step` finished ones, of `steps` in all."""
        if step < self.warmup:
            return self.lr * (step + 1) / self.warmup
        done = min((step - self.warmup) / max(steps - self.warmup, 1), 1)
        return (
            self.lr * {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}[self.schedule]
        )
