"""Is there a model as accurate as a compared one, with a smaller gap?"""

import numpy as np

from invarep.evaluation.audit.result import Comparison
from invarep.evaluation.frontier.compared_models import ComparedModel
from invarep.evaluation.frontier.examiner import Examiner
from invarep.evaluation.frontier.grids import budget_grid
from invarep.evaluation.frontier.swaps import swap_set
from invarep.evaluation.frontier.tradeoff import AS_ACCURATE, UNCONSTRAINED, Outcome, Verdict
from invarep.evaluation.frontier.trials import noting
from invarep.fitting.classification.classifier_path import ClassifierPath
from invarep.metrics.intervals import critical_value

N_BUDGETS = 8

CONVINCING = critical_value() + 1.28
"""Standard errors on the validation rows at which the test rows agree nine times in ten."""


def judge(compared: ComparedModel, examiner: Examiner) -> Verdict:
    """Choose one rival on the validation rows, and compare it just once on the test rows."""
    validation, test, path = compared.validation, compared.test, examiner.path
    audit, dial = validation.auditor.audit(validation.values), path.settings.dial
    rate = audit.selection_rate and round(audit.selection_rate, 3)
    if rate is not None and isinstance(path, ClassifierPath):
        path = path.selecting(rate)
    if dial == "min_ratio":
        loosest = audit.lowest_ratio.value if audit.lowest_ratio else 0.0
    else:
        loosest = validation.auditor.scores(validation.values)[1]

    rivals = []
    for budget in [*budget_grid(dial, loosest, N_BUDGETS), UNCONSTRAINED[dial]]:
        with noting() as notes:
            model = examiner.model_at(budget, path)
        ours = examiner.validation.output(model)[validation.present]
        evidence = _evidence(validation.auditor.compare(ours, validation.values))
        rivals.append((evidence, budget, model, notes))
        if evidence >= CONVINCING:  # the smallest such gap is the one to offer
            break
    _, budget, model, notes = max(rivals, key=lambda rival: rival[0])

    predicted, has_classes = examiner.test.output(model), bool(examiner.classes)
    ours, score = predicted[test.present], examiner.test.score(model)[test.present]
    rival = test.auditor.audit(ours, score if has_classes else None)
    difference = test.auditor.compare(ours, test.values)
    return Verdict(
        name=compared.curve.name,
        outcome="not_found" if None in (rival.gap, compared.audit.gap) else _outcome(difference),
        cutoff=compared.cutoff,
        max_gap=budget if dial == "max_gap" else UNCONSTRAINED["max_gap"],
        min_ratio=budget if dial == "min_ratio" else None,
        selection_rate=rate,
        compared=compared.audit,
        rival=rival,
        difference=difference,
        swaps=swap_set(compared, predicted) if has_classes else None,
        notes=tuple(notes),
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
