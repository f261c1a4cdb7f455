"""ConceptEraser beside LEACE and quadratic LEACE, on rows that they were not fitted to."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from concept_erasure import LeaceEraser, QuadraticEraser
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize

from benchmarks import splits
from benchmarks.measuring import header, row, timed
from benchmarks.targets import logistic
from invarep import ConceptEraser, leakage
from invarep.metrics.utility import explained, neighbors_kept


@dataclass(frozen=True)
class Embedding:
    X: np.ndarray
    y: np.ndarray
    s: np.ndarray  # numbered from 0
    train: np.ndarray  # a mask
    subjects: np.ndarray | None = None
    seed: int = 0  # of the eraser and the probes

    @classmethod
    def of(cls, X, y, s, train=None, subjects=None):
        train = np.arange(len(X)) < 2 * len(X) // 3 if train is None else train
        X = X[:, X.std(axis=0) > 1e-6]  # in a dead column, LEACE's rounding would write the group
        return cls(X.astype(np.float32), y, np.unique(s, return_inverse=True)[1], train, subjects)


def run(folder):
    header(
        *(
            "data",
            "method",
            "best probe's AUC",
            "its accuracy",
            "chance",
            "variance kept",
            "neighbours kept",
        ),
        *("task, not retrained", "translation found", "fit, s"),
    )
    for name, samples in {
        "reviews": [reviews(folder, seed) for seed in splits.SEEDS],
        "languages": [languages(folder, seed) for seed in splits.SEEDS],
        "faint digits": [faint_digits()],
        "batches": [batches(4500, 50)],
        "after a ReLU": [after_relu()],
    }.items():
        results = defaultdict(list)
        for data in samples:
            for method, fit in METHODS.items():
                results[method].append(figures(data, *timed(fit, data)))
        for method, runs in results.items():
            row(name, method, *("" if np.isnan(v) else f"{v:.4f}" for v in np.mean(runs, axis=0)))


def figures(data, erase, seconds):
    """The probes learn from the fitted rows as well as from new ones, and the strongest counts."""
    Z, train, test = erase(data.X), data.train, ~data.train
    found = leakage(
        Z,
        sensitive_features=data.s,
        fitted_rows=train,
        subjects=data.subjects,
        random_state=data.seed,
    )
    task = logistic().fit(data.X[train], data.y[train]).score(Z[test], data.y[test])
    before, after = data.X[test].astype(float), Z[test]
    kept = explained(before, after, np.ones(len(after))).value, neighbors_kept(before, after)
    translations = np.nan if data.subjects is None else translations_found(Z, data)
    return found.auc, found.accuracy, found.chance_accuracy, *kept, task, translations, seconds


def translations_found(Z, data):
    """How often a sentence's nearest in another language, by cosine, is its own translation."""
    languages = [~data.train & (data.s == group) for group in np.unique(data.s)]
    Z, sentences = normalize(Z), data.subjects
    pairs = permutations(languages, 2)
    return np.mean([sentences[b][(Z[a] @ Z[b].T).argmax(axis=1)] == sentences[a] for a, b in pairs])


def leace(data):
    x, s = torch.from_numpy(data.X[data.train]), torch.from_numpy(data.s[data.train])
    eraser = LeaceEraser.fit(x, torch.nn.functional.one_hot(s))
    return lambda X: eraser(torch.from_numpy(X)).numpy()


def quadratic_leace(data):
    """It needs every new row's true group."""
    x, s = torch.from_numpy(data.X[data.train]).double(), torch.from_numpy(data.s)
    eraser = QuadraticEraser.fit(x, s[data.train])
    return lambda X: eraser(torch.from_numpy(X).double(), s).numpy()


def ours(data, *, given=False, **parameters):
    subjects = None if data.subjects is None else data.subjects[data.train]
    eraser = ConceptEraser(random_state=data.seed, **parameters)
    eraser.fit(data.X[data.train], sensitive_features=data.s[data.train], subjects=subjects)
    return partial(eraser.transform, sensitive_features=data.s if given else None)


METHODS = {
    "none": lambda data: np.asarray,
    "LEACE": leace,
    "quadratic LEACE": quadratic_leace,
    "ConceptEraser(tau=1)": partial(ours, tau=1),
    "the same, groups given": partial(ours, tau=1, given=True),
    "ConceptEraser()": ours,
}


def reviews(folder, seed):
    split = splits.reviews(folder, seed)
    parts = split.train, split.test
    return Embedding.of(*(np.concatenate([getattr(p, name) for p in parts]) for name in "Xys"))


def languages(folder, seed=0):
    """The same sentences in four languages, with their topics."""
    with np.load(Path(folder) / "sib200_languages.npz") as arrays:
        X, y, s, sentences = (arrays[name] for name in ("X", "y", "s", "sentence"))
    return replace(Embedding.of(X, y, s, sentences % 5 < 3, sentences), seed=seed)


def faint_digits():
    """Pixels, with a fifth less ink in half of the images."""
    rng = np.random.default_rng(0)
    X, y = load_digits(return_X_y=True)
    s, order = rng.integers(0, 2, len(X)), rng.permutation(len(X))
    return Embedding.of(np.round(X[order] * (1 - s[:, None] / 5)), y[order], s)


def batches(n, d, seed=0):
    """Eight clusters, each of which is shifted in its own way in each of three batches."""
    rng = np.random.default_rng(seed)
    y, s = rng.integers(0, 8, n), rng.integers(0, 3, n)
    centres = rng.normal(0, 1.5, (8, 1, d)) + rng.normal(0, 0.7, (3, d))
    centres += rng.normal(0, 0.4, (8, 3, d))
    return Embedding.of(rng.standard_normal((n, d), np.float32) + centres[y, s], y, s)


def after_relu(n=4500, seed=0):
    """128 units, half of them 0 in any row, on 24 numbers that depend on class and group."""
    rng = np.random.default_rng(seed)
    y, s = rng.integers(0, 5, n), rng.integers(0, 2, n)
    hidden = rng.normal(size=(n, 24)) + rng.normal(size=(5, 24))[y] + rng.normal(0, 0.7, (2, 24))[s]
    return Embedding.of(np.maximum(hidden @ rng.normal(0, 0.2, (24, 128)), 0), y, s)
