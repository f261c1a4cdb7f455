"""Inputs near the limits, where the cost could grow faster than the job."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from xlsxwriter import Workbook

from benchmarks.measuring import against_target, clocked, targets_header, watched
from benchmarks.shapes import Shape, described

LABELS = ("--target", "y", "--sensitive", "s")


def run():
    targets_header()
    with TemporaryDirectory() as scratch:
        stray_cell(Path(scratch))
        many_groups()
        widest_file(Path(scratch))
    few_rows()
    many_cells()


def stray_cell(folder):
    X, y, s = Shape(rows=200).table()
    with Workbook(folder / "stray.xlsx") as book:
        sheet = book.add_worksheet()
        X.with_columns(y, s).write_excel(book, sheet)
        sheet.write("AV1000000", "x")
    cost = command("fit", folder / "stray.xlsx", *LABELS, "--out", folder / "a", statuses=(0, 2))
    what = "a workbook with a stray cell at AV1000000, to 500 MB"
    against_target(what, described(cost), cost[2] / 5e8, most=1)


def many_groups():
    cost = Shape(rows=100_000, groups=1000).cost()
    against_target(
        "100,000 rows in 1,000 groups, to 1.5 GB", described(cost), cost[2] / 15e8, most=1
    )


def widest_file(folder):
    costs = []
    for columns in (19_990, 4998):
        X, y, s = Shape(rows=200, columns=columns).table()
        X.hstack([y, s]).write_csv(folder / "wide.csv")
        costs.append(command("fit", folder / "wide.csv", *LABELS, "--out", folder / str(columns)))
    what = "`invarep fit` on 200 rows by 19,990 columns, to a quarter of the columns"
    against_target(what, "; ".join(map(described, costs)), costs[0][0] / costs[1][0], most=4)


def few_rows():
    wide, tall = Shape(rows=200, columns=2000).cost(), Shape(rows=5000, columns=1000).cost()
    what = "200 rows by 2,000 columns, to 5,000 by 1,000"
    against_target(
        f"{what}: time", f"{described(wide)}; {described(tall)}", wide[0] / tall[0], most=1
    )
    against_target(f"{what}: memory", "", wide[2] / tall[2], most=1)


def many_cells():
    cost = Shape(rows=30_000, groups=30, classes=30, criterion="equalized_odds").cost()
    what = "30,000 rows in 30 groups by 30 classes, equalized odds"
    against_target(f"{what}, to 11 s", described(cost), cost[0] / 11, most=1)
    against_target(f"{what}, to 800 MB", "", cost[2] / 8e8, most=1)


def command(*words, **options):
    """The wall and CPU seconds of the command, and its peak bytes."""
    peaks = []
    seconds = clocked(lambda: peaks.append(watched("-m", "invarep", *words, **options)[1]))
    return np.append(seconds, peaks)
