"""Setting up the refinement from the statistics: what z should keep, and what it should hide."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from invarep._typing import Array
from invarep.core.projection import Projection
from invarep.core.refinement.independence import Hsic, attribute_features
from invarep.core.refinement.refinement import Iterate, Refinement
from invarep.core.ridge import Whitener
from invarep.fitting.statistics import Statistics

SAMPLE_ROWS = 50_000
"""Rows that the refinement sees. Their features are held in memory and read at every step."""

MOST_KEPT_COLUMNS = 512
"""Of a wider X, this many principal components stand for it."""

SIDE_WEIGHT = 0.3
"""How much keeping X counts beside the target, in columns that the target does not need."""


@dataclass(frozen=True)
class Refiner:
    statistics: Statistics
    whitener: Whitener
    refinement: Refinement

    @classmethod
    def of(cls, statistics: Statistics, n_components: int) -> Self:
        sample, labels = statistics.sample, statistics.plan.labels
        supervised = sample.rows.y is not None
        whitener = statistics.whitener(
            statistics.target_contrast if supervised else statistics.sensitive_contrast
        )
        features = statistics.whitened_sample(whitener)
        hsic = hsic_of(statistics, np.ones(len(features), bool))
        targets = [_labelled(statistics, whitener)] if supervised else []
        if n_components > labels.target.rank:
            size = np.linalg.norm(targets[0].directions) * SIDE_WEIGHT if supervised else 1
            kept = _unlabelled(statistics, features, n_components)
            targets.append(kept * (size / (np.linalg.norm(kept.directions) or 1)))
        target = Iterate.beside(targets, features.dtype)
        rest = statistics.own_shares, statistics.omission, statistics.precision
        return cls(statistics, whitener, Refinement(features, target, hsic, *rest))

    def projection(self, point: Iterate, width: int) -> Projection:
        """The fitted function, with columns of zeros to make up `width`."""
        coefficients = self.whitener.unwhiten(point.directions.astype(np.float64))
        return self.statistics.projection(np.pad(coefficients, [(0, 0), (0, width - point.width)]))

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.statistics.plan.settings.seed, 1])


def hsic_of(statistics: Statistics, rows: Array) -> Hsic:
    """The measure of dependence on the marked rows of the sample."""
    sample = statistics.sample
    shares = sample.shares[rows] / sample.shares[rows].sum()
    s = attribute_features(
        sample.s.codes[rows], sample.s.basis(rows), strata_of(statistics)[rows], shares
    )
    # Rows of a subject are worth less the more their attribute agrees.
    attribute = sample.s.codes + sample.s.continuous.sum(axis=1)
    n_rows = sample.effective_sizes(np.where(rows, 0, -1), 1, attribute).item()
    return Hsic(s.astype(statistics.plan.settings.precision), shares, n_rows)


def strata_of(statistics: Statistics) -> Array:
    """Each sampled row's stratum, or -1 if its group is not constrained."""
    strata = statistics.sample.y.codes * statistics.plan.labels.by_class
    return np.where(statistics.constrained_cells < 0, -1, strata)


def _labelled(statistics: Statistics, whitener: Whitener) -> Iterate:
    """Cov(A, phi_y), from the moments of all rows and not the sample's alone."""
    return Iterate(
        whitener.whiten(statistics.cross_covariance @ statistics.target_contrast),
        statistics.centred_labels() @ statistics.target_contrast * statistics.own_shares[:, None],
    )


def _unlabelled(statistics: Statistics, features: Array, n_components: int) -> Iterate:
    """Cov(A, x). Where X has too few columns, faint nonlinear features of it fill in."""
    sample = statistics.sample
    x = sample.x[:]
    if x.shape[1] < 2 * n_components:
        waves = features[:, : 2 * n_components]
        x = np.hstack([x, 0.1 * waves * np.linalg.norm(x) / (np.linalg.norm(waves) or 1)])
    x = (x - sample.shares @ x).astype(features.dtype)
    weighted = x * sample.shares.astype(x.dtype)[:, None]
    if x.shape[1] > (most := max(MOST_KEPT_COLUMNS, 2 * n_components)):
        weighted = weighted @ randomized_svd(x, most, n_iter=2, random_state=0)[2].T
    return Iterate(features.T @ weighted, weighted)
