"""An observer that keeps every step's loss. Usage: python examples/observer.py CONFIG [key.path=value ...]"""

import sys
from collections.abc import Mapping

import rlcore


class LossHistory:
    def __init__(self) -> None:
        self.losses: dict[int, float] = {}

    def __call__(self, step: int, metrics: Mapping[str, float]) -> None:
        self.losses[step] = metrics["train/loss"]
        if "validation/policy_value" in metrics:
            print(f"step {step}: the policy is worth about {metrics['validation/policy_value']:.1f}")


if __name__ == "__main__":
    history = LossHistory()
    rlcore.train(sys.argv[1], sys.argv[2:], observers=[history])
    print(f"{len(history.losses)} steps; the largest loss was {max(history.losses.values()):.4g}")
