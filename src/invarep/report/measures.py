"""What a report calls things: a point's figures, declared once for plots, tiles and tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from math import isnan
from operator import attrgetter

from invarep.auditing.result import Audit, GroupTable
from invarep.auditing.tables import UTILITIES, gap_title, ratio_text
from invarep.criteria import CRITERIA, criterion_named
from invarep.frontier.tradeoff import UNCONSTRAINED, Point, Tradeoff
from invarep.metrics.cells import Interval

UTILITY_MEANINGS = {
    "accuracy": "the share of rows that are predicted correctly",
    "balanced_accuracy": "the share of a class's rows that are predicted correctly, averaged over "
    "the classes",
    "r2": "the share of the target's variance that the predictions explain",
    "mean_r2": "the share of each target's variance that a linear model on z explains, averaged",
    "variance_kept": "the share of the features' variance that is still in the output",
}

LONGEST_NAME = 60

OMITTED = {"encoder": ("ratio", "bad"), "eraser": ("ratio", "selected", "bad", "components")}
"""An encoder decides nothing, so these are left to frontier.csv."""


@dataclass(frozen=True)
class Measure:
    title: str
    short: str  # for a terminal, and a label within a plot
    meaning: str  # completes "It is ..."
    value: Callable[[Point], float | None]
    interval: Callable[[Point], Interval | None] = lambda point: None
    form: Callable[[float], str] = "{:.3f}".format

    def text(self, point: Point) -> str:
        value = self.value(point)
        return "\N{EN DASH}" if value is None else self.form(value)

    def ends(self, point: Point) -> list[str]:
        return list(map(self.form, self.interval(point) or ()))


def measures_of(tradeoff: Tradeoff) -> dict[str, Measure]:
    """Those that some point has. The first two are the frontier's: up, and across."""
    every, omitted = _measures(tradeoff), OMITTED.get(tradeoff.task, ())
    found = {
        name: measure
        for name, measure in every.items()
        if name == "gap" or any(measure.value(point) is not None for point in tradeoff.points)
        if name not in omitted
    }
    if tradeoff.encodes and all(point.leakage for point in tradeoff.points):
        across = "probe"
    elif tradeoff.dial == "min_ratio":
        across = "ratio" if "ratio" in found else "gap"
    else:
        across = "gap"
    return {name: found[name] for name in ("utility", across)} | found


def setting_text(dial: str, setting: float) -> str:
    return "none" if dial != "tau" and setting == UNCONSTRAINED[dial] else f"{setting:g}"


def probes_by_auc(tradeoff: Tradeoff) -> bool:
    """Of a categorical and a continuous attribute, the one that leaks most at the start decides."""
    found = next((point.leakage for point in tradeoff.points if point.leakage), None)
    return found is None or found.probes[0].auc is not None


def gap_meaning(name: str) -> str:
    """Completes "The groups differ ..."."""
    if name in CRITERIA:
        return CRITERIA[name].meaning
    return "in the share of their rows that would pass a cutoff, at the worst one"


def largest_difference(audit: Audit | None) -> str:
    if audit and any(table.is_reference_named for table in audit.tables):
        return "the most that a group falls short of the reference group"
    return "the largest difference between two groups"


def compared_tables(audit: Audit) -> tuple[GroupTable, ...]:
    """Those whose groups make the gap: the intersection's, or each attribute's."""
    return audit.tables[-1:] if audit.intersections else audit.tables


def with_interval(value: float, interval: Interval, form: str = ".3f") -> str:
    return f"{value:{form}} (95% interval {interval[0]:{form}} to {interval[1]:{form}})"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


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


def _measures(tradeoff: Tradeoff) -> dict[str, Measure]:
    name, audit, percent = tradeoff.utility_name, tradeoff.points[0].audit, "{:.1%}".format
    probe = "auc" if probes_by_auc(tradeoff) else "rank_correlation"
    by_class = criterion_named(tradeoff.criterion).by_class
    of_target = "accuracy" if tradeoff.favorable_label is not None else "R²"
    return {
        "utility": Measure(
            UTILITIES[name],
            UTILITIES[name],
            UTILITY_MEANINGS[name],
            *map(attrgetter, ("utility", "utility_interval")),
        ),
        "probe": Measure(
            "best probe's " + ("AUC" if probe == "auc" else "rank correlation"),
            "probe",
            "how well the best of several models, trained to find the sensitive attribute in the "
            f"output, finds it in new rows: {0.5 if probe == 'auc' else 0} is chance and 1 is "
            "certainty",
            lambda point: getattr(point.leakage, probe, None),
            lambda point: getattr(point.leakage, f"{probe}_interval", None),
        ),
        "neighbors": Measure(
            "neighbours kept",
            "neighbours",
            "the share of a row's nearest neighbours that are still among its nearest afterwards",
            attrgetter("neighbors_kept"),
        ),
        "downstream": Measure(
            f"{of_target} downstream",
            of_target,
            f"the {of_target} on the erased rows of a linear model that was trained on the "
            "original ones",
            lambda point: point.audit and point.audit.utility if name == "variance_kept" else None,
        ),
        "gap": Measure(
            gap_title(tradeoff.gap_name),
            "gap",
            f"{largest_difference(audit)} {gap_meaning(tradeoff.gap_name)}",
            lambda point: None if isnan(point.gap) else point.gap,
            attrgetter("gap_interval"),
        ),
        "floor": Measure(
            "noise floor",
            "floor",
            "the gap that chance alone would give on these rows",
            lambda point: None if isnan(point.gap) else point.noise_floor,
        ),
        "ratio": Measure(
            "lowest ratio" if by_class else "lowest impact ratio",
            "ratio",
            "the lowest group's selection rate over the reference group's, which is the highest "
            "unless one was named" + ", among rows with the same true outcome" * by_class,
            attrgetter("ratio"),
            lambda point: (
                point.audit and point.audit.lowest_ratio and point.audit.lowest_ratio.interval
            ),
            partial(ratio_text, line=audit.min_ratio) if audit else ratio_text,
        ),
        "selected": Measure(
            "selection rate",
            "selected",
            "the share of all rows that are given the favourable outcome",
            lambda point: point.audit and point.audit.selection_rate,
            form=percent,
        ),
        "bad": Measure(
            "bad rate",
            "bad",
            "the share of the selected rows whose true outcome is not the favourable one",
            attrgetter("bad_rate"),
            form=percent,
        ),
        "auc": Measure(
            "AUC",
            "AUC",
            "how often the score behind the decisions ranks a row with the favourable outcome "
            "above one without: 0.5 is chance",
            attrgetter("auc"),
        ),
        "dependence": Measure(
            "dependence",
            "dependence",
            "dep(z, s), the squared covariance of the output with the sensitive attribute, which "
            "is 0 where the groups' means are equal",
            attrgetter("dependence"),
            form="{:.4f}".format,
        ),
        "components": Measure(
            "columns of z",
            "columns",
            "how many columns the encoder makes",
            attrgetter("n_components"),
            form=str,
        ),
    }
