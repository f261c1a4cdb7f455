"""Picking a point of a frontier without a look at its test figures."""

import math

from invarep._errors import InputError, Parameter, check_share, warn
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Point, Tradeoff
from invarep.metrics.intervals import Gap


def choose(tradeoff: Tradeoff, max_gap: float | None, min_ratio: float | None) -> int:
    """Return the place of the point with the best validation utility within the limits given."""
    points = dict(enumerate(tradeoff.points))
    if min_ratio is not None:
        points = _within_ratio(points, tradeoff, min_ratio)
    if max_gap is not None:
        points = _within_gap(points, tradeoff, max_gap)
    if tradeoff.utility_name == "variance_kept":  # which is highest where nothing is hidden
        points = _hiding(points, max_gap)
    return max(points, key=lambda place: (points[place].validation_utility, place))


def _within_gap(points: dict[int, Point], tradeoff: Tradeoff, max_gap: float) -> dict[int, Point]:
    def qualifies(point: Point) -> bool:
        gap = _gap(point)
        if tradeoff.dial == "max_gap" and point.setting < UNCONSTRAINED["max_gap"]:
            # A budget was set on more rows than there are to validate on, so it stands unless they
            # refute it. Accepting a looser one for a lucky validation gap would select for noise.
            return point.setting <= max_gap and gap.interval[0] <= max_gap
        if tradeoff.confidence:
            return gap.interval[1] <= max_gap
        # Noise inflates a measured gap, roughly in quadrature.
        return gap.value <= math.hypot(max_gap, gap.noise_floor)

    check_share("max_gap", max_gap)
    if kept := {place: point for place, point in points.items() if qualifies(point)}:
        return kept
    nearest = min(points.values(), key=lambda point: _gap(point).value)
    raise InputError(
        f"No point has a gap within {max_gap:g} on the validation rows. The smallest is "
        f"{_gap(nearest).value:.3f}, at {Parameter(tradeoff.dial, nearest.setting)}, where chance "
        f"alone gives {_gap(nearest).noise_floor:.3f}. Raise max_gap, or "
        + ("trace a stricter estimator." if tradeoff.encodes else "pass more rows.")
    )


def _within_ratio(points: dict[int, Point], tradeoff: Tradeoff, least: float) -> dict[int, Point]:
    def qualifies(point: Point) -> bool:
        ratio = point.validation_ratio
        if point.setting > UNCONSTRAINED["min_ratio"]:  # as for a gap, it stands unless refuted
            return point.setting >= least and (ratio is None or ratio.interval[1] >= least)
        shown = 0 if ratio is None else ratio.interval[0] if tradeoff.confidence else ratio.value
        return shown >= least

    check_share("min_ratio", least)
    if tradeoff.dial != "min_ratio":
        raise InputError(
            f"This frontier runs along {tradeoff.dial}, so none of its models was fitted to a "
            "ratio. Trace a classifier that has a min_ratio, or choose by max_gap."
        )
    if kept := {place: point for place, point in points.items() if qualifies(point)}:
        return kept
    raise InputError(
        f"The validation rows refute a ratio of {least:g} at every point. Lower min_ratio, or "
        "pass more rows."
    )


def _hiding(points: dict[int, Point], max_gap: float | None) -> dict[int, Point]:
    """Keep the points that do not clearly leak more than `max_gap`, or than the best hider does."""
    leaks = {i: point.validation_leakage for i, point in points.items() if point.validation_leakage}
    if not leaks:
        return {max(points): points[max(points)]}  # unprobed, so the strictest
    least = min(leaks.values(), key=lambda leak: leak.value)
    if max_gap is not None and least.interval[0] > max_gap:
        warn(
            f"No point hides the attribute to within max_gap={max_gap:g}. On a scale from 0 at "
            f"chance to 1, probes still read it at {least.value:.2f} where it is best hidden, and "
            "a model built on that output could show a larger gap than the one measured here."
        )
    allowed = max(max_gap or 0, least.value)
    return {i: points[i] for i, leak in leaks.items() if leak.interval[0] <= allowed}


def _gap(point: Point) -> Gap:
    assert point.validation_gap is not None
    return point.validation_gap
