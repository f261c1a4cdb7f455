"""Drawing a frontier. Series differ in marker or line as well as in colour."""

from collections.abc import Sequence
from itertools import cycle, pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from scipy.spatial import ConvexHull

from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.frontier.tradeoff import Point, Tradeoff
from invarep.report.terms import capital
from invarep.report.words import setting_title

SIZE = (7.6, 4.9)
N_COLUMNS = 4  # of a legend

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, INK, GREY = "#0072b2", "#1d2630", "#66707a"
OTHERS = (("#d55e00", "s"), ("#009e73", "^"), ("#cc79a7", "D"), ("#e69f00", "v"), (INK, "P"))

LONGEST_NAME = 36
LABEL_HEIGHT = 0.17  # of the axes


def draw_frontier(ax: Axes, tradeoff: Tradeoff, n_columns: int = N_COLUMNS) -> None:
    points = tradeoff.points
    name = "Encoders" if tradeoff.task == "encoder" else "Models"
    line, band = _line(ax, points, BLUE, "o", size=4.5, width=1.8), _band(ax, points)
    series: dict[str, Any] = {f"{name}, 95% intervals": (band, line)}
    for curve, (colour, marker) in zip(tradeoff.curves[1:], cycle(OTHERS)):
        label, size, width = shortened(curve.name), 7.0, 0.0
        if curve.kind == "model":
            (point,) = curve.points
            ax.hlines(point.utility, *point.gap_interval, color=colour, lw=1)
            ax.vlines(point.gap, *point.utility_interval, color=colour, lw=1)
        else:
            label, size, width = f"{label}, by cutoff", 3.5, 1.0
        handle = _line(ax, curve.points, colour, marker, size=size, width=width)
        series[label + " " * len(series) * (label in series)] = handle
    _frame(ax, tradeoff)

    floor = float(np.median([point.noise_floor for point in points]))
    series["Noise floor"] = ax.axvspan(ax.get_xlim()[0], floor, color="#e6e9ec", lw=0, zorder=0)
    series["Constant prediction"] = ax.axhline(tradeoff.constant_utility, c=GREY, ls=":", lw=1.3)
    if bound := tradeoff.bound:
        (series["Label-space bound"],) = ax.plot(bound.gaps, bound.utilities, "--", c=INK, lw=1.1)
    _style(ax, gap_title(tradeoff.gap_name), UTILITIES[tradeoff.utility_name], series, n_columns)


def draw_criteria(ax: Axes, tradeoff: Tradeoff, n_columns: int = N_COLUMNS) -> None:
    """The other criteria's gaps against this one's."""
    audits = [point.audit for point in tradeoff.points if point.audit]
    others = [criterion for criterion in audits[0].gaps if criterion != tradeoff.criterion]
    series = {}
    for criterion, (colour, marker) in zip(others, cycle(OTHERS)):
        gaps = sorted((audit.gap, audit.gaps[criterion].value) for audit in audits)
        (series[capital(gap_title(criterion))],) = ax.plot(
            *np.transpose(gaps), c=colour, marker=marker, ms=4.5, mfc="none", lw=1.2
        )
    ax.set_ylim(bottom=0)
    _style(ax, gap_title(tradeoff.gap_name), "other gaps", series, n_columns)


def draw_leakage(ax: Axes, tradeoff: Tradeoff, n_columns: int = N_COLUMNS) -> None:
    """Each probe's best reading of the sensitive attribute, against the gap."""
    found = [(point.gap, point.leakage) for point in tradeoff.points if point.leakage]
    is_auc = found[0][1].probes[0].auc is not None
    measure, series = "auc" if is_auc else "rank_correlation", {}
    names = sorted({score.probe for score in found[0][1].probes})
    for name, (colour, marker) in zip(names, OTHERS, strict=False):
        best = [
            (gap, max(getattr(score, measure) or 0 for score in leak.probes if score.probe == name))
            for gap, leak in found
        ]
        (series[capital(name)],) = ax.plot(*np.transpose(best), c=colour, marker=marker, ms=4.5)
    series["Chance"] = ax.axhline(0.5 if is_auc else 0, c=GREY, ls=":", lw=1.3)
    ax.set_ylim(min(ax.get_ylim()[0], 0.45 if is_auc else -0.1), 1)  # noise should look small
    label = "probe AUC" if is_auc else "probe rank correlation"
    _style(ax, gap_title(tradeoff.gap_name), label, series, n_columns)


