"""A frontier as text: paragraphs, and tables within 80 columns."""

from collections.abc import Iterator, Mapping, Sequence

from invarep._display import text_table
from invarep.evaluation.frontier.tradeoff import Point, SwapSet, Tradeoff
from invarep.report.findings import baseline_name, frontier_findings
from invarep.report.measures import Measure, measures_of, setting_text
from invarep.report.style import short_names

FEW_ROWS, WIDEST = 8, 79
LEADING = ("utility", "gap", "floor", "dependence", "probe")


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
