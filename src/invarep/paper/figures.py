"""The counterparts of the paper's figures."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from invarep._errors import InputError, listing
from invarep.paper.points import (
    ADVERSARIAL,
    AXES,
    BOUND,
    DATA,
    FAIR,
    FLOOR,
    HSIC,
    INVARIANT,
    LABEL,
    METHODS,
    OBJECTIVE,
    OUR_METHODS,
    PAPER_METHODS,
    SPECTRAL,
    Plane,
    Point,
    as_table,
    read_points,
    stored_points,
    summarize,
)
from invarep.paper.protocol import TASKS, Task

# Okabe and Ito's colours, which stay apart under colour blindness. This project's are dashed.
STYLES: dict[str, dict[str, Any]] = {
    LABEL: {"color": "#009E73", "marker": "s"},
    DATA: {"color": "#0072B2", "marker": "o"},
    SPECTRAL: {"color": "#E69F00", "marker": "^"},
    ADVERSARIAL: {"color": "#D55E00", "marker": "v"},
    HSIC: {"color": "#663300", "marker": "<"},
    INVARIANT: {"color": "#CC79A7", "marker": "D", "linestyle": "--"},
    FAIR: {"color": "#56B4E9", "marker": "P", "linestyle": "--"},
    BOUND: {"color": "#777777", "linestyle": "--"},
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


@dataclass(frozen=True)
class Panel:
    task: Task
    plane: Plane
    title: str
    hidden: tuple[str, ...] = ()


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
        results = stored_points()
    known = read_points(results) if isinstance(results, str | os.PathLike) else list(results)
    extra = list(extra)
    _check(known, extra)
    panels = [panel for task in _tasks(extra or known) for panel in _panels(task, objective)]
    if objective and all(point.dep_y is None for point in known):
        raise InputError("These results have no dep(z, y). Run `invarep reproduce` again.")
    means = summarize([*known, *extra])
    others = dict.fromkeys(p.method for p in [*known, *extra] if p.method not in METHODS)
    styles = STYLES | dict(zip(others, cycle(EXTRA_STYLES)))

    figure = Figure(figsize=(max(4.6 * len(panels), 7), 4.8), layout="constrained")
    handles: dict[str, Artist] = {}
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        handles |= _draw_panel(axes, panel, means.filter(task=panel.task), styles)
    labels = [name + " (this project)" * (name in OUR_METHODS) for name in handles]
    _legend(figure, list(handles.values()), labels, columns=3 if len(panels) < 3 else 4)
    return figure


def plot_spread(points: Sequence[Point]) -> Figure:
    """Draw each of the paper's methods alone: every seed, and one standard deviation each way."""
    tasks, table, means = _tasks(points), as_table(points), summarize(points)
    methods = [method for method in PAPER_METHODS if method in table["method"]]
    figure = Figure(figsize=(3 * len(methods), 3.2 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), len(methods), sharex="row", sharey="row", squeeze=False)
    for row, task in zip(grid, tasks, strict=True):
        x, y = AXES[task]
        for axes, method in zip(row, methods, strict=True):
            seeds, curve = (each.filter(task=task, method=method) for each in (table, means))
            deviations = curve[f"{y}_std"].fill_null(0), curve[f"{x}_std"].fill_null(0)
            axes.plot(seeds[x], seeds[y], ".", color="#AAAAAA", markersize=3, zorder=1)
            axes.errorbar(curve[x], curve[y], *deviations, markersize=4, **STYLES[method])
            _label(axes, f"{TITLES[task]}: {method}", LABELS[x], LABELS[y] * (axes is row[0]))
    return figure


def plot_dimensions(points: Sequence[Point]) -> Figure:
    """Draw both counts of the closed form's dimensions against tau."""
    # With no positive eigenvalue the embedding is a column of zeros, which is no dimension.
    counted = [replace(point, dimension=0) if point.n_positive == 0 else point for point in points]
    tasks, means = _tasks(points), summarize(counted)
    rules = {"n_positive": "positive eigenvalues", "dimension": "kept"}
    figure = Figure(figsize=(9, 0.4 + 2.7 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), len(rules), sharey="row", squeeze=False)
    for row, task in zip(grid, tasks, strict=True):
        for axes, (column, rule) in zip(row, rules.items(), strict=True):
            # The curves often coincide, so each has smaller markers than the one beneath it.
            for method, size in ((LABEL, 9), (DATA, 7), (SPECTRAL, 4)):
                curve = means.filter(task=task, method=method)
                axes.plot(curve["setting"], curve[column], markersize=size, **STYLES[method])
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
            _label(axes, f"{TITLES[task]}: {rule}", "tau", "Dimensions" * (axes is row[0]))
        row[0].set_ylim(-0.2, row[0].get_ylim()[1] + 0.5)
    _legend(figure, grid[0, 0].lines, [LABEL, DATA, SPECTRAL], columns=3)
    return figure


def _panels(task: Task, objective: bool) -> list[Panel]:
    whole = Panel(task, OBJECTIVE if objective else AXES[task], TITLES[task])
    if task != "adult":
        return [whole]
    from_labels = (LABEL, BOUND)  # so far above the rest that they flatten them
    predictors = Panel(task, whole.plane, "Adult, predictors from x", from_labels)
    embeddings = Panel(task, ("kcc", "accuracy"), "Adult, embeddings of x", from_labels)
    return (
        [whole, replace(embeddings, plane=OBJECTIVE)]
        if objective
        else [whole, predictors, embeddings]
    )


def _draw_panel(
    axes: Axes, panel: Panel, means: pl.DataFrame, styles: dict[str, dict[str, Any]]
) -> dict[str, Artist]:
    x, y = panel.plane
    handles: dict[str, Artist] = {}
    for method, style in styles.items():
        curve = means.filter(method=method).drop_nulls([x, y])
        if curve.height and method not in panel.hidden:
            (handles[method],) = axes.plot(curve[x], curve[y], **{"markersize": 5, **style})
    for floor in means.filter(method=FLOOR)[x].drop_nulls():
        handles[FLOOR] = axes.axvspan(0, floor, color="#E6E6E6", zorder=0)
    axes.locator_params(axis="x", nbins=6)
    _label(axes, panel.title, LABELS[x], LABELS[y])
    return handles


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, fontsize="medium")
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, handles: Iterable[Artist], labels: list[str], columns: int) -> None:
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.texts:
        text.set_parse_math(False)  # a caller's "$" is a dollar sign


def _tasks(points: Sequence[Point]) -> list[Task]:
    return [task for task in TASKS if any(point.task == task for point in points)]


def _check(known: list[Point], extra: list[Point]) -> None:
    if not all(isinstance(point, Point) for point in [*known, *extra]):
        raise InputError("Pass one flat list of the points that `evaluate` returns.")
    if not _tasks(known):
        raise InputError("The results hold no points. Pass those of `invarep reproduce`.")
    if missing := {point.task for point in extra} - set(_tasks(known)):
        raise InputError(
            f"The results hold no curves for {listing(sorted(missing))}. "
            "Pass those of the other experiment."
        )
    if taken := {point.method for point in extra} & {point.method for point in known}:
        raise InputError(
            f"The results already have {listing(sorted(taken))}, whose points would be averaged "
            "with yours. Give your method another name."
        )
