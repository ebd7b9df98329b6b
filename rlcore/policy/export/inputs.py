"""Which ONNX inputs an encoder has."""

from dataclasses import dataclass
from typing import Any

from rlcore.data.features.encoder import Encoder
from rlcore.data.features.kinds import Bag, Label, Numbers
from rlcore.data.reading.files import natural_key


@dataclass(frozen=True)
class Input:
    name: str
    features: list[Numbers | Bag | Label]
    packed: bool = False  # a struct or map of numbers, as one matrix with a column for each key

    @property
    def dtype(self) -> str:
        first = self.features[0]
        if isinstance(first, Numbers):
            return (
                "float64"
                if first.kind == "timestamp" or any(scaling.offset for scaling in first.scalings)
                else "float32"
            )
        if isinstance(first, Bag) or first.stored_as == "text":
            return "str"
        numbers = label_numbers(first)
        if any(isinstance(number, int) and not -(2**63) <= number < 2**63 for number in numbers):
            return "str"
        return "int64" if any(isinstance(number, int) and abs(number) > 2**53 for number in numbers) else "float64"

    @property
    def trailing_shape(self) -> list[int | str]:
        first = self.features[0]
        if self.packed:
            return [len(self.features)]
        if isinstance(first, Bag):
            return [f"{self.name}_length"]
        return [len(first.scalings)] if first.kind == "vector" else []

    def describe(self) -> dict[str, Any]:
        if self.packed:
            return {"kind": "numbers", "keys": [".".join(feature.path[1:]) for feature in self.features]}
        return {"kind": self.features[0].kind}


def label_numbers(label: Label) -> list[int | float]:
    words = {"true": 1, "false": 0}
    return [
        words[text] if text in words else int(text) if text.lstrip("-").isdigit() else float(text)
        for text in label.labels
    ]


def inputs_of(encoder: Encoder, rename: str | None = None) -> list[Input]:
    """One for each column; a struct or map that holds more than plain numbers has one for each leaf."""
    inputs = []
    for column in encoder.columns:
        leaves = sorted(
            (feature for feature in encoder.features if feature.path[0] == column),
            key=lambda feature: natural_key(feature.name),
        )
        alone = [Input(".".join([rename or column, *leaf.path[1:]]), [leaf]) for leaf in leaves]
        plain = all(slot.dtype == "float32" and not slot.trailing_shape for slot in alone)
        inputs += [Input(rename or column, leaves, packed=True)] if plain and leaves and leaves[0].path[1:] else alone
    return inputs
