"""Rows prepared once, against which many predictions can then be measured cheaply."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._errors import InputError, Parameter
from invarep._typing import Array, Data, Label
from invarep.core.label_bound import label_bound
from invarep.criteria import CRITERIA, Criterion
from invarep.data.frames import check_lengths
from invarep.evaluation.audit.group_table import GroupTable, class_table, numeric_table
from invarep.evaluation.audit.partition import Partition
from invarep.evaluation.audit.result import Audit, Comparison
from invarep.metrics.dependence import Dependence, measure_hsic
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.intervals import Gap
from invarep.metrics.labels import as_numbers, class_codes, complete_column
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import Stratum, split_strata
from invarep.metrics.utility import Accuracy, RSquared
from invarep.metrics.variables import MixedColumns


@dataclass(frozen=True, eq=False)
class Auditor(ABC):
    """Made by `prepare_audit`. Its methods take predictions as given, and never warn."""

    kept: Array  # marks the caller's rows of positive weight; everything else is of those rows
    y: Array  # class codes or numbers
    partitions: Sequence[Partition]  # the gaps are taken over the last
    continuous_s: MixedColumns | None  # the rows where it is known
    criterion: Criterion
    notes: tuple[str, ...]
    random_state: int

    def audit(self, y_pred: Data) -> Audit:
        predicted = self._read(y_pred)
        utility = self._utility.measure(predicted)
        gaps = {criterion: gap.measure(predicted) for criterion, gap in self.gaps.items()}
        favorable_label, selection_rate = self._selection(predicted)
        return Audit(
            n_rows=len(predicted),
            utility_name=self._utility.name,
            utility=utility.value,
            utility_interval=utility.interval,
            constant_utility=self._utility.constant,
            criterion=self.criterion.name,
            gap_name=self.gap_name,
            gap=gaps[self.criterion.name].value,
            gap_interval=gaps[self.criterion.name].interval,
            noise_floor=gaps[self.criterion.name].noise_floor,
            gaps=gaps,
            favorable_label=favorable_label,
            selection_rate=selection_rate,
            hsic=self._hsic(predicted),
            tables=tuple(self._table(partition, predicted) for partition in self.partitions),
            notes=self.notes,
        )

    def scores(self, y_pred: Data) -> tuple[float, float]:
        """Return the utility and the criterion's gap alone."""
        predicted = self._read(y_pred)
        return self._utility.measure(predicted).value, self._gap.value(predicted)

    def headline(self, y_pred: Data) -> tuple[float, Gap]:
        """Return the utility, and the criterion's gap with its interval and noise floor."""
        predicted = self._read(y_pred)
        return self._utility.measure(predicted).value, self._gap.measure(predicted)

    def compare(self, first: Data, second: Data) -> Comparison:
        """Return the utility and the criterion's gap of `first` minus those of `second`."""
        a, b = self._read(first), self._read(second)
        return Comparison(self._utility.difference(a, b), self._gap.difference(a, b))

    def dependence(self, y_pred: Data) -> float:
        """Return dep(z, s), where s is the group and z is the prediction as a number.

        That number is the favourable decision or the predicted value, in standard deviations of
        the same for the target.
        """
        partition, weights = self.partitions[-1], self._weights
        shares = np.bincount(partition.codes, weights) / weights.sum()
        means, y = partition.means(self._numbers(self._read(y_pred))), self._numbers(self.y)
        covariances = shares * (means - shares @ means)  # with each group's indicator
        variance = np.cov(y, aweights=weights, ddof=0)
        return float(covariances @ covariances / (shares @ (1 - shares) * variance or np.inf))

    @property
    def gap_name(self) -> str:
        return self.criterion.name

    @property
    @abstractmethod
    def gaps(self) -> Mapping[str, RateGap | DistributionGap]:
        """The criteria that have two groups to compare."""

    @property
    @abstractmethod
    def _utility(self) -> Accuracy | RSquared: ...

    @abstractmethod
    def _encode(self, y_pred: Data) -> Array: ...

    @abstractmethod
    def _variable(self, predicted: Array) -> MixedColumns: ...

    @abstractmethod
    def _table(self, partition: Partition, predicted: Array) -> GroupTable: ...

    def _selection(self, predicted: Array) -> tuple[Label | None, float | None]:
        return None, None

    def _numbers(self, values: Array) -> Array:
        return values

    @property
    def _gap(self) -> RateGap | DistributionGap:
        return self.gaps[self.criterion.name]

    @property
    def _weights(self) -> Array:
        return self.partitions[-1].weights

    def _read(self, y_pred: Data) -> Array:
        predicted = self._encode(y_pred)
        check_lengths(y_true=self.kept, y_pred=predicted)
        return predicted[self.kept]

    def _strata(self, criterion: Criterion, is_favorable: Array) -> list[Stratum]:
        partition, codes = self.partitions[-1], criterion.strata(self.y, is_favorable)
        counted = partition.counted(criterion, is_favorable)
        return split_strata(codes, partition.codes, self._weights, counted)

    def _hsic(self, predicted: Array) -> Dependence | None:
        if self.continuous_s is None:
            return None
        known = ~self.partitions[-1].unknown[self.partitions[-1].codes]
        z = self._variable(predicted[known])
        return measure_hsic(z, self.continuous_s, self._weights[known], self.random_state)


