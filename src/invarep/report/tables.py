"""A run as tables, in JSON, CSV and a terminal, with what was read and how to do it again."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import polars as pl

from invarep._display import text_table, to_plain
from invarep.auditing.result import QUANTILES, Audit, Group
from invarep.frontier.tradeoff import Point, Tradeoff, audited_point
from invarep.probing.screening import Screening
from invarep.report.findings import Finding, Spelling, frontier_findings, verdict_sentences
from invarep.report.measures import (
    Measure,
    as_option,
    figures,
    measures_of,
    setting_text,
    short_names,
)

FORMAT = 3

PRINTED_POINTS, PRINTED_PARAGRAPHS = 6, 2
ALSO_PRINTED = "certified_gap", "neighbors_kept", "ratio", "selection_rate", "gap", "noise_floor"
"""The first two of these that a frontier has stand beside its own two measures."""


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
    """One row a point."""
    return _frame(
        {"curve": curve.name} | figures(point) | (_by_group(point.audit) if point.audit else {})
        for curve in tradeoff.curves
        for point in curve.points
    )


def audit_frame(audit: Audit) -> pl.DataFrame:
    """One row for each group of each table."""
    return _frame(
        {"attribute": ", ".join(table.columns), "within": table.within, "group": group.name}
        | {"reference": table.reference, "n_unknown": table.n_unknown}
        | dict(_group_cells(group, audit))
        for table in audit.tables + audit.tables_within
        for group in table.groups
    )


def _frame(rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """An interval or a range takes two columns. Those that apply to no row are left out."""

    def cells(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in row.items():
            if key.endswith(("_interval", "_range")) and not key.startswith("rate_of_"):
                name = key.removesuffix("_interval")
                yield from zip((f"{name}_low", f"{name}_high"), value or (None, None), strict=True)
            else:
                yield key, value

    records = [dict(cells(row)) for row in rows]
    frame = pl.DataFrame(records, infer_schema_length=None).fill_nan(None)
    return pl.DataFrame([column for column in frame if column.null_count() < frame.height])


def _by_group(audit: Audit) -> dict[str, float | None]:
    """Under names such as "selection_rate[sex: Female]" or "rate_of_Married[sex: Female]"."""
    fields = ["selection_rate", "impact_ratio", "mean_prediction"]
    if len(audit.classes) > 2 or audit.favorable_label is None:
        fields += [f"rate_of_{label}" for label in audit.classes]
    groups = {
        f"[{', '.join(table.columns)}: {group.name}]": dict(_group_cells(group, audit))
        for table in audit.tables
        for group in table.groups
    }
    return {field + name: own.get(field) for field in fields for name, own in groups.items()}


def _group_cells(group: Group, audit: Audit) -> Iterator[tuple[str, Any]]:
    spread = {
        "class_rates": [f"rate_of_{label}" for label in audit.classes],
        "quantiles": [f"quantile_{100 * q:.0f}" for q in QUANTILES],
    }
    for key, value in vars(group).items():
        if key in spread:
            yield from zip_longest(spread[key], value or ())
        elif key == "small_classes":
            yield key, "; ".join(map(str, value)) or None
        elif key != "name":
            yield key, value


def frontier_summary(
    tradeoff: Tradeoff, spell: Spelling = as_option
) -> Iterator[str | list[list[str]]]:
    """The findings and a few points, for a terminal.

    It yields paragraphs, of which an empty one is a blank line, and tables with their headings.
    """
    points, measures = tradeoff.points, measures_of(tradeoff)
    findings = Finding(tradeoff, points[tradeoff.chosen], spell).paragraphs()[:PRINTED_PARAGRAPHS]
    findings += [verdict_sentences(verdict)[0] for verdict in tradeoff.verdicts]
    for finding in (*findings, *tradeoff.notes):
        yield from ("", finding)

    spread = (round(i * (len(points) - 1) / (PRINTED_POINTS - 1)) for i in range(PRINTED_POINTS))
    places = {*spread, tradeoff.chosen}
    rows = [
        (" *"[i == tradeoff.chosen] + setting_text(tradeoff.dial, points[i].setting), points[i])
        for i in sorted(places)
    ]
    for curve, verdict, audit in tradeoff.compared():
        if audit:
            rows.append((f" {short_names([curve.name])[0]}", audited_point(audit)))
        if verdict:
            rows.append((" its rival", audited_point(verdict.rival)))
    axes = list(measures.values())[:2]
    others = [measures[name] for name in ALSO_PRINTED if name in list(measures)[2:]][:2]
    table = [[f" {spell(tradeoff.dial)}", *(measure.short for measure in axes + others)]]
    for label, point in rows:
        with_ends = (_bracketed(measure, point) for measure in axes)
        table.append([label, *with_ends, *(measure.text(point) for measure in others)])
    shown = f"{len(places)} of {len(points)} points"
    yield from ("", f"{shown}, on {tradeoff.n_test:,} test rows, with 95% intervals:", table)
    yield from (f"{c.name}: {' '.join(c.notes)}" for c in tradeoff.curves[1:] if c.notes)


def frontier_text(tradeoff: Tradeoff) -> str:
    """The summary for Python. The command has warned of the chosen point's notes by now."""
    heading = f"Frontier of {tradeoff.curves[0].name}"
    if tradeoff.favorable_label is not None:
        heading += f"; the favourable label is {tradeoff.favorable_label!r}"
    notes = tradeoff.points[tradeoff.chosen].notes
    blocks = [heading, *filter(None, frontier_summary(tradeoff, str)), *notes]
    return "\n\n".join(text_table([[b]] if isinstance(b, str) else b) for b in blocks)


def _bracketed(measure: Measure, point: Point) -> str:
    ends = "" if measure.range(point) else ", ".join(measure.ends(point))
    return measure.text(point) + f" [{ends}]" * bool(ends)
