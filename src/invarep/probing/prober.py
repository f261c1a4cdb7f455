"""Every probe on every attribute and class, summed up as a `Leakage`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import polars as pl

from invarep._limits import FEWEST_ROWS
from invarep._typing import Array, Label
from invarep.data.groups import Grouping
from invarep.metrics.canonical import measure_kcc
from invarep.metrics.dependence import measure_hsic
from invarep.metrics.intervals import critical_value
from invarep.metrics.variables import MixedColumns
from invarep.models.leakage import Dependence, Leakage, ProbeScore
from invarep.probing.cross_validation import N_FOLDS, cross_validate
from invarep.probing.probes import Probes
from invarep.probing.representation import Representation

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
