"""Rows prepared once, against which many predictions can then be measured cheaply."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from invarep._errors import Argument, InputError, Message, listing
from invarep._typing import Array, Data, Label
from invarep.auditing.attributes import Attributes, AuditedRows, Partition
from invarep.auditing.figures import AuditedScores, Tabulator
from invarep.auditing.result import Audit, AuditedGap, AuditedRatio, Comparison
from invarep.criteria import CRITERIA, Criterion
from invarep.data.frames import check_lengths
from invarep.data.groups import codes_note
from invarep.metrics.cells import Cells, Gap, Interval, Sampling, shares_of
from invarep.metrics.dependence import Dependence, measure_hsic
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import Contrast, Stratum, too_few_rows
from invarep.metrics.utility import Accuracy, RSquared, UtilityName, label_bound
from invarep.metrics.variables import MixedColumns, as_numbers, complete_column, predicted_codes

# One criterion's gap: over the cells that count, and with all that those leave out.


@dataclass(frozen=True, eq=False)
class CriterionGap:
    counted: RateGap | DistributionGap | None  # None if no two cells are large enough
    whole: RateGap | DistributionGap | None  # None if `counted` leaves nothing out
    is_open: bool  # rows without an outcome may belong to its cells
    is_unbounded: bool  # the true groups may be finer than any of `whole`
    small: Sequence[str]  # the cells that do not count

    @classmethod
    def of(cls, criterion: Criterion, attributes: Attributes, seed: int) -> Self:
        judged, rows = attributes.compared, attributes.shown[0].rows

        def gap(strata: Sequence[Stratum]) -> RateGap | DistributionGap | None:
            if not (strata := [stratum for stratum in strata if stratum.n_pairs]):
                return None
            if not rows.classes:
                return DistributionGap(strata, seed)
            compared = criterion.predicted_classes(rows.is_favorable)
            if any(partition.groups.reference is not None for partition in judged):
                compared = np.array([rows.favorable])
            return RateGap(strata, rows.classes, compared, seed)

        found = [pair for partition in judged for pair in partition.strata(criterion)]
        uncut = [s for partition in attributes.by_value for s, _ in partition.strata(criterion)]
        counted = gap([replace(stratum, undecided=None).only(large) for stratum, large in found])
        is_open = any(stratum.undecided for stratum, _ in found)
        small = [_cell(name, s) for s, large in found for name in compress(s.names, ~large)]
        whole = gap([s for s, _ in found] + uncut) if is_open or uncut or small else None
        # Codes are looked at by value only alone, and only up to the limit on groups.
        is_uncut = uncut and len(attributes.shown) == 1 and not attributes.controls
        return cls(counted, whole, is_open, bool(attributes.coded and not is_uncut), small)

    def measure(self, predicted: Array) -> AuditedGap:
        assert self.counted is not None
        gap = self.counted.measure(predicted)
        low, high = gap.interval
        if self.whole is not None:
            least, most = self.whole.interval(predicted)
            low, high = min(low, least) if self.is_open else low, max(high, most)
        interval = low, 1.0 if self.is_unbounded else high
        return AuditedGap(gap.value, interval, gap.noise_floor, gap.interval)

    def lowest_ratio(self, predicted: Array, favorable: int) -> AuditedRatio | None:
        """As with the gap, the value is of the cells that count and the interval allows for all."""
        ratio, whole = (
            gap.lowest_ratio(predicted, favorable) if isinstance(gap, RateGap) else None
            for gap in (self.counted, self.whole)
        )
        if ratio is None:
            return None
        (low, high), (least, most) = ratio.interval, (whole or ratio).interval
        low = 0.0 if self.is_unbounded else min(low, least)
        widened = replace(ratio, interval=(low, max(high, most) if self.is_open else high))
        return AuditedRatio(**vars(widened), compared_interval=ratio.interval)

    def bounds(self, predicted: Array) -> Interval:
        """What can be said of a gap that cannot be measured."""
        low, high = (0.0, 1.0) if self.whole is None else self.whole.interval(predicted)
        return low, 1.0 if self.is_unbounded else high

    def overlooked(self, predicted: Array, proven: float) -> Contrast | None:
        """A pair that does not count, and yet shows a gap larger than is `proven` without it."""
        if self.whole is None:
            return None
        contrast = self.whole.contrast(predicted, surest=True)
        return contrast if contrast.interval[0] > proven else None


def _cell(group: str, stratum: Stratum) -> str:
    name = group if stratum.true_class is None else f"{group} in class {stratum.true_class}"
    return name if stratum.within is None else f"{name} within {stratum.within}"


# What an audit leaves out or cannot know, in the words of its warnings.

NO_ANSWER = re.compile(
    r"\b(unknown|undisclosed|unspecified|missing|refused|declined?|no (answer|response)|n/a"
    r"|(prefer|choose|do|rather) not|don.t (wish|want|know)|withheld|unanswered|undeclared"
    r"|not (available|provided|applicable|reported|specified|stated|disclosed|declared|known"
    r"|answered|identified))\b|^(\?|na|null|unk)$",
    re.IGNORECASE,
)


def check_comparable(attributes: Attributes) -> None:
    judged, rows = attributes.judged, attributes.shown[0].counted_rows
    if all(partition.groups.compared.sum() < 2 for partition in judged):
        raise too_few_rows(judged[0].groups.min_size, f"{rows} to compare")
    for partition in judged:
        if partition.groups.reference not in (
            None,
            *compress(partition.groups.names, partition.groups.compared),
        ):
            raise InputError(
                f"The reference group {partition.groups.reference!r} has fewer than "
                f"{max(partition.groups.min_size, 1):,} {rows}. Choose a larger one, or lower ",
                Argument("min_group_size"),
                ".",
            )


def of_groups(
    attributes: Attributes,
    criterion: Criterion,
    small: Sequence[str],
    overlooked: Contrast | None = None,
) -> tuple[str, ...]:
    first, notes = attributes.shown[0], list[str](map(codes_note, attributes.coded))
    if small:
        size = f"{first.groups.min_size:,} {first.counted_rows}{' in a class' * criterion.by_class}"
        notes.append(f"Groups with fewer than {size} are left out of the gap: {listing(small)}.")
    if notes and overlooked:
        pair = f"{overlooked.group!r} and {overlooked.reference!r}"
        notes[-1] = Message(
            notes[-1], f" Yet {pair} differ by {overlooked.value:.3f}, beyond chance."
        )
    for partition in attributes.judged:
        if missing := int(partition.cells.counts[partition.groups.unknown].sum()):
            notes.append(
                f"The sensitive attribute is missing in {missing:,} row{'s' * (missing > 1)}, left "
                "out of the gap: "
                f"{listing(compress(partition.groups.names, partition.groups.unknown))}."
            )
    singles = [
        p for p in attributes.shown if len(p.groups.columns) == 1 and isinstance(p.cells, Cells)
    ]
    names = (name for p in singles for name in compress(p.groups.names, ~p.groups.unknown))
    return (*notes, *of_non_answers(names))


def of_non_answers(groups: Iterable[object]) -> Iterator[str]:
    if named := sorted({g for g in groups if isinstance(g, str) and NO_ANSWER.search(g)}):
        values = ",".join(f'"{group}"' if "," in group else group for group in named)
        yield (
            f"{listing(named)} {'is' if len(named) == 1 else 'are'} compared like any other group. "
            f"If it only means no answer, make it a missing value, as --missing {values!r} does."
        )


def of_outcomes(rows: AuditedRows, predicted: Array) -> tuple[str, ...]:
    if rows.known.all() or not rows.known.any():
        return ()
    note = f"The outcome is known in {rows.known.sum():,} of {len(predicted):,} rows"
    if not rows.classes:
        return (f"{note}. R² and the errors rest on those; all else uses every row.",)
    seen = Cells.of(predicted, Sampling(np.ones(len(predicted)))).means(rows.known)
    if len(rows.classes) == 2 == np.count_nonzero(~np.isnan(seen)):
        shares = [f"{seen[k]:.0%} of those given {rows.classes[k]!r}" for k in (1, 0)]
        note += ": " + " and ".join(shares)
    return (
        f"{note}. Accuracy and error rates rest on those alone; rates and ratios use every row. "
        "Outcomes that are seen only for the approved are selective, and say nothing of the rest.",
    )


def obstacle(
    criterion: Criterion, gap: CriterionGap, partition: Partition, unobserved: Sequence[Label]
) -> str | None:
    """Why a gap is not measurable, completing "because ...", if it is not."""
    if criterion.by_class and not partition.rows.known.any():
        return "no outcome is known"
    if criterion.by_class and unobserved:
        return f"next to no outcome is known for the rows given {listing(unobserved)}"
    if gap.counted is None:
        where = " with the same outcome" if criterion.by_class else " in the same stratum"
        return f"no two groups to compare have {partition.groups.min_size:,} rows each{where}"
    return None


def uncounted(attributes: Attributes, gap: CriterionGap) -> tuple[str, ...]:
    """What a gap's interval allows for, though its value does not."""
    parts = [f"the groups with too few rows ({listing(gap.small, most=2)})"] if gap.small else []
    parts += ["the rows without an outcome"] if gap.is_open else []
    return (
        *parts,
        *(f"the single values of {name!r}, which may be codes" for name in attributes.coded),
    )


