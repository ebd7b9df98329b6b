"""The report's charts, each as a data URI of an SVG image. In an image, no label can act as markup."""

import base64
import functools
import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from rlcore.evaluation.result import Estimate

_POLICY, _LOGGED, _LIMIT = "#2563eb", "#94a3b8", "#b91c1c"
_MOST_NAMED_LINES = 10  # as many as have a colour of their own
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in fonts that cover every script
    "svg.hashsalt": "rlcore",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
    "legend.frameon": False,
}


def _chart(draw: Callable[..., float | None]) -> Callable[..., str]:
    """`draw` takes the axes first, and may return the height in inches that it needs."""

    @functools.wraps(draw)
    def render(*arguments: Any) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about glyphs that only the browser needs
            figure, svg = Figure(layout="constrained"), io.BytesIO()
            figure.set_size_inches(4.6, draw(figure.add_subplot(), *arguments) or 2.5)
            figure.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return render


def _shown(label: str, most: int = 28) -> str:
    """Short, and without the characters that XML forbids."""
    return re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", label if len(label) <= most else label[: most - 1] + "…")


def _rows(axes: Axes, labels: Sequence[str]) -> float:
    axes.set_yticks(range(len(labels)), list(map(_shown, labels)))
    axes.set_ylim(len(labels) - 0.4, -0.6)
    return 0.9 + 0.32 * len(labels)


@_chart
def intervals(
    axes: Axes, estimates: Mapping[str, Estimate], reference: float, title: str, focus: Estimate | None = None
) -> float:
    """With a `focus`, wild estimates run off the chart rather than flatten the rest."""
    low, high = -np.inf, np.inf
    if focus:
        reach = max(focus.high, reference) - min(focus.low, reference) or 1
        low, high = min(focus.low, reference) - reach, max(focus.high, reference) + reach
    for at, estimate in enumerate(estimates.values()):
        axes.plot(np.clip([estimate.low, estimate.high], low, high), [at, at], color=_POLICY, linewidth=2)
        axes.plot(
            np.clip(estimate.value, low, high),
            at,
            "<" if estimate.value < low else ">" if estimate.value > high else "o",
            color=_POLICY,
        )
    axes.axvline(reference, color=_LOGGED, linestyle="--")
    axes.set_xlabel(title)
    return _rows(axes, list(estimates))


@_chart
def over_time(
    axes: Axes,
    starts: Sequence[str | None],
    estimates: Sequence[Estimate | None],
    title: str,
    expected: Sequence[float | None] = (),
) -> None:
    value, low, high = np.transpose([astuple(estimate) if estimate else [np.nan] * 3 for estimate in estimates])
    axes.vlines(range(len(starts)), low, high, color=_POLICY, linewidth=2)
    axes.plot(value, color=_POLICY, marker="o", linewidth=0.7)
    axes.axhline(0, color=_LOGGED, linestyle="--")
    if expected:
        axes.plot(np.array(expected, float), color=_LIMIT, marker="_", linestyle=":", label="as the run learned it")
        axes.legend()
    ticks = range(0, len(starts), 1 + len(starts) // 14)
    axes.set_xticks(ticks, [(starts[at] or "all")[:16] for at in ticks], rotation=45, ha="right", fontsize=8)
    axes.set(ylabel=title)


@_chart
def actions(axes: Axes, shares: Sequence[Mapping[str, Any]], chosen: str) -> float:
    """`chosen` is what to call the new policy's shares."""
    for shift, key, name, colour in ((-0.21, "logged", "logged", _LOGGED), (0.21, "chosen", chosen, _POLICY)):
        bars = axes.barh(
            np.arange(len(shares)) + shift, [share[key] for share in shares], 0.4, color=colour, label=name
        )
        axes.bar_label(bars, fmt="{:.1%}", padding=3, fontsize=9)
    axes.margins(x=0.15)
    axes.xaxis.set_visible(False)
    axes.spines["bottom"].set_visible(False)
    axes.figure.legend(loc="outside upper center", ncols=2)
    _rows(axes, [share["action"] for share in shares])
    return 0.5 + 0.38 * len(shares)


@_chart
def budget(axes: Axes, curve: Mapping[str, Any], logged: Estimate | None) -> None:
    used, value, low, high = ([point[key] for point in curve["points"]] for key in ("used", "value", "low", "high"))
    axes.fill_between(used, low, high, color=_POLICY, alpha=0.15, linewidth=0)
    axes.plot(used, value, color=_POLICY, marker=".", label="new policy")
    if logged:
        axes.axhline(logged.value, color=_LOGGED, linestyle="--", label="logged policy")
    axes.axvline(curve["limit"], color=_LIMIT, linestyle=":", label="limit")
    is_share = curve["kind"] == "max_share"
    if is_share:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set(xlabel="share of " * is_share + _shown(curve["name"]), ylabel="value")
    axes.figure.legend(loc="outside upper center", ncols=3)


@_chart
def bars(axes: Axes, shares: Mapping[str, float], title: str) -> float:
    axes.barh(range(len(shares)), list(shares.values()), 0.6, color=_POLICY)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=title, xlim=(0, None))
    return _rows(axes, list(shares))


def drivers(features: Sequence[Mapping[str, Any]]) -> str:
    changes = {feature["feature"]: feature["changed"] for feature in features}
    return bars(changes, "choices that change when it is shuffled")


@_chart
def weights(axes: Axes, histogram: Mapping[str, Any]) -> None:
    axes.stairs(histogram["counts"], histogram["log10_edges"], fill=True, color=_POLICY)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda power, _: f"{10**power:.3g}" if abs(power) < 4 else f"1e{power:.0f}")
    )
    axes.set(xlabel="episode weight (log scale)", ylabel="episodes")


@_chart
def curves(axes: Axes, lines: Mapping[str, Sequence[tuple[int, float]]], title: str) -> None:
    """Lines named low and high, after the first two, are the first one's interval."""
    if "low" in lines:
        steps, low = zip(*lines["low"], strict=True)
        axes.fill_between(steps, low, [value for _, value in lines["high"]], color=_POLICY, alpha=0.15, linewidth=0)
    for (name, points), colour in zip(lines.items(), (_POLICY, _LOGGED), strict=False):
        axes.plot(*zip(*points, strict=True), color=colour, label=name, marker="." if len(points) < 30 else None)
    axes.set(xlabel="training step", ylabel=title)
    axes.legend()


@_chart
def bands(axes: Axes, lines: Mapping[str, Sequence[tuple[int, Any]]], title: str) -> float:
    """A point has a `value`, and may have a `low` and a `high`. Only the first lines are named."""
    for at, (name, points) in enumerate(line for line in lines.items() if line[1]):
        steps = [step for step, _ in points]
        value, low, high = np.array([astuple(mean) for _, mean in points], float).T
        label = _shown(re.sub(r"\b\w+\.(?=\w+=)", "", name), 44) if at < _MOST_NAMED_LINES else None
        (line,) = axes.plot(steps, value, marker=".", label=label)
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel="training step", ylabel=_shown(title))
    axes.figure.legend(loc="outside lower center", fontsize=8)
    return 2.6 + 0.18 * min(len(lines), _MOST_NAMED_LINES)
