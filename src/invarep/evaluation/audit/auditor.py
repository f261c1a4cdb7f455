"""Rows prepared once, against which many predictions can then be measured cheaply."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._typing import Array, Data
from invarep.core.label_bound import label_bound
from invarep.criteria import CRITERIA, Criterion
from invarep.data.frames import check_lengths
from invarep.evaluation.audit import caveats
from invarep.evaluation.audit.attributes import Attributes
from invarep.evaluation.audit.criterion_gap import CriterionGap
from invarep.evaluation.audit.partition import Partition
from invarep.evaluation.audit.result import Audit, Comparison
from invarep.evaluation.audit.rows import AuditedRows
from invarep.evaluation.audit.scores import AuditedScores
from invarep.evaluation.audit.tables import Tabulator
from invarep.metrics.cells import Sampling, shares_of
from invarep.metrics.dependence import Dependence, measure_hsic
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.intervals import Gap
from invarep.metrics.labels import as_numbers, complete_column, predicted_codes
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import too_few_rows
from invarep.metrics.utility import Accuracy, RSquared, UtilityName
from invarep.metrics.variables import MixedColumns


@dataclass(frozen=True, eq=False)
class Auditor:
    """Made by `prepare_audit`. Its methods take predictions as given, and never warn."""

    kept: Array  # marks the caller's rows of positive weight; everything else is of those rows
    rows: AuditedRows
    attributes: Attributes
    criterion: Criterion
    balanced: bool
    min_ratio: float
    random_state: int

    def audit(self, y_pred: Data, scores: Data = None, *, low_is_favorable: bool = False) -> Audit:
        rows, predicted, name = self.rows, self._read(y_pred), self.criterion.name
        unobserved, chosen = rows.unobserved(predicted), self._gaps[name]
        unmeasured = {
            key: reason
            for key, gap in self._gaps.items()
            if (reason := caveats.obstacle(CRITERIA[key], gap, self.partitions[-1], unobserved))
        }
        gaps = {
            key: gap.measure(predicted) for key, gap in self._gaps.items() if key not in unmeasured
        }
        gap, counted = gaps.get(name), chosen.counted if name in gaps else None
        overlooked = chosen.overlooked(predicted, gap.compared_interval[0] if gap else 0)
        notes = caveats.of_groups(self.attributes, self.criterion, chosen.small, overlooked)
        utility = self._utility.measure(predicted) if rows.known.any() else None
        scored = None
        if scores is not None:
            scored = AuditedScores.of(scores, self.kept, rows.design, low_is_favorable)
        tabulator = Tabulator(self.attributes, predicted, scored, self.min_ratio, bool(unobserved))
        overall = tabulator.table(self.attributes.everyone).groups[0]
        return Audit(
            n_rows=len(predicted),
            n_outcomes=int(rows.known.sum()),
            n_subjects=rows.design.n_subjects,
            is_weighted=bool(np.ptp(rows.design.weights)),
            classes=tuple(rows.classes),
            favorable_label=rows.classes[rows.favorable] if rows.classes else None,
            selection_rate=getattr(overall, "selection_rate", None),
            utility_name=self.utility_name,
            utility=utility.value if utility else None,
            utility_interval=utility.interval if utility else None,
            constant_utility=self._utility.constant if utility else None,
            criterion=name,
            gap_name=self.gap_name,
            gap=gap.value if gap else None,
            gap_interval=gap.interval if gap else chosen.bounds(predicted),
            compared_interval=gap.compared_interval if gap else None,
            noise_floor=gap.noise_floor if gap else None,
            contrast=counted.contrast(predicted) if counted else None,
            overlooked=overlooked,
            min_ratio=self.min_ratio,
            lowest_ratio=chosen.lowest_ratio(predicted, rows.favorable) if gap else None,
            gaps=gaps,
            unmeasured=unmeasured,
            control_features=self.attributes.controls.columns if self.attributes.controls else (),
            hsic=self._hsic(predicted),
            low_score_is_favorable=low_is_favorable,
            overall=overall,
            tables=tuple(map(tabulator.table, self.partitions)),
            tables_within=tuple(map(tabulator.table, self.attributes.within(self.partitions))),
            intersections=len(self.attributes.judged) == 1,
            uncounted=caveats.uncounted(self.attributes, chosen),
            notes=notes + caveats.of_outcomes(rows, predicted) + (scored.notes if scored else ()),
        )

    def scores(self, y_pred: Data) -> tuple[float, float]:
        """Return the utility and the criterion's gap alone."""
        predicted = self._read(y_pred)
        return self._utility.measure(predicted).value, self._counted.value(predicted)

    def headline(self, y_pred: Data) -> tuple[float, Gap]:
        """Return the utility, and the criterion's gap over the cells that count."""
        predicted = self._read(y_pred)
        return self._utility.measure(predicted).value, self._counted.measure(predicted)

    def compare(self, first: Data, second: Data) -> Comparison:
        """Return the utility and the criterion's gap of `first` minus those of `second`."""
        a, b = self._read(first), self._read(second)
        return Comparison(self._utility.difference(a, b), self._counted.difference(a, b))

    def dependence(self, y_pred: Data) -> float:
        """Return dep(z, s), where s is the group and z is the prediction as a number.

        That number is the favourable decision or the predicted value, in standard deviations of
        the same for the target. Of attributes that are compared apart, the largest counts.
        """
        z, known, found = self._numbers(self._read(y_pred)), self.rows.known, []
        variance = np.cov(self._numbers(self.y)[known], aweights=self.design.weights[known], ddof=0)
        for partition in self.compared_partitions:
            shares, means = shares_of(partition.cells.totals), partition.cells.means(z)
            covariances = shares * (means - shares @ means)  # with each group's indicator
            found.append(covariances @ covariances / (shares @ (1 - shares) * variance or np.inf))
        return float(max(found))

    def label_bound(
        self, gaps: Iterable[float], selection_rate: float | None = None
    ) -> Array | None:
        """Return the best utility that any predictor has on these rows at each parity gap.

        It is known for one set of groups that are all compared with each other, on full outcomes.
        """
        partition, *others = self.compared_partitions
        if others or partition.reference is not None or not self.rows.known.all():
            return None
        return label_bound(
            partition.cells.tally(self.y, len(self.rows.classes)).T,
            gaps,
            balanced=self.balanced,
            constrained=partition.compared,
            selection_rate=selection_rate,
            favorable=self.rows.favorable,
        )

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Those that hold whatever is predicted."""
        small = self._gaps[self.criterion.name].small
        return caveats.of_groups(self.attributes, self.criterion, small)

    @property
    def y(self) -> Array:
        return self.rows.y

    @property
    def design(self) -> Sampling:
        return self.rows.design

    @property
    def partitions(self) -> Sequence[Partition]:
        return self.attributes.shown

    @property
    def compared_partitions(self) -> Sequence[Partition]:
        return self.attributes.judged

    @property
    def utility_name(self) -> UtilityName:
        return self._utility.name

    @property
    def gap_name(self) -> str:
        return self.criterion.name if self.rows.classes else "kolmogorov_smirnov"

    @cached_property
    def _gaps(self) -> Mapping[str, CriterionGap]:
        criteria = CRITERIA.values() if self.rows.classes else [self.criterion]
        return {c.name: CriterionGap.of(c, self.attributes, self.random_state) for c in criteria}

    @property
    def _counted(self) -> RateGap | DistributionGap:
        if gap := self._gaps[self.criterion.name].counted:
            return gap
        raise too_few_rows(
            self.partitions[-1].min_size, f"rows to compare for {self.criterion.title}"
        )

    @cached_property
    def _utility(self) -> Accuracy | RSquared:
        if self.rows.classes:
            return Accuracy(self.y, self.design, self.balanced)
        return RSquared(self.y, self.design)

    def _read(self, y_pred: Data) -> Array:
        if classes := self.rows.classes:
            predicted = predicted_codes(y_pred, classes)
        else:
            predicted = as_numbers(complete_column(y_pred, "y_pred"), "y_pred")
        check_lengths(sensitive_features=self.kept, y_pred=predicted)
        return predicted[self.kept]

    def _numbers(self, values: Array) -> Array:
        return values == self.rows.favorable if self.rows.classes else values

    def _hsic(self, predicted: Array) -> Dependence | None:
        if self.attributes.continuous is None:
            return None
        known, s = self.attributes.continuous
        z = MixedColumns(np.zeros(len(s), np.intp), predicted[known, None])
        if self.rows.classes:
            z = MixedColumns(predicted[known], np.empty((len(s), 0)))
        return measure_hsic(z, s, self.design.weights[known], self.random_state)
