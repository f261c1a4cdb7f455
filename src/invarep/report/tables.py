"""Results as plain data and as tables of text, with what a report says of their input."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from invarep._display import text_table, to_plain
from invarep.auditing.figures import QUANTILES
from invarep.auditing.result import Audit, Group, sections
from invarep.auditing.tables import TableSection
from invarep.criteria import CRITERIA
from invarep.frontier.tradeoff import Point, SwapSet, Tradeoff
from invarep.metrics.cells import Interval
from invarep.probing.screening import Screening
from invarep.report.findings import baseline_name, frontier_findings
from invarep.report.measures import Measure, measures_of, setting_text
from invarep.report.plots import short_names

# Command lines that can be pasted into this system's shell.


def fit_command(context: "Context", dial: str, setting: float, rate: float | None = None) -> str:
    """The command that fits this setting, at another selection rate if one is given."""
    words = list(context.fit_command)
    if rate is not None:
        if "--selection-rate" in words:
            place = words.index("--selection-rate")
            del words[place : place + 2]
        words += ["--selection-rate", f"{rate:g}"]
    return command_line([*words, "--" + dial.replace("_", "-"), f"{setting:.10g}"])


def command_line(words: Iterable[str], *, windows: bool = os.name == "nt") -> str:
    return " ".join(map(_for_windows, words)) if windows else shlex.join(words)


def _for_windows(word: str) -> str:
    """Double quotes serve both cmd and PowerShell. For what they would expand, PowerShell wins."""
    if re.fullmatch(r"[\w./\\:-]+", word):
        return word
    if re.search(r'[$`"%\u201c-\u201e]|\\$', word):
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'


# What a report says of the input, which a result does not know.


@dataclass(frozen=True, kw_only=True)
class Context:
    file_name: str
    target: str | None
    sensitive: Sequence[str]
    rows_read: int
    rows_used: int
    prediction: str | None = None  # the column or condition under audit
    column_types: Mapping[str, str] = field(default_factory=dict)  # of the features, in words
    columns_left_out: Mapping[str, str] = field(default_factory=dict)  # name: why
    rows_left_out: Mapping[str, int] = field(default_factory=dict)  # why: how many
    notes: Sequence[str] = ()  # how the file was read
    warnings: Sequence[str] = ()  # those of `screening` are shown without being listed here
    screening: Screening | None = None
    fit_command: Sequence[str] = ()  # ["invarep", "fit", ...] from the report's folder, no dial
    record: Mapping[str, Any] | None = None  # version, command, seed, sha256, libraries

    @property
    def command(self) -> str:
        """The line that does this run again."""
        return command_line(self.record["command"] if self.record else ())


# A frontier as plain data, and as a table.

FORMAT = 2


def frontier_dict(tradeoff: Tradeoff, context: Context | None = None) -> dict[str, Any]:
    n_rows = tradeoff.n_train + tradeoff.n_validation + tradeoff.n_test
    data = to_plain(context) if context else {"rows_read": n_rows, "rows_used": n_rows}
    findings = frontier_findings(tradeoff)
    return {"format": FORMAT, "data": data, "findings": findings} | to_plain(tradeoff)


def frontier_frame(tradeoff: Tradeoff) -> pl.DataFrame:
    """One row a point. Columns that apply to no point are left out."""
    rows = [
        {"curve": curve.name} | _point_cells(point)
        for curve in tradeoff.curves
        for point in curve.points
    ]
    frame = pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)
    return pl.DataFrame([column for column in frame if column.null_count() < frame.height])


def _point_cells(point: Point) -> dict[str, Any]:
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


# An audit's groups as a frame for audit.csv, and the columns that a frontier's page shows.

BRIEF = {"n_rows", "selection_rate", "impact_ratio", "base_rate", "error_rate"}
BRIEF |= {"false_positive_rate", "false_negative_rate"}


def audit_frame(audit: Audit) -> pl.DataFrame:
    """One row for each group of each table. Columns that apply to no group are left out."""
    rows = [
        {"attribute": ", ".join(table.columns), "within": table.within, "group": group.name}
        | {"reference": table.reference, "n_unknown": table.n_unknown}
        | dict(_audit_cells(group, audit))
        for table in audit.tables + audit.tables_within
        for group in table.groups
    ]
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return pl.DataFrame([column for column in frame if column.null_count() < frame.height])


def brief_sections(audit: Audit) -> list[TableSection]:
    """Rates and errors in one table, and each class's rates if there are several."""
    found = sections(audit)
    if not audit.classes:
        return [found["main"]]
    columns = [c for section in found.values() for c in section.columns if c.field in BRIEF]
    marked = CRITERIA[audit.criterion].by_class
    brief = replace(found["main"], columns=list(dict.fromkeys(columns)), marks_cells=marked)
    return [brief, *(section for name, section in found.items() if name.startswith("classes"))]


def _audit_cells(group: Group, audit: Audit) -> Iterator[tuple[str, Any]]:
    for key, value in vars(group).items():
        if key.endswith("_interval"):
            name = key.removesuffix("_interval")
            yield from zip((f"{name}_low", f"{name}_high"), value or (None, None), strict=True)
        elif key == "class_rates":
            names = [f"rate_of_{label}" for label in audit.classes]
            yield from zip(names, value or [None] * len(names), strict=True)
        elif key == "quantiles":
            yield from zip((f"quantile_{100 * q:.0f}" for q in QUANTILES), value, strict=True)
        elif key == "small_classes":
            yield key, "; ".join(map(str, value)) or None
        elif key != "name":
            yield key, value


# A frontier as text: paragraphs, and tables within 80 columns.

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