# Rows prepared once, against which many predictions can then be measured cheaply.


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
            if (reason := obstacle(CRITERIA[key], gap, self.partitions[-1], unobserved))
        }
        gaps = {
            key: gap.measure(predicted) for key, gap in self._gaps.items() if key not in unmeasured
        }
        gap, counted = gaps.get(name), chosen.counted if name in gaps else None
        overlooked = chosen.overlooked(predicted, gap.compared_interval[0] if gap else 0)
        notes = of_groups(self.attributes, self.criterion, chosen.small, overlooked)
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
            uncounted=uncounted(self.attributes, chosen),
            notes=notes + of_outcomes(rows, predicted) + (scored.notes if scored else ()),
        )

    def gap(self, y_pred: Data) -> Gap:
        """Return the criterion's gap over the cells that count. It needs no target."""
        return self._counted.measure(self._read(y_pred))

    def gap_value(self, y_pred: Data) -> float:
        """The same without its interval and its noise floor, which take most of the time."""
        return self._counted.value(self._read(y_pred))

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
        if others or partition.groups.reference is not None or not self.rows.known.all():
            return None
        return label_bound(
            partition.cells.tally(self.y, len(self.rows.classes)).T,
            gaps,
            balanced=self.balanced,
            constrained=partition.groups.compared,
            selection_rate=selection_rate,
            favorable=self.rows.favorable,
        )

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Those that hold whatever is predicted."""
        small = self._gaps[self.criterion.name].small
        return of_groups(self.attributes, self.criterion, small)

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
            self.partitions[-1].groups.min_size, f"rows to compare for {self.criterion.title}"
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
