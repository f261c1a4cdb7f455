"""A frontier as plain data, and as a table."""

from typing import Any

import polars as pl

from invarep._display import to_plain
from invarep.evaluation.audit.result import Audit
from invarep.evaluation.frontier.tradeoff import Point, Tradeoff
from invarep.metrics.intervals import Interval
from invarep.report.context import Context
from invarep.report.findings import frontier_findings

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
    frame = pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)
    return pl.DataFrame([column for column in frame if column.null_count() < frame.height])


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
        "hsic": leakage and leakage.hsic and leakage.hsic.value,
        "kcc": leakage and leakage.kcc and leakage.kcc.value,
        "notes": " ".join(point.notes) or None,
        **_ends("probe_auc", leakage and leakage.auc_interval),
        **_ends("probe_rank_correlation", leakage and leakage.rank_correlation_interval),
        "neighbors_kept": point.neighbors_kept,
        "auc": point.auc,
        "bad_rate": point.bad_rate,
        "ratio": point.ratio,
        **_ends("ratio", audit and audit.lowest_ratio and audit.lowest_ratio.interval),
        **(_group_cells(audit) if audit else {}),
    }


def _ends(name: str, interval: Interval | None) -> dict[str, float]:
    return {f"{name}_low": interval[0], f"{name}_high": interval[1]} if interval else {}


def _group_cells(audit: Audit) -> dict[str, float | None]:
    """Under names such as "selection_rate[sex: Female]"."""
    return {
        f"{field}[{', '.join(table.columns)}: {group.name}]": getattr(group, field)
        for field in ("selection_rate", "impact_ratio", "mean_prediction")
        for table in audit.tables
        for group in table.groups
        if hasattr(group, field)
    }
