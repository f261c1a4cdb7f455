"""FairScorecard on Adult by sex, beside monotone boosted trees and logistic regression.

Each model selects a fifth of the training rows. Figures are means over three splits' test rows.
"""

from collections import defaultdict
from time import process_time

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import budgets, splits
from benchmarks.measuring import against_target, header, row, targets_header
from benchmarks.peers import for_trees
from benchmarks.targets import logistic, trees
from invarep import FairClassifier, FairScorecard

RISING, SELECTED, RATIO = {"education-num": 1, "hours-per-week": 1}, 0.2, 0.8
SEEDS = range(9400, 9440)
"""These shaped no part of the solver. After mending it on them, take others."""


def run(folder):
    on_adult(folder)
    print()
    on_mortgages(folder)
    print("\nOn generated populations, beside the best rule of any form:\n")
    on_populations(SEEDS)


def on_populations(seeds):
    budgets.report([t for s in seeds for t in budgets.trials(s, FairScorecard, most_classes=2)])


def on_adult(folder):
    results = defaultdict(list)
    for seed in splits.SEEDS:
        split = splits.adult(folder, seed)
        for name, model in contenders().items():
            results[name].append(figures(model, split))

    header("model", "AUC", "accuracy", "ratio", "lost by 5 more hours", "fit, CPU s", "table rows")
    means = {name: np.mean(values, axis=0) for name, values in results.items()}
    for name, (auc, accuracy, ratio, lost, seconds, length) in means.items():
        cells = f"{auc:.4f} {accuracy:.4f} {ratio:.3f} {lost:.1%} {seconds:.2f} {length:.0f}"
        row(name, *cells.split())

    print()
    targets_header()
    free, fair, rule = (means[name] for name in ("scorecard", "fair scorecard", "fair classifier"))
    against_target("AUC without a budget", "", free[0], least=0.918)
    against_target(f"AUC at min_ratio={RATIO}", "", fair[0], least=0.9)
    against_target("its ratio", "", fair[2], least=0.76, most=0.86)
    against_target("its fit, to a `FairClassifier`'s", "", fair[4] / rule[4], most=3)


def on_mortgages(folder):
    header("mortgages by race", "AUC", "accuracy", "table rows", "most rows of a column")
    for gap in (None, 0.02):
        found = []
        for split in (splits.mortgages(folder, seed) for seed in splits.SEEDS):
            train, test = split.train, split.test
            card = FairScorecard(gap).fit(train.X, train.y, sensitive_features=train.s)
            auc = roc_auc_score(test.y, card.decision_function(test.X))
            lengths = card.points_["column"].value_counts()["count"]
            found.append([auc, card.score(test.X, test.y), lengths.sum(), lengths.max()])
        auc, accuracy, length, longest = np.mean(found, axis=0)
        row(f"max_gap={gap}", *f"{auc:.4f} {accuracy:.4f} {length:.0f} {longest:.0f}".split())


def contenders():
    coded = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=StandardScaler(),
    )
    card = {"selection_rate": SELECTED, "monotonic_cst": RISING}
    return {
        "logistic regression": make_pipeline(coded, logistic()),
        "monotone boosted trees": trees().set_params(monotonic_cst=RISING),
        "scorecard": FairScorecard(None, **card),
        "fair scorecard": FairScorecard(min_ratio=RATIO, **card),
        "fair classifier": FairClassifier(min_ratio=RATIO, selection_rate=SELECTED),
    }


def figures(model, split):
    """The text column of education is dropped, since it could undo the direction of its number."""
    parts = split.train, split.test
    X, X_new = for_trees(*(part.X.drop("education") for part in parts))
    y, y_new = ((part.y == ">50K").to_numpy() for part in parts)
    is_ours, start = isinstance(model, FairClassifier | FairScorecard), process_time()
    model.fit(X, y, **{"sensitive_features": split.train.s} if is_ours else {})
    seconds = process_time() - start

    def score(rows):
        return model.predict_proba(rows)[:, 1]

    cutoff = np.quantile(score(X), 1 - SELECTED)
    longer = X_new.assign(**{"hours-per-week": X_new["hours-per-week"] + 5})
    selected, still = (
        model.predict(rows) if is_ours else score(rows) > cutoff for rows in (X_new, longer)
    )
    women = (split.test.s == "Female").to_numpy()
    return [
        roc_auc_score(y_new, score(X_new)),
        np.mean(selected == y_new),
        selected[women].mean() / selected[~women].mean(),
        np.mean(~still[selected]),
        seconds,
        len(getattr(model, "points_", ())) or np.nan,
    ]
