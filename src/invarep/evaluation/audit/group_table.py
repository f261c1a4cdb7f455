"""What a model predicts for each group, and how often it is wrong there."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from invarep._display import text_table
from invarep._typing import Array
from invarep.evaluation.audit.columns import columns_of
from invarep.evaluation.audit.partition import Partition, Status
from invarep.metrics.intervals import ALPHA, Interval, wilson

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class Group:
    """One row of a group table. A "small" or "unknown" group is no part of any gap."""

    name: str
    n_rows: int
    status: Status


@dataclass(frozen=True)
class ClassGroup(Group):
    """Positive means favourable. A rate is None where the group has no rows to take it over."""

    selection_rate: float
    selection_rate_interval: Interval
    impact_ratio: float | None  # the selection rate over the reference group's
    base_rate: float  # the share whose true label is the favourable one
    error_rate: float
    false_positive_rate: float | None
    false_negative_rate: float | None


@dataclass(frozen=True)
class NumericGroup(Group):
    """An error is the prediction minus the target."""

    mean_prediction: float
    mean_prediction_interval: Interval | None  # None for a single row
    quantiles: tuple[float, ...]  # of the predictions, at QUANTILES
    mean_target: float
    mean_error: float
    mean_absolute_error: float
    root_mean_squared_error: float


@dataclass(frozen=True)
class GroupTable:
    """The groups of one sensitive column, or of the intersection of all."""

    columns: tuple[str, ...]
    groups: tuple[ClassGroup, ...] | tuple[NumericGroup, ...]
    reference: str | None = None  # the compared group with the highest selection rate

    def __str__(self) -> str:
        return text_table(text_rows(self))


def text_rows(table: GroupTable) -> list[list[str]]:
    """The heading and the groups, in few enough columns for a terminal."""
    shown = {c.short_title: c for c in columns_of(table.groups) if c.short_title}
    rows = [
        [g.name + " (small)" * (g.status == "small"), *(c.text(g) for c in shown.values())]
        for g in table.groups
    ]
    return [[", ".join(table.columns), *shown], *rows]


def class_table(partition: Partition, y: Array, predicted: Array, favorable: int) -> GroupTable:
    selected, deserving = predicted == favorable, y == favorable
    rates = partition.means(selected)
    lower, upper = wilson(rates, partition.sizes)
    eligible = np.where([status == "compared" for status in partition.statuses], rates, 0)
    highest = eligible.max()
    base, errors = partition.means(deserving), partition.means(predicted != y)
    false_positives = partition.means(selected, among=~deserving)
    false_negatives = partition.means(~selected, among=deserving)
    groups = tuple(
        ClassGroup(
            name,
            int(partition.counts[g]),
            partition.statuses[g],
            selection_rate=float(rates[g]),
            selection_rate_interval=(float(lower[g]), float(upper[g])),
            impact_ratio=float(rates[g] / highest) if highest > 0 else None,
            base_rate=float(base[g]),
            error_rate=float(errors[g]),
            false_positive_rate=_optional(false_positives[g]),
            false_negative_rate=_optional(false_negatives[g]),
        )
        for g, name in enumerate(partition.names)
    )
    reference = partition.names[eligible.argmax()] if highest > 0 else None
    return GroupTable(partition.columns, groups, reference)


def numeric_table(partition: Partition, y: Array, predicted: Array) -> GroupTable:
    means, targets, errors = partition.means(predicted), partition.means(y), predicted - y
    freedom = np.where(partition.sizes > 1.5, partition.sizes - 1, np.nan)
    variances = partition.means((predicted - means[partition.codes]) ** 2)
    radii = stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(variances / freedom)
    absolute, squared = partition.means(np.abs(errors)), partition.means(errors**2)
    members = np.split(np.argsort(partition.codes, kind="stable"), partition.counts.cumsum()[:-1])
    groups = tuple(
        NumericGroup(
            name,
            len(rows),
            partition.statuses[g],
            mean_prediction=float(means[g]),
            mean_prediction_interval=_around(float(means[g]), float(radii[g])),
            quantiles=_quantiles(predicted[rows], partition.weights[rows]),
            mean_target=float(targets[g]),
            mean_error=float(means[g] - targets[g]),
            mean_absolute_error=float(absolute[g]),
            root_mean_squared_error=float(np.sqrt(squared[g])),
        )
        for g, (name, rows) in enumerate(zip(partition.names, members, strict=True))
    )
    return GroupTable(partition.columns, groups)


def _optional(rate: float) -> float | None:
    return None if np.isnan(rate) else float(rate)


def _around(centre: float, radius: float) -> Interval | None:
    return (centre - radius, centre + radius) if np.isfinite(radius) else None


def _quantiles(values: Array, weights: Array) -> tuple[float, ...]:
    return tuple(np.quantile(values, QUANTILES, method="inverted_cdf", weights=weights).tolist())
