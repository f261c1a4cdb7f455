"""Whether ConceptEraser keeps its budget against outside probes, and takes in new sites."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from benchmarks import splits
from benchmarks.erasers import Embedding, after_relu, batches, languages, ours, reviews
from benchmarks.measuring import header, row, verdict
from benchmarks.targets import logistic
from invarep import ConceptEraser

MOST_AUC, ADAPTING_ROWS = 0.55 + 0.04, 200


def run(folder):
    budgets(folder)
    new_sites(folder)


def budgets(folder):
    header("data", "outside AUC", "worst", "variance kept", "task's accuracy", "on X", "")
    for name, samples in {
        "reviews": [reviews(folder, seed) for seed in splits.SEEDS],
        "languages": [languages(folder, seed) for seed in splits.SEEDS],
        "batches": [batches(4500, 50, seed) for seed in splits.SEEDS],
        "after a ReLU": [after_relu(seed=seed) for seed in splits.SEEDS],
        "shapes": [shapes(seed) for seed in splits.SEEDS],
    }.items():
        found = np.array([measured(data) for data in samples])
        auc, *rest = found.mean(axis=0)
        figures = (f"{value:.3f}" for value in (auc, found[:, 0].max(), *rest))
        row(name, *figures, verdict(auc <= MOST_AUC))


def measured(data):
    Z, test = ours(data)(data.X), ~data.train
    task = logistic().fit(data.X[data.train], data.y[data.train])
    accuracies = (task.score(rows[test], data.y[test]) for rows in (Z, data.X))
    kept = r2_score(data.X[test], Z[test], multioutput="variance_weighted")
    return outside_auc(Z, data), kept, *accuracies


def outside_auc(Z, data):
    """The best of four probes, each taught on the fitted rows and on half of the new ones."""
    keys = np.arange(len(Z)) if data.subjects is None else data.subjects
    taught, Z, found = ~data.train & (keys % 2 == 0), (Z - Z.mean(axis=0)) / Z.std(), []
    for rows, scored in (data.train, ~data.train), (taught, ~data.train & ~taught):
        for probe in (
            SVC(C=3),
            KNeighborsClassifier(25),
            MLPClassifier(early_stopping=True, random_state=0),
            HistGradientBoostingClassifier(max_iter=50, max_bins=31, max_leaf_nodes=15),
        ):
            probe.fit(Z[rows], data.s[rows])
            read = getattr(probe, "decision_function", None) or probe.predict_proba
            scores = read(Z[scored]).reshape(scored.sum(), -1).T[::-1]
            groups = data.s[scored] == np.unique(data.s)[::-1, None]
            found.append(np.mean(list(map(roc_auc_score, groups, scores))))
    return max(found)


def new_sites(folder):
    """A model of the other groups, on a group that is left out of the fit and then adapted."""
    header("data", "kernel", "raw rows", "adapted", "had it been in the fit")
    for name, samples, kernels in [
        ("reviews", [reviews(folder, seed) for seed in splits.SEEDS], ["linear"]),
        ("languages", [languages(folder)], ["linear"]),
        ("shifted sites", [shifted(seed) for seed in splits.SEEDS], ["linear", "auto"]),
    ]:
        for kernel in kernels:
            found = [adapted(data, new, kernel) for data in samples for new in np.unique(data.s)]
            row(name, kernel, *(f"{value:.3f}" for value in np.mean(found, axis=0)))


def adapted(data, new, kernel):
    X, y, s = data.X, data.y, data.s
    old, test = data.train & (s != new), ~data.train & (s == new)
    first = np.flatnonzero(data.train & (s == new))
    first = np.random.default_rng(0).permutation(first)[:ADAPTING_ROWS]

    def fitted(rows):
        subjects = None if data.subjects is None else data.subjects[rows]
        eraser = ConceptEraser(kernel=kernel)
        return eraser.fit(X[rows], sensitive_features=s[rows], subjects=subjects)

    erasers = fitted(old).adapt(X[first], sensitive_features=s[first]), fitted(data.train)
    outputs = X, *(eraser.transform(X, sensitive_features=s) for eraser in erasers)
    return [logistic().fit(Z[old], y[old]).score(Z[test], y[test]) for Z in outputs]


def shapes(seed, n=4500, d=64):
    """Three groups of unlike means and covariances, with a spectrum that falls slowly."""
    rng = np.random.default_rng(seed)
    y, s = rng.integers(0, 4, n), rng.integers(0, 3, n)
    X = rng.normal(size=(n, d)) * np.arange(1, d + 1) ** -0.4 + rng.normal(0, 0.2, (4, d))[y]
    maps = np.eye(d) + rng.normal(0, 0.6 / d**0.5, (3, d, d))
    return Embedding.of(np.einsum("ni,nij->nj", X, maps[s]) + rng.normal(0, 0.2, (3, d))[s], y, s)


def shifted(seed, n=9000, d=12):
    """Three sites, each with its own offsets and gains."""
    rng = np.random.default_rng(seed)
    y, s = rng.integers(0, 3, (2, n))
    X = rng.normal(size=(n, d)) + rng.normal(0, 0.7, (3, d))[y]
    return Embedding.of(X * rng.lognormal(0, 0.3, (3, d))[s] + rng.normal(0, 2, (3, d))[s], y, s)
