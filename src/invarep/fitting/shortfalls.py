"""Telling the caller where a budgeted rule is less than what was asked for."""

from collections.abc import Sequence
from itertools import compress

from invarep._errors import Parameter, listing, warn
from invarep.core.rule import Rule, RuleProblem

NEARLY_CONSTANT = 0.05
"""A rule that keeps less than this share of the gain over a constant one is reported."""

NOTICEABLE_EXCESS = 0.02
"""A gap on the training rows that passes the budget by more than this is reported."""


def report_shortfalls(problem: RuleProblem, rule: Rule, max_gap: float | None) -> None:
    """Warn of a missed selection rate, or else of a rule that is next to constant."""
    if (wanted := problem.selection_rate) is not None:
        reached, free = problem.selected(rule), problem.selected(problem.unconstrained)
        noticeable = 0.01 + problem.weights.max()
        if abs(reached - wanted) > abs(free - wanted) + noticeable:
            warn(
                Parameter("max_gap", max_gap),
                " and ",
                Parameter("selection_rate", wanted),
                " conflict: no rule was found that meets both. The budget is kept, and the "
                f"selection rate is {reached:.3f}. Raise the one, or change the other.",
            )
        elif abs(reached - wanted) > noticeable:
            warn(
                Parameter("selection_rate", wanted),
                " cannot be met, because too many rows have the same features. The nearest rate is "
                f"{reached:.3f}. Add a feature that tells them apart.",
            )
        return
    floor = problem.value(problem.constant)
    possible = problem.value(problem.unconstrained) - floor
    if possible <= 0:
        warn(
            "Even without a budget the best rule is constant: it predicts one class for every row. "
            "If a class is rare, use ",
            Parameter("class_weight", "balanced"),
            " or ",
            Parameter("selection_rate"),
            ".",
        )
    elif problem.value(rule) - floor <= NEARLY_CONSTANT * possible:
        warn(
            "Only a constant rule, or one hardly better, meets ",
            Parameter("max_gap", max_gap),
            ": what the features say of the target is tied to the sensitive attribute. Raise ",
            Parameter("max_gap"),
            ", or try another criterion.",
        )


def report_leeway(
    problem: RuleProblem, rule: Rule, max_gap: float | None, cell_names: Sequence[str]
) -> None:
    """Name the groups that were held to their sampling noise and not to the budget."""
    if max_gap is None or (gap := problem.gap(rule)) <= max_gap + NOTICEABLE_EXCESS:
        return
    loose = list(compress(cell_names, problem.leeway(rule, max_gap) > NOTICEABLE_EXCESS / 2))
    warn(
        "There are too few rows to verify ",
        Parameter("max_gap", max_gap),
        (f" for {listing(loose)}" if loose else "")
        + f". The gap on the training rows is {gap:.3f}. The excess is within sampling noise, "
        "but may be real. Add rows, or merge small groups.",
    )
