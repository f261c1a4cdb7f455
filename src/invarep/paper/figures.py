"""The counterparts of the paper's figures."""

import os
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from invarep._errors import InputError, listing
from invarep.paper.points import (
    AXES,
    OBJECTIVE,
    Point,
    as_table,
    read_points,
    stored_points,
    summarize,
)
from invarep.paper.protocol import TASKS, Task

PUBLISHED = ("L", "D", "Spectral-ARL", "ARL", "HSIC")
OURS = ("InvariantEncoder", "FairClassifier", "Label-space bound", "Noise floor", "Constant")

FROM_LABELS = ("L", "Label-space bound")
"""On Adult these lie so far above the rest that they flatten them."""

# Okabe and Ito's colours, which stay apart under colour blindness. This project's are dashed.
STYLES: dict[str, dict[str, Any]] = {
    "L": {"color": "#009E73", "marker": "s"},
    "D": {"color": "#0072B2", "marker": "o"},
    "Spectral-ARL": {"color": "#E69F00", "marker": "^"},
    "ARL": {"color": "#D55E00", "marker": "v"},
    "HSIC": {"color": "#663300", "marker": "<"},
    "InvariantEncoder": {"color": "#CC79A7", "marker": "D", "linestyle": "--"},
    "FairClassifier": {"color": "#56B4E9", "marker": "P", "linestyle": "--"},
    "Label-space bound": {"color": "#777777", "linestyle": "--"},
}
EXTRA_STYLES = [
    {"color": color, "marker": marker, "markersize": 8, "zorder": 3}
    for color, marker in zip(("black", "#882255", "#999933", "#332288"), "*Xhp", strict=True)
]
TITLES = {
    "synthetic-regression": "Synthetic, regression",
    "synthetic-classes": "Synthetic, 16 classes",
    "adult": "Adult",
}
LABELS = {
    "accuracy": "Accuracy",
    "mse": "MSE / variance of y (lower is better)",
    "kcc": "KCC of z and s (lower is better)",
    "dpv": "DPV (lower is better)",
    "dep_y": "dep(z, y)",
    "dep_s": "dep(z, s) (lower is better)",
}


def plot(
    results: str | os.PathLike[str] | Iterable[Point] | None = None,
    *,
    extra: Iterable[Point] = (),
    objective: bool = False,
) -> Figure:
    """Draw utility against dependence for every method, as means over the seeds.

    Parameters
    ----------
    results : path or iterable of Point, optional
        The folder that `invarep reproduce` wrote, or its points.csv. By default, the five-seed
        results that come with the package.
    extra : iterable of Point, optional
        Your methods' points, from `evaluate`. Only their tasks are then drawn.
    objective : bool, default=False
        Draw the plane of the paper's theorems instead: dep(z, y) against dep(z, s).

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> mine = [Point("synthetic-classes", "Mine", 0, 0.5, accuracy=0.9, kcc=0.7)]
    >>> [text.get_text() for text in plot(extra=mine).legends[0].texts][:4]
    ['L', 'D', 'Spectral-ARL', 'ARL']
    """
    if results is None:
        known = stored_points()
    else:
        known = read_points(results) if isinstance(results, str | os.PathLike) else _table(results)
    added = _table(extra)
    _check(known, added)
    if objective and not known["dep_y"].count():
        raise InputError("These results have no dep(z, y). Run `invarep reproduce` again.")
    points = pl.concat([known, added])
    others = [m for m in points["method"].unique(maintain_order=True) if m not in PUBLISHED + OURS]
    styles = STYLES | dict(zip(others, cycle(EXTRA_STYLES)))

    panels = []
    for task in _tasks(added) or _tasks(known):
        means = summarize(points.filter(task=task))
        panels.append((TITLES[task], OBJECTIVE if objective else AXES[task], means))
        if task == "adult":
            of_x = means.filter(~pl.col("method").is_in(FROM_LABELS))
            if not objective:
                panels.append(("Adult, predictors from x", AXES[task], of_x))
            plane = OBJECTIVE if objective else ("kcc", "accuracy")
            panels.append(("Adult, embeddings of x", plane, of_x))

    figure = Figure(figsize=(max(4.6 * len(panels), 7), 4.8), layout="constrained")
    handles: dict[str, Artist] = {}
    for place, (title, (x, y), means) in enumerate(panels, start=1):
        axes = figure.add_subplot(1, len(panels), place)
        for method, style in styles.items():
            if len(curve := means.filter(method=method).drop_nulls([x, y])):
                (handles[method],) = axes.plot(curve[x], curve[y], **{"markersize": 5, **style})
        for floor in means.filter(method="Noise floor")[x].drop_nulls():
            handles["Noise floor"] = axes.axvspan(0, floor, color="#E6E6E6", zorder=0)
        axes.locator_params(axis="x", nbins=6)
        _label(axes, title, LABELS[x], LABELS[y])
    _legend(figure, handles, columns=3 if len(panels) < 3 else 4)
    return figure


