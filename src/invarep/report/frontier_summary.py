"""A frontier as text: paragraphs, and tables within 80 columns."""

from collections.abc import Iterable, Iterator, Sequence

from invarep._display import text_table
from invarep.evaluation.frontier.tradeoff import Point, SwapSet, Tradeoff
from invarep.report.findings import baseline_name, frontier_findings
from invarep.report.measures import Measure, measures_of, setting_text
from invarep.report.style import short_names

CUTOFFS_SHOWN, WIDEST = 8, 79


def frontier_summary(
    tradeoff: Tradeoff, heading: str | None = None
) -> Iterator[str | list[list[str]]]:
    """Yield paragraphs, of which an empty one is a blank line, and tables with their headings."""
    measures = list(measures_of(tradeoff).values())
    opening = (
        f"On {tradeoff.n_test:,} test rows, after training on {tradeoff.n_train:,}, with 95% "
        "intervals."
    )
    if tradeoff.utility_name != "variance_kept":
        baseline = f"{measures[0].title} {tradeoff.constant_utility:.3f}"
        opening += f" A {baseline_name(tradeoff)} has {baseline}."
    yield from ("", opening)
    settings = [
        " *"[place == tradeoff.chosen] + setting_text(tradeoff.dial, point.setting)
        for place, point in enumerate(tradeoff.points)
    ]
    option = heading or " --" + tradeoff.dial.replace("_", "-")
    rows = _table([option, *settings], tradeoff.points, measures)
    yield rows
    yield " ".join(f"{m.short}: {m.meaning}." for m in measures[1:] if m.short in rows[0])
    yield from tradeoff.notes
    for curve in tradeoff.curves[1:]:
        points = curve.points[:: -(-len(curve.points) // CUTOFFS_SHOWN)]
        cutoffs = [f"at {point.setting:.4g}" * (curve.kind == "cutoffs") for point in points]
        known = [m for m in measures if m.value(points[0]) is not None]
        yield _table([*short_names([curve.name]), *cutoffs], points, known)
        yield from curve.notes
    for finding in frontier_findings(tradeoff):
        yield from ("", finding)
    for verdict in tradeoff.verdicts:
        if verdict.swaps:
            yield from ("", f"Whom the rival of “{verdict.name}” selects in its place:")
            yield _swaps(verdict.swaps)


def frontier_text(tradeoff: Tradeoff) -> str:
    """The summary for Python, where the dial is an argument."""
    title = f"Frontier of {tradeoff.curves[0].name}"
    if tradeoff.favorable_label is not None:
        title += f"; the favourable label is {tradeoff.favorable_label!r}"
    blocks = [title, *filter(None, frontier_summary(tradeoff, f" {tradeoff.dial}"))]
    return "\n\n".join(text_table([[b]] if isinstance(b, str) else b) for b in blocks)


def _table(
    labels: Sequence[str], points: Iterable[Point], measures: Sequence[Measure]
) -> list[list[str]]:
    """The first two measures with their intervals, and as many more as there is room for."""
    columns = [list(labels)]
    for place, measure in enumerate(measures):
        cells = [measure.short]
        for point in points:
            ends = measure.ends(point) if place < 2 else []
            cells.append(measure.text(point) + f" [{', '.join(ends)}]" * bool(ends))
        if (
            place < 2
            or sum(max(map(len, column)) + 2 for column in (*columns, cells)) <= WIDEST + 2
        ):
            columns.append(cells)
    return [list(row) for row in zip(*columns, strict=True)]


def _swaps(swaps: SwapSet) -> list[list[str]]:
    rows = [
        [
            swap.group,
            *map("{:,}".format, (swap.n_rows, swap.n_in, swap.n_out)),
            f"{swap.change:+.1%}",
        ]
        for swap in (*swaps.groups, swaps.overall)
    ]
    return [["", "rows", "swapped in", "swapped out", "rate's change"], *rows]
