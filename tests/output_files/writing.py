"""Write a report of each kind from rows.csv. A format's folder is written once, and never edited.

python tests/output_files/writing.py tests/output_files/format-N
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import polars as pl

from invarep import (
    FairClassifier,
    FairRegressor,
    FairScorecard,
    InvariantEncoder,
    KernelEncoder,
    trace_frontier,
)
from invarep.cli.app import run

ROWS = Path(__file__).with_name("rows.csv")
AUDITS = {
    "classes": "--target repaid --sensitive sex --prediction score>0.5",
    "numbers": "--target amount --sensitive sex --prediction income",
}
SINCE_FORMAT_2 = {
    "hiring": "--sensitive sex --prediction score>0.5 --score score --within job --reference M",
}
SINCE_FORMAT_3 = {
    "booked": "--target seen --sensitive group --prediction score>0.3 --true-means true "
    "--score score --weight people --weight-type counts",
}


def booked():
    """The rows as counts, with outcomes for the approved alone, and a group of one."""
    place, seen = pl.int_range(pl.len()), pl.when(pl.col("score") > 0.4).then("repaid")
    group = pl.when(place > 0).then("sex").otherwise(pl.lit("X"))
    return pl.read_csv(ROWS).with_columns(seen=seen, people=1 + place % 3, group=group)


def write(folder, audits):
    with contextlib.chdir(folder):
        shutil.copy(ROWS, ".")
        for name, options in audits.items():
            if name in SINCE_FORMAT_3:  # which come last
                booked().write_csv(ROWS.name)
            assert run(["audit", ROWS.name, *options.split(), "--out", name]) == 0
            for path in Path(name).glob("audit.*"):
                path.rename(f"audit-{name}{path.suffix}")
            shutil.rmtree(name)
        Path(ROWS.name).unlink()
    rows = booked()
    for name, estimator, y, compare in [
        ("classes", FairClassifier(kernel="linear"), "repaid", {"now": rows["score"] > 0.5}),
        ("numbers", FairRegressor(kernel="linear"), "amount", None),
        ("encoder", KernelEncoder(kernel="linear"), "repaid", None),
        ("declined", FairScorecard(selection_rate=0.6), "seen", {"now": rows["score"] > 0.4}),
        ("codes", InvariantEncoder(max_leakage=0.6, n_codes=2), "repaid", None),
    ]:
        options = {"sensitive_features": rows["sex"], "compare": compare, "n_points": 2}
        frontier = trace_frontier(estimator, rows["job", "income", "score"], rows[y], **options)
        (folder / f"frontier-{name}.json").write_text(json.dumps(frontier.to_dict()) + "\n")
        frontier.to_frame().write_csv(folder / f"frontier-{name}.csv")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    write(folder, AUDITS | SINCE_FORMAT_2 | SINCE_FORMAT_3)