def plot_spread(points: pl.DataFrame) -> Figure:
    """Draw each of the paper's methods alone: every seed, and one standard deviation each way."""
    tasks, means = _tasks(points), summarize(points)
    methods = [method for method in PUBLISHED if method in points["method"]]
    figure = Figure(figsize=(3 * len(methods), 3.2 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), len(methods), sharex="row", sharey="row", squeeze=False)
    for row, task in zip(grid, tasks, strict=True):
        x, y = AXES[task]
        for axes, method in zip(row, methods, strict=True):
            seeds, curve = (each.filter(task=task, method=method) for each in (points, means))
            deviations = curve[f"{y}_std"].fill_null(0), curve[f"{x}_std"].fill_null(0)
            axes.plot(seeds[x], seeds[y], ".", color="#AAAAAA", markersize=3, zorder=1)
            axes.errorbar(curve[x], curve[y], *deviations, markersize=4, **STYLES[method])
            _label(axes, f"{TITLES[task]}: {method}", LABELS[x], LABELS[y] * (axes is row[0]))
    return figure


def plot_dimensions(points: pl.DataFrame) -> Figure:
    """Draw both counts of the closed form's dimensions against tau."""
    # With no positive eigenvalue the embedding is a column of zeros, which is no dimension.
    kept = pl.col("dimension") * (pl.col("n_positive") > 0)
    tasks, means = _tasks(points), summarize(points.with_columns(kept))
    rules = {"n_positive": "positive eigenvalues", "dimension": "kept"}
    sizes = {"L": 9, "D": 7, "Spectral-ARL": 4}  # of the markers, since the curves often coincide
    figure = Figure(figsize=(9, 0.4 + 2.7 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), len(rules), sharey="row", squeeze=False)
    for row, task in zip(grid, tasks, strict=True):
        for axes, (column, rule) in zip(row, rules.items(), strict=True):
            for method, size in sizes.items():
                curve = means.filter(task=task, method=method)
                axes.plot(curve["setting"], curve[column], markersize=size, **STYLES[method])
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
            _label(axes, f"{TITLES[task]}: {rule}", "tau", "Dimensions" * (axes is row[0]))
        row[0].set_ylim(-0.2, row[0].get_ylim()[1] + 0.5)
    _legend(figure, dict(zip(sizes, grid[0, 0].lines, strict=True)), columns=3)
    return figure


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, fontsize="medium")
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, handles: dict[str, Artist], columns: int) -> None:
    labels = [method + " (this project)" * (method in OURS) for method in handles]
    legend = figure.legend(
        handles.values(), labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.texts:
        text.set_parse_math(False)  # a caller's "$" is a dollar sign


def _tasks(points: pl.DataFrame) -> list[Task]:
    return [task for task in TASKS if task in points["task"]]


def _table(points: Iterable[Point]) -> pl.DataFrame:
    points = list(points)
    if not all(isinstance(point, Point) for point in points):
        raise InputError("Pass one flat list of the points that `evaluate` returns.")
    return as_table(points)


def _check(known: pl.DataFrame, extra: pl.DataFrame) -> None:
    if not _tasks(known):
        raise InputError("The results hold no points. Pass those of `invarep reproduce`.")
    if missing := set(extra["task"]) - set(_tasks(known)):
        raise InputError(
            f"The results hold no curves for {listing(sorted(missing))}. "
            "Pass those of the other experiment."
        )
    if taken := set(extra["method"]) & set(known["method"]):
        raise InputError(
            f"The results already have {listing(sorted(taken))}, whose points would be averaged "
            "with yours. Give your method another name."
        )
