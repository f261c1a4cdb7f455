"""An audit's finding in plain words. It claims no more than was compared, and what is sure first.

A frontier's finding borrows `who_differs`, `gap_caveats` and `ratio_findings`. The rest is for the
command alone, and so names its options.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from invarep._display import FOUR_FIFTHS, ratio_text
from invarep._errors import counted
from invarep.auditing.result import (
    MOST_PRINTED,
    Audit,
    Group,
    GroupTable,
    NumericGroup,
    median_side,
    published,
    summary_rows,
    text_tables,
)
from invarep.auditing.tables import UTILITIES, TableSection, gap_title, line_title, p_text
from invarep.metrics.cells import ALPHA, Interval
from invarep.metrics.strata import Contrast
from invarep.report.measures import capital, with_interval

MOST_IN_FULL = 3
"""A longer list of groups leaves their intervals to the table. One of intersections ends there."""

TOO_FEW = ", though the rows are too few to rule that out"

GUIDELINES = (
    "The US Uniform Guidelines on employee selection generally regard a ratio under four fifths as "
    "evidence of adverse impact. They allow that one from few rows may not be, and that a higher "
    "one may."
)


def audit_findings(audit: Audit) -> list[str]:
    """The finding in plain words, a paragraph each. The first is about the gap."""
    audit = published(audit)
    lead, overlooked = [*_gap(audit), *who_differs(audit), *_evidence(audit)], _overlooked(audit)
    paragraphs = [
        " ".join([*lead, *overlooked] if audit.surest else [*overlooked, *lead]),
        " ".join([*_allowance(audit), *_unknown(audit)]),
        *ratio_findings(audit),
        " ".join([*_scores(audit), *_areas(audit)]),
        " ".join(_reading_ratios(audit)),
        *_utility(audit),
    ]
    return list(filter(None, paragraphs))


def audit_summary(audit: Audit) -> Iterator[str | list[list[str]]]:
    """For a terminal: paragraphs, of which an empty one is a blank line, and tables."""
    yield [["", "with 95% interval", "by chance"], *summary_rows(audit)]
    yield from filter(None, text_tables(published(audit)))
    if len(audit.tables_within) > MOST_PRINTED:
        yield "Each stratum's own rates are on the page and in audit.csv."
    for finding in audit_findings(audit):
        yield from ("", finding)


def who_differs(audit: Audit) -> list[str]:
    """The two groups, and the class, that make the gap; before them any that are surer."""
    widest, surest = audit.contrast, audit.surest
    if surest and not (widest and widest.interval[0] > 0):
        sentences = [f"{_contrast(audit, surest)}, which is more than chance explains."]
        if widest:
            sentences.append(f"The largest difference is less sure: {_contrast(audit, widest)}.")
        return [*map(capital, sentences), *_amounts(audit, surest, ())]
    if not widest or widest.value <= 0:
        return []
    pair = widest.group, widest.reference
    return [capital(f"{_contrast(audit, widest)}."), *_amounts(audit, widest, pair)]


def gap_caveats(audit: Audit) -> list[str]:
    """What its interval allows for, and what the gap itself leaves out."""
    return [*_allowance(audit), *_overlooked(audit)]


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
    if audit.is_cut_at_median:
        overall = f"{_direction(audit)} {overall}"
    ratios = [*_sentences(audit, "impact_ratio", "impact ratio"), *_undefined(audit)]
    findings = [" ".join([overall, *ratios[:1]]), *ratios[1:]]
    if adjusted := " ".join(_sentences(audit, "adjusted_ratio", "adjusted ratio", briefly=True)):
        strata = " and ".join(audit.control_features)
        findings.append(f"Comparing groups within {strata} adjusts those ratios. {adjusted}")
    return [*findings, *_single_strata(audit)]


def quoted(name: object) -> str:
    return f"“{name}”"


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
    rest = ", allowing for the rest" * bool(audit.uncounted)
    yield capital(
        f"{''.join(part + ', ' for part in scope)}the {name} is {audit.gap:.3f} (95% interval "
        f"{_span(audit.gap_interval)}{rest}), where chance alone would give about "
        f"{audit.noise_floor:.3f}."
    )


def _evidence(audit: Audit) -> Iterator[str]:
    """An all-clear needs everything compared, and no table that tells against it."""
    low, high = audit.gap_interval
    is_one_sided = any(table.is_reference_named for table in audit.tables)
    if audit.surest:
        if audit.contrast and audit.contrast.interval[0] > 0:
            among = " Among the rows with an outcome, the" if low == 0 else "The"
            yield f"{among.strip()} groups differ by more than chance explains."
    elif audit.gap is None or audit.overlooked:
        return
    elif high == 0 and not audit.uncounted:
        yield "Every other group is above the reference."
    elif telling := _beyond_chance(audit):
        yield f"{telling} The gap itself is less sure, and may be anything up to {high:.3f}."
    elif audit.uncounted:
        yield "These rows do not settle whether the groups differ."
    elif is_one_sided:
        yield f"These rows neither prove this gap, nor rule out one up to {high:.3f}."
    else:
        yield f"These rows do not show that the groups differ, nor rule out a gap up to {high:.3f}."


def _beyond_chance(audit: Audit) -> str | None:
    """A group's own ratio has fewer tests to allow for than the gap, and so can be surer."""
    groups = [(g, table.reference) for table in audit.tables for g in TableSection.groups(table)]
    for field, test in ("adjusted_ratio", "adjusted_p_value"), ("impact_ratio", "p_value"):
        tested = [(g, against) for g, against in groups if getattr(g, test, None) is not None]
        tests = [(getattr(g, test), g.name, getattr(g, field), against) for g, against in tested]
        if tests and min(tests)[0] < ALPHA:
            p, name, value, against = min(tests)
            return (
                f"Tested by itself, the {field.replace('_', ' ')} of {quoted(name)} against "
                f"{quoted(against)}, {ratio_text(value, audit.min_ratio)}, is further from 1 than "
                f"chance explains (p {p_text(p)})."
            )
    return None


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
    return (
        f"{''.join(part + ', ' for part in where)}the share {what} is {contrast.rate:.1%} for "
        f"{quoted(contrast.group)} and {contrast.reference_rate:.1%} for "
        f"{quoted(contrast.reference)}"
    )


