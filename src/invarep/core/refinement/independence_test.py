"""Whether z depends on s by more than chance: HSIC under a wild bootstrap.

Giving phi_s a random sign for each subject leaves what luck alone would show, however the rows of
a subject are related. A sign for each row is tried too, and the wider luck counts: translations
reveal differences far too faint for any probe. Each kind of feature is a statistic of its own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.refinement import witnesses
from invarep.core.refinement.independence import Hsic
from invarep.core.refinement.refinement import whitened
from invarep.core.ridge import Whitener

N_DRAWS = 64
WIDEST = 4
"""A wider phi_s is projected at random, since each of its columns is needed in every draw."""

RIDGE = 1e-4
"""As a share of the features' variance."""


@dataclass(frozen=True)
class IndependenceTest:
    weights: Array  # (rows,)
    members: Array  # (rows, strata): features are centred within each
    signed: Array  # (rows, 1 + draws, q): weighted phi_s, first as it is
    seed: int

    @classmethod
    def of(cls, hsic: Hsic, strata: Array, subjects: Array, seed: int) -> Self:
        rng, s = np.random.default_rng(seed), hsic.s
        if s.shape[1] > WIDEST:
            s = s @ np.linalg.qr(rng.standard_normal((s.shape[1], WIDEST)))[0]
        signs = rng.choice(np.array([-1, 1], np.float32), (len(s), N_DRAWS))
        draws = [np.ones((len(s), 1), np.float32), signs]
        if len(distinct := np.unique(subjects)) < len(s):
            draws.append(signs[np.searchsorted(distinct, subjects)])
        weighted = (s * hsic.weights[:, None]).astype(np.float32)
        members = (strata[:, None] == np.unique(strata)).astype(np.float32)
        return cls(hsic.weights, members, np.hstack(draws)[:, :, None] * weighted[:, None], seed)

    def z_score(self, z: Array) -> float:
        """Standard deviations above chance, for the kind of feature that shows the most."""
        rng, weights = np.random.default_rng(self.seed), self.weights.astype(np.float32)
        z = whitened(z.astype(np.float32), weights)[0]
        frequencies = witnesses.draw_frequencies(z.shape[1], rng).astype(np.float32)
        landmarks = z[rng.choice(len(z), witnesses.N_WITNESSES, p=self.weights)]
        similarities = np.exp(witnesses.squared_distances(z, landmarks) / -z.shape[1])
        kinds = [
            z,
            np.dot(z, frequencies / np.linalg.norm(frequencies, axis=0)) ** 2,
            np.hstack(witnesses.fourier_features(z, frequencies)),
            similarities,
            _decorrelated(similarities, weights),
        ]
        return max(map(self._z_score, kinds))

    def _z_score(self, features: Array) -> float:
        shares = self.members * self.weights[:, None].astype(np.float32)
        centred = features - np.dot(self.members, (shares / shares.sum(axis=0)).T @ features)
        covariances = np.tensordot(self.signed, centred, (0, 0))
        # The cube root makes a chi-squared variable nearly normal (Wilson and Hilferty).
        values = np.cbrt(np.sum(covariances**2, axis=(1, 2)))
        by_chance = values[1:].reshape(-1, N_DRAWS)
        return float(np.min((values[0] - by_chance.mean(axis=1)) / (by_chance.std(axis=1) + 1e-6)))


def _decorrelated(features: Array, weights: Array) -> Array:
    """So that fine shapes count as much as broad ones, as they do for a kernel probe."""
    centred = features - weights @ features
    covariance = (centred.T @ (centred * weights[:, None])).astype(np.float64)
    precision = float(np.finfo(np.float32).eps)
    whitener = Whitener.of(covariance, RIDGE * np.trace(covariance), precision)
    return whitener.whiten_rows(centred)
