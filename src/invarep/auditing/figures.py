"""From one set of predictions to group tables. Each figure is computed for all cells at once."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.auditing.attributes import RARE, Partition
from invarep.auditing.result import QUANTILES, ClassGroup, GroupTable, NumericGroup
from invarep.metrics.cells import Cells, Mixture, Sampling, quotient, shares_of, student
from invarep.metrics.distributions import Distributions
from invarep.metrics.rates import Rates, Reference
from invarep.metrics.utility import separation

Figures: TypeAlias = dict[str, Any]
"""From a field of a group to its value in every cell. NaN stands for None."""


@dataclass(frozen=True, eq=False)
class AuditedScores:
    values: Array  # NaN where missing; the high end is the favourable one
    sign: int  # -1 if that took reversing them
    design: Sampling

    @cached_property
    def present(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def median(self) -> float:
        values, weights = self.values[self.present], self.design.weights[self.present]
        return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))

    @cached_property
    def median_passes(self) -> bool:
        """Where it is the top value, nobody is above it, and so those at it are set apart."""
        return self.median == np.nanmax(self.values)

    @cached_property
    def above_median(self) -> Array:
        return self.values >= self.median if self.median_passes else self.values > self.median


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
        cells, groups, rows = partition.cells, partition.groups, partition.rows
        figures, reference = self._figures(partition, controls)
        if isinstance(cells, Mixture):
            other, _ = self._figures(replace(partition, cells=cells.weighted), controls, reference)
            figures |= _spanning(figures, other)
        figures |= {
            "name": groups.names,
            "n_rows": cells.counts,
            "status": partition.statuses,
            "in_gap": in_gap,
            "unstated": groups.unstated,
            "n_outcomes": partition.known.counts,
            "share": partition.shares,
            "under_two_percent": (partition.shares < RARE) & ~groups.unknown,
        }
        if rows.design.subjects is not None and isinstance(cells, Cells):
            figures["n_subjects"] = cells.n_subjects
        kind, members = ClassGroup if rows.classes else NumericGroup, defaultdict[int, Any](list)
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
        rows = partition.rows
        if rows.classes:
            figures = self._classes(partition)
            favoured = np.full(partition.cells.n_groups, np.nan)
            if rows.favorable is not None:
                favoured = figures["class_rates"][:, rows.favorable]
        else:
            figures = self._amounts(partition)
            favoured = figures["mean_prediction"]
        reference = reference or _reference(partition, favoured)
        if rows.favorable is not None:
            figures |= self._selection(partition, favoured, reference, controls)
            figures |= self._errors(partition) if rows.known.any() else {}
        if self.scores:
            figures |= _of_scores(self.scores, partition, reference)
        return figures, reference

    def _classes(self, partition: Partition) -> Figures:
        rows = partition.rows
        return {
            "class_rates": shares_of(partition.cells.tally(self.predicted, len(rows.classes))),
            "small_classes": partition.small_classes,
            "error_rate": partition.known.means(self.predicted != rows.y),
        }

    def _selection(
        self, partition: Partition, values: Array, reference: Reference, controls: Array | None
    ) -> Figures:
        cells, selected = partition.cells, self.predicted == partition.rows.favorable
        rates = Rates(values, cells.sizes_for(selected))
        ratios = reference.ratios(rates)
        figures: Figures = {
            "n_selected": _hits(cells, selected),
            "selection_rate": values,
            "selection_rate_interval": rates.intervals,
            **dict(zip(("impact_ratio", "impact_ratio_interval", "p_value"), ratios, strict=True)),
            "under_ratio": (ratios[0] < self.min_ratio) & ~partition.groups.unknown,
        }
        if partition.groups.reference is not None:
            highest = Reference.highest(values, partition.strata, partition.may_be_highest)
            figures["ratio_to_highest"] = rates.over(replace(rates, values=highest.of(values)))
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

    def _amounts(self, partition: Partition) -> Figures:
        cells, known, predicted = partition.cells, partition.known, self.predicted
        assert isinstance(cells, Cells)
        moments, errors = GroupMoments.of(cells, predicted), predicted - partition.rows.y
        quantiles = np.full((cells.n_groups, len(QUANTILES)), np.nan)
        for cell in np.flatnonzero(cells.counts):
            values, weights = (of[cells.members[cell]] for of in (predicted, cells.design.weights))
            quantiles[cell] = np.quantile(values, QUANTILES, method="inverted_cdf", weights=weights)
        return {
            "mean_prediction": moments.means,
            "mean_prediction_interval": moments.intervals(),
            "quantiles": quantiles,
            "mean_target": known.means(partition.rows.y),
            "mean_error": known.means(errors),
            "mean_absolute_error": known.means(np.abs(errors)),
            "root_mean_squared_error": np.sqrt(known.means(errors**2)),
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

    @property
    def errors(self) -> Array:
        """The variances of the means."""
        return quotient(self.variances, self.sizes - 1)

    def intervals(self, sign: int = 1) -> Array:
        radii = student(self.sizes) * np.sqrt(self.errors)
        return sign * self.means[:, None] + np.outer(radii, [-1, 1])


def _of_scores(scores: AuditedScores, partition: Partition, reference: Reference) -> Figures:
    """Who is above the median, how far each cell lies from its reference, how well it is ranked."""
    cells, rows, above = partition.cells.among(scores.present), partition.rows, scores.above_median
    moments = GroupMoments.of(cells, scores.values)
    rates = Rates(cells.means(above), cells.sizes_for(above))
    figures = {
        "n_scores": cells.counts,
        "n_above_median": _hits(cells, above),
        "mean_score": scores.sign * moments.means,
        "mean_score_interval": moments.intervals(scores.sign),
        "above_median": rates.values,
        "above_median_interval": rates.intervals,
        **_mean_differences(cells.counts, moments, reference),
    }
    if rows.favorable is not None or not rows.classes:
        ratios, ends, _ = _reference(partition, rates.values).ratios(rates)
        figures |= {"above_median_ratio": ratios, "above_median_ratio_interval": ends}
    if isinstance(cells, Cells) and cells.n_groups > 1:
        distances = Distributions.of(cells, scores.values).distances(reference.cells.clip(0))
        figures["ks_distance"] = np.where(reference.cells < 0, np.nan, distances)
    if isinstance(cells, Cells) and rows.favorable is not None:
        found = separation(cells.among(rows.known), scores.values, rows.good)
        figures |= zip(("auc", "auc_interval", "ks"), found, strict=True)
    return figures


def _mean_differences(counts: Array, moments: GroupMoments, reference: Reference) -> Figures:
    """Cohen's d, with Welch's error for the difference and Hedges' for the deviation."""
    of, sizes, squares = reference.of, moments.sizes, counts * moments.variances
    deviations = np.sqrt(quotient(squares + of(squares), counts + of(counts) - 2))
    differences = quotient(moments.means - of(moments.means), deviations)
    variances = quotient(moments.errors + of(moments.errors), deviations**2)
    variances += quotient(differences**2, 2 * (sizes + of(sizes)))
    radii = student(np.minimum(sizes, of(sizes)), reference.n_tests) * np.sqrt(variances)
    radii[reference.is_own] = np.nan
    return {
        "standardised_mean_difference": differences,
        "standardised_mean_difference_interval": differences[:, None] + np.outer(radii, [-1, 1]),
    }


def _reference(partition: Partition, values: Array) -> Reference:
    """The named group, or else the one with the highest value."""
    is_named = partition.groups.reference is not None
    rivals = partition.is_reference if is_named else partition.may_be_highest
    return Reference.highest(values, partition.strata, rivals)


def _hits(cells: Cells | Mixture, hits: Array) -> Array:
    """The number of marked rows in each cell; an estimate where groups are probabilities."""
    if isinstance(cells, Cells):
        return cells.among(hits).counts
    return np.rint(np.nan_to_num(cells.means(hits)) * cells.counts).astype(int)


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