def label_points(ax: Axes, tradeoff: Tradeoff) -> None:
    """Write out the figures of the free point above it, and of the chosen one below it."""
    utility, middle = UTILITIES[tradeoff.utility_name], np.mean(ax.get_xlim())
    limits = list(ax.get_ylim())
    room = LABEL_HEIGHT * np.ptp(limits)
    for place, side in zip(sorted({0, tradeoff.chosen}), (1, -1), strict=False):
        point = tradeoff.points[place]
        edge, is_left = point.utility_interval[side > 0], point.gap < middle
        limits.append(edge + side * room)
        ax.plot(point.gap, point.utility, "o", ms=9, mfc="none", mec=INK, mew=1.3, zorder=4)
        ax.vlines(point.gap, point.utility, edge, color=INK, lw=0.8)
        ax.annotate(
            f"{setting_title(tradeoff.dial, point.setting)}:\n"
            f"{utility} {point.utility:.3f}, gap {point.gap:.3f}",
            (point.gap, edge),
            (-8 if is_left else 8, 6 * side),
            textcoords="offset points",
            ha="left" if is_left else "right",
            va="bottom" if side > 0 else "top",
            color=INK,
            fontsize=9.5,
            bbox={"boxstyle": "round,pad=0.25", "fc": "white", "lw": 0, "alpha": 0.85},
        )
    ax.set_ylim(min(limits), max(limits))


def _line(
    ax: Axes, points: Sequence[Point], colour: str, marker: str, *, size: float, width: float
) -> Any:
    gaps, utilities = [p.gap for p in points], [p.utility for p in points]
    return ax.plot(gaps, utilities, c=colour, marker=marker, ms=size, lw=width, zorder=3)[0]


def _band(ax: Axes, points: Sequence[Point]) -> Any:
    """Shade what the points' intervals sweep along the curve. Bars on each would hide it."""
    crosses = [
        [(gap, p.utility) for gap in p.gap_interval] + [(p.gap, u) for u in p.utility_interval]
        for p in points
    ]
    # Hulls all run anticlockwise, so as one path they fill their union once. QJ allows flat ones.
    hulls = [ConvexHull(a + b, qhull_options="QJ") for a, b in pairwise([crosses[0], *crosses])]
    outlines = (Polygon(hull.points[hull.vertices]).get_path() for hull in hulls)
    return ax.add_patch(PathPatch(Path.make_compound_path(*outlines), fc=BLUE, alpha=0.16, lw=0))


def _frame(ax: Axes, tradeoff: Tradeoff) -> None:
    """Set the limits. A score's cutoffs may run off the foot, far below a constant prediction."""
    firm = [p for curve in tradeoff.curves if curve.kind != "cutoffs" for p in curve.points]
    every = [p for curve in tradeoff.curves for p in curve.points]
    peaks = [max(p.utility for p in curve.points) for curve in tradeoff.curves]
    low = min(tradeoff.constant_utility, *peaks, *(p.utility_interval[0] for p in firm))
    high = max(tradeoff.constant_utility, *(p.utility_interval[1] for p in every))
    if tradeoff.bound:
        high = max(high, *tradeoff.bound.utilities)
    right = max(*(p.gap_interval[1] for p in firm), *(p.gap for p in every), 0.01)
    margin = 0.05 * max(high - low, 0.01)
    ax.set(xlim=(-0.02 * right, 1.03 * right), ylim=(low - margin, high + margin))


def _style(ax: Axes, x: str, y: str, series: dict[str, Any], n_columns: int) -> None:
    ax.set_xlabel(capital(x), color=INK)
    ax.set_ylabel(capital(y), color=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color="#eef0f2")
    ax.set_axisbelow(True)
    legend = ax.legend(
        series.values(),
        ["name"] * len(series),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        # Only the fixed labels are short enough to stand in one row.
        ncols=n_columns if len(series) <= n_columns else min(n_columns, 3),
        borderaxespad=0.3,
        borderpad=0.3,
        columnspacing=1.4,
        handletextpad=0.6,
        frameon=False,
        fontsize=9,
    )
    # Set afterwards, or "$x$" would be read as mathematics and "_x" as a label to hide.
    for text, label in zip(legend.get_texts(), series, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def shortened(name: str) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
