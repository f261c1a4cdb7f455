"""A run as tables, in JSON, CSV and a terminal, with what was read and how to do it again."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from invarep._display import text_table, to_plain
from invarep.auditing.result import QUANTILES, Audit, Group, sections
from invarep.auditing.tables import TableSection
from invarep.frontier.tradeoff import Point, Tradeoff, audited_point
from invarep.metrics.cells import Interval
from invarep.probing.screening import Screening
from invarep.report.findings import (
    Spelling,
    compared_models,
    frontier_findings,
    point_findings,
    verdict_sentences,
)
from invarep.report.measures import Measure, as_option, measures_of, setting_text, short_names

FORMAT = 3

PRINTED_POINTS, PRINTED_PARAGRAPHS = 6, 2
ALSO_PRINTED = ("certified", "neighbors", "ratio", "selected", "gap", "floor")
"""The first two of these that a frontier has stand beside its own two measures."""


BRIEF = {"n_rows", "selection_rate", "impact_ratio", "base_rate", "error_rate"}
BRIEF |= {"false_positive_rate", "false_negative_rate"}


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
    warnings: Sequence[str] = ()
    screening: Screening | None = None
    fit_command: Sequence[str] = ()  # ["invarep", "fit", ...] from the report's folder, no dial
    record: Mapping[str, Any] | None = None  # version, command, seed, sha256, libraries

    @property
    def command(self) -> str:
        """The line that does this run again."""
        return command_line(self.record["command"] if self.record else ())


def fit_command(context: Context, dial: str, setting: float, rate: float | None = None) -> str:
    """The command that fits this setting, at another selection rate if one is given."""
    words = list(context.fit_command)
    if rate is not None:
        if "--selection-rate" in words:
            place = words.index("--selection-rate")
            del words[place : place + 2]
        words += ["--selection-rate", f"{rate:g}"]
    return command_line([*words, as_option(dial), f"{setting:.10g}"])


def command_line(words: Iterable[str], *, windows: bool = os.name == "nt") -> str:
    return " ".join(map(_for_windows, words)) if windows else shlex.join(words)


def _for_windows(word: str) -> str:
    """Double quotes serve both cmd and PowerShell. For what they would expand, PowerShell wins."""
    if re.fullmatch(r"[\w./\\:-]+", word):
        return word
    if re.search(r'[$`"%\u201c-\u201e]|\\$', word):
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'


def frontier_dict(tradeoff: Tradeoff, context: Context | None = None) -> dict[str, Any]:
    n_rows = tradeoff.n_train + tradeoff.n_validation + tradeoff.n_test
    data = to_plain(context) if context else {"rows_read": n_rows, "rows_used": n_rows}
    findings = frontier_findings(tradeoff, as_option if context else str)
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


def frontier_summary(
    tradeoff: Tradeoff, spell: Spelling = as_option
) -> Iterator[str | list[list[str]]]:
    """The findings and a few points, for a terminal.

    It yields paragraphs, of which an empty one is a blank line, and tables with their headings.
    """
    points, measures = tradeoff.points, measures_of(tradeoff)
    findings = point_findings(tradeoff, points[tradeoff.chosen], spell)[:PRINTED_PARAGRAPHS]
    findings += [verdict_sentences(verdict)[0] for verdict in tradeoff.verdicts]
    for finding in (*findings, *tradeoff.notes):
        yield from ("", finding)

    spread = (round(i * (len(points) - 1) / (PRINTED_POINTS - 1)) for i in range(PRINTED_POINTS))
    places = {*spread, tradeoff.chosen}
    rows = [
        (" *"[i == tradeoff.chosen] + setting_text(tradeoff.dial, points[i].setting), points[i])
        for i in sorted(places)
    ]
    for curve, verdict, audit in compared_models(tradeoff):
        if audit:
            rows.append((f" {short_names([curve.name])[0]}", audited_point(audit)))
        if verdict:
            rows.append((" its rival", audited_point(verdict.rival)))
    axes = list(measures)[:2]
    others = [name for name in ALSO_PRINTED if name in measures and name not in axes][:2]
    shown = f"{len(places)} of {len(points)} points"
    yield from ("", f"{shown}, on {tradeoff.n_test:,} test rows, with 95% intervals:")
    yield [
        [f" {spell(tradeoff.dial)}", *(measures[name].short for name in axes + others)],
        *(
            [label, *(_cell(measures[name], point, name in axes) for name in axes + others)]
            for label, point in rows
        ),
    ]
    yield from (f"{c.name}: {' '.join(c.notes)}" for c in tradeoff.curves[1:] if c.notes)


def frontier_text(tradeoff: Tradeoff) -> str:
    """The summary for Python. The command has warned of the chosen point's notes by now."""
    heading = f"Frontier of {tradeoff.curves[0].name}"
    if tradeoff.favorable_label is not None:
        heading += f"; the favourable label is {tradeoff.favorable_label!r}"
    notes = tradeoff.points[tradeoff.chosen].notes
    blocks = [heading, *filter(None, frontier_summary(tradeoff, str)), *notes]
    return "\n\n".join(text_table([[b]] if isinstance(b, str) else b) for b in blocks)


