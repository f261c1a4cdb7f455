"""Rows prepared once, against which many predictions can then be measured cheaply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress

import numpy as np

from invarep._errors import listing
from invarep._typing import Array, Data, Label
from invarep.auditing.attributes import Attributes, AuditedRows, CriterionCells, Partition
from invarep.auditing.figures import AuditedScores, Tabulator
from invarep.auditing.result import Audit, AuditedGap, AuditedRatio, Comparison, published
from invarep.criteria import CRITERIA, Criterion, every_class
from invarep.data.frames import check_lengths
from invarep.metrics.cells import Cells, Gap, Interval, Sampling, shares_of
from invarep.metrics.dependence import Dependence, measure_hsic
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import Contrast, PairedGap, Strata, too_few_rows
from invarep.metrics.utility import Accuracy, RSquared, UtilityName, label_bound
from invarep.metrics.variables import (
    MixedColumns,
    as_numbers,
    complete_column,
    predicted_codes,
    read_scores,
)


@dataclass(frozen=True, eq=False)
class CriterionGap:
    """One criterion's gap for one set of predictions: over the cells that count, and over all."""

    counted: PairedGap | None
    whole: PairedGap | None
    is_open: bool

    def measure(self, seed: int) -> AuditedGap:
        assert self.counted is not None
        gap = self.counted.measure(seed)
        return AuditedGap(gap.value, self.interval, gap.noise_floor, gap.interval)

    @property
    def interval(self) -> Interval:
        """More cells can only widen a gap. Missing outcomes can narrow it too."""
        if self.counted is None or self.whole is None:
            gap = self.counted or self.whole
            return gap.interval if gap else (0.0, 1.0)
        (low, high), (least, most) = self.counted.interval, self.whole.interval
        return min(low, least) if self.is_open else low, max(high, most)

    def lowest_ratio(self, favorable: int | None) -> AuditedRatio | None:
        """As with the gap, the value is of the cells that count and the interval allows for all."""
        if favorable is None or not isinstance(self.counted, RateGap):
            return None
        if (ratio := self.counted.lowest_ratio(favorable)) is None:
            return None
        low, high = ratio.interval
        if isinstance(self.whole, RateGap):
            least, most = self.whole.ratio_interval(favorable)
            low, high = min(low, least), max(high, most) if self.is_open else high
        widened = replace(ratio, interval=(low, high))
        return AuditedRatio(**vars(widened), compared_interval=ratio.interval)

    @property
    def overlooked(self) -> Contrast | None:
        """A pair that does not count, and yet shows a gap larger than is proven without it."""
        proven = self.counted.interval[0] if self.counted else 0
        return self.whole.surest(above=proven) if self.whole else None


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
    caveats: tuple[str, ...]  # on how the rows were read

    def audit(self, y_pred: Data, scores: Data = None, *, low_is_favorable: bool = False) -> Audit:
        """Measure everything, and return what may be sent on."""
        scored = None if scores is None else self.read_scores(scores, low_is_favorable)
        return published(self.measure(self.read(y_pred), scored))

    def measure(self, predicted: Array, scores: AuditedScores | None) -> Audit:
        """The whole audit, of predictions and scores that have been read."""
        rows, attributes, name = self.rows, self.attributes, self.criterion.name
        unobserved = rows.unobserved(predicted)
        criteria = CRITERIA.values() if rows.classes else [self.criterion]
        obstacles = {each.name: self._obstacle(each, unobserved) for each in criteria}
        found = {key: self._gaps(key, predicted) for key, why in obstacles.items() if not why}
        gaps = {key: gap.measure(self.random_state) for key, gap in found.items()}
        gap, chosen = gaps.get(name), found.get(name)
        if chosen is None:
            chosen = replace(self._gaps(name, predicted), counted=None)
        utility, ends = self._utility.measure(predicted) if rows.known.any() else (None, None)
        tabulator = Tabulator(predicted, scores, self.min_ratio, bool(unobserved))
        (overall,) = tabulator.tables(attributes.everyone, np.ones(1, bool))[0].groups
        controls, in_gap = attributes.controls.codes if attributes.controls else None, self._in_gap
        shown, within = attributes.shown, attributes.within.values()
        return Audit(
            n_rows=overall.n_rows,
            n_outcomes=rows.design.count(rows.known),
            n_subjects=rows.design.n_subjects,
            is_weighted=not rows.design.is_even,
            weight_type=rows.design.weight_type,
            intersections=attributes.intersections,
            control_features=attributes.controls.columns if attributes.controls else (),
            min_ratio=self.min_ratio,
            low_score_is_favorable=bool(scores and scores.sign < 0),
            median_score=scores.sign * scores.median + 0.0 if scores else None,
            median_passes=bool(scores and scores.median_passes),
            classes=tuple(rows.classes),
            favorable_label=None if rows.favorable is None else rows.classes[rows.favorable],
            selection_rate=getattr(overall, "selection_rate", None),
            utility_name=self.utility_name,
            utility=utility.value if utility else None,
            utility_range=ends,
            utility_interval=utility.interval if utility else None,
            constant_utility=self._utility.constant if utility else None,
            criterion=name,
            gap_name=self.gap_name,
            gap=gap.value if gap else None,
            compared_interval=gap.compared_interval if gap else None,
            noise_floor=gap.noise_floor if gap else None,
            gap_interval=chosen.interval,
            uncounted=self._cells(name).uncounted,
            contrast=chosen.counted.widest() if chosen.counted else None,
            surest=chosen.counted.surest() if chosen.counted else None,
            overlooked=chosen.overlooked,
            lowest_ratio=chosen.lowest_ratio(rows.favorable),
            gaps=gaps,
            unmeasured={key: why for key, why in obstacles.items() if why},
            hsic=self._hsic(predicted),
            overall=overall,
            tables=tuple(tabulator.tables(p, in_gap[p], controls)[0] for p in shown),
            tables_within=tuple(table for p in within for table in tabulator.tables(p, in_gap[p])),
            notes=(*self.notes, *self._notes_on(predicted, scores)),
        )

    def gap(self, y_pred: Data) -> Gap:
        """Return the criterion's gap over the cells that count. It needs no target."""
        return self.counted(self.read(y_pred)).measure(self.random_state)

    def gap_value(self, y_pred: Data) -> float:
        """The same without its interval and its noise floor, which take most of the time."""
        return self.counted(self.read(y_pred)).value

    def utility(self, y_pred: Data) -> float:
        """Return the accuracy or R2 on the rows that have an outcome."""
        return self._utility.value(self.read(y_pred))

    def lowest_ratio(self, y_pred: Data) -> AuditedRatio | None:
        """Return that field of an audit alone."""
        return self._gaps(self.criterion.name, self.read(y_pred)).lowest_ratio(self.rows.favorable)

    def compare(self, first: Data, second: Data) -> Comparison:
        """Return the utility and the criterion's gap of `first` minus those of `second`."""
        a, b, rows = self.read(first), self.read(second), self.rows
        utility, ends = self._utility.difference(a, b)
        undecided, break_even = ~rows.known & (a != b) & bool(rows.classes), None
        if undecided.any() and not self.balanced:
            # Each of those rows is a gain where the first is right, and at worst a loss where not.
            share = float(np.average(undecided, weights=rows.design.weights))
            break_even = (1 + utility.value / share) / 2
        return Comparison(
            utility=utility,
            gap=self.counted(a).minus(self.counted(b)),
            utility_range=ends,
            n_undecided=rows.design.count(undecided),
            n_newly_selected=rows.design.count(undecided & (a == rows.favorable)),
            break_even=break_even,
        )

    def dependence(self, y_pred: Data) -> float:
        """Return dep(z, s), where s is the group and z is the prediction as a number.

        That number is the favourable decision or the predicted value, in standard deviations of
        the same for the target. Of attributes that are compared apart, the largest counts.
        """
        rows, found = self.rows, []
        z, y = self.read(y_pred), rows.y[rows.known]
        if rows.classes:
            z, y = rows.is_favorable[z], rows.is_favorable[y]
        variance = np.cov(y, aweights=self.design.weights[rows.known], ddof=0)
        for partition in self.attributes.judged:
            shares, means = shares_of(partition.cells.totals), partition.cells.means(z)
            covariances = shares * (means - shares @ means)  # with each group's indicator
            found.append(covariances @ covariances / (shares @ (1 - shares) * variance or np.inf))
        return float(max(found))

    def label_bound(
        self, gaps: Sequence[float], selection_rate: float | None = None
    ) -> Array | None:
        """Return the best utility that any predictor has on these rows at each parity gap.

        It is known for one set of groups that are all compared with each other, on full outcomes.
        """
        rows, (partition, *others) = self.rows, self.attributes.judged
        if others or partition.groups.reference is not None or not rows.known.all():
            return None
        return label_bound(
            partition.cells.tally(rows.y, len(rows.classes)).T,
            gaps,
            balanced=self.balanced,
            constrained=partition.groups.compared,
            selection_rate=selection_rate,
            favorable=int(rows.is_favorable.argmax()),
        )

    def read(self, y_pred: Data) -> Array:
        """Class codes, or numbers."""
        if classes := self.rows.classes:
            predicted = predicted_codes(y_pred, classes)
        else:
            predicted = as_numbers(complete_column(y_pred, "y_pred"), "y_pred")
        check_lengths(sensitive_features=self.kept, y_pred=predicted)
        return predicted[self.kept]

    def read_scores(self, scores: Data, low_is_favorable: bool = False) -> AuditedScores:
        values, sign = read_scores(scores), -1 if low_is_favorable else 1
        check_lengths(sensitive_features=self.kept, scores=values)
        return AuditedScores(sign * values[self.kept], sign, self.design)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Those that hold whatever is predicted, which is mostly what the gap leaves out."""
        shown, cells, notes = self.attributes.shown, self._cells(self.criterion.name), []
        if cells.small:
            rows = self.attributes.deciding + " in a class" * self.criterion.by_class
            notes.append(
                f"Groups with fewer than {max(shown[0].groups.min_size, 1):,} {rows} are left out "
                f"of the gap: {listing(map(str, cells.small))}."
            )
            if cells.stranded:
                stranded = listing(map(str, cells.stranded))
                notes[0] += f" That leaves no group to compare with {stranded}."
        for partition in (p for p in shown if len(p.groups.columns) == 1):
            groups = partition.groups
            if missing := int(partition.cells.counts[groups.unknown].sum()):
                notes.append(
                    f"The attribute {groups.columns[0]!r} is missing in {missing:,} of the rows. "
                    f"Shown, not compared: {listing(compress(groups.names, groups.unknown))}."
                )
            if silent := listing(compress(groups.names, groups.unstated)):
                notes.append(
                    f"The gap counts {silent} like any group, but no ratio is taken against it. To "
                    "leave out those who gave no answer, make it a missing value, as the command's "
                    "--missing does."
                )
        return (*self.caveats, *notes)

    @property
    def design(self) -> Sampling:
        return self.rows.design

    @property
    def utility_name(self) -> UtilityName:
        return self._utility.name

    @property
    def gap_name(self) -> str:
        return self.criterion.name if self.rows.classes else "kolmogorov_smirnov"

    @cached_property
    def _utility(self) -> Accuracy | RSquared:
        if self.rows.classes:
            return Accuracy(self.rows.y, self.design, self.balanced)
        return RSquared(self.rows.y, self.design)

    @cached_property
    def _cells(self) -> Callable[[str], CriterionCells]:
        """By a criterion's name. Each is worked out once, and only if it is asked for."""
        attributes = self.attributes
        return cache(lambda name: CriterionCells.of(CRITERIA[name], attributes))

    def _gaps(self, name: str, predicted: Array) -> CriterionGap:
        cells, rows = self._cells(name), self.rows

        def gap(strata: Strata | None) -> PairedGap | None:
            if strata is None:
                return None
            if not rows.classes:
                return DistributionGap(strata, predicted)
            compared = CRITERIA[name].predicted_classes(rows.is_favorable)
            if any(p.groups.reference is not None for p in self.attributes.judged):
                compared = np.flatnonzero(rows.is_favorable)
            return RateGap(strata, predicted, rows.classes, compared)

        return CriterionGap(gap(cells.counted), gap(cells.whole), cells.is_open)

    def counted(self, predicted: Array) -> PairedGap:
        """The criterion's gap over the cells that count, for predictions that have been read."""
        if gap := self._gaps(self.criterion.name, predicted).counted:
            return gap
        rows = f"rows to compare for {self.criterion.title}"
        raise too_few_rows(self.attributes.shown[0].groups.min_size, rows)

    def _obstacle(self, criterion: Criterion, unobserved: Sequence[Label]) -> str | None:
        """Why a gap is not measurable, completing "because ...", if it is not."""
        if criterion.by_class and not self.rows.known.any():
            return "no outcome is known"
        if criterion.compares is not every_class and self.rows.favorable is None:
            return "no class is known to be the favourable one"
        if criterion.by_class and unobserved:
            return f"next to no outcome is known for the rows given {listing(unobserved)}"
        if self._cells(criterion.name).counted is None:
            where = " with the same outcome" if criterion.by_class else " in the same stratum"
            size = self.attributes.shown[0].groups.min_size
            rows = f"{size:,} rows each" if size > 1 else "rows"
            return f"no two groups to compare have {rows}{where}"
        return None

    @cached_property
    def _in_gap(self) -> Mapping[Partition, Array]:
        """For each cell shown, whether it or a part of it is among those that the gap counts."""
        counted = self._cells(self.criterion.name).counted

        def marks(partition: Partition) -> Array:
            if counted is None or not isinstance(counted.cells, Cells):
                return partition.groups.compared & (counted is not None)
            is_part = np.array([{*partition.groups.columns} <= {*c.columns} for c in counted.names])
            rows = np.zeros(len(self.rows.y), bool)
            rows[counted.cells.only(is_part).rows] = True
            return partition.cells.among(rows).counts > 0

        return {p: marks(p) for p in [*self.attributes.shown, *self.attributes.within.values()]}

    def _notes_on(self, predicted: Array, scores: AuditedScores | None) -> Iterator[str]:
        rows, count = self.rows, self.design.count
        n_rows = count(np.ones(len(predicted), bool))
        if 0 < (n_known := count(rows.known)) < n_rows:
            figures = "Error rates rest on those alone, and accuracy is a range"
            yield (
                f"The outcome is known in {n_known:,} of {n_rows:,} rows. "
                f"{figures if rows.classes else 'R² and the errors rest on those alone'}. Outcomes "
                "that are seen only for the approved are selective, and say nothing of the rest."
            )
        if scores and (n_missing := count(~scores.present)):
            yield (
                f"The score is missing in {n_missing:,} of {n_rows:,} rows. Its figures rest on "
                "the others."
            )

    def _hsic(self, predicted: Array) -> Dependence | None:
        if self.attributes.continuous is None:
            return None
        known, s = self.attributes.continuous
        z = MixedColumns(np.zeros(len(s), np.intp), predicted[known, None])
        if self.rows.classes:
            z = MixedColumns(predicted[known], np.empty((len(s), 0)))
        found = measure_hsic(z, s, self.design.weights[known], self.random_state)
        if self.design.copies is None or not found.noise_floor:
            return found
        return replace(found, noise_floor=1 / (self.design.count(known) - 1))