def _amounts(audit: Audit, contrast: Contrast, pair: Sequence[str]) -> Iterator[str]:
    """Either end of an amount may be the bad one, so both are named, unless the `pair` is them."""
    at = contrast.columns, contrast.within
    table = next(t for t in audit.tables + audit.tables_within if (t.columns, t.within) == at)
    groups = (g for g in table.groups if isinstance(g, NumericGroup) and g.in_gap)
    means = {g.name: g.mean_prediction for g in groups if g.mean_prediction is not None}
    if not means:
        return
    lowest, highest = (end(means, key=means.__getitem__) for end in (min, max))
    if pair:
        yield "Their mean predictions are {} and {}.".format(*(_amount(means[g]) for g in pair))
    if {lowest, highest} != {*pair} and lowest != highest:
        yield (
            f"Of the groups compared, the mean is highest for {quoted(highest)}, at "
            f"{_amount(means[highest])}, and lowest for {quoted(lowest)}, at "
            f"{_amount(means[lowest])}."
        )


def _overlooked(audit: Audit) -> Iterator[str]:
    if found := audit.overlooked:
        difference = with_interval(found.value, found.interval)
        yield (
            f"Rows that the gap does not count differ by {difference}, which is more than chance "
            f"explains. {capital(_contrast(audit, found))}."
        )


def _allowance(audit: Audit) -> Iterator[str]:
    if audit.compared_interval and audit.compared_interval != audit.gap_interval:
        text = f"The interval allows for {joined(audit.uncounted)}"
        is_telling = audit.compared_interval[0] > 0  # or else it would read as an all-clear
        yield text + f"; without them it is {_span(audit.compared_interval)}" * is_telling + "."


def _unknown(audit: Audit) -> Iterator[str]:
    unknown = {t.columns[0]: t.n_unknown for t in audit.tables if len(t.columns) == 1}
    if len(unknown) == 1 and (n := audit.tables[0].n_unknown):
        yield f"The group is unknown in {n:,} of the rows, which the gap leaves out."
    elif counts := [f"{quoted(name)} is unknown in {n:,}" for name, n in unknown.items() if n]:
        yield f"{joined(counts)} of the rows. Those count only for the attributes that they have."


@dataclass(frozen=True)
class _Ratio:
    table: GroupTable
    group: Group
    value: float
    interval: Interval
    against: str
    line: float

    @property
    def is_small(self) -> bool:
        return self.group.status == "small"

    @property
    def doubt(self) -> tuple[bool, bool, float]:
        """Sorts the sure ones first, and those of few rows last."""
        return self.is_small, self.interval[1] >= 1, self.value

    def qualified(self, *, briefly: bool = False) -> str:
        value, low, high = (ratio_text(x, self.line) for x in (self.value, *self.interval))
        remarks = [] if briefly else [f"95% interval {low} to {high}"]
        remarks += ["few rows"] * self.is_small
        remarks += ["may be chance"] * (self.value < self.line and self.interval[1] >= 1)
        return f"{quoted(self.group.name)} at {value}" + f" ({'; '.join(remarks)})" * bool(remarks)


