"""Whether `leakage` reads as much as outside models, nothing from noise, and certifies truly."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from benchmarks.measuring import header, row, verdict
from invarep import leakage

N_ROWS = 3000
"""To learn from, and as many to score."""

N_SIMULATIONS = 300


def run():
    for part in (strength, luck, certificates):
        part()
        print()


def leaks(rng, s):
    """Ways for z to give two groups away, none of them through its mean but the first."""

    def noise(width):
        return rng.normal(size=(len(s), width))

    def turned(z):
        return z @ np.linalg.qr(rng.normal(size=(z.shape[1],) * 2))[0]

    side, falling = s[:, None] - 0.5, 1 / np.sqrt(np.arange(1, 385))
    yield (
        "a shift in a short direction",
        turned((noise(384) + 0.7 * side * np.eye(384)[-1]) * falling),
    )
    yield "spread in every direction", noise(384) * (1 + 0.03 * side)
    yield "spread in one column", noise(384) * (1 + 0.5 * side * np.eye(384)[7])
    yield (
        "spread in 8 long directions",
        turned(noise(384) * (1 + 0.2 * side * (falling > 0.35)) * falling),
    )
    z = np.maximum(noise(256) + 0.15 * side * rng.normal(size=256), 0)
    yield (
        "zeros after a ReLU",
        z * z.mean(axis=0) / np.array([z[s == g].mean(axis=0) for g in (0, 1)])[s],
    )
    cluster = 2 * rng.integers(200, size=len(s)) + (s ^ (rng.random(len(s)) < 0.3))
    yield "400 clusters", rng.normal(size=(400, 256))[cluster] + noise(256)
    z = noise(16)
    z[:, 1] += 0.5 * side[:, 0] * z[:, 0]
    yield "a correlation", z
    z = noise(2)
    z[:, 0] = np.where(rng.random(len(s)) < 0.3, (np.round(4 * z[:, 0]) + s / 2) / 4, z[:, 0])
    yield "fine stripes", z


def outside_aucs(z, s):
    z, trees = scale(z), HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    mlp = MLPClassifier(early_stopping=True, random_state=0)
    for model in (SVC(), mlp, trees, KNeighborsClassifier(25)):
        model.fit(z[:N_ROWS], s[:N_ROWS])
        read = getattr(model, "decision_function", None) or model.predict_proba
        yield roc_auc_score(s[N_ROWS:], read(z[N_ROWS:]).reshape(N_ROWS, -1)[:, -1])


def strength():
    rng = np.random.default_rng(0)
    s, fitted = rng.integers(2, size=2 * N_ROWS), np.arange(2 * N_ROWS) < N_ROWS
    header("the groups differ by", "SVM", "MLP", "trees", "neighbours", "leakage", "by", "")
    for name, z in leaks(rng, s):
        outside = list(outside_aucs(z, s))
        found = leakage(z, sensitive_features=s, fitted_rows=fitted)
        figures = (f"{auc:.3f}" for auc in (*outside, found.auc))
        row(name, *figures, found.probes[0].probe, verdict(found.auc > max(outside) - 0.02))


def luck(n_fits=30):
    """On 1,000 rows of noise."""
    highest, estimates = [], []
    for rng in map(np.random.default_rng, range(n_fits)):
        found = leakage(rng.normal(size=(1000, 2)), sensitive_features=rng.integers(2, size=1000))
        highest.append(found.probes[0].auc)
        estimates.append(found.auc)
    header("on noise", "mean", "largest")
    for name, aucs in (("the highest AUC", highest), ("the estimate", estimates)):
        row(name, f"{np.mean(aucs):.3f}", f"{max(aucs):.3f}")


def known_variation(rng, kind):
    """Return z and the arguments of `leakage`, and the largest total variation of two groups."""
    n_codes, n_groups, n = rng.choice([2, 4, 8, 16]), rng.integers(2, 4), rng.choice([600, 3000])
    n_classes = 2 if kind == "classes" else 1
    own = rng.dirichlet(np.ones(n_codes), (n_classes, n_groups))
    laws = own + rng.choice([0, 0.5, 0.9, 1]) * (own[:, :1] - own)
    s, y = (
        rng.choice(n_groups, n, p=rng.dirichlet([20] * n_groups)),
        rng.integers(n_classes, size=n),
    )
    z = np.sum(rng.random(n)[:, None] > laws[y, s].cumsum(axis=1), axis=1)
    rows = np.arange(n).repeat(rng.geometric(0.3, n) if kind == "subjects" else 1)
    options = {"sensitive_features": s[rows], "subjects": rows if kind == "subjects" else None}
    if kind == "classes":
        options |= {"y": y, "criterion": "equalized_odds"}
    return z[rows], options, np.abs(laws[:, :, None] - laws[:, None]).sum(axis=3).max() / 2


def certificates():
    kinds = "rows", "subjects", "classes"
    header("simulations", "of", "certified", "held", "median excess", "least excess", "")
    for seed, kind in enumerate(kinds):
        rng, excesses, count = np.random.default_rng(seed), [], N_SIMULATIONS // len(kinds)
        for _ in range(count):
            z, options, truth = known_variation(rng, kind)
            if (gap := leakage(z, **options).certified_gap) is not None:
                excesses.append(gap - truth)
        held = np.mean(np.array(excesses) >= 0)
        figures = f"{held:.0%}", f"{np.median(excesses):.3f}", f"{min(excesses):.3f}"
        row(count, kind, len(excesses), *figures, verdict(held >= 0.95))