def _cell(measure: Measure, point: Point, with_ends: bool) -> str:
    ends = measure.ends(point) if with_ends and not measure.range(point) else []
    return measure.text(point) + f" [{', '.join(ends)}]" * bool(ends)


def _point_cells(point: Point) -> dict[str, Any]:
    audit, leakage = point.audit, point.leakage
    gaps = audit.gaps if audit and audit.classes else {}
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
        "certified_gap": leakage and leakage.certified_gap,
        **_ends("utility_range", point.utility_range),
        **_ends("bad_rate_range", point.bad_rate_range),
        **(_group_cells(audit) if audit else {}),
    }


def _ends(name: str, interval: Interval | None) -> dict[str, float]:
    return {f"{name}_low": interval[0], f"{name}_high": interval[1]} if interval else {}


def _group_cells(audit: Audit) -> dict[str, float | None]:
    """Under names such as "selection_rate[sex: Female]" or "rate_of_Married[sex: Female]"."""
    groups = {f"[{', '.join(t.columns)}: {g.name}]": g for t in audit.tables for g in t.groups}
    cells = {
        field + name: getattr(group, field, None)
        for field in ("selection_rate", "impact_ratio", "mean_prediction")
        for name, group in groups.items()
    }
    if len(audit.classes) > 2 or audit.favorable_label is None:
        for name, group in groups.items():
            rates = zip(audit.classes, getattr(group, "class_rates", None) or (), strict=False)
            cells |= {f"rate_of_{label}{name}": rate for label, rate in rates}
    return cells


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
    columns = [c for c in found["main"].columns if c.field in BRIEF or c.field == "class_rates"]
    columns += [c for section in found.values() for c in section.columns if c.field in BRIEF]
    brief = replace(found["main"], columns=list(dict.fromkeys(columns)))
    return [brief, *(section for name, section in found.items() if name.startswith("classes"))]


def _audit_cells(group: Group, audit: Audit) -> Iterator[tuple[str, Any]]:
    for key, value in vars(group).items():
        if key.endswith(("_interval", "_range")):
            name = key.removesuffix("_interval")
            yield from zip((f"{name}_low", f"{name}_high"), value or (None, None), strict=True)
        elif key == "class_rates":
            names = [f"rate_of_{label}" for label in audit.classes]
            yield from zip(names, value or [None] * len(names), strict=True)
        elif key == "quantiles":
            names = [f"quantile_{100 * q:.0f}" for q in QUANTILES]
            yield from zip(names, value or [None] * len(names), strict=True)
        elif key == "small_classes":
            yield key, "; ".join(map(str, value)) or None
        elif key != "name":
            yield key, value
