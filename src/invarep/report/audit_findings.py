"""An audit's finding in plain words. It claims no more than was compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from invarep.auditing.result import (
    MOST_PRINTED,
    Audit,
    ClassGroup,
    GroupTable,
    NumericGroup,
    is_cut_at_median,
    summary_rows,
    text_tables,
)
from invarep.auditing.tables import UTILITIES, gap_title, line_title, ratio_text
from invarep.metrics.cells import ALPHA, Interval
from invarep.metrics.strata import Contrast
from invarep.report.measures import capital, with_interval

# An audit's impact ratios in plain words: every group under the line, or else the lowest.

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


# An audit's finding in plain words. It claims no more than was compared.

__all__ = ["audit_findings", "gap_caveats", "ratio_findings", "who_differs"]


def audit_findings(audit: Audit) -> list[str]:
    """The finding in plain words, a paragraph each. The first is about the gap."""
    paragraphs = [
        " ".join([*_overlooked(audit), *_gap(audit), *who_differs(audit), *_evidence(audit)]),
        " ".join([*_allowance(audit), *_unknown(audit)]),
        *ratio_findings(audit),
        *score_findings(audit),
        *_estimated(audit),
        *_utility(audit),
    ]
    return list(filter(None, paragraphs))


def who_differs(audit: Audit) -> list[str]:
    """The two groups, and the class, that make the gap."""
    if not (contrast := audit.contrast) or contrast.value <= 0:
        return []
    sentences, at = [_contrast(audit, contrast)], (contrast.columns, contrast.within)
    table = next(t for t in audit.tables + audit.tables_within if (t.columns, t.within) == at)
    if means := {g.name: g.mean_prediction for g in table.groups if isinstance(g, NumericGroup)}:
        low, high = (_amount(means[name]) for name in (contrast.group, contrast.reference))
        sentences.append(f"Their mean predictions are {low} and {high}.")
    return sentences


def gap_caveats(audit: Audit) -> list[str]:
    """What its interval allows for, and what the gap itself leaves out."""
    return [*_allowance(audit), *_overlooked(audit)]


def _overlooked(audit: Audit) -> Iterator[str]:
    if found := audit.overlooked:
        difference = with_interval(found.value, found.interval)
        yield (
            f"Rows that the gap does not count differ by {difference}, which is more than chance "
            f"explains. {_contrast(audit, found)}"
        )


def _allowance(audit: Audit) -> Iterator[str]:
    if audit.compared_interval and audit.compared_interval != audit.gap_interval:
        text = f"The interval allows for {' and '.join(audit.uncounted)}"
        is_telling = audit.compared_interval[0] > 0  # or else it would read as an all-clear
        yield text + f"; without them it is {_span(audit.compared_interval)}" * is_telling + "."


def _unknown(audit: Audit) -> Iterator[str]:
    if n_unknown := max(table.n_unknown for table in audit.tables):
        yield f"The group is unknown in {n_unknown:,} of the rows, which the gap leaves out."


def _gap(audit: Audit) -> Iterator[str]:
    name = gap_title(audit.gap_name)
    if audit.gap is None:
        yield f"The {name} is not measurable, because {audit.unmeasured[audit.criterion]}."
        yield f"It could be anywhere from {_span(audit.gap_interval)}."
        return
    strata = " and ".join(audit.control_features)
    scope = [f"within each stratum of {strata}"] * bool(strata)
    scope += ["with numbers cut into fifths"] * bool(audit.hsic)
    scope += ["taking each attribute by itself"] * (not audit.intersections)
    scope += ["over what could be compared"] * bool(audit.uncounted)
    if named := [t.reference for t in audit.tables if t.is_reference_named]:
        references = named[-1:] if audit.intersections else named
        scope.append("against " + " and ".join(map(quoted, references)))
    yield capital(
        f"{''.join(part + ', ' for part in scope)}the {name} is "
        f"{with_interval(audit.gap, audit.gap_interval)}, where chance alone would give about "
        f"{audit.noise_floor:.3f}."
    )


def _evidence(audit: Audit) -> Iterator[str]:
    """An all-clear needs everything compared, and no table that tells against it."""
    low, high = audit.gap_interval
    is_one_sided = any(table.is_reference_named for table in audit.tables)
    groups = (group for table in audit.tables for group in table.groups)
    tests = ((g.p_value, g.adjusted_p_value) for g in groups if isinstance(g, ClassGroup))
    p_values = [p for pair in tests for p in pair if p is not None]
    if audit.gap is None or audit.overlooked:
        return
    if low > 0:
        yield "The groups differ by more than chance explains."
    elif audit.uncounted:
        yield "These rows do not settle whether the groups differ."
    elif high == 0:
        yield "Every other group is above the reference."
    elif is_one_sided or min(p_values, default=1) < ALPHA:
        yield f"These rows neither prove this gap, nor rule out one up to {high:.3f}."
    else:
        yield f"These rows do not show that the groups differ, nor rule out a gap up to {high:.3f}."


def _contrast(audit: Audit, contrast: Contrast) -> str:
    where = [f"by {' and '.join(contrast.columns)}"] * (len(audit.tables) > 1)
    if contrast.within is not None:
        where.append(f"within {quoted(contrast.within)}")
    if contrast.true_class is not None:
        where.append(f"among rows whose outcome is {quoted(contrast.true_class)}")
    what = f"given {quoted(contrast.predicted_class)}"
    if contrast.predicted_class is audit.favorable_label is True:
        what = "selected"
    elif contrast.cutoff is not None:
        what = f"predicted above {_amount(contrast.cutoff)}"
    return capital(
        f"{''.join(part + ', ' for part in where)}the share {what} is {contrast.rate:.1%} for "
        f"{quoted(contrast.group)} and {contrast.reference_rate:.1%} for "
        f"{quoted(contrast.reference)}."
    )


def _estimated(audit: Audit) -> Iterator[str]:
    groups = (
        g for g in audit.tables[0].groups if isinstance(g, ClassGroup) and g.status == "compared"
    )
    ratios = {
        g.name: g.weighted_impact_ratio for g in groups if g.weighted_impact_ratio is not None
    }
    if ratios:
        lowest = min(ratios, key=ratios.__getitem__)
        yield (
            "The groups are known only as probabilities, so their figures come from a regression "
            "on those. That is right if the probabilities are calibrated, and say nothing more of "
            "the decision within a true group; the intervals assume so. Weighting each row by its "
            "probability instead, which usually understates a disparity, gives "
            f"{quoted(lowest)} a ratio of {ratio_text(ratios[lowest], audit.min_ratio)}."
        )


def _utility(audit: Audit) -> Iterator[str]:
    name = UTILITIES[audit.utility_name]
    if audit.utility is None or audit.utility_interval is None:
        yield f"No outcome is known, so {name} and errors are not measured."
        return
    text = (
        f"{capital(name)} is {with_interval(audit.utility, audit.utility_interval)}, against "
        f"{audit.constant_utility:.3f} for giving every row the same prediction."
    )
    if audit.n_outcomes < audit.n_rows:
        text += (
            f" That and the errors rest on the {audit.n_outcomes:,} of {audit.n_rows:,} rows that "
            "have an outcome, which may not be like the others."
        )
        text += " Outcomes seen only for the approved are selective." * bool(audit.classes)
    yield text


def _span(interval: Interval) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"


def _amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


# An audit for a terminal: paragraphs, and tables within 80 columns.


def audit_summary(audit: Audit) -> Iterator[str | list[list[str]]]:
    """Yield paragraphs, of which an empty one is a blank line, and tables with their headings."""
    yield [["", "with 95% interval", "by chance"], *summary_rows(audit)]
    for section, tables in text_tables(audit):
        yield from tables
        if key := section.key(brief=True):
            yield key
    if len(audit.tables_within) > MOST_PRINTED:
        yield "Each stratum's own rates are on the page and in audit.csv."
    for finding in audit_findings(audit):
        yield from ("", finding)
