"""The figures of a group table, each computed for all groups at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from invarep._errors import Argument, InputError
from invarep._typing import Array, Data
from invarep.auditing.attributes import Attributes, Partition
from invarep.auditing.result import ClassGroup, GroupTable, NumericGroup
from invarep.data.frames import check_lengths
from invarep.metrics.cells import Cells, Sampling, quotient, rate_limits, shares_of, student
from invarep.metrics.distributions import RankedStratum
from invarep.metrics.rates import Rates, Reference
from invarep.metrics.strata import Mixture, Stratum
from invarep.metrics.utility import separation
from invarep.metrics.variables import as_numbers, partial_column

# The figures of a group table, each computed for all groups at once.

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)

Figures: TypeAlias = dict[str, Any]
"""From a field of a group to its value in every group. NaN stands for None."""


def reference_of(partition: Partition, values: Array) -> Reference | None:
    """The named group if it has rows here, or else the compared one with the highest value."""
    if partition.groups.reference is None:
        return _highest(partition, values)
    if partition.groups.reference not in partition.groups.names:
        return None
    return Reference.named(
        partition.groups.names.index(partition.groups.reference), len(partition.groups.names)
    )


def rates_of(cells: Cells | Mixture, hits: Array) -> tuple[Rates, Array]:
    """Each group's rate, and its interval."""
    rates = Rates(cells.means(hits), cells.sizes_for(hits))
    sizes = np.where(rates.sizes > 0, rates.sizes, np.nan)
    return rates, np.column_stack(rate_limits(rates.values, sizes))


def hits_of(cells: Cells | Mixture, hits: Array) -> Array:
    """The number of marked rows in each group; an estimate where groups are probabilities."""
    if isinstance(cells, Cells):
        return cells.among(hits).counts
    return np.rint(np.nan_to_num(cells.means(hits)) * cells.counts).astype(int)


def selection_figures(
    partition: Partition, predicted: Array, min_ratio: float, controls: Array | None
) -> tuple[Reference | None, Figures]:
    """`controls` holds each row's stratum."""
    cells, selected = partition.cells, predicted == partition.rows.favorable
    rates, intervals = rates_of(cells, selected)
    reference = reference_of(partition, rates.values)
    if reference and not rates.values[reference.group] > 0:
        reference = None
    ratios = reference.ratios(rates) if reference else [np.full(cells.n_groups, np.nan)] * 3
    figures: Figures = {
        "n_selected": hits_of(cells, selected),
        "selection_rate": rates.values,
        "selection_rate_interval": intervals,
        **dict(zip(("impact_ratio", "impact_ratio_interval", "p_value"), ratios, strict=True)),
        "under_ratio": (ratios[0] < min_ratio) & ~partition.groups.unknown,
        "class_rates": shares_of(cells.tally(predicted, len(partition.rows.classes))),
    }
    if partition.groups.reference is not None and (highest := _highest(partition, rates.values)):
        figures["ratio_to_highest"] = rates.over(rates[[highest.group]])
    if reference and controls is not None:
        totals, passed = (
            c.tally(controls, controls.max() + 1) for c in (cells, cells.among(selected))
        )
        fields = ("adjusted_ratio", "adjusted_ratio_interval", "adjusted_p_value")
        figures |= zip(fields, reference.adjusted_ratios(totals, passed, rates.sizes), strict=True)
    if reference and isinstance(cells, Mixture):
        weighted = figures["weighted_selection_rate"] = cells.weighted_means(selected)
        figures["weighted_impact_ratio"] = quotient(weighted, weighted[reference.group])
    return reference, figures


def error_figures(partition: Partition, predicted: Array, *, selective: bool) -> Figures:
    """Where one decision has no outcomes, rates among a true class would be 0 or 1 for anyone."""
    rows = partition.rows
    cells = partition.cells.among(rows.known)
    selected, good = predicted == rows.favorable, rows.y == rows.favorable
    table = cells.tally(2 * good + selected, 4).reshape(-1, 2, 2)  # by outcome, then by decision
    given_outcome = shares_of(table) * (np.nan if selective else 1)
    given_decision = shares_of(table.swapaxes(1, 2))
    return {
        "small_classes": partition.small_classes,
        "base_rate": cells.means(good),
        "error_rate": cells.means(predicted != rows.y),
        "false_positive_rate": given_outcome[:, 0, 1],
        "false_negative_rate": given_outcome[:, 1, 0],
        "precision": given_decision[:, 1, 1],
        "false_discovery_rate": given_decision[:, 1, 0],
        "false_omission_rate": given_decision[:, 0, 1],
    }


