"""A frontier's finding in plain words. It says what was measured, never that a model is fair."""

from collections.abc import Iterator, Mapping, Sequence
from math import isnan

from invarep._display import figure, text_table
from invarep.auditing.result import Audit, ClassGroup
from invarep.auditing.tables import UTILITIES, ratio_text
from invarep.criteria import criterion_named
from invarep.frontier.tradeoff import (
    AS_ACCURATE,
    UNCONSTRAINED,
    Curve,
    Point,
    SwapSet,
    Tradeoff,
    Verdict,
)
from invarep.models.leakage import RELATED_ROWS
from invarep.report.audit_findings import gap_caveats, ratio_findings, who_differs
from invarep.report.measures import (
    Measure,
    capital,
    compared_tables,
    measures_of,
    setting_text,
    short_names,
    with_interval,
)

SEEN_BEFORE = (
    "If a compared model was trained on these rows, it looks better here than it is. The traced "
    "models never saw the test rows."
)

NOTICEABLE_FALL, NEGLIGIBLE_RISE = 0.01, 0.1
"""A fall in a selection rate, and the share of it under which a rise counts as lifting nobody."""


LARGE_GROUP = 150
"""With fewer rows, a group's rate has a standard error of up to 0.04 or more."""

NEARLY_ALL = 0.98


FEW_ROWS, WIDEST = 8, 79
LEADING = ("utility", "gap", "floor", "dependence", "probe")


def title(tradeoff: Tradeoff) -> str:
    if tradeoff.encodes:
        return "What hiding the sensitive attribute costs"
    if tradeoff.dial == "min_ratio":
        return "What a higher ratio between groups costs"
    return "What a smaller gap between groups costs"


def frontier_findings(tradeoff: Tradeoff) -> list[str]:
    """Those of the chosen point, then of each compared model."""
    verdicts = [" ".join(verdict_sentences(verdict)) for verdict in tradeoff.verdicts]
    caveats = [SEEN_BEFORE] if len(tradeoff.curves) > 1 else []
    return [*point_findings(tradeoff, tradeoff.points[tradeoff.chosen]), *verdicts, *caveats]