@dataclass(frozen=True, eq=False)
class ClassAuditor(Auditor):
    classes: Sequence[Label]
    favorable: int
    balanced: bool

    def label_bound(self, gaps: Iterable[float], selection_rate: float | None = None) -> Array:
        """Return the best utility that any predictor has on these rows at each parity gap."""
        partition = self.partitions[-1]
        counts = np.zeros(partition.class_sizes.shape)
        np.add.at(counts, (self.y, partition.codes), self._weights)
        return label_bound(
            counts,
            gaps,
            balanced=self.balanced,
            constrained=np.equal(partition.statuses, "compared"),
            selection_rate=selection_rate,
            favorable=self.favorable,
        )

    @cached_property
    def gaps(self) -> Mapping[str, RateGap]:
        is_favorable = np.arange(len(self.classes)) == self.favorable
        return {
            name: RateGap(strata, criterion.compares(is_favorable), self.random_state)
            for name, criterion in CRITERIA.items()
            if (strata := self._strata(criterion, is_favorable))
        }

    @cached_property
    def _utility(self) -> Accuracy:
        return Accuracy(self.y, self._weights, self.balanced)

    def _encode(self, y_pred: Data) -> Array:
        return class_codes(complete_column(y_pred, "y_pred"), self.classes)

    def _variable(self, predicted: Array) -> MixedColumns:
        return MixedColumns(predicted, np.empty((len(predicted), 0)))

    def _table(self, partition: Partition, predicted: Array) -> GroupTable:
        return class_table(partition, self.y, predicted, self.favorable)

    def _selection(self, predicted: Array) -> tuple[Label, float]:
        rate = np.average(predicted == self.favorable, weights=self._weights)
        return self.classes[self.favorable], float(rate)

    def _numbers(self, values: Array) -> Array:
        return values == self.favorable


@dataclass(frozen=True, eq=False)
class NumericAuditor(Auditor):
    def __post_init__(self) -> None:
        if np.ptp(self.y) == 0:
            raise InputError(
                Parameter("y_true"),
                " is constant, so R2 has no meaning. Pass rows where it varies.",
            )

    @property
    def gap_name(self) -> str:
        return "kolmogorov_smirnov"

    @cached_property
    def gaps(self) -> Mapping[str, DistributionGap]:
        strata = self._strata(self.criterion, np.ones(1, bool))
        return (
            {self.criterion.name: DistributionGap(strata[0], self.random_state)} if strata else {}
        )

    @cached_property
    def _utility(self) -> RSquared:
        return RSquared(self.y, self._weights)

    def _encode(self, y_pred: Data) -> Array:
        return as_numbers(complete_column(y_pred, "y_pred"), "y_pred")

    def _variable(self, predicted: Array) -> MixedColumns:
        return MixedColumns(np.zeros(len(predicted), dtype=np.intp), predicted[:, None])

    def _table(self, partition: Partition, predicted: Array) -> GroupTable:
        return numeric_table(partition, self.y, predicted)