def numeric_figures(partition: Partition, predicted: Array) -> Figures:
    cells, y, weights = partition.cells, partition.rows.y, partition.rows.design.weights
    assert isinstance(cells, Cells)
    known, moments = cells.among(partition.rows.known), GroupMoments.of(cells, predicted)
    radii = student(moments.sizes) * np.sqrt(quotient(moments.variances, moments.sizes - 1))
    quantiles = [
        np.quantile(predicted[rows], QUANTILES, method="inverted_cdf", weights=weights[rows])
        for rows in cells.members
    ]
    return {
        "mean_prediction": moments.means,
        "mean_prediction_interval": np.column_stack([moments.means - radii, moments.means + radii]),
        "quantiles": np.array(quantiles),
        "mean_target": known.means(y),
        "mean_error": known.means(predicted - y),
        "mean_absolute_error": known.means(np.abs(predicted - y)),
        "root_mean_squared_error": np.sqrt(known.means((predicted - y) ** 2)),
    }


@dataclass(frozen=True, eq=False)
class GroupMoments:
    means: Array
    variances: Array
    sizes: Array  # effective

    @classmethod
    def of(cls, cells: Cells | Mixture, values: Array) -> Self:
        centre = np.nanmean(values)  # so that the squares lose no digits
        means = cells.means(values - centre)
        variances = (cells.means((values - centre) ** 2) - means**2).clip(0)
        return cls(means + centre, variances, cells.sizes_for(values - centre))


def _highest(partition: Partition, values: Array) -> Reference | None:
    """Within a stratum every group may be small, and the highest of those then serves."""
    eligible = (
        partition.groups.compared if partition.groups.compared.any() else ~partition.groups.unknown
    )
    eligible = eligible & ~np.isnan(values)
    return Reference.highest(values, eligible) if eligible.any() else None


# A score by group: who is above its median, how far the groups lie apart, how well it ranks.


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
            figures["ks_distance"] = self._distances(cells, partition.groups.names, reference.group)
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
        raise InputError(Argument("scores"), " has no values. Fill it in, or leave it out.")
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


# From one set of predictions to the table of any partition's groups.

RARE = 0.02
"""New York City's Local Law 144 lets an auditor leave a smaller category out of the ratios."""


@dataclass(frozen=True, eq=False)
class Tabulator:
    attributes: Attributes
    predicted: Array
    scores: AuditedScores | None
    min_ratio: float
    selective: bool  # some decision has next to no outcomes

    def table(self, partition: Partition) -> GroupTable:
        cells, controls = partition.cells, self.attributes.controls
        kind: type[ClassGroup | NumericGroup]
        if partition.rows.classes:
            strata = controls.codes if controls and partition in self.attributes.shown else None
            reference, figures = selection_figures(
                partition, self.predicted, self.min_ratio, strata
            )
            figures |= error_figures(partition, self.predicted, selective=self.selective)
            kind = ClassGroup
        else:
            kind, figures = NumericGroup, numeric_figures(partition, self.predicted)
            reference = reference_of(partition, figures["mean_prediction"])
        if self.scores:
            figures |= self.scores.figures(partition, reference)
        shares = cells.counts / max(cells.counts.sum(), 1)
        figures |= {
            "name": partition.groups.names,
            "n_rows": cells.counts,
            "status": partition.statuses,
            "n_outcomes": cells.among(partition.rows.known).counts,
            "share": shares,
            "under_two_percent": (shares < RARE) & ~partition.groups.unknown,
        }
        rows = zip(*map(_plain, figures.values()), strict=True)
        groups: Any = tuple(kind(**dict(zip(figures, row, strict=True))) for row in rows)
        return GroupTable(
            partition.groups.columns,
            groups,
            partition.groups.names[reference.group] if reference else partition.groups.reference,
            partition.groups.reference is not None,
            int(cells.counts[partition.groups.unknown].sum()),
            partition.within,
        )


def _plain(column: Any) -> list[Any]:
    """Python's own numbers, a tuple for each row of a matrix, and None for NaN."""
    if not isinstance(column, np.ndarray):
        return list(column)
    missing = np.isnan(column.sum(axis=1) if column.ndim > 1 else column)
    values = map(tuple, column.tolist()) if column.ndim > 1 else column.tolist()
    return [None if absent else value for value, absent in zip(values, missing, strict=True)]