def _ratios(tables: Sequence[GroupTable], field: str, line: float) -> Iterator[_Ratio]:
    """Those of the known groups. The one that has no interval is what they are taken against."""
    for table in tables:
        groups = [group for group in table.groups if group.status != "unknown"]
        ends = {group.name: getattr(group, f"{field}_interval", None) for group in groups}
        references = (g.name for g in groups if not ends[g.name] and getattr(g, field, 0) == 1)
        against = next(references, str(table.reference))
        for group in groups:
            if interval := ends[group.name]:
                yield _Ratio(table, group, getattr(group, field), interval, against, line)


def _sentences(audit: Audit, field: str, name: str, *, briefly: bool = False) -> Iterator[str]:
    """For each table the groups under the line, or else the lowest. Those of few rows come last."""
    line, title = audit.min_ratio, line_title(audit.min_ratio)
    large, clear, under = list[_Ratio](), list[str](), []
    for table in audit.tables:
        ratios = sorted(_ratios([table], field, line), key=lambda ratio: ratio.doubt)
        large += [ratio for ratio in ratios if not ratio.is_small]
        if low := [ratio for ratio in ratios if ratio.value < line]:
            named = [r.qualified(briefly=briefly or len(low) > MOST_IN_FULL) for r in low]
            named = _first_few(named) if len(table.columns) > 1 else named
            by = f"by {' and '.join(table.columns)}, " * (len(audit.tables) > 1)
            text = f"{by}against {quoted(low[0].against)}, the {name} is under {title} for "
            text += f"{joined(named)}.{_rare_reference(table, low[0].against)}"
            under.append((low[0].doubt[:2], capital(text)))
        elif ratios:
            is_open = any(ratio.interval[0] < line for ratio in ratios)
            clear.append(" and ".join(table.columns) + TOO_FEW * is_open)
    lowest = min(large, key=lambda ratio: ratio.value, default=None)
    if is_clear := lowest and lowest.value >= line:
        is_open = any(ratio.interval[0] < line for ratio in large)
        has_small = any(g.status == "small" for table in audit.tables for g in table.groups)
        yield (
            f"No group{' that is large enough to compare' * has_small} has its {name} under {title}"
            f"{TOO_FEW * is_open}. The lowest is that of "
            f"{lowest.qualified()}, against {quoted(lowest.against)}."
        )
    yield from (text for _, text in sorted(under, key=lambda found: found[0]))
    if clear and not is_clear:
        yield f"No group's {name} is under {title} by {', or by '.join(clear)}."
    stated = [ratio for ratio in large if not ratio.group.unstated]
    if stated and (highest := max(stated, key=lambda ratio: ratio.value)).value * line > 1:
        yield (
            f"The reference, {quoted(highest.against)}, is itself under {title} of "
            f"{quoted(highest.group.name)}, at {ratio_text(1 / highest.value, line)}."
        )


def _single_strata(audit: Audit) -> Iterator[str]:
    """A pooled ratio can clear the line while one job's does not. The surest come first."""
    line, ratios = audit.min_ratio, _ratios(audit.tables_within, "impact_ratio", audit.min_ratio)
    under = [ratio for ratio in ratios if ratio.value < line and not ratio.is_small]
    under.sort(key=lambda ratio: (ratio.interval[1], ratio.value))
    if named := [f"{r.qualified(briefly=True)} within {quoted(r.table.within)}" for r in under]:
        title, listed = line_title(line), joined(_first_few(named))
        yield f"In single strata, the impact ratio is under {title} for {listed}."


def _rare_reference(table: GroupTable, name: str) -> str:
    """The highest rate is often that of a rare group, whose noise then drowns every other."""
    for group in () if table.is_reference_named else table.groups:
        if group.name == name and (group.under_two_percent or group.status == "small"):
            rows = counted(group.n_rows, "row")
            return f" {quoted(name)} has only {rows}, so its own rate is uncertain."
    return ""


def _undefined(audit: Audit) -> Iterator[str]:
    for table in audit.tables:
        rates = {group.name: getattr(group, "selection_rate", None) for group in table.groups}
        if rates.get(str(table.reference)) == 0:
            where = quoted(table.reference) if table.is_reference_named else "a compared group"
            by = " and ".join(table.columns)
            yield f"Nobody in {where} is selected, so there is no impact ratio by {by}."


