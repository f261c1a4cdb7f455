"""An audit's impact ratios in plain words: every group under the line, or else the lowest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from invarep.evaluation.audit.display import line_title, ratio_text
from invarep.evaluation.audit.group_table import GroupTable
from invarep.evaluation.audit.result import Audit, is_cut_at_median
from invarep.metrics.intervals import Interval
from invarep.report.terms import capital, with_interval

MOST_IN_FULL = 3
"""A longer list of groups leaves their intervals to the table."""

TOO_FEW = ", though the rows are too few to rule that out"


@dataclass(frozen=True)
class _Ratio:
    group: str
    is_small: bool
    value: float
    interval: Interval
    against: str
    line: float

    def qualified(self, *, briefly: bool = False) -> str:
        value, low, high = (ratio_text(x, self.line) for x in (self.value, *self.interval))
        remarks = [] if briefly else [f"95% interval {low} to {high}"]
        if self.is_small:
            remarks.append("few rows")
        elif self.value < self.line and self.interval[1] >= 1:
            remarks.append("may be chance")
        return f"{quoted(self.group)} at {value}" + f" ({'; '.join(remarks)})" * bool(remarks)


def ratio_findings(audit: Audit) -> list[str]:
    """The selection rate, and for each table the groups whose impact ratio is under the line."""
    if audit.selection_rate is None:
        return []
    overall = (
        f"The favourable outcome, {quoted(audit.favorable_label)}, is given to "
        f"{audit.selection_rate:.1%} of all rows."
    )
    if audit.favorable_label is True and not audit.n_outcomes:  # a condition, which names nothing
        overall = f"Of all rows, {audit.selection_rate:.1%} are selected."
    ratios = [*_sentences(audit, "impact_ratio", "impact ratio"), *_undefined(audit)]
    findings = [" ".join([overall, *ratios[:1]]), *ratios[1:]]
    if adjusted := " ".join(_sentences(audit, "adjusted_ratio", "adjusted ratio", briefly=True)):
        strata = " and ".join(audit.control_features)
        findings.append(f"Comparing groups within {strata} adjusts those ratios. {adjusted}")
    return [*findings, *_single_strata(audit)]


def score_findings(audit: Audit) -> list[str]:
    if audit.overall.above_median is None:
        return []
    side = "below" if audit.low_score_is_favorable else "above"
    sentences = ["Low scores go with the favourable outcome."] * audit.low_score_is_favorable
    if is_cut_at_median(audit):
        sentences.append(f"Those rates are the shares {side} the median score, or scoring rates.")
    else:
        sentences.append(f"A group's scoring rate is its share {side} the median score.")
        sentences += _sentences(audit, "above_median_ratio", "ratio of scoring rates", briefly=True)
    return [" ".join([*sentences, *_areas(audit)])]


def quoted(name: object) -> str:
    return f"“{name}”"


def _areas(audit: Audit) -> Iterator[str]:
    groups = (g for table in audit.tables for g in table.groups if g.status == "compared")
    areas = [
        (g.auc, g.auc_interval, g.name) for g in groups if g.auc is not None and g.auc_interval
    ]
    if areas:
        area, interval, name = min(areas)
        rows = " on the rows with an outcome" * (audit.n_outcomes < audit.n_rows)
        yield (
            f"The score's AUC{rows} is {audit.overall.auc:.3f}, and lowest in {quoted(name)}, at "
            f"{with_interval(area, interval)}."
        )


def _sentences(audit: Audit, field: str, name: str, *, briefly: bool = False) -> Iterator[str]:
    line, title, counted, clear = audit.min_ratio, line_title(audit.min_ratio), [], []
    for table in audit.tables:
        ratios = sorted(_ratios(table, field, line), key=lambda ratio: ratio.value)
        counted += [ratio for ratio in ratios if not ratio.is_small]
        if low := [ratio for ratio in ratios if ratio.value < line]:
            under = [r.qualified(briefly=briefly or len(low) > MOST_IN_FULL) for r in low]
            by = f"by {' and '.join(table.columns)}, " * (len(audit.tables) > 1)
            yield capital(
                f"{by}against {quoted(ratios[0].against)}, the {name} is under {title} for "
                f"{_joined(under)}."
            ) + "".join(_rare_reference(table, ratios[0].against))
        elif ratios:
            is_open = any(ratio.interval[0] < line for ratio in ratios)
            clear.append(" and ".join(table.columns) + TOO_FEW * is_open)
    if counted and (lowest := min(counted, key=lambda ratio: ratio.value)).value >= line:
        is_open = any(ratio.interval[0] < line for ratio in counted)
        has_small = any(g.status == "small" for table in audit.tables for g in table.groups)
        yield (
            f"No group{' that is large enough to compare' * has_small} has its {name} under {title}"
            f"{TOO_FEW * is_open}. The lowest is that of "
            f"{lowest.qualified()}, against {quoted(lowest.against)}."
        )
    elif clear:
        yield f"No group's {name} is under {title} by {', or by '.join(clear)}."
    if counted and (highest := max(counted, key=lambda ratio: ratio.value)).value * line > 1:
        yield (
            f"The reference, {quoted(highest.against)}, is itself under {title} of "
            f"{quoted(highest.group)}, at {ratio_text(1 / highest.value, line)}."
        )


def _single_strata(audit: Audit) -> Iterator[str]:
    """A pooled ratio can clear the line while one job's does not. The surest come first."""
    line, under = audit.min_ratio, []
    for table in audit.tables_within:
        for ratio in _ratios(table, "impact_ratio", line):
            if ratio.value < line and not ratio.is_small:
                text = f"{ratio.qualified(briefly=True)} within {quoted(table.within)}"
                under.append((ratio.interval[1], ratio.value, text))
    if named := [text for *_, text in sorted(under)[:MOST_IN_FULL]]:
        named += [f"{rest:,} more"] if (rest := len(under) - len(named)) else []
        title = line_title(line)
        yield f"In single strata, the impact ratio is under {title} for {_joined(named)}."


def _rare_reference(table: GroupTable, name: str) -> Iterator[str]:
    """The highest rate is often that of a rare group, whose noise then drowns every other."""
    for group in table.groups:
        if group.name == name and group.under_two_percent and not table.is_reference_named:
            yield (
                f" {quoted(name)} has only {group.n_rows:,} rows, so its lead may be luck: naming "
                "a larger reference gives steadier ratios."
            )


def _undefined(audit: Audit) -> Iterator[str]:
    for table in audit.tables:
        if all(getattr(group, "impact_ratio", None) is None for group in table.groups):
            where = quoted(table.reference) if table.reference else "a compared group"
            by = " and ".join(table.columns)
            yield f"Nobody in {where} is selected, so there is no impact ratio by {by}."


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
