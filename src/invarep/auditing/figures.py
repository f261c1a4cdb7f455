"""From one set of predictions to group tables. Each figure is computed for all cells at once."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.auditing.attributes import RARE, Partition
from invarep.auditing.result import QUANTILES, ClassGroup, GroupTable, NumericGroup
from invarep.metrics.cells import Cells, Mixture, quotient, shares_of, student
from invarep.metrics.distributions import Distributions
from invarep.metrics.rates import Rates, Reference, ratio
from invarep.metrics.utility import separation

Figures: TypeAlias = dict[str, Any]
"""From a field of a group to its value in every cell. NaN stands for None."""


@dataclass(frozen=True, eq=False)
class AuditedScores:
    values: Array  # NaN where missing; the high end is the favourable one
    sign: int  # -1 if that took reversing them
    present: Array
    median: float
    median_passes: bool  # it is the top value: nobody is above it, so those at it are set apart
    above_median: Array

    @classmethod
    def of(cls, values: Array, sign: int, weights: Array) -> Self:
        present = ~np.isnan(values)
        median = np.quantile(values[present], 0.5, method="inverted_cdf", weights=weights[present])
        passes = bool(median == np.nanmax(values))
        above = values >= median if passes else values > median
        return cls(values, sign, present, float(median), passes, above)


@dataclass(frozen=True, eq=False)
class Tabulator:
    predicted: Array
    scores: AuditedScores | None
    min_ratio: float
    selective: bool  # some decision has next to no outcomes

    def tables(
        self, partition: Partition, in_gap: Array, controls: Array | None = None
    ) -> list[GroupTable]:
        """One for each stratum. `controls` holds each row's stratum for the adjusted ratios."""
        groups = partition.groups
        figures, reference = self._figures(partition, controls)
        for cells in partition.cells.estimates[1:]:
            other, _ = self._figures(replace(partition, cells=cells), controls, reference)
            figures |= _spanning(figures, other)
        figures |= _counts(partition) | {"in_gap": in_gap}
        kind = ClassGroup if partition.rows.classes else NumericGroup
        members = defaultdict[int, Any](list)
        for stratum, *values in zip(partition.strata, *map(_plain, figures.values()), strict=True):
            members[stratum].append(kind(**dict(zip(figures, values, strict=True))))
        own = np.flatnonzero(reference.is_own)
        highest = {partition.strata[cell]: groups.names[cell] for cell in own}
        return [
            GroupTable(
                groups.columns,
                tuple(group for group in found if group.n_rows),
                groups.reference or highest.get(stratum),
                groups.reference is not None,
                sum(group.n_rows for group in found if group.status == "unknown"),
                partition.within[stratum],
            )
            for stratum, found in members.items()
        ]

    def _figures(
        self, partition: Partition, controls: Array | None, reference: Reference | None = None
    ) -> tuple[Figures, Reference]:
        rows, predicted = partition.rows, self.predicted
        if rows.classes:
            rates = shares_of(partition.cells.tally(predicted, len(rows.classes)))
            figures: Figures = {"class_rates": rates, "small_classes": partition.small_classes}
            figures["error_rate"] = partition.known.means(predicted != rows.y)
            favoured = np.nan * rates[:, 0] if rows.favorable is None else rates[:, rows.favorable]
        else:
            figures = _of_amounts(predicted, partition)
            favoured = figures["mean_prediction"]
        reference = reference or _reference(partition, favoured)
        if rows.favorable is not None:
            figures |= self._selection(partition, favoured, reference, controls)
            figures |= self._errors(partition) if rows.known.any() else {}
        if self.scores:
            figures |= _of_scores(self.scores, partition, reference)
        return figures, reference

    def _selection(
        self, partition: Partition, values: Array, reference: Reference, controls: Array | None
    ) -> Figures:
        cells, selected = partition.cells, self.predicted == partition.rows.favorable
        rates = Rates(values, cells.sizes_for(selected))
        ratios = reference.ratios(rates)
        figures: Figures = {
            "n_selected": _hits(cells, selected, values),
            "selection_rate": values,
            "selection_rate_interval": rates.intervals,
            **dict(zip(("impact_ratio", "impact_ratio_interval", "p_value"), ratios, strict=True)),
            "under_ratio": (ratios[0] < self.min_ratio) & ~partition.groups.unknown,
        }
        if partition.groups.reference is not None:
            highest = Reference.highest(values, partition.strata, partition.may_be_highest)
            figures["ratio_to_highest"] = ratio(values, highest.of(values))
        if controls is not None:
            n_strata = controls.max() + 1
            totals, passed = (c.tally(controls, n_strata) for c in (cells, cells.among(selected)))
            adjusted = reference.adjusted_ratios(totals, passed, rates.sizes)
            fields = "adjusted_ratio", "adjusted_ratio_interval", "adjusted_p_value"
            figures |= zip(fields, adjusted, strict=True)
        return figures

    def _errors(self, partition: Partition) -> Figures:
        """Where one decision has no outcomes, rates in a true class would be 0 or 1 for anyone."""
        rows, selected = partition.rows, self.predicted == partition.rows.favorable
        table = partition.known.tally(2 * rows.good + selected, 4).reshape(-1, 2, 2)
        given_outcome = shares_of(table) * (np.nan if self.selective else 1)
        given_decision = shares_of(table.swapaxes(1, 2))
        figures = {
            "base_rate": shares_of(table.sum(axis=2))[:, 1],
            "false_positive_rate": given_outcome[:, 0, 1],
            "false_negative_rate": given_outcome[:, 1, 0],
            "precision": given_decision[:, 1, 1],
            "false_discovery_rate": given_decision[:, 1, 0],
            "false_omission_rate": given_decision[:, 0, 1],
        }
        if (selected & ~rows.known).any():
            figures["false_discovery_range"] = rows.bad_rates(partition.cells.among(selected))
        return figures


