"""The `policy` section of the config."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rlcore.settings import ByName, Settings


class PolicyConfig(Settings):
    """The `policy` section."""

    temperature: float = Field(0.0, ge=0, description="0 is greedy; above 0, a softmax over the allowed actions.")
    risk: float | None = Field(
        None, gt=0, le=1, description="For distributional trainers: choose by the mean of this worst share of returns."
    )
    epsilon: float = Field(
        0.0, ge=0, le=1, description="This share of choices is uniform over the actions that the policy may take."
    )
    max_share: ByName[Annotated[float, Field(ge=0, le=1)]] = Field(
        {}, description="By action, its largest share of the decisions that the policy makes once it is deployed."
    )
    budget: ByName[float | Literal["logged"]] = Field(
        {}, description="By metric, the most that its value may be; `logged` is its value under the logging policy."
    )

    @field_validator("budget", mode="before")
    @classmethod
    def _amounts(cls, value: Any) -> Any:
        for name, amount in value.items() if isinstance(value, dict) else ():
            if amount != "logged" and (isinstance(amount, bool | str) or not isinstance(amount, int | float)):
                raise ValueError(f"the budget for {name} must be a number or the word logged, not {amount!r}.")
        return value

    @property
    def is_constrained(self) -> bool:
        return bool(self.max_share or self.budget)

    def for_training(self) -> "PolicyConfig":
        """Exploration and limits are added afterwards, so they change nothing that is learned."""
        return PolicyConfig(temperature=self.temperature, risk=self.risk)