def _reading_ratios(audit: Audit) -> Iterator[str]:
    """What the ratios rest on, what they are held against, and how to get better ones."""
    if audit.classes and audit.favorable_label is None:
        yield "No class is known to be the good one. For impact ratios, name it with --favorable."
    ratios = list(_ratios(audit.tables, "impact_ratio", audit.min_ratio))
    higher = (r.group for r in ratios if r.value > 1 and not r.table.is_reference_named)
    if above := [quoted(g.name) for g in higher if g.status == "small" and g.under_two_percent]:
        yield (
            f"The ratio is over 1 for {joined(_first_few(above))}, because a small group with "
            "under 2% of the rows is not taken for the highest."
        )
    if any(ratio.value < FOUR_FIFTHS == audit.min_ratio for ratio in ratios):
        yield GUIDELINES
        if any(_rare_reference(table, str(table.reference)) for table in audit.tables):
            yield "For steadier ratios, name a larger group with --reference."
    groups = (group for group in audit.tables[0].groups if group.status == "compared")
    weighted = {group.name: getattr(group, "weighted_impact_ratio", None) for group in groups}
    if found := [(ratio, name) for name, ratio in weighted.items() if ratio is not None]:
        ratio, name = min(found)
        yield (
            "The groups are known only as probabilities. Their figures come from a regression on "
            "those, which overstates a disparity if decisions also depend on the neighbourhood. "
            "Weighting each row by its probability usually understates it, and gives "
            f"{quoted(name)} a ratio of {ratio_text(ratio, audit.min_ratio)}. The intervals span "
            "both, and assume that the probabilities are calibrated."
        )


def _direction(audit: Audit) -> str:
    if audit.low_score_is_favorable:
        return "Low scores go with the favourable outcome."
    return "High scores are taken to be favourable."


def _scores(audit: Audit) -> Iterator[str]:
    if audit.median_score is None:
        return
    past = f"{median_side(audit)} the median score, {_amount(audit.median_score)}"
    past += ", which is also the best one" * audit.median_passes
    if audit.is_cut_at_median:
        yield f"Those rates are the shares {past}."
        if not audit.n_outcomes:
            example = f"'COLUMN<{audit.median_score:g}'"
            yield f"For another cutoff, or if low is good, give one as in --prediction {example}."
    elif audit.favorable_label is not None or not audit.classes:
        yield f"{_direction(audit)} A group's scoring rate is its share {past}."
        yield from _sentences(audit, "above_median_ratio", "ratio of scoring rates", briefly=True)


def _areas(audit: Audit) -> Iterator[str]:
    groups = (g for table in audit.tables for g in table.groups if g.status == "compared")
    areas = [
        (g.auc, g.auc_interval, g.name) for g in groups if g.auc is not None and g.auc_interval
    ]
    if areas:
        area, interval, name = min(areas)
        rows = " on the rows with an outcome" * (audit.n_outcomes < audit.n_rows)
        yield (
            f"The score's AUC{rows} is {audit.overall.auc:.3f}. Of the groups compared it is "
            f"lowest in {quoted(name)}, at {with_interval(area, interval)}."
        )


def _utility(audit: Audit) -> Iterator[str]:
    name, known = UTILITIES[audit.utility_name], f"{audit.n_outcomes:,} of {audit.n_rows:,} rows"
    if audit.utility is None or audit.utility_interval is None:
        yield f"No outcome is known, so {name} and errors are not measured."
    elif audit.utility_range:
        yield (
            f"Only {known} have an outcome, so {name} is anywhere from "
            f"{_span(audit.utility_range)} (95% interval {_span(audit.utility_interval)}). On "
            f"those rows alone it is {audit.utility:.3f}. The errors rest on them too, and "
            "outcomes seen only for the approved are selective."
        )
    else:
        rows = f" That and the errors rest on the {known} that have an outcome."
        yield (
            f"{capital(name)} is {with_interval(audit.utility, audit.utility_interval)}, against "
            f"{audit.constant_utility:.3f} for giving every row the same prediction."
        ) + rows * (audit.n_outcomes < audit.n_rows)


def joined(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def _first_few(items: Sequence[str]) -> list[str]:
    rest = len(items) - MOST_IN_FULL
    return [*items[:MOST_IN_FULL], f"{rest:,} more"] if rest > 1 else [*items]


def _span(interval: Interval) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"


def _amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
