"""The figures of a group table, each computed for all groups at once."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from invarep._typing import Array
from invarep.evaluation.audit.partition import Partition
from invarep.metrics.cells import Cells, quotient, shares_of
from invarep.metrics.intervals import rate_limits, student
from invarep.metrics.mixture import Mixture
from invarep.metrics.ratios import Rates, Reference

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)

Figures: TypeAlias = dict[str, Any]
"""From a field of a group to its value in every group. NaN stands for None."""


def reference_of(partition: Partition, values: Array) -> Reference | None:
    """The named group if it has rows here, or else the compared one with the highest value."""
    if partition.reference is None:
        return _highest(partition, values)
    if partition.reference not in partition.names:
        return None
    return Reference.named(partition.names.index(partition.reference), len(partition.names))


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
        "under_ratio": (ratios[0] < min_ratio) & ~partition.unknown,
        "class_rates": shares_of(cells.tally(predicted, len(partition.rows.classes))),
    }
    if partition.reference is not None and (highest := _highest(partition, rates.values)):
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
    eligible = partition.compared if partition.compared.any() else ~partition.unknown
    eligible = eligible & ~np.isnan(values)
    return Reference.highest(values, eligible) if eligible.any() else None
