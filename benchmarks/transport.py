"""ConceptEraser on Gaussian groups, whose optimal transport is known."""

import numpy as np
import scipy.linalg

from benchmarks.measuring import header, row
from invarep import ConceptEraser, leakage


def run():
    header("means apart", "groups", "rows", "best probe AUC", "move / optimal transport's")
    for apart, given in (8, False), (1, True), (1, False):
        new, s, cost = gaussians(6000, 2, d=16, apart=apart)
        for n in 300, 3000, 30_000:
            X, groups, _ = gaussians(n, 1, d=16, apart=apart)
            eraser = ConceptEraser(tau=1).fit(X, sensitive_features=groups)
            Z = eraser.transform(new, sensitive_features=s if given else None)
            figures = leakage(Z, sensitive_features=s).auc, move(new, Z) / cost
            row(apart, "given" if given else "guessed", n, *(f"{v:.3f}" for v in figures))


def gaussians(n, seed, *, d=6, apart=8.0, unlike=0.4):
    """Two groups, always the same, and the squared move of their optimal transport."""
    rng = np.random.default_rng(0)
    shift = apart * np.ones(d) / d**0.5
    factors = np.eye(d) + unlike * rng.normal(size=(2, d, d)) / d**0.5
    a, b = (factor.T @ factor for factor in factors)
    bures = np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    rng = np.random.default_rng(seed)
    s = rng.integers(0, 2, n)
    X = np.einsum("ni,nij->nj", rng.normal(size=(n, d)), factors[s]) + s[:, None] * shift
    return X, s, (apart**2 + bures) / 4


def move(X, Z):
    return np.mean(np.sum((Z - X) ** 2, axis=1))
