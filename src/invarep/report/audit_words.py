"""An audit's finding in plain words."""

from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.audit.group_table import ClassGroup
from invarep.evaluation.audit.result import Audit
from invarep.report.terms import capital, with_interval


def audit_findings(audit: Audit) -> list[str]:
    """The finding in plain words."""
    low, high = audit.gap_interval
    evidence = (
        "The groups differ by more than chance explains."
        if low > 0
        else f"These rows do not show that the groups differ, nor rule out a gap up to {high:.3f}."
    )
    findings = [
        f"The {gap_title(audit.gap_name)} is {with_interval(audit.gap, audit.gap_interval)}, "
        f"where chance alone would give about {audit.noise_floor:.3f}. {evidence}",
        f"{capital(UTILITIES[audit.utility_name])} is "
        f"{with_interval(audit.utility, audit.utility_interval)}, against "
        f"{audit.constant_utility:.3f} for giving every row the same prediction.",
    ]
    return findings + _lowest_selected(audit)


def _lowest_selected(audit: Audit) -> list[str]:
    table = audit.tables[-1]
    ratios = {
        group.name: group.impact_ratio
        for group in table.groups
        if isinstance(group, ClassGroup)
        and group.status == "compared"
        and group.impact_ratio is not None
    }
    if not ratios or min(ratios.values()) == 1:
        return []
    lowest = min(ratios, key=ratios.__getitem__)
    return [
        f"“{lowest}” is given the favourable outcome, “{audit.favorable_label}”, "
        f"{ratios[lowest]:.2f} times as often as “{table.reference}”."
    ]