def _counts(partition: Partition) -> Figures:
    """What holds whatever is predicted."""
    cells, groups = partition.cells, partition.groups
    figures = {
        "name": groups.names,
        "n_rows": cells.counts,
        "status": np.select([groups.unknown, groups.compared], ["unknown", "compared"], "small"),
        "unstated": groups.unstated,
        "n_outcomes": partition.known.counts,
        "share": partition.shares,
        "under_two_percent": (partition.shares < RARE) & ~groups.unknown,
    }
    has_subjects = cells.design.subjects is not None and not isinstance(cells, Mixture)
    return figures | {"n_subjects": cells.n_subjects if has_subjects else [None] * cells.n_groups}


def _of_amounts(predicted: Array, partition: Partition) -> Figures:
    cells, known, errors = partition.cells, partition.known, predicted - partition.rows.y
    means, variances, sizes = _moments(cells, predicted)
    quantiles = np.full((cells.n_groups, len(QUANTILES)), np.nan)
    for cell in np.flatnonzero(cells.counts):
        values, weights = (of[cells.members[cell]] for of in (predicted, cells.design.weights))
        quantiles[cell] = np.quantile(values, QUANTILES, method="inverted_cdf", weights=weights)
    return {
        **_with_interval("mean_prediction", means, quotient(variances, sizes - 1), student(sizes)),
        "quantiles": quantiles,
        "mean_target": known.means(partition.rows.y),
        "mean_error": known.means(errors),
        "mean_absolute_error": known.means(np.abs(errors)),
        "root_mean_squared_error": np.sqrt(known.means(errors**2)),
    }


