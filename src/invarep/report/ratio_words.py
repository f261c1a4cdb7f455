"""An audit's impact ratios in plain words: every group under the line, or else the lowest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from invarep.evaluation.audit.display import line_title, ratio_text
from invarep.evaluation.audit.group_table import GroupTable
from invarep.evaluation.audit.result import Audit
from invarep.metrics.intervals import Interval


@dataclass(frozen=True)
class _Ratio:
    group: str
    is_small: bool
    value: float
    interval: Interval
    against: str
    line: float

    def __str__(self) -> str:
        value, low, high = (ratio_text(x, self.line) for x in (self.value, *self.interval))
        doubt = (
            "; too few rows to count"
            if self.is_small
            else "; may be chance" * (self.interval[1] >= 1)
        )
        return f"{quoted(self.group)} at {value} (95% interval {low} to {high}{doubt})"


def ratio_findings(audit: Audit) -> list[str]:
    """The selection rate, and the groups whose impact ratio is under the audit's line."""
    if audit.selection_rate is None:
        return []
    overall = (
        f"The favourable outcome, {quoted(audit.favorable_label)}, is given to "
        f"{audit.selection_rate:.1%} of all rows."
    )
    findings = [" ".join([overall, *_sentences(audit, "impact_ratio", "impact ratio")])]
    if adjusted := " ".join(_sentences(audit, "adjusted_ratio", "adjusted ratio")):
        strata = ", ".join(audit.control_features)
        findings.append(f"Comparing groups within {strata} adjusts those ratios. {adjusted}")
    return findings


def score_findings(audit: Audit) -> list[str]:
    if audit.overall.above_median is None:
        return []
    side = "below" if audit.low_score_is_favorable else "above"
    sentences = [
        *["Low scores go with the favourable outcome."] * audit.low_score_is_favorable,
        f"A group's scoring rate is its share {side} the median score.",
        *_sentences(audit, "above_median_ratio", "ratio of scoring rates"),
    ]
    groups = (group for group in audit.tables[-1].groups if group.status == "compared")
    if areas := {group.name: group.auc for group in groups if group.auc is not None}:
        worst = min(areas, key=areas.__getitem__)
        sentences.append(
            f"The score's AUC is {audit.overall.auc:.3f}, and lowest in {quoted(worst)}, at "
            f"{areas[worst]:.3f}."
        )
    return [" ".join(sentences)]


def quoted(name: object) -> str:
    return f"“{name}”"


def _sentences(audit: Audit, field: str, name: str) -> Iterator[str]:
    line, title = audit.min_ratio, line_title(audit.min_ratio)
    tables = [list(_ratios(table, field, line)) for table in audit.tables]
    for ratios in tables:
        if under := [ratio for ratio in ratios if ratio.value < line]:
            listed = _joined([str(ratio) for ratio in sorted(under, key=lambda r: r.value)])
            yield f"Against {quoted(under[0].against)}, the {name} is under {title} for {listed}."
    ratios = [ratio for ratios in tables for ratio in ratios if not ratio.is_small]
    if ratios and (lowest := min(ratios, key=lambda ratio: ratio.value)).value >= line:
        doubt = ", though the rows are too few to rule that out" * any(
            r.interval[0] < line for r in ratios
        )
        yield (
            f"No compared group's {name} is under {title}{doubt}. The lowest is that of {lowest}, "
            f"against {quoted(lowest.against)}."
        )
    if ratios and (highest := max(ratios, key=lambda ratio: ratio.value)).value * line > 1:
        yield f"{quoted(highest.against)} is itself under {title} of {highest}."


def _ratios(table: GroupTable, field: str, line: float) -> Iterator[_Ratio]:
    groups = [group for group in table.groups if group.status != "unknown"]
    intervals = {group.name: getattr(group, f"{field}_interval", None) for group in groups}
    references = (g.name for g in groups if not intervals[g.name] and getattr(g, field, 0) == 1)
    against = next(references, str(table.reference))
    for group in groups:
        if interval := intervals[group.name]:
            value = getattr(group, field)
            yield _Ratio(group.name, group.status == "small", value, interval, against, line)


def _joined(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
