"""A frontier as plain data, as a table and as text."""

from typing import Any

import polars as pl

from invarep._display import figure, text_table, to_plain
from invarep.evaluation.audit.display import UTILITIES, gap_title
from invarep.evaluation.frontier.tradeoff import Point, Tradeoff
from invarep.report.context import Context
from invarep.report.words import frontier_findings, leak_of

FORMAT = 2


def frontier_dict(tradeoff: Tradeoff, context: Context | None = None) -> dict[str, Any]:
    n_rows = tradeoff.n_train + tradeoff.n_validation + tradeoff.n_test
    data = to_plain(context) if context else {"rows_read": n_rows, "rows_used": n_rows}
    findings = frontier_findings(tradeoff)
    return {"format": FORMAT, "data": data, "findings": findings} | to_plain(tradeoff)


def frontier_frame(tradeoff: Tradeoff) -> pl.DataFrame:
    """One row a point. Columns that apply to no point are left out."""
    rows = [
        {"curve": curve.name} | _cells(point) for curve in tradeoff.curves for point in curve.points
    ]
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return pl.DataFrame([column for column in frame if column.null_count() < frame.height])


def frontier_text(tradeoff: Tradeoff) -> str:
    rows = [
        [tradeoff.dial, UTILITIES[tradeoff.utility_name], gap_title(tradeoff.gap_name), "floor", ""]
    ]
    rows += [
        [
            f"{point.setting:g}",
            figure(point.utility, point.utility_interval),
            figure(point.gap, point.gap_interval),
            figure(point.noise_floor),
            f"probe {leak}" if (leak := leak_of(point)) else "",
        ]
        for point in tradeoff.points
    ]
    title = f"Frontier of {tradeoff.curves[0].name} on {tradeoff.n_test:,} test rows"
    if tradeoff.favorable_label is not None:
        title += f"; the favourable label is {tradeoff.favorable_label!r}"
    paragraphs = (text_table([[text]]) for text in (*frontier_findings(tradeoff), *tradeoff.notes))
    return "\n\n".join([f"{title}\n{text_table(rows)}", *paragraphs])


def _cells(point: Point) -> dict[str, Any]:
    audit, leakage = point.audit, point.leakage
    gaps = audit.gaps if audit and audit.selection_rate is not None else {}
    return {
        "setting": point.setting,
        "utility": point.utility,
        "utility_low": point.utility_interval[0],
        "utility_high": point.utility_interval[1],
        "gap": point.gap,
        "gap_low": point.gap_interval[0],
        "gap_high": point.gap_interval[1],
        "noise_floor": point.noise_floor,
        "validation_utility": point.validation_utility,
        "validation_gap": point.validation_gap and point.validation_gap.value,
        "selection_rate": audit and audit.selection_rate,
        **{f"{criterion}_gap": gap.value for criterion, gap in gaps.items()},
        "dependence": point.dependence,
        "n_components": point.n_components,
        "probe_auc": leakage and leakage.auc,
        "probe_rank_correlation": leakage and leakage.rank_correlation,
        "hsic": leakage and leakage.hsic.value,
        "kcc": leakage and leakage.kcc.value,
        "notes": " ".join(point.notes) or None,
    }
