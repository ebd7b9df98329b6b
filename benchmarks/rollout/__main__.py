"""Whether caps and budgets hold, and what they cost: python -m benchmarks.rollout

Each result is kept in benchmarks/work/rollout, so an interrupted run goes on.
"""

import argparse
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import rlcore
from benchmarks.noisy.development import Catalogue, Coupons, Onboarding, Rules, WeeklyMessages
from benchmarks.rollout.truth import Costly, Table, least_that
from benchmarks.tools import kept, print_table, scratch

# About 200,000 rows each. Action 0 is free, and the dearest is the one that is capped.
WORLDS = {
    "coupons": Costly(Coupons(200_000), np.array([0, 1, 3, 1.5]), "x0"),
    "rules": Costly(Rules(200_000), np.array([0, 4, 1]), "x0"),
    "weekly_messages": Costly(WeeklyMessages(13_000), np.array([0, 0.3, 1]), "x0"),
    "onboarding": Costly(Onboarding(17_000), np.array([0, 1, 3, 0.2]), "x0"),
    "catalogue": Costly(Catalogue(200_000), np.linspace(0, 1, 200), "x0"),
}
_TIGHTNESS = 0.5  # a limit is this share of what the best policy would use


def _table(world: Costly, policy: rlcore.Policy) -> Table:
    chances = policy.probabilities(world.problem.fresh_states)[:, np.argsort(policy.actions)]
    return world.problem.mean_over_draws(chances)


def _thinned(world: Costly, free: rlcore.Policy, action: int | None, keeps: Callable[[Table], bool]) -> Table:
    """At random, the next best action in place of a capped one, or the free action in place of any."""
    policy, fallback = _table(world, free), 1.0 * world.takes(0)
    if action is not None:
        q_values = free.q_values(world.problem.fresh_states)[:, np.argsort(free.actions)]
        q_values[:, action] = -np.inf
        fallback = world.problem.mean_over_draws(world.problem._one_hot(q_values.argmax(1)))
    return least_that(keeps, lambda share: (1 - share) * policy + share * fallback)


def trial(name: str, seed: int) -> dict[str, Any]:
    world = WORLDS[name]
    config = world.config(seed, "parametric_dqn" if world.problem.catalogue() is not None else "dqn")
    with scratch() as folder:
        settings = {"run.dir": str(folder / "run"), "run.seed": seed}
        free = rlcore.train(config, settings)
        assert free.evaluation
        horizon, best = free.evaluation.horizon, world.best(world.reward)
        action = int(np.argmax(world.prices * best.mean(0)))
        share, spent = partial(world.share, action=action, horizon=horizon), partial(world.spent, horizon=horizon)
        found = {}
        for kind, key, use, used in (
            ("max_share", action, world.takes(action), share),
            ("budget", "cost", world.cost, spent),
        ):
            limit = _TIGHTNESS * used(best)
            limits: dict[str, Any] = {"policy.max_share": {}, "policy.budget": {}} | {f"policy.{kind}": {key: limit}}
            run = rlcore.train(config, settings | limits, resume=True)
            assert run.evaluation

            def keeps(policy: Table, used: Callable[[Table], float] = used, limit: float = limit) -> bool:
                return used(policy) <= limit

            policies = {
                "ours": _table(world, run.policy),
                "thinned": _thinned(world, free.policy, action if kind == "max_share" else None, keeps),
                "optimum": world.best_within(use, keeps),
                "logged": world.logging_policy,
            }
            reported = run.evaluation.constraints[0].value
            assert reported
            found[kind] = {key: world.value(each, horizon) for key, each in policies.items()}
            ours = _table(world.precise, run.policy)
            truly = (
                world.precise.spent(ours, horizon) if kind == "budget" else world.precise.share(ours, action, horizon)
            )
            found[kind] |= {"limit": limit, "used": truly, "low": reported.low, "high": reported.high}
    return found


def rows(name: str, seeds: list[int]) -> Iterator[list[str]]:
    trials = [kept(f"rollout/{name}-{seed}", partial(trial, name, seed)) for seed in seeds]
    for kind, shown in (("max_share", "{:.1%}"), ("budget", "{:.3g}")):
        each = {key: np.array([found[kind][key] for found in trials]) for key in trials[0][kind]}
        gaps = [(each[key] - each["logged"]) / (each["optimum"] - each["logged"]) for key in ("ours", "thinned")]
        covered = (each["low"] <= each["used"]) & (each["used"] <= each["high"])
        yield [
            name,
            kind,
            shown.format(each["limit"].mean()),
            ", ".join(map(shown.format, each["used"])),
            f"{covered.sum()} of {len(seeds)}",
            *(", ".join(f"{share:.0%}" for share in gap) for gap in gaps),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", default=list(WORLDS), choices=list(WORLDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    header = ["world", "kind", "limit", "truly used", "in its interval", "gap closed", "by thinning"]
    print_table(header, (row for name in arguments.worlds for row in rows(name, arguments.seeds)))


if __name__ == "__main__":
    main()
