"""One model beside another, in plain words."""

from invarep._display import figure
from invarep.evaluation.audit.display import UTILITIES, ratio_text
from invarep.evaluation.audit.group_table import ClassGroup
from invarep.evaluation.audit.result import Audit
from invarep.evaluation.frontier.tradeoff import AS_ACCURATE, Curve, SwapSet, Tradeoff, Verdict
from invarep.report.terms import compared_tables, with_interval

FLATTERED = (
    "If a compared model was trained on these rows, its figures flatter it. The models traced "
    "here never saw the test rows."
)

NOTICEABLE_FALL, NEGLIGIBLE_RISE = 0.01, 0.1
"""A fall in a selection rate, and the share of it under which a rise counts as lifting nobody."""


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
    subject = "The best rival"
    if (rate := verdict.selection_rate) is not None:
        subject = f"Held to its selection rate ({rate:.1%} in validation), a rival"
    changes = (
        with_interval(d.value, d.interval, "+.3f") for d in (difference.utility, difference.gap)
    )
    grounds = [
        f"{subject} has {utility} {ours.utility:.3f} against {theirs.utility:.3f} and a gap of "
        f"{figure(ours.gap)} against {figure(theirs.gap)}.",
        f"Paired on the same {theirs.n_rows:,} test rows, the difference is {next(changes)} in "
        f"{utility} and {next(changes)} in the gap.",
        f"A loss of under {AS_ACCURATE} counts as none.",
    ]
    if ours.lowest_ratio and theirs.lowest_ratio:
        ratios = [
            ratio_text(a.value, ours.min_ratio) for a in (ours.lowest_ratio, theirs.lowest_ratio)
        ]
        grounds.append("The rival's lowest ratio is {} against {}.".format(*ratios))
    if ours.n_outcomes < ours.n_rows:
        grounds.append(
            f"Only {ours.n_outcomes:,} of those rows have an outcome. If they are the ones that "
            f"{name} approved, the rival is not charged for any mistake among those it adds."
        )
    grounds += levelling_down(theirs, ours, name)
    if verdict.cutoff is not None:
        grounds.append(
            f"The cutoff in use for {name} is unknown, so it is cut at {verdict.cutoff:.6g}: at "
            "the frontier's selection rate if one is held, and else where it does best. Compare "
            "its decisions to judge another cutoff."
        )
    return answer, " ".join(grounds)


def levelling_down(before: Audit, after: Audit, name: str) -> list[str]:
    """Say so if `after` has the smaller gap, and the groups' rates fell while none rose."""
    if before.n_rows != after.n_rows or (after.gap or 0) >= (before.gap or 0):
        return []
    changes = [
        (new.selection_rate - old.selection_rate, old, new)
        for earlier, later in zip(compared_tables(before), compared_tables(after), strict=True)
        for old, new in zip(earlier.groups, later.groups, strict=True)
        if isinstance(old, ClassGroup) and isinstance(new, ClassGroup) and old.status == "compared"
    ]
    if not changes:
        return []
    fall, old, new = min(changes, key=lambda change: change[0])
    rise = max(change for change, *_ in changes)
    if -fall < NOTICEABLE_FALL or rise > -fall * NEGLIGIBLE_RISE:
        return []
    lifted = "nobody" if rise <= 0 else f"no group by more than {100 * rise:.1f} points"
    return [
        f"Beside {name}, the smaller gap comes from levelling down: it lowers “{old.name}” from "
        f"{old.selection_rate:.1%} to {new.selection_rate:.1%} selected, and lifts {lifted}."
    ]


def swap_sentence(swaps: SwapSet) -> str:
    total = swaps.overall
    return (
        f"Of {total.n_rows:,} test rows it selects {total.n_in:,} that “{swaps.compared}” does not "
        f"(swapped in), and passes over {total.n_out:,} that “{swaps.compared}” selects (swapped "
        "out)."
    )


def compared_models(tradeoff: Tradeoff) -> list[tuple[Curve, Verdict | None, Audit | None]]:
    """Each with its verdict, and with its audit unless it is a score that was never cut."""
    verdicts = {verdict.name: verdict for verdict in tradeoff.verdicts}
    models = []
    for curve in tradeoff.curves[1:]:
        verdict, given = verdicts.get(curve.name), curve.kind == "model"
        audit = verdict.compared if verdict else curve.points[0].audit if given else None
        models.append((curve, verdict, audit))
    return models
