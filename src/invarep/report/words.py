"""Findings in plain words. They say what was measured, and never that a model is fair."""

from invarep.criteria import criterion_named
from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.audit.group_table import ClassGroup
from invarep.evaluation.audit.result import Audit
from invarep.evaluation.frontier.tradeoff import (
    AS_ACCURATE,
    UNCONSTRAINED,
    Point,
    Tradeoff,
    Verdict,
)
from invarep.report.terms import capital, with_interval

TITLE = "What a smaller gap between groups costs"
LARGE_GROUP = 150
"""With fewer rows, a group's rate has a standard error of up to 0.04 or more."""

FLATTERED = (
    "If a compared model was trained on these rows, its figures flatter it. The models traced "
    "here never saw the test rows."
)


def frontier_findings(tradeoff: Tradeoff) -> list[str]:
    """The finding in plain words: what the chosen point costs, then each compared model."""
    verdicts = [" ".join(verdict_sentences(verdict)) for verdict in tradeoff.verdicts]
    caveats = [FLATTERED] if len(tradeoff.curves) > 1 else []
    return [cost(tradeoff, tradeoff.points[tradeoff.chosen]), *verdicts, *caveats]


def cost(tradeoff: Tradeoff, point: Point) -> str:
    free, utility = tradeoff.points[0], UTILITIES[tradeoff.utility_name]
    text = (
        f"With no constraint, {utility} is {free.utility:.3f} and the "
        f"{gap_title(tradeoff.gap_name)} is {free.gap:.3f}."
    )
    setting = capital(setting_name(tradeoff.dial, point.setting))
    if (point.utility, point.gap) != (free.utility, free.gap):
        loss = round(free.utility, 3) - round(point.utility, 3)
        price = f"costs {loss:.3f} in {utility}" if loss > 0 else f"costs no {utility}"
        text += (
            f" {setting} takes the gap to {with_interval(point.gap, point.gap_interval)} and "
            f"{price}, leaving {point.utility:.3f}."
        )
    elif point is not free:
        text += f" {setting} changes neither."
    if point.gap_interval[0] == 0 or point.gap < 2 * point.noise_floor:
        text += f" Chance alone would give a gap of about {point.noise_floor:.3f} on these rows."
        text += _small_groups(point.audit) if point.audit else ""
    if point.utility_interval[0] <= tradeoff.constant_utility:
        text += " That model is not clearly better than giving every row the same prediction."
    if leak := leak_of(point):
        text += f" The strongest probe reads the sensitive attribute from z with {leak}."
    return text


def verdict_sentences(verdict: Verdict) -> tuple[str, str]:
    """The answer, and its grounds."""
    name, ours, theirs = f"“{verdict.name}”", verdict.rival, verdict.compared
    utility, difference = UTILITIES[ours.utility_name], verdict.difference
    answer = {
        "found": f"A model exists that is as accurate as {name}, with a smaller gap.",
        "possible": f"A model with a smaller gap than {name} exists, but the test rows are too "
        "few to tell whether it is as accurate.",
        "not_found": f"No model was shown to be as accurate as {name} with a smaller gap, which "
        "does not prove that none exists.",
    }[verdict.outcome]
    rate = ""
    if verdict.cutoff is not None:
        rate = (
            f"It is a score whose cutoff in use is unknown, so it is cut where its {utility} is "
            f"highest, at {verdict.cutoff:.6g}; compare its decisions to judge another cutoff. "
        )
    subject = "The best rival"
    if verdict.selection_rate is not None:
        subject = (
            f"Held to its selection rate ({verdict.selection_rate:.1%} in validation), a rival"
        )
    return answer, (
        f"{rate}{subject} has {utility} {ours.utility:.3f} against {theirs.utility:.3f} and a gap "
        f"of {ours.gap:.3f} against {theirs.gap:.3f}. Paired on the same rows, the difference is "
        f"{with_interval(difference.utility.value, difference.utility.interval, '+.3f')} in "
        f"{utility} and {with_interval(difference.gap.value, difference.gap.interval, '+.3f')} in "
        f"the gap. A loss of under {AS_ACCURATE} counts as none."
    )


def setting_name(dial: str, setting: float) -> str:
    if dial == "tau":
        return f"setting tau to {setting:g}"
    return "no budget" if setting == UNCONSTRAINED else f"a budget of {setting:g}"


def setting_title(dial: str, setting: float) -> str:
    return f"At tau {setting:g}" if dial == "tau" else f"With {setting_name(dial, setting)}"


def leak_of(point: Point) -> str | None:
    if not (found := point.leakage):
        return None
    if found.probes[0].auc is not None:
        return f"AUC {found.auc:.2f} (chance is 0.5)"
    return f"rank correlation {found.rank_correlation:.2f} (chance is 0)"


def _small_groups(audit: Audit) -> str:
    """Name the group that makes a gap noisy, and say what the large ones show."""
    groups = [group for group in audit.tables[-1].groups if group.status == "compared"]
    large = [group for group in groups if group.n_rows >= LARGE_GROUP]
    if len(large) == len(groups):
        return ""
    smallest = min(groups, key=lambda group: group.n_rows)
    text = f" The smallest group, “{smallest.name}”, has only {smallest.n_rows} test rows."
    rates = [group.selection_rate for group in large if isinstance(group, ClassGroup)]
    if len(rates) > 1 and not criterion_named(audit.criterion).by_class:
        text += (
            f" Among groups of {LARGE_GROUP} or more, selection rates differ by at most "
            f"{max(rates) - min(rates):.3f}."
        )
    return text
