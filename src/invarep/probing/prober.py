"""Every probe on every attribute and class, summed up as a `Leakage`."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl
import sklearn
from sklearn.exceptions import ConvergenceWarning

from invarep._errors import FEWEST_ROWS
from invarep._typing import Array, Label
from invarep.data.groups import Grouping
from invarep.metrics.cells import critical_value
from invarep.metrics.dependence import measure_hsic, measure_kcc
from invarep.metrics.variables import MixedColumns
from invarep.models.leakage import Dependence, Leakage, ProbeScore
from invarep.probing.probes import Probes, TrainingSet, score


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


N_FOLDS = 3
ENOUGH_SCORED = 3000
"""Further folds are fitted only until this many rows were scored: an AUC is then within 0.02."""


def cross_validate(
    probes: Probes, rows: Representation, s: Array, folds: Array, seed: int
) -> Iterator[dict[str, Any]]:
    """Yield the measured fields of each `ProbeScore`. `s` holds group codes, or floats."""
    new = ~rows.fitted
    if s.dtype.kind == "i":
        s = np.unique(s, return_inverse=True)[1]
        n_fitted = np.bincount(s, rows.fitted).min()  # in the group that has fewest
    else:
        s, n_fitted = _standardised(s, like=s), rows.fitted.sum()
    n_folds = min(N_FOLDS, -(-ENOUGH_SCORED * N_FOLDS // int(new.sum())))
    splits = {"new rows": [(new & (folds != k), folds == k) for k in range(n_folds)]}
    if n_fitted >= FEWEST_ROWS:
        splits["fitted rows"] = [(rows.fitted, new)]

    for source, pairs in splits.items():
        results = [_scores(probes, rows, s, taught, scored, seed) for taught, scored in pairs]
        # Two folds that teach each other share their luck, which up to doubles the variance.
        overlap = 1 + (len(pairs) - 1) / (N_FOLDS - 1)
        for name in probes:
            figures, variances = zip(*(result[name] for result in results), strict=True)
            means = {key: float(np.mean([fold[key] for fold in figures])) for key in figures[0]}
            error = float(np.sqrt(overlap * sum(variances))) / len(pairs)
            yield {"probe": name, "learned_from": source, "standard_error": error, **means}


def _scores(
    probes: Probes, rows: Representation, s: Array, taught: Array, scored: Array, seed: int
) -> dict[str, tuple[dict[str, float], float]]:
    taught = np.random.default_rng(seed).permutation(np.flatnonzero(taught))
    z, weights = _standardised(rows.z, like=rows.z[taught]), rows.weights
    train = TrainingSet(z[taught], s[taught], weights[taught] / weights[taught].mean(), seed)
    truth = s[scored], weights[scored], rows.subjects[scored]
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        sklearn.config_context(
            transform_output="default", enable_metadata_routing=False, array_api_dispatch=False
        ),
    ):
        return {name: score(probe(train)(z[scored]), *truth) for name, probe in probes.items()}


def _standardised(values: Array, like: Array) -> Array:
    values, like = values - like[0], like - like[0]  # so that a constant column is exactly 0
    spread = like.std(axis=0)
    return (values - like.mean(axis=0)) / np.where(spread > 0, spread, 1)


N_SHUFFLES = 10


@dataclass(frozen=True)
class Prober:
    probes: Probes
    criterion: str
    classes: Sequence[Label | None]  # of each stratum
    continuous: Sequence[str]  # columns of s
    min_group_size: int
    seed: int

    def measure(self, rows: Representation, most_rows: int, *, kernel_measures: bool) -> Leakage:
        """With no two groups large enough, the result has no probes."""
        rows = rows.sample(self._columns(rows.s).codes, most_rows, self._generator())
        scores: list[ProbeScore] = []
        not_probed, probed = [], []
        for stratum in np.unique(rows.strata[~rows.fitted]):
            part = rows[rows.strata == stratum]
            found, small = self._within(part, self.classes[stratum])
            scores += found
            not_probed += small
            probed += [part[~part.fitted]] if found else []
        luck = critical_value(len(scores) or 1)
        scores = [replace(score, chance_margin=luck * score.standard_error) for score in scores]
        leakage = Leakage.of(int(np.sum(~rows.fitted)), self.criterion, scores, not_probed)
        if not (kernel_measures and probed):
            return leakage
        sizes = [part.weights.sum() for part in probed]
        hsic, kcc = np.average([self._kernel_measures(p) for p in probed], 0, sizes).tolist()
        return replace(leakage, hsic=Dependence(*hsic), kcc=Dependence(*kcc))

    def _within(
        self, rows: Representation, label: Label | None
    ) -> tuple[list[ProbeScore], list[str]]:
        """Return one stratum's scores, and the names of its groups that are too small."""
        scores: list[ProbeScore] = []
        small: list[str] = []
        for attribute, s, groups, names in self._attributes(rows.s):
            folds = rows.folds(s, N_FOLDS, self._generator())
            large = self._large_enough(groups[~rows.fitted], folds[~rows.fitted], len(names))
            small += compress(names, ~large)
            kept = large[groups]
            if len(np.unique(s[kept & ~rows.fitted])) > 1:
                scores += [
                    ProbeScore(attribute=attribute, within=label, chance_margin=0, **fields)
                    for fields in cross_validate(
                        self.probes, rows[kept], s[kept], folds[kept], self.seed
                    )
                ]
        return scores, [name if label is None else f"{name} in class {label}" for name in small]

    def _attributes(self, s: pl.DataFrame) -> Iterator[tuple[str, Array, Array, Sequence[str]]]:
        """Yield each column, and the categorical ones together: name, values, groups, theirs."""
        for name in self.continuous:
            yield name, s[name].cast(pl.Float64).to_numpy(), np.zeros(s.height, np.intp), [name]
        names = [name for name in s.columns if name not in self.continuous]
        for columns in [[name] for name in names] + ([names] if len(names) > 1 else []):
            grouping = Grouping.of(s[columns], "categorical")
            codes = grouping.codes(s)
            yield ", ".join(columns), codes, codes, grouping.names

    def _large_enough(self, groups: Array, folds: Array, n_groups: int) -> Array:
        sizes = np.bincount(groups * N_FOLDS + folds, minlength=n_groups * N_FOLDS)
        sizes = sizes.reshape(n_groups, N_FOLDS)
        in_every_fold = sizes.min(axis=1) >= FEWEST_ROWS // N_FOLDS
        return in_every_fold & (sizes.sum(axis=1) >= self.min_group_size)

    def _kernel_measures(self, rows: Representation) -> list[tuple[float, float]]:
        z, s = MixedColumns(np.zeros(len(rows.z), np.intp), rows.z), self._columns(rows.s)
        hsic = measure_hsic(z, s, rows.weights, self.seed)
        kcc = measure_kcc(z, s, self.seed, N_SHUFFLES)
        return [(measure.value, measure.noise_floor) for measure in (hsic, kcc)]

    def _columns(self, s: pl.DataFrame) -> MixedColumns:
        return MixedColumns.read(
            s,
            "sensitive_features",
            ["continuous" if name in self.continuous else "categorical" for name in s.columns],
        )

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)
