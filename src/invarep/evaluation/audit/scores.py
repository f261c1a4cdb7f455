"""A score by group: who is above its median, how far the groups lie apart, how well it ranks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from invarep._errors import InputError, Parameter
from invarep._typing import Array, Data
from invarep.data.frames import check_lengths
from invarep.evaluation.audit.figures import (
    Figures,
    GroupMoments,
    hits_of,
    rates_of,
    reference_of,
)
from invarep.evaluation.audit.partition import Partition
from invarep.metrics.cells import Cells, Sampling, quotient
from invarep.metrics.intervals import student
from invarep.metrics.labels import as_numbers, partial_column
from invarep.metrics.mixture import Mixture
from invarep.metrics.ranks import RankedStratum
from invarep.metrics.ratios import Reference
from invarep.metrics.separation import separation
from invarep.metrics.strata import Stratum


@dataclass(frozen=True, eq=False)
class AuditedScores:
    values: Array  # NaN where missing; the high end is the favourable one
    sign: int  # -1 if that took reversing them
    design: Sampling

    @classmethod
    def of(cls, scores: Data, kept: Array, design: Sampling, low_is_favorable: bool) -> Self:
        values, sign = read_scores(scores), -1 if low_is_favorable else 1
        check_lengths(sensitive_features=kept, scores=values)
        return cls(sign * values[kept], sign, design)

    @cached_property
    def present(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def above_median(self) -> Array:
        return above_median(self.values, self.design.weights)

    @property
    def notes(self) -> tuple[str, ...]:
        missing = np.count_nonzero(~self.present)
        note = f"The score is missing in {missing:,} of {len(self.values):,} rows."
        return (f"{note} Its figures rest on the others.",) if missing else ()

    def figures(self, partition: Partition, reference: Reference | None) -> Figures:
        """Distances are from the table's `reference`."""
        cells, rows = partition.cells.among(self.present), partition.rows
        moments = GroupMoments.of(cells, self.values)
        rates, intervals = rates_of(cells, self.above_median)
        figures = {
            "n_scores": cells.counts,
            "n_above_median": hits_of(cells, self.above_median),
            "mean_score": self.sign * moments.means,
            "above_median": rates.values,
            "above_median_interval": intervals,
        }
        if best := reference_of(partition, rates.values):
            ratios, ends, _ = best.ratios(rates)
            figures |= {"above_median_ratio": ratios, "above_median_ratio_interval": ends}
        if reference:
            figures |= _mean_differences(cells, moments, reference)
        if reference and isinstance(cells, Cells):
            figures["ks_distance"] = self._distances(cells, partition.names, reference.group)
        if isinstance(cells, Cells) and rows.classes:
            found = separation(cells.among(rows.known), self.values, rows.y == rows.favorable)
            figures |= zip(("auc", "auc_interval", "ks"), found, strict=True)
        return figures

    def _distances(self, cells: Cells, names: list[str], reference: int) -> Array:
        distances, scored = np.full(cells.n_groups, np.nan), cells.counts > 0
        if scored[reference] and scored.sum() > 1:
            leads = RankedStratum.of(Stratum(cells, names).only(scored), self.values).distances
            distances[scored] = np.maximum(leads, leads.T)[scored[:reference].sum()]
        return distances


def read_scores(scores: Data) -> Array:
    column = partial_column(scores, "scores")
    if column.is_null().all():
        raise InputError(Parameter("scores"), " has no values. Fill it in, or leave it out.")
    return as_numbers(column, "scores")


def above_median(scores: Array, weights: Array) -> Array:
    present = ~np.isnan(scores)
    median = np.quantile(scores[present], 0.5, method="inverted_cdf", weights=weights[present])
    return scores > median


def _mean_differences(
    cells: Cells | Mixture, moments: GroupMoments, reference: Reference
) -> Figures:
    """Cohen's d, with Welch's error for the difference and Hedges' for the deviation."""
    at, counts, sizes = reference.group, cells.counts, moments.sizes
    squares = counts * moments.variances
    deviations = np.sqrt(quotient(squares + squares[at], counts + counts[at] - 2))
    differences = quotient(moments.means - moments.means[at], deviations)
    errors = quotient(moments.variances, sizes - 1)
    variances = quotient(errors + errors[at], deviations**2)
    variances += quotient(differences**2, 2 * (sizes + sizes[at]))
    radii = student(np.minimum(sizes, sizes[at]), reference.n_tests) * np.sqrt(variances)
    radii[at] = np.nan
    return {
        "standardised_mean_difference": differences,
        "standardised_mean_difference_interval": differences[:, None] + np.outer(radii, [-1, 1]),
    }
