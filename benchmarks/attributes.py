"""Seeded problems for an encoder, in which the attribute leaves a known kind of mark on X."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

MARKS = ("mean", "spread", "clusters", "narrow")
FRESH_ROWS = 2000
"""Outside probes learn from this many rows and are scored on as many others."""


@dataclass(frozen=True)
class Problem:
    """Rows come from latent factors. The class sets their centre, and the group marks them."""

    seed: int
    mark: str | None  # None makes the attribute independent of X
    n_rows: int
    n_classes: int
    n_groups: int
    is_embedding: bool
    copies: str  # "none"; "visits" share their group, and "translations" do not
    n_components: int | None  # given where there is no target

    @classmethod
    def of(cls, seed, *, marked, most_rows=20_000):
        rng = np.random.default_rng([seed, 13])
        n_rows = min(int(rng.choice([500, 500, 1000, 1000, 2000, 2000, 5000, 20_000])), most_rows)
        return cls(
            seed,
            MARKS[seed % len(MARKS)] if marked else None,
            n_rows,
            n_classes=int(rng.choice([2, 2, 3, 5, 10, 30])),
            n_groups=int(rng.choice([2, 2, 3])),
            is_embedding=bool(rng.integers(2)),
            copies=str(rng.choice(["none", "none", "visits", "translations"])),
            n_components=int(rng.choice([4, 8, 16])) if marked and rng.random() < 0.5 else None,
        )

    def training(self):
        return self._draw(self.n_rows, 1 if self.copies == "none" else 3, stream=1)

    def fresh(self):
        return self._draw(2 * FRESH_ROWS, 1, stream=2)

    def _draw(self, n, rows_a_subject, stream):
        world, rng = (np.random.default_rng([self.seed, 13, part]) for part in (9, stream))
        width, subject = 16 if self.is_embedding else 10, np.arange(n) // rows_a_subject
        y = rng.integers(self.n_classes, size=n)[subject]
        shares = np.geomspace(1, 2, self.n_groups)
        s = rng.choice(self.n_groups, n, p=shares / shares.sum())
        s = s if self.copies == "translations" else s[subject]
        centres = world.normal(size=(self.n_classes, width)) * np.sqrt(np.log(self.n_classes) / 4)
        noise = (rng.normal(size=(n, width))[subject] + 0.1 * rng.normal(size=(n, width))) / 1.005
        useful = (centres[0] - centres[1]) / np.linalg.norm(centres[0] - centres[1])
        latent, y = centres[y] + self._marked(noise, s, useful, world, rng), y.astype(str)
        if self.is_embedding:
            X = np.tanh(latent @ world.normal(size=(width, 96)) / 8)
            return (X + 0.01 * rng.normal(size=X.shape)).astype(np.float32), y, s
        return (
            pl.DataFrame(latent).with_columns(
                pl.nth(0).truediv(2).exp(), pl.nth(1, 2).round().cast(pl.Int8).cast(pl.String)
            ),
            y,
            s,
        )

    def _marked(self, noise, s, useful, world, rng):
        """Each mark touches a direction that tells classes apart, so that z would carry it."""
        level, size = s / (self.n_groups - 1), world.uniform(0.5, 2)
        other = world.normal(size=(self.n_groups, len(useful))) / np.sqrt(len(useful))
        along, signs = noise @ useful, rng.choice([-1, 1], (len(s), 1))
        match self.mark:
            case "mean":
                return noise + 1.5 * size * (np.outer(level, useful) + other[s])
            case "spread":
                return noise * (1 + size * level[:, None])
            case "clusters":  # two for each group, on either side of the common mean
                return 0.7 * noise + 1.5 * size * signs * (np.outer(level, useful) + other[s])
            case "narrow":  # two humps against one, with the same mean and variance
                humps = 0.95 * np.sign(along) + 0.31 * rng.normal(size=len(s))
                return noise + np.outer((s == 0) * (humps - along), useful)
        return noise


def accuracy(z_fitted, y_fitted, z, y):
    return LogisticRegression(max_iter=500).fit(z_fitted, y_fitted).score(z, y)


def outside_auc(z_fitted, s_fitted, z, s):
    """The best AUC of scikit-learn's stock SVM and of 25 neighbours, on half of the new rows.

    They learn from the other half, and from the fitted rows. They share no code with `leakage`.
    """
    half, aucs = len(z) // 2, []
    members = s[half:, None] == np.unique(s)
    for taught in ((z[:half], s[:half]), (z_fitted[:FRESH_ROWS], s_fitted[:FRESH_ROWS])):
        margins = SVC().fit(*taught).decision_function(z[half:])
        votes = KNeighborsClassifier(25).fit(*taught).predict_proba(z[half:])
        margins = margins if margins.ndim == 2 else np.column_stack([-margins, margins])
        aucs += [roc_auc_score(members, margins), roc_auc_score(members, votes)]
    return max(aucs)