def _of_scores(scores: AuditedScores, partition: Partition, reference: Reference) -> Figures:
    """Who is above the median, how far each cell lies from its reference, how well it is ranked."""
    cells, rows, above = partition.cells.among(scores.present), partition.rows, scores.above_median
    rates = Rates(cells.means(above), cells.sizes_for(above))
    figures = {
        "n_scores": cells.counts,
        "n_above_median": _hits(cells, above, rates.values),
        "above_median": rates.values,
        "above_median_interval": rates.intervals,
        **_mean_scores(scores, cells, reference),
    }
    if rows.favorable is not None or not rows.classes:
        ratios, ends, _ = _reference(partition, rates.values).ratios(rates)
        figures |= {"above_median_ratio": ratios, "above_median_ratio_interval": ends}
    if isinstance(cells, Mixture):  # its weights, of which some are negative, are no distribution
        return figures
    if cells.n_groups > 1:
        distances = Distributions(cells, scores.values).distances(reference.cells.clip(0))
        figures["ks_distance"] = np.where(reference.cells < 0, np.nan, distances)
    if rows.favorable is not None:
        found = separation(cells.among(rows.known), scores.values, rows.good)
        figures |= zip(("auc", "auc_interval", "ks"), found, strict=True)
    return figures


def _mean_scores(scores: AuditedScores, cells: Cells, reference: Reference) -> Figures:
    """With Cohen's d, which has Welch's error for the difference and Hedges' for the deviation."""
    (means, variances, sizes), of = _moments(cells, scores.values), reference.of
    errors, squares = quotient(variances, sizes - 1), cells.counts * variances
    pooled = quotient(squares + of(squares), cells.counts + of(cells.counts) - 2)
    d = quotient(means - of(means), np.sqrt(pooled))
    d_errors = quotient(errors + of(errors), pooled) + quotient(d**2, 2 * (sizes + of(sizes)))
    factors = student(np.minimum(sizes, of(sizes)), reference.n_tests)
    factors[reference.is_own] = np.nan
    figures = _with_interval("mean_score", scores.sign * means, errors, student(sizes))
    return figures | _with_interval("standardised_mean_difference", d, d_errors, factors)


def _moments(cells: Cells, values: Array) -> tuple[Array, Array, Array]:
    """Each cell's mean, variance and effective size."""
    centre = np.nanmean(values)  # so that the squares lose no digits
    means = cells.means(values - centre)
    variances = (cells.means((values - centre) ** 2) - means**2).clip(0)
    return means + centre, variances, cells.sizes_for(values - centre)


def _with_interval(field: str, values: Array, variances: Array, factors: Array) -> Figures:
    """A figure, give or take so many of its standard errors."""
    ends = values[:, None] + np.outer(factors * np.sqrt(variances), [-1, 1])
    return {field: values, f"{field}_interval": ends}


def _reference(partition: Partition, values: Array) -> Reference:
    """The named group, or else the one with the highest value."""
    is_named = partition.groups.reference is not None
    rivals = partition.is_reference if is_named else partition.may_be_highest
    return Reference.highest(values, partition.strata, rivals)


def _hits(cells: Cells, hits: Array, rates: Array) -> Array:
    """The number of marked rows in each cell; an estimate where groups are probabilities."""
    if cells.design.is_simple or isinstance(cells, Mixture):
        return np.rint(np.nan_to_num(rates).clip(0, 1) * cells.counts).astype(int)
    return cells.among(hits).counts


def _spanning(regressed: Figures, weighted: Figures) -> Figures:
    """What the second estimate from probabilities adds. Intervals and tests allow for either."""
    figures = {}
    for field, other in weighted.items():
        if field in ("selection_rate", "impact_ratio"):
            figures[f"weighted_{field}"] = other
        elif field.endswith("p_value"):
            figures[field] = np.maximum(regressed[field], other)
        elif field.endswith(("_interval", "_range")):
            own, both = regressed[field], np.hstack([regressed[field], other])
            ends = np.column_stack([np.fmin.reduce(both, axis=1), np.fmax.reduce(both, axis=1)])
            figures[field] = np.where(np.isnan(own), np.nan, ends)
    return figures


def _plain(column: Any) -> list[Any]:
    """Python's own numbers, a tuple for each row of a matrix, and None for NaN."""
    if not isinstance(column, np.ndarray):
        return list(column)
    if column.ndim == 1:
        return [value if value == value else None for value in column.tolist()]
    return [
        tuple(row) if row[0] == row[0] and row[-1] == row[-1] else None for row in column.tolist()
    ]
