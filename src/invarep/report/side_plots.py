"""The smaller plots of a frontier's page."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.frontier.tradeoff import Tradeoff
from invarep.report.findings import baseline_name
from invarep.report.measures import probes_by_auc
from invarep.report.style import BLUE, GREY, INK, OTHERS, finish
from invarep.report.terms import capital


def draw_bound(ax: Axes, tradeoff: Tradeoff) -> None:
    """The models between the baseline and the best that the labels allow."""
    assert tradeoff.bound
    models = np.transpose([(point.gap, point.utility) for point in tradeoff.points])
    (line,) = ax.plot(*models, "o-", c=BLUE, ms=3, lw=1.5)
    (bound,) = ax.plot(tradeoff.bound.gaps, tradeoff.bound.utilities, "--", c=INK, lw=1.1)
    floor = ax.axhline(tradeoff.constant_utility, c=GREY, ls=":", lw=1.3)
    series = {"Label-space bound": bound, "Models": line, capital(baseline_name(tradeoff)): floor}
    finish(ax, gap_title(tradeoff.gap_name), UTILITIES[tradeoff.utility_name], series)


def draw_criteria(ax: Axes, tradeoff: Tradeoff) -> None:
    """The other criteria's gaps against this one's."""
    audits = [point.audit for point in tradeoff.points if point.audit]
    series = {}
    for criterion, (colour, marker) in zip(other_criteria(tradeoff), cycle(OTHERS)):
        gaps = np.transpose(sorted((audit.gap, audit.gaps[criterion].value) for audit in audits))
        line = ax.plot(*gaps, marker + "-", c=colour, ms=4.5, mfc="none", lw=1.2)[0]
        series[capital(gap_title(criterion))] = line
    ax.set_ylim(bottom=0)
    finish(ax, gap_title(tradeoff.gap_name), "other gaps", series)


def draw_probes(ax: Axes, tradeoff: Tradeoff) -> None:
    """Each kind of probe's best reading of the sensitive attribute, at each setting."""
    by_auc, series = probes_by_auc(tradeoff), {}
    measure = "auc" if by_auc else "rank_correlation"
    scores = [point.leakage.probes if point.leakage else () for point in tradeoff.points]
    names = sorted({score.probe for found in scores for score in found})
    for name, (colour, marker) in zip(names, cycle(OTHERS)):
        best = [
            max((getattr(s, measure) or 0 for s in found if s.probe == name), default=np.nan)
            for found in scores
        ]
        (series[capital(name)],) = ax.plot(best, marker + "-", c=colour, ms=4.5, lw=1.2)
    series["Chance"] = ax.axhline(0.5 * by_auc, c=GREY, ls=":", lw=1.3)
    ax.set_ylim(min(ax.get_ylim()[0], 0.45 if by_auc else -0.1), 1)  # noise should look small
    finish(ax, "tau", "AUC" if by_auc else "rank correlation", series)
    places = range(0, len(scores), -(-len(scores) // 8))
    ax.set_xticks(places, [f"{tradeoff.points[place].setting:g}" for place in places])


def other_criteria(tradeoff: Tradeoff) -> list[str]:
    """Those that can be measured at every point, if this one can."""
    gaps = [point.audit.gaps if point.audit else {} for point in tradeoff.points]
    names = [name for name in gaps[0] if all(name in found for found in gaps)]
    return [name for name in names if name != tradeoff.criterion and tradeoff.criterion in names]
