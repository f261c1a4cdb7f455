"""What the plots share: colours, axes, a legend that fits, and short names that stay apart."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from textwrap import fill
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from invarep.report.terms import capital

SIZE = (7.6, 4.5)

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, INK, GREY, PALE = "#0072b2", "#1d2630", "#66707a", "#e6e9ec"
OTHERS = (
    ("#d55e00", "s"),
    ("#009e73", "^"),
    ("#cc79a7", "D"),
    ("#e69f00", "v"),
    (INK, "P"),
    ("#56b4e9", "X"),
)

LONGEST_NAME = 60

LAYOUTS = ((4, 30), (3, 30), (2, 44), (2, 30), (1, 44), (1, 30), (1, 16))
"""Columns, and characters in a line: the first that fits is taken."""


def finish(ax: Axes, x: str, y: str, series: Mapping[str, Any]) -> None:
    """Name the axes and the series."""
    ax.set_xlabel(capital(x), color=INK, fontsize=10)
    ax.set_ylabel(capital(y), color=INK, fontsize=10)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color="#eef0f2")
    ax.set_axisbelow(True)
    _add_legend(ax, series)


def _add_legend(ax: Axes, series: Mapping[str, Any]) -> None:
    assert ax.figure is not None
    room = min(1.1 * ax.bbox.width, 0.84 * ax.figure.bbox.width)
    for n_columns, width in LAYOUTS:
        legend = ax.legend(
            series.values(),
            ["name"] * len(series),
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=n_columns,
            borderaxespad=0.3,
            borderpad=0.3,
            columnspacing=1.4,
            handletextpad=0.6,
            frameon=False,
            fontsize=9,
        )
        # Set afterwards, or "$x$" would be read as mathematics and "_x" as a label to hide.
        for text, label in zip(legend.get_texts(), series, strict=True):
            text.set(text=fill(label, width), parse_math=False, usetex=False)
        if legend.get_window_extent().width <= room:
            return


def short_names(names: Sequence[str]) -> list[str]:
    """Keep each long name's start, and the place where it parts from the name most like it."""
    names = ["".join(c if c.isprintable() else " " for c in name) for name in names]
    short: list[str] = []
    for place, name in enumerate(names):
        text = _around(name, max(_parting(name, other) for other in names))
        short.append(f"{text} ({place + 1})" if text in short else text)
    return short


def _parting(name: str, other: str) -> int:
    """The first place at which the two differ, or 0 if they never do."""
    return next((i for i, (a, b) in enumerate(zip_longest(name, other)) if a != b), 0)


def _around(name: str, place: int) -> str:
    third = LONGEST_NAME // 3
    if len(name) <= LONGEST_NAME:
        return name
    if place < 2 * third:
        return f"{name[: 2 * third]}…{name[-third:]}"
    start = min(place - third, len(name) - 2 * third)
    end = start + 2 * third
    return f"{name[:third]}…{name[start:end]}" + "…" * (end < len(name))
