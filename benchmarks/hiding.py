"""InvariantEncoder with its defaults beside its targets: means over three splits' test rows."""

from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from benchmarks import splits
from benchmarks.measuring import against_target, header, race, row, targets_header, verdict
from benchmarks.peers import for_trees
from benchmarks.targets import Bound, logistic, trees
from invarep import InvariantEncoder, leakage

TAUGHT_ROWS = 3000
"""The most that the support vector machine and the network learn from."""

HIDDEN = {"best probe AUC": Bound(most=0.54)}
occupation = partial(splits.adult, target="occupation")

# The name, the data, whether the fit sees the target, its parameters, and the targets.
# fmt: off
CASES = [
    ("Adult, income", splits.adult, True, {}, HIDDEN | {"accuracy": Bound(least=0.849)}),
    ("Adult, occupation", occupation, True, {}, HIDDEN | {"accuracy": Bound(least=0.275)}),
    ("Adult, no target", splits.adult, False, {}, HIDDEN | {"accuracy": Bound(least=0.78)}),
    ("reviews", splits.reviews, True, {}, HIDDEN | {"accuracy": Bound(least=0.89)}),
    ("reviews, no target, 0.55", splits.reviews, False, {"max_leakage": 0.55},
     {"best probe AUC": Bound(most=0.58), "accuracy": Bound(least=0.82)}),
    ("languages", splits.languages, True, {}, HIDDEN),
    ("languages, tau=0", splits.languages, True, {"tau": 0}, {}),
]
# fmt: on


def run(folder):
    header("case", "figure", "measured", "target", "")
    for name, split_of, supervised, parameters, bounds in CASES:
        runs = [measure(split_of(folder, seed), supervised, parameters) for seed in splits.SEEDS]
        for figure in runs[0]:
            value, bound = np.mean([run[figure] for run in runs]), bounds.get(figure)
            judged = [bound, verdict(bound.holds(value))] if bound else ["", ""]
            row(name, figure, f"{value:.4f}", *judged)
    gap = np.mean([certified_gap(splits.adult(folder, seed)) for seed in splits.SEEDS])
    row(
        "Adult, income, 8 codes",
        "certified gap",
        f"{gap:.4f}",
        "at most 0.08",
        verdict(gap <= 0.08),
    )

    print()
    targets_header()
    train = splits.adult(folder, 0).train
    fit = partial(InvariantEncoder().fit, train.X, sensitive_features=train.s)
    boost = partial(trees().fit, *for_trees(train.X), train.y.to_numpy())
    *ours, theirs = race(partial(fit, train.y), fit, boost)
    for what, seconds, most in zip(("with", "without"), ours, (5, 15), strict=True):
        measured = f"{seconds:.2f} s; trees {theirs:.2f} s"
        against_target(f"a fit on Adult {what} a target", measured, seconds / theirs, most=most)


def measure(split, supervised, parameters):
    """Trees learn the target from the validation rows' z, or a line from the training rows'."""
    train, test, taught = split.train, split.test, split.validation or split.train
    encoder = InvariantEncoder(**parameters)
    z_train = encoder.fit_transform(
        train.X, train.y if supervised else None, sensitive_features=train.s
    )
    z, y = encoder.transform(test.X), test.y.to_numpy()
    head = trees(taught.y.n_unique()) if split.validation else logistic()
    head.fit(encoder.transform(taught.X), taught.y.to_numpy())
    figures = {"accuracy": head.score(z, y)}
    if len(head.classes_) == 2:
        figures["the head's AUC"] = roc_auc_score(y, head.predict_proba(z)[:, 1])
    figures["best probe AUC"] = best_probe(z_train, train.s.to_numpy(), z, test.s.to_numpy())
    return figures | {"values of z": len(np.unique(z, axis=0))}


def best_probe(z_fitted, s_fitted, z, s):
    """Of four stock models, which learn from the fitted rows or from half of the new ones.

    They are scored on the other half, and share no code with `leakage`.
    """
    half, aucs = len(z) // 2, []
    members = s[half:, None] == np.unique(s)
    for z_taught, s_taught in (z_fitted, s_fitted), (z[:half], s[:half]):
        some = z_taught[:TAUGHT_ROWS], s_taught[:TAUGHT_ROWS]
        margins = SVC().fit(*some).decision_function(z[half:])
        scores = [margins if margins.ndim == 2 else np.column_stack([-margins, margins])]
        for probe in (
            MLPClassifier(max_iter=60, random_state=0).fit(*some),
            trees(members.shape[1]).fit(z_taught, s_taught),
            KNeighborsClassifier(25).fit(z_taught, s_taught),
        ):
            scores.append(probe.predict_proba(z[half:]))
        aucs += [roc_auc_score(members, own) for own in scores]
    return max(aucs)


def certified_gap(split):
    train, test = split.train, split.test
    encoder = InvariantEncoder(n_codes=8).fit(train.X, train.y, sensitive_features=train.s)
    return leakage(encoder.transform(test.X), sensitive_features=test.s).certified_gap
