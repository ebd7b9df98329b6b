"""The `evaluation` section of the config."""

from pydantic import Field

from rlcore.settings import ByName, Names, Settings, Values


class EvaluationConfig(Settings):
    """The `evaluation` section."""

    min_lift: float = Field(
        0.0, ge=0, description="The smallest lift that is worth acting on; `better` must exceed it."
    )
    segments: Names = Field([], description="Columns by which to break down the lift, read at an episode's first row.")
    tree_columns: Names = Field(
        [], description="The only columns that the report's tree may ask about; by default, the features."
    )
    where: ByName[Values] = Field(
        {}, description="Judge only the rows with one of these values: `{logger: [uniform]}`. Training uses all."
    )
