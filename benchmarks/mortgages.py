"""FairClassifier on seven columns of mortgage applications: means over three splits' test rows.

OxonFair's search grows exponentially with the groups, so it is compared on two: Black applicants
and all others.
"""

from collections import defaultdict

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import splits
from benchmarks.measuring import header, row, timed, verdict
from benchmarks.peers import for_trees, oxonfair
from invarep import FairClassifier, audit
from invarep.fit.trees import lightgbm_classifier

BUDGET, LEAST_TEST_ROWS = 0.02, 150
LEAST_AUC = {"kernel": 0.862, "LightGBM": 0.88}


def run(folder):
    results, aucs = defaultdict(list), defaultdict(list)
    for seed in splits.SEEDS:
        split = splits.mortgages(folder, seed)
        (X, new), y = for_trees(split.train.X, split.test.X), split.train.y.to_numpy()
        races = split.train.s.to_numpy(), split.test.s.to_numpy()
        black = [race == "Black or African American" for race in races]
        for groups, (s, s_new) in (("nine", races), ("two", black)):
            fits = {}
            for name, estimator in (("kernel", None), ("LightGBM", lightgbm_classifier())):
                model = FairClassifier(BUDGET, estimator=estimator)
                _, seconds = timed(model.fit, X, y, sensitive_features=s)
                fits[name] = model.predict(new), seconds
                if groups == "nine":
                    p = model.predict_outcome_proba(new)[:, 1]
                    aucs[name].append(roc_auc_score(split.test.y, p))
                    fits[f"{name}, no budget"] = (p > 0.5).astype(int), seconds
            if groups == "two":
                model, seconds = timed(oxonfair, X, y, s, BUDGET)
                fits["OxonFair"] = model.predict({"data": new}), seconds
            for name, (predicted, seconds) in fits.items():
                found = audit(
                    split.test.y,
                    predicted,
                    sensitive_features=s_new,
                    min_group_size=LEAST_TEST_ROWS,
                )
                results[groups, name].append([found.utility, found.gap, found.noise_floor, seconds])

    header("scores", "AUC", "target", "")
    for name, least in LEAST_AUC.items():
        row(name, f"{np.mean(aucs[name]):.4f}", least, verdict(np.mean(aucs[name]) >= least))
    print()
    header("groups", f"method, at a gap of {BUDGET}", "accuracy", "gap", "noise floor", "fit, s")
    for key, values in results.items():
        accuracy, gap, floor, seconds = np.mean(values, axis=0)
        row(*key, f"{accuracy:.4f}", f"{gap:.3f}", f"{floor:.3f}", f"{seconds:.1f}")
