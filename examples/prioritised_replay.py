"""Prioritised replay (Schaul et al., 2016). Usage: python examples/prioritised_replay.py CONFIG [key.path=value ...]"""

import sys
from dataclasses import replace

import torch

import rlcore


def draw(priorities: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """Rows in proportion to their priorities. `torch.multinomial` takes no more than 2^24 of them."""
    bounds = priorities.cumsum(0, dtype=torch.float64)
    return torch.searchsorted(bounds, bounds[-1] * torch.rand(count, dtype=torch.float64, generator=generator))


def train(experiment: rlcore.Experiment, alpha: float = 0.6, beta: float = 1.0) -> rlcore.Policy:
    """Rows are drawn by their TD error to the power `alpha`; with `beta` 1, weights undo the bias of that in full."""
    trainer, rows, run = experiment.trainer(), experiment.index("train"), experiment.config.run
    errors = torch.full((len(rows),), trainer.scale.spread)
    generator = torch.Generator().manual_seed(run.seed)
    for _ in range(run.steps):
        priorities = (errors + 0.01 * trainer.scale.spread) ** alpha
        drawn = draw(priorities, run.batch_size * experiment.config.trainer.accumulate, generator)
        batch = experiment.batch(rows[drawn])
        weight = (priorities.mean() / priorities[drawn]) ** beta
        trainer.step(replace(batch, weight=batch.weight * weight.to(batch.reward)))
        with trainer.evaluating():
            errors[drawn] = (trainer.compute_target(batch) - trainer.network.at(batch.state, batch.action)).abs().cpu()
    return experiment.policy(trainer)


if __name__ == "__main__":
    experiment = rlcore.Experiment(rlcore.Config.load(sys.argv[1], sys.argv[2:]))
    print(experiment.evaluate(train(experiment)))
