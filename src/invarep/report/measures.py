"""What a report calls things: a point's figures, declared once for plots, tiles and tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, isnan
from operator import attrgetter

from invarep.auditing.result import Audit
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

DIALS = {
    "max_gap": "budget",
    "min_ratio": "minimum ratio",
    "max_leakage": "leakage budget",
    "tau": "tau",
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
    range: Callable[[Point], Interval | None] = lambda point: None  # where outcomes are missing

    def is_known(self, point: Point) -> bool:
        return self.value(point) is not None or self.range(point) is not None

    def text(self, point: Point) -> str:
        return value_text(self.value(point), self.range(point), self.form)

    def ends(self, point: Point) -> list[str]:
        return list(map(self.form, self.interval(point) or ()))


def measures_of(tradeoff: Tradeoff) -> dict[str, Measure]:
    """Those that some point has. The first two are the frontier's: up, and across."""
    every, omitted = _measures(tradeoff), OMITTED.get(tradeoff.task, ())
    found = {
        name: measure
        for name, measure in every.items()
        if name == "gap" or any(map(measure.is_known, tradeoff.points))
        if name not in omitted
    }
    if tradeoff.encodes and all(point.leakage for point in tradeoff.points):
        across = "probe"
    else:
        across = "ratio" if tradeoff.dial == "min_ratio" and "ratio" in found else "gap"
    return {name: found[name] for name in ("utility", across)} | found


def value_text(
    value: float | None, ends: Interval | None, form: Callable[[float], str] = "{:.1%}".format
) -> str:
    """A range stands in the place of the value."""
    if ends is not None:
        return " to ".join(map(form, ends))
    return "\N{EN DASH}" if value is None else form(value)


def setting_text(dial: str, setting: float) -> str:
    return "none" if dial != "tau" and setting == UNCONSTRAINED[dial] else f"{setting:g}"


def as_option(name: str) -> str:
    """How the command spells a parameter that a report names."""
    return "--" + name.removesuffix("_label").replace("_", "-")


def gap_meaning(name: str) -> str:
    """Completes "The groups differ ..."."""
    if name in CRITERIA:
        return CRITERIA[name].meaning
    return "in the share of their rows that would pass a cutoff, at the worst one"


def largest_difference(audit: Audit | None) -> str:
    if audit and any(table.is_reference_named for table in audit.tables):
        return "the most that a group falls short of the reference group"
    return "the largest difference between two groups"


def with_interval(value: float, interval: Interval, form: str = ".3f") -> str:
    return f"{value:{form}} (95% interval {interval[0]:{form}} to {interval[1]:{form}})"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def short_names(names: Sequence[str]) -> list[str]:
    """Keep each long name's start and end. Those that are then alike get their number."""
    short: list[str] = []
    for number, name in enumerate(names, 1):
        text = "".join(c if c.isprintable() else " " for c in name)
        if len(text) > LONGEST_NAME:
            text = f"{text[: LONGEST_NAME // 2]}…{text[-LONGEST_NAME // 2 :]}"
        short.append(f"{text} ({number})" if text in short else text)
    return short


def _measures(tradeoff: Tradeoff) -> dict[str, Measure]:
    name, audit, percent = tradeoff.utility_name, tradeoff.points[0].audit, "{:.1%}".format
    by_class = criterion_named(tradeoff.criterion).by_class
    of_target = UTILITIES[audit.utility_name] if audit else ""
    is_partial = bool(audit and audit.n_outcomes < audit.n_rows)
    known = " among the rows with an outcome" * is_partial
    whatever = ", from the worst to the best that the missing outcomes can be"
    scope = whatever if tradeoff.points[0].utility_range else known * (name != "variance_kept")
    return {
        "utility": Measure(
            UTILITIES[name],
            UTILITIES[name],
            UTILITY_MEANINGS[name] + scope,
            attrgetter("utility"),
            attrgetter("utility_interval"),
            range=attrgetter("utility_range"),
        ),
        "probe": Measure(
            "best probe's AUC",
            "probe",
            "how well the best of several models, trained to find the sensitive attribute in the "
            "output, finds it in new rows, less the luck of being the best: 0.5 is chance and 1 is "
            "certainty",
            lambda point: point.leakage and point.leakage.auc,
            lambda point: point.leakage and point.leakage.auc_interval,
        ),
        "certified": Measure(
            "certified gap",
            "certified",
            "a gap that no model of z can exceed, however strong. With probability 0.95 it holds "
            "at all points at once, for the encoders that were measured and not for a new fit",
            lambda point: point.leakage and point.leakage.certified_gap,
            form=lambda gap: f"{ceil(1000 * gap) / 1000:.3f}",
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
            f"original ones{',' * is_partial}{known}",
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
            "the share of the selected rows whose true outcome is not the favourable one"
            + whatever.replace("worst to the best", "best to the worst") * is_partial,
            attrgetter("bad_rate"),
            form=percent,
            range=attrgetter("bad_rate_range"),
        ),
        "auc": Measure(
            "AUC",
            "AUC",
            "how often the score behind the decisions ranks a row with the favourable outcome "
            f"above one without{',' * is_partial}{known}: 0.5 is chance",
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
