"""Results as tables and sentences, 80 columns wide."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from invarep.cli import terminal
from invarep.cli.wording import as_options
from invarep.estimators.base import Encoder, Estimator
from invarep.evaluation.audit_result import Audit
from invarep.evaluation.display import figure, text_table
from invarep.evaluation.group_table import ClassGroup, GroupTable, NumericGroup
from invarep.evaluation.tradeoff import UNCONSTRAINED, Curve, Point, Tradeoff

UTILITIES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "r2": "R2",
    "mean_r2": "mean R2",
    "variance_kept": "variance kept",
}
CUTOFFS_SHOWN = 8


def option_of(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def show_frontier(tradeoff: Tradeoff, dependences: Sequence[float]) -> None:
    utility = UTILITIES[tradeoff.utility_name]
    terminal.show("")
    terminal.say(
        f"On {tradeoff.n_test:,} test rows, after training on {tradeoff.n_train:,}, with 95% "
        f"intervals. A constant prediction has {utility} {tradeoff.constant_utility:.3f}."
    )
    measure, _ = _probe(tradeoff.points[0])
    probe = "probe" if measure else ""
    rows = [["", option_of(tradeoff.dial), utility, "gap", "floor", "dependence", probe]]
    for i, (point, dependence) in enumerate(zip(tradeoff.points, dependences, strict=True)):
        free = tradeoff.dial == "max_gap" and point.setting == UNCONSTRAINED
        mark, setting = (
            "*" if i == tradeoff.chosen else "",
            "none" if free else f"{point.setting:g}",
        )
        rows.append([mark, setting, *_measures(point), f"{dependence:.4f}", _probe(point)[1]])
    _table([[f"{mark or ' '}{setting}", *rest] for mark, setting, *rest in rows])
    terminal.say("The floor is the gap that chance alone would give on these rows.")
    if measure:
        terminal.say(f"The best probe reads the attribute from z with this {measure}.")
    for curve in tradeoff.curves[1:]:
        _show_compared(curve, utility)


def show_audit(audit: Audit) -> None:
    utility = figure(audit.utility, audit.utility_interval)
    rows = [
        ["", "with 95% interval", "by chance"],
        [UTILITIES[audit.utility_name], utility, f"{audit.constant_utility:.3f} (constant)"],
    ]
    for criterion, gap in audit.gaps.items():
        name = "Kolmogorov-Smirnov" if audit.utility_name == "r2" else criterion.replace("_", " ")
        floor = f"{gap.noise_floor:.3f} (noise floor)"
        rows.append([f"{name} gap", figure(gap.value, gap.interval), floor])
    if audit.hsic:
        rows.append(["HSIC", f"{audit.hsic.value:.2g}", f"{audit.hsic.noise_floor:.2g}"])
    _table(rows)
    for table in audit.tables:
        _show_groups(table)


def show_findings(findings: Iterable[str]) -> None:
    for finding in findings:
        terminal.show("")
        terminal.say(as_options(finding))


def show_written(paths: Sequence[Path]) -> None:
    terminal.show("")
    terminal.say(f"Wrote {', '.join(path.name for path in paths)} to {paths[0].parent}")


def show_fitted(estimator: Estimator[Any], path: Path) -> None:
    dial = f"{option_of(estimator._dial)} {getattr(estimator, estimator._dial)}"
    if isinstance(estimator, Encoder):
        last = estimator.n_components_ - 1
        outcome = f"it makes the columns z0 to z{last}" if last else "it makes the one column z0"
    else:
        outcome = f"its gap on these rows, each scored as if new, is {estimator.gap_:.3f}"
    terminal.show("")
    terminal.say(f"Fitted at {dial}: {outcome}.")
    verb = "transform" if isinstance(estimator, Encoder) else "predict"
    terminal.say(f"Wrote {path}, for invarep {verb}.")


def _measures(point: Point) -> list[str]:
    return [
        figure(point.utility, point.utility_interval),
        figure(point.gap, point.gap_interval),
        f"{point.noise_floor:.3f}",
    ]


def _probe(point: Point) -> tuple[str, str]:
    """The measure and its value for the best probe of an encoder's z."""
    found = point.encoding.leakage if point.encoding else None
    if found is None:
        return "", ""
    if found.auc is None:
        return "R2; chance is 0", figure(found.r2)
    return "AUC; chance is 0.5", figure(found.auc)


def _show_compared(curve: Curve, utility: str) -> None:
    if curve.kind == "cutoffs":
        points = curve.points[:: -(-len(curve.points) // CUTOFFS_SHOWN)]
        rows = [[f"at {point.setting:.4g}", *_measures(point)] for point in points]
    else:
        rows = [["", *_measures(point)] for point in curve.points]
    _table([[curve.name, utility, "gap", "floor"], *rows])
    for note in curve.notes:
        terminal.say(note)


def _show_groups(table: GroupTable) -> None:
    heading = ["rows", *_cells(table.groups[0])]
    rows = [
        [
            group.name + ("" if group.status == "compared" else f" ({group.status})"),
            f"{group.count:,}",
            *_cells(group).values(),
        ]
        for group in table.groups
    ]
    _table([[", ".join(table.columns), *heading], *rows])


def _cells(group: ClassGroup | NumericGroup) -> dict[str, str]:
    """Fewer and narrower than a report's."""
    if isinstance(group, NumericGroup):
        return {
            "mean prediction": f"{group.mean:.4g}",
            "mean target": f"{group.target_mean:.4g}",
            "abs. error": f"{group.mean_absolute_error:.4g}",
        }
    return {
        "selected": figure(group.selection_rate),
        "ratio": figure(group.impact_ratio),
        "false +": figure(group.false_positive_rate),
        "false -": figure(group.false_negative_rate),
    }


def _table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[terminal.printable(cell) for cell in row] for row in rows]
    terminal.show("", *text_table(cells).split("\n"))
