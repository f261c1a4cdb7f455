"""A point's figures, and what plots, tiles and tables call them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, isnan
from typing import Any

from invarep._display import ratio_text
from invarep.auditing.result import Audit
from invarep.auditing.tables import UTILITIES, gap_title
from invarep.criteria import CRITERIA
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

MEANINGS = {
    "probe_auc": "how well the best of several models, trained to find the sensitive attribute in "
    "the output, finds it in new rows, less the luck of being the best: 0.5 is chance and 1 is "
    "certainty",
    "certified_gap": "a gap that no model of z can exceed, however strong. With probability 0.95 "
    "it holds at all points at once, for the encoders that were measured and not for a new fit",
    "neighbors_kept": "the share of a row's nearest neighbours that are still among its nearest "
    "afterwards",
    "downstream_utility": "how well a linear model that was trained on the original rows does on "
    "the erased ones",
    "noise_floor": "the gap that chance alone would give on these rows",
    "ratio": "the lowest group's selection rate over the reference group's, which is the highest "
    "unless one was named",
    "selection_rate": "the share of all rows that are given the favourable outcome",
    "bad_rate": "the share of the selected rows whose true outcome is not the favourable one",
    "auc": "how often the score behind the decisions ranks a row with the favourable outcome above "
    "one without, where 0.5 is chance",
    "dependence": "dep(z, s), the squared covariance of the output with the sensitive attribute, "
    "which is 0 where the groups' means are equal",
    "n_components": "how many columns the encoder makes",
}

DIALS = {
    "max_gap": "budget",
    "min_ratio": "minimum ratio",
    "max_leakage": "leakage budget",
    "tau": "tau",
}

LONGEST_NAME = 60

OMITTED = {
    "encoder": {"ratio", "bad_rate"},
    "eraser": {"ratio", "selection_rate", "bad_rate", "n_components"},
}
"""An encoder decides nothing, so these are left to frontier.csv."""


def figures(point: Point) -> dict[str, Any]:
    """Under their names in frontier.csv. NAME may come with NAME_interval and NAME_range."""
    audit, leakage, ratio = point.audit, point.leakage, point.audit and point.audit.lowest_ratio
    gaps = audit.gaps if audit and audit.classes else {}
    return {
        "setting": point.setting,
        "utility": point.utility,
        "utility_interval": point.utility_interval,
        "gap": None if isnan(point.gap) else point.gap,
        "gap_interval": point.gap_interval,
        "noise_floor": None if isnan(point.gap) else point.noise_floor,
        "validation_utility": point.validation_utility,
        "validation_gap": point.validation_gap and point.validation_gap.value,
        "selection_rate": audit and audit.selection_rate,
        **{f"{criterion}_gap": gap.value for criterion, gap in gaps.items()},
        "dependence": point.dependence,
        "n_components": point.n_components,
        "probe_auc": leakage and leakage.auc,
        "probe_rank_correlation": leakage and leakage.rank_correlation,
        "hsic": leakage and leakage.hsic and leakage.hsic.value,
        "kcc": leakage and leakage.kcc and leakage.kcc.value,
        "notes": " ".join(point.notes) or None,
        "probe_auc_interval": leakage and leakage.auc_interval,
        "probe_rank_correlation_interval": leakage and leakage.rank_correlation_interval,
        "neighbors_kept": point.neighbors_kept,
        "auc": point.auc,
        "bad_rate": point.bad_rate,
        "ratio": point.ratio,
        "ratio_interval": ratio and ratio.interval,
        "certified_gap": leakage and leakage.certified_gap,
        "downstream_utility": None if point.neighbors_kept is None else audit and audit.utility,
        "utility_range": point.utility_range,
        "bad_rate_range": point.bad_rate_range,
    }


@dataclass(frozen=True)
class Measure:
    name: str  # among the `figures`
    title: str
    short: str  # for a terminal, and a label within a plot
    form: Callable[[float], str] = "{:.3f}".format

    def value(self, point: Point) -> float | None:
        return figures(point)[self.name]

    def interval(self, point: Point) -> Interval | None:
        return figures(point).get(f"{self.name}_interval")

    def range(self, point: Point) -> Interval | None:
        """What it can be, where outcomes are missing."""
        return figures(point).get(f"{self.name}_range")

    def is_known(self, point: Point) -> bool:
        return self.value(point) is not None or self.range(point) is not None

    def text(self, point: Point) -> str:
        return value_text(self.value(point), self.range(point), self.form)

    def ends(self, point: Point) -> list[str]:
        return list(map(self.form, self.interval(point) or ()))


def measures_of(tradeoff: Tradeoff) -> dict[str, Measure]:
    """Those that some point has, by name. The first two are the frontier's: up, and across."""
    audit, utility, percent = tradeoff.free.audit, UTILITIES[tradeoff.utility_name], "{:.1%}".format
    of_target = UTILITIES[audit.utility_name] if audit else ""
    ratio = "lowest ratio" if CRITERIA[tradeoff.criterion].by_class else "lowest impact ratio"
    every = (
        Measure("utility", utility, utility),
        Measure("probe_auc", "best probe's AUC", "probe"),
        Measure("certified_gap", "certified gap", "certified", _rounded_up),
        Measure("neighbors_kept", "neighbours kept", "neighbours"),
        Measure("downstream_utility", f"{of_target} downstream", of_target),
        Measure("gap", gap_title(tradeoff.gap_name), "gap"),
        Measure("noise_floor", "noise floor", "floor"),
        Measure("ratio", ratio, "ratio", partial(ratio_text, line=audit.min_ratio if audit else 0)),
        Measure("selection_rate", "selection rate", "selected", percent),
        Measure("bad_rate", "bad rate", "bad", percent),
        Measure("auc", "AUC", "AUC"),
        Measure("dependence", "dependence", "dependence", "{:.4f}".format),
        Measure("n_components", "columns of z", "columns", str),
    )
    cells = (cell for point in tradeoff.points for cell in figures(point).items())
    known = {"gap", *(name.removesuffix("_range") for name, value in cells if value is not None)}
    known -= OMITTED.get(tradeoff.task, set())
    found = {measure.name: measure for measure in every if measure.name in known}
    if tradeoff.encodes and all(point.leakage for point in tradeoff.points):
        across = "probe_auc"
    else:
        across = "ratio" if tradeoff.dial == "min_ratio" and "ratio" in found else "gap"
    return {name: found[name] for name in ("utility", across)} | found


def meaning(name: str, tradeoff: Tradeoff) -> str:
    """Of one of the `figures`, with the rows that it rests on."""
    audit = tradeoff.free.audit
    if name == "gap":
        return f"{largest_difference(audit)} {gap_meaning(tradeoff.gap_name)}"
    said = UTILITY_MEANINGS[tradeoff.utility_name] if name == "utility" else MEANINGS[name]
    if name == "ratio" and CRITERIA[tradeoff.criterion].by_class:
        return f"{said}, among rows with the same true outcome"
    if not audit or audit.n_outcomes == audit.n_rows:
        return said
    if name == "bad_rate" or (name == "utility" and tradeoff.free.utility_range):
        return f"{said}, from the least to the most that the missing outcomes allow"
    needs_outcome = ("downstream_utility",) if tradeoff.task == "eraser" else ("utility", "auc")
    return f"{said}, among the rows with an outcome" if name in needs_outcome else said


def _rounded_up(gap: float) -> str:
    return f"{ceil(1000 * gap) / 1000:.3f}"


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
