"""Rows prepared once, against which many predictions can then be measured cheaply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress

import numpy as np

from invarep._errors import Argument, InputError, listing
from invarep._typing import Array, Data, Label
from invarep.auditing.attributes import Attributes, AuditedRows, Partition
from invarep.auditing.figures import AuditedScores, Tabulator
from invarep.auditing.result import Audit, Comparison, published
from invarep.criteria import CRITERIA, Criterion, every_class
from invarep.data.frames import check_lengths, complete_rows
from invarep.data.groups import REFERENCE, no_favorable_error
from invarep.metrics.cells import Gap, Mixture, Sampling, shares_of
from invarep.metrics.dependence import Dependence, measure_hsic
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import AuditedRatio, PairedGap, Strata
from invarep.metrics.utility import Accuracy, RSquared, UtilityName, label_bound
from invarep.metrics.variables import MixedColumns, read_predictions, read_scores, too_few_rows


@dataclass(frozen=True, eq=False)
class Auditor:
    """Its methods take predictions as the caller gives them, and never warn."""

    attributes: Attributes
    criterion: Criterion
    balanced: bool
    min_ratio: float
    random_state: int

    def __post_init__(self) -> None:
        rows, criterion = self.rows, self.criterion
        outcomes, asked = rows.y[rows.known], Argument("criterion", criterion.name)
        if criterion.by_class and not len(outcomes):
            cause = " compares rows with the same outcome, and none is known. Leave it out, or give"
            raise InputError(asked, f"{cause} ", Argument("y_true"), ".")
        if not rows.classes:
            if len(outcomes) and np.ptp(outcomes) == 0:
                cause = " is constant, so R2 has no meaning. Pass rows where it varies."
                raise InputError(Argument("y_true"), cause)
            if criterion.by_class or self.balanced:
                raise needs_classes_error(asked if criterion.by_class else Argument("balanced"))
        elif rows.favorable is None and criterion.compares is not every_class:
            raise no_favorable_error(rows.classes, asked)
        elif rows.favorable is None and self._has_reference:
            raise no_favorable_error(rows.classes, REFERENCE)

    def audit(self, y_pred: Data, scores: Data = None, *, low_is_favorable: bool = False) -> Audit:
        """Measure everything, and return what may be sent on."""
        scored = None if scores is None else self.read_scores(scores, low_is_favorable)
        return published(self.measure(self.read(y_pred), scored))

    def measure(self, predicted: Array, scores: AuditedScores | None) -> Audit:
        """The whole audit, of predictions and scores that have been read."""
        rows, attributes, name = self.rows, self.attributes, self.criterion.name
        unobserved, criteria = rows.unobserved(predicted), CRITERIA if rows.classes else [name]
        obstacles = {key: self._obstacle(CRITERIA[key], unobserved) for key in criteria}
        found = {key: self._gap(key, predicted) for key, why in obstacles.items() if not why}
        gaps = {key: each.audited(self.random_state) for key, each in found.items()}
        gap, chosen = gaps.get(name), found.get(name) or self._gap(name, predicted)
        utility, ends = self._utility.measure(predicted) if rows.known.any() else (None, None)
        tabulator = Tabulator(predicted, scores, self.min_ratio, bool(unobserved))
        (overall,) = tabulator.tables(attributes.everyone, np.ones(1, bool))[0].groups
        shown, within, in_gap = attributes.shown, attributes.within, self._in_gap
        is_weighted, has_counts = bool(np.ptp(self.design.weights)), self.design.has_counts
        return Audit(
            n_rows=overall.n_rows,
            n_outcomes=self.design.count(rows.known),
            n_subjects=overall.n_subjects,
            is_weighted=is_weighted,
            weight_type="counts" if has_counts else "sampling" if is_weighted else None,
            intersections=len(attributes.judged) == 1,
            control_features=attributes.control_features,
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
            gap_interval=(gap or chosen).interval,
            uncounted=self._uncounted,
            contrast=chosen.counted.widest() if gap else None,
            surest=chosen.counted.surest() if gap else None,
            overlooked=chosen.surest(above=gap.compared_interval[0] if gap else 0),
            lowest_ratio=chosen.lowest_ratio(rows.favorable) if gap else None,
            gaps=gaps,
            unmeasured={key: why for key, why in obstacles.items() if why},
            hsic=self._hsic(predicted),
            overall=overall,
            tables=tuple(tabulator.tables(p, in_gap[p], attributes.controls)[0] for p in shown),
            tables_within=tuple(table for p in within for table in tabulator.tables(p, in_gap[p])),
            notes=(*self.notes, *self._notes_on(scores, overall.n_rows)),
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
        return self._gap(self.criterion.name, self.read(y_pred)).lowest_ratio(self.rows.favorable)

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
        rows, weights, found = self.rows, self.design.weights[self.rows.known], []
        z, y = self.read(y_pred), rows.y[rows.known]
        if rows.classes:
            z, y = (codes == rows.is_favorable.argmax() for codes in (z, y))
        variance = weights @ (y - weights @ y / weights.sum()) ** 2 / weights.sum()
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
        predicted = read_predictions(y_pred, self.rows.classes)
        check_lengths(sensitive_features=self.rows.kept, y_pred=predicted)
        return predicted[self.rows.kept]

    def read_scores(self, scores: Data, low_is_favorable: bool = False) -> AuditedScores:
        values, sign = read_scores(scores), -1 if low_is_favorable else 1
        check_lengths(sensitive_features=self.rows.kept, scores=values)
        values = read_scores(values[self.rows.kept])  # those that have weight may have none
        return AuditedScores.of(sign * values, sign, self.design.weights)

    def counted(self, predicted: Array) -> PairedGap:
        """The criterion's gap over the cells that count, for predictions that have been read."""
        gap = self._gap(self.criterion.name, predicted).counted
        if not gap.strata.members.any():
            rows = f"rows to compare for {self.criterion.title}"
            raise too_few_rows(self.attributes.min_size, rows)
        return gap

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Those that hold whatever is predicted, which is mostly what the gap leaves out."""
        (small, stranded), notes = self._strata(self.criterion.name).left_out, []
        if small:
            rows = self.attributes.deciding + " in a class" * self.criterion.by_class
            notes.append(
                f"Groups with fewer than {max(self.attributes.min_size, 1):,} {rows} are left out "
                f"of the gap: {listing(small)}."
                + f" That leaves no group to compare with {listing(stranded)}."
                * bool(stranded)
            )
        for partition in self.attributes.shown[: self.rows.s.width]:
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
        return (*self.rows.notes, *notes)

    @property
    def rows(self) -> AuditedRows:
        return self.attributes.rows

    @property
    def design(self) -> Sampling:
        return self.rows.design

    @property
    def utility_name(self) -> UtilityName:
        if not self.rows.classes:
            return "r2"
        return "balanced_accuracy" if self.balanced else "accuracy"

    @property
    def gap_name(self) -> str:
        return self.criterion.name if self.rows.classes else "kolmogorov_smirnov"

    @property
    def _has_reference(self) -> bool:
        return any(partition.is_reference.any() for partition in self.attributes.judged)

    @cached_property
    def _utility(self) -> Accuracy | RSquared:
        if self.rows.classes:
            return Accuracy(self.rows.y, self.design, self.balanced)
        weights = self.design.weights * self.rows.known
        return RSquared(np.nan_to_num(self.rows.y), replace(self.design, weights=weights))

    @cached_property
    def _strata(self) -> Callable[[str], Strata]:
        """By a criterion's name. Each is worked out once, and only if it is asked for."""
        attributes = self.attributes
        return cache(lambda name: attributes.strata(CRITERIA[name]))

    def _gap(self, name: str, predicted: Array) -> PairedGap:
        rows = self.rows
        if not rows.classes:
            return DistributionGap(self._strata(name), predicted)
        compared = CRITERIA[name].predicted_classes(rows.is_favorable)
        if self._has_reference:
            compared = np.flatnonzero(rows.is_favorable)
        return RateGap(self._strata(name), predicted, rows.classes, compared)

    def _obstacle(self, criterion: Criterion, unobserved: Sequence[Label]) -> str | None:
        """Why a gap is not measurable, completing "because ...", if it is not."""
        if criterion.by_class and not self.rows.known.any():
            return "no outcome is known"
        if criterion.compares is not every_class and self.rows.favorable is None:
            return "no class is known to be the favourable one"
        if criterion.by_class and unobserved:
            return f"next to no outcome is known for the rows given {listing(unobserved)}"
        if not self._strata(criterion.name).counted.members.any():
            where = " with the same outcome" if criterion.by_class else " in the same stratum"
            size = self.attributes.min_size
            rows = f"{size:,} rows each" if size > 1 else "rows"
            return f"no two groups to compare have {rows}{where}"
        return None

    @cached_property
    def _uncounted(self) -> tuple[str, ...]:
        """What the gap's interval allows for, though its value does not."""
        strata = self._strata(self.criterion.name)
        small, stranded = (listing(names, most=2) for names in strata.left_out)
        parts = {
            f"the groups with too few rows ({small})": small,
            f"those with no group to be compared with ({stranded})": stranded,
            "the rows without an outcome": strata.is_open,
        }
        return tuple(filter(parts.get, parts))

    @cached_property
    def _in_gap(self) -> dict[Partition, Array]:
        """For each cell shown, whether it or a part of it is among those that the gap counts."""
        counted = self._strata(self.criterion.name).counted

        def marks(partition: Partition) -> Array:
            if isinstance(partition.cells, Mixture):
                return partition.groups.compared & counted.members.any()
            is_part = [{*partition.groups.columns} <= {*name.columns} for name in counted.names]
            rows = np.zeros(len(self.rows.y), bool)
            rows[counted.cells.only(counted.members & is_part).rows] = True
            return partition.cells.among(rows).counts > 0

        return {p: marks(p) for p in [*self.attributes.shown, *self.attributes.within]}

    def _notes_on(self, scores: AuditedScores | None, n_rows: int) -> Iterator[str]:
        if 0 < (n_known := self.design.count(self.rows.known)) < n_rows:
            figures = "R² and the errors rest on those alone"
            if self.rows.classes:
                figures = "Error rates rest on those alone, and accuracy is a range"
            yield (
                f"The outcome is known in {n_known:,} of {n_rows:,} rows. {figures}. Outcomes that "
                "are seen only for the approved are selective, and say nothing of the rest."
            )
        if scores and (n_missing := self.design.count(~scores.present)):
            yield (
                f"The score is missing in {n_missing:,} of {n_rows:,} rows. Its figures rest on "
                "the others."
            )

    def _hsic(self, predicted: Array) -> Dependence | None:
        if (s := self.attributes.continuous) is None:
            return None
        known = complete_rows(self.rows.s)
        z = MixedColumns(np.zeros(len(s), np.intp), predicted[known, None])
        if self.rows.classes:
            z = MixedColumns(predicted[known], np.empty((len(s), 0)))
        found = measure_hsic(z, s, self.design.weights[known], self.random_state)
        if not self.design.has_counts or not found.noise_floor:
            return found
        return replace(found, noise_floor=1 / (self.design.count(known) - 1))


def needs_classes_error(option: Argument) -> InputError:
    cause = " needs class labels, but the target is continuous. Leave it out, or pass "
    return InputError(option, cause, Argument("target_type", "categorical"), ".")
