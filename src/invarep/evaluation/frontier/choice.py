"""Picking a point of a frontier without a look at its test figures."""

import math

from invarep._errors import InputError, Parameter, check_share
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Point, Tradeoff
from invarep.metrics.intervals import Gap


def choose(tradeoff: Tradeoff, max_gap: float | None) -> int:
    """Return the place of the point with the best validation utility within `max_gap`."""
    points = tradeoff.points
    if max_gap is not None:
        check_share("max_gap", max_gap)
    allowed = [
        place
        for place, point in enumerate(points)
        if max_gap is None or _qualifies(point, tradeoff.dial, max_gap)
    ]
    if not allowed:
        nearest = min(points, key=lambda point: _validated(point).value)
        gap = _validated(nearest)
        remedy = "pass more rows" if tradeoff.dial == "max_gap" else "trace a stricter estimator"
        raise InputError(
            f"No point has a gap within {max_gap:g} on the validation rows. The smallest is "
            f"{gap.value:.3f}, at ",
            Parameter(tradeoff.dial, nearest.setting),
            f", where chance alone gives {gap.noise_floor:.3f}. Raise ",
            Parameter("max_gap"),
            f", or {remedy}.",
        )
    return max(allowed, key=lambda place: (points[place].validation_utility, place))


def _qualifies(point: Point, dial: str, max_gap: float) -> bool:
    gap = _validated(point)
    if dial == "max_gap" and point.setting < UNCONSTRAINED:
        # A budget was set on more rows than there are to validate on, so it stands unless they
        # refute it. Accepting a looser one for a lucky validation gap would select for noise.
        return point.setting <= max_gap and gap.interval[0] <= max_gap
    # Noise inflates a measured gap, roughly in quadrature.
    return gap.value <= math.hypot(max_gap, gap.noise_floor)


def _validated(point: Point) -> Gap:
    assert point.validation_gap is not None
    return point.validation_gap
