"""Results as tables and sentences, 80 columns wide."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from invarep._errors import listing
from invarep.cli import terminal
from invarep.cli.wording import as_options, option_of
from invarep.estimators.base import Encoder, Estimator, fitter_of
from invarep.evaluation.audit.display import UTILITIES, figure, text_table
from invarep.evaluation.audit.group_table import ClassGroup, GroupTable, NumericGroup
from invarep.evaluation.audit.result import Audit, summary_rows
from invarep.evaluation.frontier.tradeoff import UNCONSTRAINED, Curve, Point, Tradeoff
from invarep.evaluation.leakage.screening import Screening

CUTOFFS_SHOWN = 8


def respelled(tradeoff: Tradeoff) -> Tradeoff:
    """The same, with notes that name options and not Python's arguments."""

    def respell(found: Any) -> Any:
        return replace(found, notes=tuple(map(as_options, found.notes)))

    main = replace(tradeoff.curves[0], points=tuple(map(respell, tradeoff.points)))
    verdicts = tuple(map(respell, tradeoff.verdicts))
    return replace(tradeoff, curves=(main, *tradeoff.curves[1:]), verdicts=verdicts)


def show_frontier(tradeoff: Tradeoff) -> None:
    utility = UTILITIES[tradeoff.utility_name]
    terminal.show("")
    terminal.say(
        f"On {tradeoff.n_test:,} test rows, after training on {tradeoff.n_train:,}, with 95% "
        f"intervals. A constant prediction has {utility} {tradeoff.constant_utility:.3f}."
    )
    measure, _ = _probe(tradeoff.points[0])
    probe = "probe" if measure else ""
    rows = [[" " + option_of(tradeoff.dial), utility, "gap", "floor", "dependence", probe]]
    for i, point in enumerate(tradeoff.points):
        free = tradeoff.dial == "max_gap" and point.setting == UNCONSTRAINED
        mark, setting = " *"[i == tradeoff.chosen], "none" if free else f"{point.setting:g}"
        dependence = figure(point.dependence, form=".4f")
        rows.append([mark + setting, *_measures(point), dependence, _probe(point)[1]])
    _table(rows)
    terminal.say("The floor is the gap that chance alone would give on these rows.")
    for note in tradeoff.notes:
        terminal.say(note)
    if measure:
        terminal.say(f"The best probe reads the attribute from z with this {measure}.")
    for curve in tradeoff.curves[1:]:
        _show_compared(curve, utility)


def show_audit(audit: Audit) -> None:
    _table([["", "with 95% interval", "by chance"], *summary_rows(audit)])
    for table in audit.tables:
        _show_groups(table)
    if audit.selection_rate is not None:
        terminal.say(
            f"Selected is the share predicted {audit.favorable_label!r}, and the ratio divides it "
            "by the highest group's. False + and false - are error rates, with that class as +."
        )


def show_findings(findings: Iterable[str]) -> None:
    for finding in findings:
        terminal.show("")
        terminal.say(as_options(finding))


def show_giveaways(screening: Screening | None) -> None:
    """Their warnings have scrolled out of sight by now."""
    if screening and screening.giveaways:
        columns = listing(giveaway.column for giveaway in screening.giveaways)
        show_findings([f"These figures may be too good to be true: see the warning on {columns}."])


def show_commands(tradeoff: Tradeoff, command: Callable[[float, float | None], str]) -> None:
    """`command` takes a setting, and a selection rate if it is not the curve's own."""
    marked = command(tradeoff.points[tradeoff.chosen].setting, None)
    terminal.show("", "To fit the marked point on all rows:", marked)
    for verdict in tradeoff.verdicts:
        rival = command(verdict.max_gap, verdict.selection_rate)
        terminal.show("", f"To fit the rival of {verdict.name}:", rival)


def show_written(paths: Sequence[Path]) -> None:
    terminal.show("")
    terminal.say(f"Wrote {', '.join(path.name for path in paths)} to {paths[0].parent}")


def show_fitted(estimator: Estimator[Any], path: Path) -> None:
    settings = fitter_of(estimator).settings
    dial = f"{option_of(settings.dial)} {settings.setting}"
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
    if (found := point.leakage) is None:
        return "", ""
    if found.auc is None:
        return "rank correlation; chance is 0", figure(found.rank_correlation)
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
            group.name + (" (small)" if group.status == "small" else ""),
            f"{group.n_rows:,}",
            *_cells(group).values(),
        ]
        for group in table.groups
    ]
    _table([[", ".join(table.columns), *heading], *rows])


def _cells(group: ClassGroup | NumericGroup) -> dict[str, str]:
    """Fewer and narrower than a report's."""
    if isinstance(group, NumericGroup):
        return {
            "mean prediction": f"{group.mean_prediction:.4g}",
            "mean target": f"{group.mean_target:.4g}",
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
