"""Rows of z, with what is known of each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from invarep._typing import Array


@dataclass(frozen=True)
class Representation:
    z: Array
    s: pl.DataFrame
    strata: Array  # probes work within each; -1 for a row that is not looked at
    subjects: Array  # codes from 0
    weights: Array
    fitted: Array  # marks the rows that the encoder saw: probes learn from them, and score none

    def __getitem__(self, mask: Array) -> Self:
        rows = np.flatnonzero(mask)
        return type(self)(*(column[rows] for column in vars(self).values()))

    def sample(self, groups: Array, most: int, rng: np.random.Generator) -> Self:
        """Up to `most` new rows and as many fitted ones, with the shares of groups and strata.

        A fitted row is left out if its subject has a new one, which a probe would know by sight.
        """
        counted = (self.strata >= 0) & (self.weights > 0)
        new = counted & ~self.fitted
        fitted = counted & self.fitted & ~np.isin(self.subjects, self.subjects[new])
        chosen = np.zeros(len(counted), bool)
        for mask in (new, fitted):
            rows = rng.permutation(np.flatnonzero(mask))
            rows = rows[np.lexsort((groups[rows], self.strata[rows]))]
            n = min(int(most), len(rows))
            chosen[rows[np.arange(n) * len(rows) // max(n, 1)]] = True
        return replace(self[chosen], z=self.z[chosen].astype(np.float64))

    def folds(self, s: Array, n_folds: int, rng: np.random.Generator) -> Array:
        """Each new row's fold, and -1 for the fitted rows.

        Subjects are dealt out in turn along s, so that the folds are alike.
        """
        rows = rng.permutation(np.flatnonzero(~self.fitted))
        _, first, subject = np.unique(self.subjects[rows], return_index=True, return_inverse=True)
        turns = np.argsort(np.lexsort((first, s[rows][first])))
        folds = np.full(len(s), -1)
        folds[rows] = turns[subject] % n_folds
        return folds
