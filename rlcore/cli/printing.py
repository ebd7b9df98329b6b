"""Results as text. It is plain, so that no label from the logs can be taken for markup."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlcore.demo.run import Outcome
    from rlcore.evaluation.result import Evaluation
    from rlcore.inspection.draft import Draft
    from rlcore.run.trials import Sweep

_MOST_LINES = 100


def is_first_worker() -> bool:
    return "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0"


def _aligned(rows: Mapping[str, Any], indent: str = "  ") -> str:
    shown = {name if name.isprintable() else repr(name): value for name, value in list(rows.items())[:_MOST_LINES]}
    width = max(map(len, shown), default=0)
    more = [f"{indent}and {len(rows) - len(shown):,} more"] if len(rows) > len(shown) else []
    return "\n".join([*(f"{indent}{name:<{width}}  {value}" for name, value in shown.items()), *more])


def size(count: float) -> str:
    return f"{count / 2**30:,.2f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"


def summary(found: dict[str, Any]) -> str:
    lengths, ends, propensities = found["episode_lengths"], found["ends"], found["propensities"]
    splits = ", ".join(f"{count:,} {split}" for split, count in found["transitions_by_split"].items())
    young = found["unfinished_rows"]
    overview = {
        "Rows": f"{found['rows']:,}" + (f", and {young:,} left out by data.reward_complete_after" if young else ""),
        "Episodes": f"{found['episodes']:,}, of " + "{min:,} to {max:,} rows (mean {mean:,.1f})".format(**lengths),
        "Ends": f"{ends['terminal']:,} terminal, {ends['truncated']:,} truncated",
        "Transitions": f"{found['transitions']:,} ({splits})",
        "Propensities": f"{propensities['min']:.3g} to {propensities['max']:.3g}" if propensities else "not logged",
        "Mean return": f"{found['mean_return']:.6g}",
        "Detectable lift": "unknown" if found["detectable_lift"] is None else f"about {found['detectable_lift']:.2g}",
        "Reward not trained on": f"{found['untrained_reward_share']:.1%}",
        "Actions": f"{found['actions']:,}"
        if found["action_counts"]
        else f"up to {found['actions']:,} candidates in a row",
    }
    counts = {label: f"{count:,}" for label, count in sorted(found["action_counts"].items(), key=lambda pair: -pair[1])}
    sections = [_aligned(overview, ""), _aligned(counts), "Features", _aligned(found["features"])]
    if found["action_features"]:
        sections += ["Action features", _aligned(found["action_features"])]
    return "\n".join(filter(None, sections))


def draft(found: "Draft", out: Path | None) -> str:
    then = f"rlcore check {out}" if out else "save the draft (--out FILE), and run rlcore check on it"
    sections = {"Confirm these guesses:": found.guesses, "Answer these questions:": found.questions}
    lines = ["\n  ".join([title, *entries]) for title, entries in sections.items() if entries]
    return "\n".join([*lines, f"Then: {then}"])


def evaluation(found: "Evaluation") -> str:
    if found.logged and not found.policy:  # the reasons that withhold the policy's value hold for each estimator
        return str(found)
    return f"{found}\nEstimators (dm, ips, snips and dr are for a single step)\n" + _aligned(
        {name: estimate or "none" for name, estimate in found.estimators.items()}
    )


def demo(outcome: "Outcome") -> str:
    found = outcome.run.evaluation
    rows = {
        "logged policy": f"true value {outcome.logged:7.2f}" + (f"   estimated {found.logged}" if found else ""),
        "learned policy": f"true value {outcome.learned:7.2f}"
        + (f"   estimated {found.policy or 'unknown'}" if found else ""),
        "best possible": f"true value {outcome.optimal:7.2f}",
    }
    lines = [str(found or ""), "The simulator knows the truth:", _aligned(rows), f"Run folder: {outcome.run.dir}"]
    return "\n".join([*filter(None, lines), *([f"Open {outcome.run.dir / 'report.html'}"] if found else [])])


def sweep(result: "Sweep") -> str:
    rows = {}
    for trial in result.trials:
        settings = " ".join(f"{key}={value}" for key, value in trial.settings.items())
        outcome = f"failed: {trial.error.splitlines()[0]}" if trial.error else f"validation value {trial.value:.4g}"
        rows[trial.dir.name] = f"{settings}  {outcome}"
    lead = "" if result.clear else " (another is within the noise of it)"
    is_worth_a_table = len(result.settings) < len(result.trials) or result.best.evaluators
    lines = [_aligned(rows, ""), *(_settings(result) if is_worth_a_table else ()), f"Report: {result.report}"]
    return "\n".join([*lines, f"Best: {result.best.dir}{lead}", str(result.evaluation)])


def _settings(result: "Sweep") -> list[str]:
    tags = list(dict.fromkeys(tag for setting in result.settings for tag in setting.evaluators))
    rows = [["setting", "seeds", "validation value", *tags]]
    for setting in result.settings:
        means = [setting.value, *map(setting.evaluators.get, tags)]
        seeds = f"{len(setting.finished)} of {len(setting.trials)}"
        rows.append([setting.name, seeds, *(str(mean or "none") for mean in means)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    note = "The 95% intervals are over seeds. Those share the logs, so other logs could rank the settings otherwise."
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), note, ""]


def cache(folder: Path, stores: list[tuple[str, int]]) -> str:
    lines = [f"  {size(count):>12}  {sources}" for sources, count in stores]
    return "\n".join([f"{folder}: {len(stores)} prepared, {size(sum(count for _, count in stores))}", *lines])
