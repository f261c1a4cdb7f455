"""One criterion's gap: over the cells that count, and with all that those leave out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.criteria import Criterion
from invarep.evaluation.audit.attributes import Attributes
from invarep.evaluation.audit.result import AuditedGap, AuditedRatio
from invarep.metrics.distributions import DistributionGap
from invarep.metrics.intervals import Interval
from invarep.metrics.rates import RateGap
from invarep.metrics.strata import Contrast, Stratum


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
            if any(partition.reference is not None for partition in judged):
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
