"""Is there a model as accurate as a compared one, with a smaller gap?"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from invarep._typing import Array
from invarep.estimators.base import Estimator
from invarep.evaluation.audit.auditor import ClassAuditor
from invarep.evaluation.audit.result import Comparison
from invarep.evaluation.frontier.compared import Compared
from invarep.evaluation.frontier.spacing import even_budgets
from invarep.evaluation.frontier.tradeoff import AS_ACCURATE, UNCONSTRAINED, Outcome, Verdict
from invarep.evaluation.frontier.trials import noting
from invarep.fitting.path import Path
from invarep.metrics.intervals import critical_value

N_BUDGETS = 8

CONVINCING = critical_value() + 1.28
"""Standard errors on the validation rows at which the test rows agree nine times in ten."""

Outputs = Callable[[Estimator[Any]], Array]


@dataclass(frozen=True)
class _Rival:
    budget: float
    fitted: Estimator[Any]
    notes: tuple[str, ...]
    evidence: float


def judge(compared: Compared, path: Path, on_validation: Outputs, on_test: Outputs) -> Verdict:
    """Choose one rival on the validation rows, and compare it just once on the test rows."""
    validation, test = compared.validation, compared.test
    theirs, rate = compared.predict(validation.values), None
    audit = validation.auditor.audit(theirs)
    if isinstance(validation.auditor, ClassAuditor):
        assert audit.selection_rate is not None
        rate = round(audit.selection_rate, 3)
        template = clone(path.template).set_params(selection_rate=rate)
        path = replace(path, template=template, solve=template._solver(path.study))

    rivals = []
    for budget in [*even_budgets(audit.gap, N_BUDGETS), UNCONSTRAINED]:
        with noting() as notes:
            fitted = path.at(budget)
        difference = validation.auditor.compare(on_validation(fitted)[validation.present], theirs)
        rivals.append(_Rival(budget, fitted, tuple(notes), _evidence(difference)))
        if rivals[-1].evidence >= CONVINCING:  # the smallest such gap is the one to offer
            break
    rival = max(rivals, key=lambda rival: rival.evidence)

    ours, theirs = on_test(rival.fitted)[test.present], compared.predict(test.values)
    difference = test.auditor.compare(ours, theirs)
    return Verdict(
        name=compared.curve.name,
        outcome=_outcome(difference),
        cutoff=compared.cutoff,
        max_gap=rival.budget,
        selection_rate=rate,
        compared=test.auditor.audit(theirs),
        rival=test.auditor.audit(ours),
        difference=difference,
        notes=rival.notes,
    )


def _evidence(difference: Comparison) -> float:
    """Standard errors by which the weaker of the two claims holds."""
    utility, gap = difference.utility, difference.gap
    leads = np.array([utility.value + AS_ACCURATE, -gap.value])
    radii = np.array([utility.value - utility.interval[0], gap.interval[1] - gap.value])
    return float(critical_value() * np.min(leads / np.maximum(radii, 1e-9)))


def _outcome(difference: Comparison) -> Outcome:
    lowest, highest = difference.utility.interval
    if difference.gap.interval[1] >= 0:
        return "not_found"
    if lowest >= -AS_ACCURATE:
        return "found"
    return "possible" if highest >= 0 else "not_found"
