"""An audit's finding in plain words. It claims no more than was compared."""

from collections.abc import Iterator

from invarep.evaluation.audit.display import UTILITIES, gap_title, ratio_text
from invarep.evaluation.audit.group_table import ClassGroup, NumericGroup
from invarep.evaluation.audit.result import Audit
from invarep.metrics.intervals import ALPHA, Interval
from invarep.metrics.strata import Contrast
from invarep.report.ratio_words import quoted, ratio_findings, score_findings
from invarep.report.terms import capital, with_interval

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
