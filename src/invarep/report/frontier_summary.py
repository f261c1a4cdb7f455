"""A frontier for a terminal: paragraphs, and tables within 80 columns."""

from collections.abc import Iterator

from invarep._display import figure
from invarep.evaluation.audit.display import UTILITIES
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Point, Tradeoff
from invarep.report.words import frontier_findings

CUTOFFS_SHOWN = 8


def frontier_summary(tradeoff: Tradeoff) -> Iterator[str | list[list[str]]]:
    """Yield paragraphs, of which an empty one is a blank line, and tables with their headings."""
    utility = UTILITIES[tradeoff.utility_name]
    yield ""
    yield (
        f"On {tradeoff.n_test:,} test rows, after training on {tradeoff.n_train:,}, with 95% "
        f"intervals. A constant prediction has {utility} {tradeoff.constant_utility:.3f}."
    )
    measure, _ = _probe(tradeoff.points[0])
    option = " --" + tradeoff.dial.replace("_", "-")
    rows = [[option, utility, "gap", "floor", "dependence", "probe" if measure else ""]]
    for i, point in enumerate(tradeoff.points):
        free = tradeoff.dial == "max_gap" and point.setting == UNCONSTRAINED
        mark, setting = " *"[i == tradeoff.chosen], "none" if free else f"{point.setting:g}"
        dependence = figure(point.dependence, form=".4f")
        rows.append([mark + setting, *_measures(point), dependence, _probe(point)[1]])
    yield rows
    yield "The floor is the gap that chance alone would give on these rows."
    yield from tradeoff.notes
    if measure:
        yield f"The best probe reads the attribute from z with this {measure}."
    for curve in tradeoff.curves[1:]:
        points = curve.points[:: -(-len(curve.points) // CUTOFFS_SHOWN)]
        rows = [[f"at {p.setting:.4g}" * (curve.kind == "cutoffs"), *_measures(p)] for p in points]
        yield [[curve.name, utility, "gap", "floor"], *rows]
        yield from curve.notes
    for finding in frontier_findings(tradeoff):
        yield from ("", finding)


def _measures(point: Point) -> list[str]:
    return [
        figure(point.utility, point.utility_interval),
        figure(point.gap, point.gap_interval),
        figure(point.noise_floor),
    ]


def _probe(point: Point) -> tuple[str, str]:
    """The measure and its value for the best probe of an encoder's z."""
    if (found := point.leakage) is None:
        return "", ""
    if found.auc is None:
        return "rank correlation; chance is 0", figure(found.rank_correlation)
    return "AUC; chance is 0.5", figure(found.auc)