def point_findings(tradeoff: Tradeoff, point: Point) -> list[str]:
    """Paragraphs, of which the first says what the point costs."""
    audit, free = point.audit, tradeoff.points[0].audit
    if tradeoff.encodes:
        paragraphs = [[*_cost(tradeoff, point), *_hiding(point)], _downstream(tradeoff, point)]
    else:
        assert audit
        assert free
        cost, doubts = _cost(tradeoff, point), [*_noise(point), *gap_caveats(audit)]
        differences, measures = who_differs(audit), measures_of(tradeoff)
        ratios = ratio_findings(audit)
        if list(measures)[1] == "gap":
            opening = [cost + doubts, differences + ratios]
        else:
            gap = f"The {measures['gap'].title} is {_with_ends(measures['gap'], point)}."
            opening = [cost, ratios, [gap, *differences, *doubts]]
        paragraphs = [
            *opening,
            [*_selection(tradeoff, point), *levelling_down(free, audit, "the unconstrained model")],
            _drivers(point),
        ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def setting_name(dial: str, setting: float) -> str:
    if dial == "tau":
        return f"setting tau to {setting:g}"
    if setting == UNCONSTRAINED[dial]:
        return "no budget"
    return f"a {'budget' if dial == 'max_gap' else 'minimum ratio'} of {setting:g}"


def setting_title(dial: str, setting: float) -> str:
    return f"At tau {setting:g}" if dial == "tau" else f"With {setting_name(dial, setting)}"


def baseline_name(tradeoff: Tradeoff) -> str:
    if tradeoff.selection_rate is None:
        return "constant prediction"
    return f"random selection of {tradeoff.selection_rate:.1%}"


def verdict_sentences(verdict: Verdict) -> tuple[str, str]:
    """The answer, and its grounds."""
    name, ours, theirs = f"“{verdict.name}”", verdict.rival, verdict.compared
    utility, difference = UTILITIES[ours.utility_name], verdict.difference
    answer = {
        "found": f"A model exists that is as accurate as {name}, with a smaller gap.",
        "possible": f"A model with a smaller gap than {name} exists, but the test rows are too "
        "few to tell whether it is as accurate.",
        "not_found": f"No model was shown to be as accurate as {name} with a smaller gap, which "
        "does not prove that none exists.",
    }[verdict.outcome]
    subject = "The best rival"
    if (rate := verdict.selection_rate) is not None:
        subject = f"Held to its selection rate ({rate:.1%} in validation), a rival"
    changes = (
        with_interval(d.value, d.interval, "+.3f") for d in (difference.utility, difference.gap)
    )
    grounds = [
        f"{subject} has {utility} {ours.utility:.3f} against {theirs.utility:.3f} and a gap of "
        f"{figure(ours.gap)} against {figure(theirs.gap)}.",
        f"Paired on the same {theirs.n_rows:,} test rows, the difference is {next(changes)} in "
        f"{utility} and {next(changes)} in the gap.",
        f"A loss of under {AS_ACCURATE} counts as none.",
    ]
    if ours.lowest_ratio and theirs.lowest_ratio:
        ratios = [
            ratio_text(a.value, ours.min_ratio) for a in (ours.lowest_ratio, theirs.lowest_ratio)
        ]
        grounds.append("The rival's lowest ratio is {} against {}.".format(*ratios))
    if ours.n_outcomes < ours.n_rows:
        grounds.append(
            f"Only {ours.n_outcomes:,} of those rows have an outcome. If they are the ones that "
            f"{name} approved, the rival is not charged for any mistake among those it adds."
        )
    grounds += levelling_down(theirs, ours, name)
    if verdict.cutoff is not None:
        grounds.append(
            f"The cutoff in use for {name} is unknown, so it is cut at {verdict.cutoff:.6g}: at "
            "the frontier's selection rate if one is held, and else where it does best. Compare "
            "its decisions to judge another cutoff."
        )
    return answer, " ".join(grounds)


def levelling_down(before: Audit, after: Audit, name: str) -> list[str]:
    """Say so if `after` has the smaller gap, and the groups' rates fell while none rose."""
    if before.n_rows != after.n_rows or (after.gap or 0) >= (before.gap or 0):
        return []
    changes = [
        (new.selection_rate - old.selection_rate, old, new)
        for earlier, later in zip(compared_tables(before), compared_tables(after), strict=True)
        for old, new in zip(earlier.groups, later.groups, strict=True)
        if isinstance(old, ClassGroup) and isinstance(new, ClassGroup) and old.status == "compared"
    ]
    if not changes:
        return []
    fall, old, new = min(changes, key=lambda change: change[0])
    rise = max(change for change, *_ in changes)
    if -fall < NOTICEABLE_FALL or rise > -fall * NEGLIGIBLE_RISE:
        return []
    lifted = "nobody" if rise <= 0 else f"no group by more than {100 * rise:.1f} points"
    return [
        f"Beside {name}, the smaller gap comes from levelling down: it lowers “{old.name}” from "
        f"{old.selection_rate:.1%} to {new.selection_rate:.1%} selected, and lifts {lifted}."
    ]


def swap_sentence(swaps: SwapSet) -> str:
    total = swaps.overall
    return (
        f"Of {total.n_rows:,} test rows it selects {total.n_in:,} that “{swaps.compared}” does not "
        f"(swapped in), and passes over {total.n_out:,} that “{swaps.compared}” selects (swapped "
        "out)."
    )


def compared_models(tradeoff: Tradeoff) -> list[tuple[Curve, Verdict | None, Audit | None]]:
    """Each with its verdict, and with its audit unless it is a score that was never cut."""
    verdicts = {verdict.name: verdict for verdict in tradeoff.verdicts}
    models = []
    for curve in tradeoff.curves[1:]:
        verdict, given = verdicts.get(curve.name), curve.kind == "model"
        audit = verdict.compared if verdict else curve.points[0].audit if given else None
        models.append((curve, verdict, audit))
    return models


def _cost(tradeoff: Tradeoff, point: Point) -> list[str]:
    free, (utility, across, *_) = tradeoff.points[0], measures_of(tradeoff).values()
    start = "At tau 0" if tradeoff.encodes else "With no constraint"
    is_free = point is free
    sentences = [
        f"{start}, {utility.title} is {utility.text(free)} and the {across.title} is "
        f"{_with_ends(across, free) if is_free else across.text(free)}."
    ]
    setting = capital(setting_name(tradeoff.dial, point.setting))
    if (point.utility, across.value(point)) != (free.utility, across.value(free)):
        loss = round(free.utility, 3) - round(point.utility, 3)
        price = f"costs {loss:.3f} in {utility.title}" if loss > 0 else f"costs no {utility.title}"
        name = "that" if tradeoff.encodes else f"the {across.short}"
        sentences.append(
            f"{setting} takes {name} to {_with_ends(across, point)} and {price}, leaving "
            f"{utility.text(point)}."
        )
    elif not is_free:
        sentences.append(f"{setting} changes neither.")
    if point.utility_interval[0] <= tradeoff.constant_utility:
        baseline = baseline_name(tradeoff)
        sentences.append(
            f"That is not clearly better than a {baseline} ({tradeoff.constant_utility:.3f})."
        )
    return sentences


def _noise(point: Point) -> list[str]:
    if isnan(point.gap) or (point.gap_interval[0] > 0 and point.gap >= 2 * point.noise_floor):
        return []
    chance = f"Chance alone would give a gap of about {point.noise_floor:.3f} on these rows."
    return [chance, *(_small_groups(point.audit) if point.audit else ())]


def _small_groups(audit: Audit) -> list[str]:
    """Name the group that makes a gap noisy, and say what the large ones show."""
    tables = compared_tables(audit)
    groups = [group for table in tables for group in table.groups if group.status == "compared"]
    large = [group for group in groups if group.n_rows >= LARGE_GROUP]
    if len(large) == len(groups):
        return []
    smallest = min(groups, key=lambda group: group.n_rows)
    sentences = [f"The smallest group, “{smallest.name}”, has only {smallest.n_rows} test rows."]
    rates = [group.selection_rate for group in large if isinstance(group, ClassGroup)]
    is_spread = len(tables) == 1 and not tables[0].is_reference_named  # which the gap then is
    if len(rates) > 1 and is_spread and not criterion_named(audit.criterion).by_class:
        sentences.append(
            f"Among groups of {LARGE_GROUP} or more, selection rates differ by at most "
            f"{max(rates) - min(rates):.3f}."
        )
    return sentences


def _selection(tradeoff: Tradeoff, point: Point) -> list[str]:
    free = tradeoff.points[0]
    if not point.audit or (rate := point.audit.selection_rate) is None:
        return []
    measures = measures_of(tradeoff)
    known = [measures[name] for name in ("bad", "auc") if name in measures]

    def figures(point: Point) -> str:
        found = (m for m in known if m.value(point) is not None)
        return " and ".join(f"the {m.title} is {m.text(point)}" for m in found)

    rows = "among the rows with an outcome, " * (point.audit.n_outcomes < point.audit.n_rows)
    sentences = [f"{capital(rows + figures(point))}."] if figures(point) else []
    if point is not free:
        before = [f"{measures['selected'].text(free)} are selected", figures(free)]
        sentences.append(f"With no constraint {', '.join(filter(None, before))}.")
    if tradeoff.selection_rate is None and max(rate, 1 - rate) >= NEARLY_ALL:
        sentences.append(
            f"It selects {'nearly everyone' if rate > 0.5 else 'hardly anyone'}, which makes any "
            "gap small. Hold the selection rate to compare models that could be used."
        )
    return sentences


def _drivers(point: Point) -> list[str]:
    if not point.drivers:
        return []
    columns = ", ".join(f"“{driver.column}” ({driver.share:.0%})" for driver in point.drivers)
    return [
        "The correction works through features that go with the sensitive attribute. The share of "
        f"it that one column explains alone is highest for {columns}."
    ]


def _hiding(point: Point) -> list[str]:
    if not (found := point.leakage):
        return ["The test rows are too few to probe, so it is not known what is hidden."]
    best = found.probes[0]
    if found.related_rows:
        return [RELATED_ROWS]
    if best.strength > best.luck:
        within = "" if best.within is None else f" within class “{best.within}”"
        return [f"The {best.probe} probe can still read “{best.attribute}”{within}."]
    ends = found.auc_interval if best.auc is not None else found.rank_correlation_interval
    room = f": these rows leave room for a score of {ends[1]:.3f}" if ends else ""
    return [f"No probe does better than luck would. That is no proof of hiding{room}."]


def _downstream(tradeoff: Tradeoff, point: Point) -> list[str]:
    """What becomes of an index, or a model, that is built on the output."""
    measures, free, sentences = measures_of(tradeoff), tradeoff.points[0], []
    if point.neighbors_kept is not None:
        sentences.append(f"Rows keep {point.neighbors_kept:.0%} of their nearest neighbours.")
    if downstream := measures.get("downstream"):
        sentences.append(
            f"A linear model that was trained on the original rows has {downstream.short} "
            f"{downstream.text(point)} on the erased ones, against {downstream.text(free)} before."
        )
    if point.audit:
        gap = measures["gap"]
        model = "Its" if downstream else "With a linear model on z, the"
        sentences += [f"{model} {gap.title} is {_with_ends(gap, point)}.", *_noise(point)]
        sentences += gap_caveats(point.audit)
    return sentences


def _with_ends(measure: Measure, point: Point) -> str:
    if measure.value(point) is None:
        return "not measurable"
    ends = " to ".join(measure.ends(point))
    return measure.text(point) + (f" (95% interval {ends})" if ends else "")


def frontier_summary(
    tradeoff: Tradeoff, heading: str | None = None
) -> Iterator[str | list[list[str]]]:
    """Yield paragraphs, of which an empty one is a blank line, and tables with their headings."""
    measures = measures_of(tradeoff)
    opening = (
        f"On {tradeoff.n_test:,} test rows, after training on {tradeoff.n_train:,}, with 95% "
        "intervals."
    )
    if tradeoff.utility_name != "variance_kept":
        baseline = f"{measures['utility'].title} {tradeoff.constant_utility:.3f}"
        opening += f" A {baseline_name(tradeoff)} has {baseline}."
    yield from ("", opening)
    settings = [
        " *"[place == tradeoff.chosen] + setting_text(tradeoff.dial, point.setting)
        for place, point in enumerate(tradeoff.points)
    ]
    option = heading or " --" + tradeoff.dial.replace("_", "-")
    for place, rows in enumerate(_tables([option, *settings], tradeoff.points, measures)):
        kept = {*_some(len(settings)), tradeoff.chosen}
        yield [rows[0], *(rows[1 + i] for i in sorted(kept))] if place else rows
        yield " ".join(f"{m.short}: {m.meaning}." for m in measures.values() if m.short in rows[0])
    yield from tradeoff.notes
    for curve in tradeoff.curves[1:]:
        points = [curve.points[i] for i in _some(len(curve.points))]
        cutoffs = [f"at {point.setting:.4g}" * (curve.kind == "cutoffs") for point in points]
        yield from _tables([*short_names([curve.name]), *cutoffs], points, measures)
        yield from curve.notes
    for finding in frontier_findings(tradeoff):
        yield from ("", finding)
    for verdict in tradeoff.verdicts:
        if verdict.swaps:
            yield from (
                "",
                f"Whom the rival of “{verdict.name}” swaps in and out, and the rates:",
            )
            yield _swaps(verdict.swaps)


def frontier_text(tradeoff: Tradeoff) -> str:
    """The summary for Python, where the dial is an argument."""
    title = f"Frontier of {tradeoff.curves[0].name}"
    if tradeoff.favorable_label is not None:
        title += f"; the favourable label is {tradeoff.favorable_label!r}"
    blocks = [title, *filter(None, frontier_summary(tradeoff, f" {tradeoff.dial}"))]
    return "\n\n".join(text_table([[b]] if isinstance(b, str) else b) for b in blocks)


def _some(count: int) -> list[int]:
    """A few evenly spread places, with both ends."""
    return sorted({round(i * (count - 1) / (FEW_ROWS - 1)) for i in range(FEW_ROWS)})


def _tables(
    labels: Sequence[str], points: Sequence[Point], measures: Mapping[str, Measure]
) -> list[list[list[str]]]:
    """Those that the points have, the frontier's own two with their intervals."""
    axes = list(measures)[:2]
    leading = axes if "ratio" in axes else LEADING
    tables = [[list(labels)]]
    for name in dict.fromkeys([*leading, *measures]):
        if name not in measures or all(measures[name].value(point) is None for point in points):
            continue
        measure, cells = measures[name], [measures[name].short]
        for point in points:
            ends = measure.ends(point) if name in axes else []
            cells.append(measure.text(point) + f" [{', '.join(ends)}]" * bool(ends))
        width = sum(max(map(len, column)) + 2 for column in (*tables[-1], cells))
        if width > WIDEST + 2 and len(tables[-1]) > 1:
            tables.append([list(labels)])
        tables[-1].append(cells)
    return [[list(row) for row in zip(*columns, strict=True)] for columns in tables]


def _swaps(swaps: SwapSet) -> list[list[str]]:
    rows = [
        [
            swap.group,
            *map("{:,}".format, (swap.n_rows, swap.n_in, swap.n_out)),
            f"{swap.change:+.1%}",
        ]
        for swap in (*swaps.groups, swaps.overall)
    ]
    return [["", "rows", "in", "out", "change"], *rows]
