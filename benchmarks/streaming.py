"""`invarep fit` on folders of Parquet files with 30 mixed columns."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.measuring import against_target, targets_header, timed, watched
from invarep.datasets import make_lending

FILE_ROWS, COLUMNS = 500_000, 30


def run():
    figures = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "loans")
        folder.mkdir()
        for start, stop in ((0, 2), (2, 20)):
            for number in range(start, stop):
                table(number).write_parquet(folder / f"{number:02}.parquet")
            figures.append(timed(fit, folder))
    (few_bytes, few), (many_bytes, many) = figures
    targets_header()
    measured = f"{many:.0f} s; 1 million {few:.1f} s"
    against_target("time of 10 million rows", measured, many / few, most=11)
    measured = f"{many_bytes / 1e9:.2f} GB; 1 million {few_bytes / 1e9:.2f} GB"
    against_target("peak memory of 10 million rows, to 1.5 GB", measured, many_bytes / 15e8, most=1)


def table(seed):
    """The lending table, filled up with numbers, counts and categories."""
    rng = np.random.default_rng(seed)
    frame = make_lending(FILE_ROWS, seed).frame.drop("loan_id", "current_score")
    kinds = (
        lambda: rng.lognormal(size=FILE_ROWS),
        lambda: rng.poisson(3, FILE_ROWS),
        lambda: pl.Series(list("abcdefghijkl")).gather(rng.integers(12, size=FILE_ROWS)),
    )
    return frame.with_columns(**{f"extra{i}": kinds[i % 3]() for i in range(COLUMNS - frame.width)})


def fit(folder):
    """Run the command, and return its peak memory in bytes."""
    command = ["fit", folder, "--target", "outcome", "--sensitive", "community"]
    return watched("-m", "invarep", *command, "--out", folder.with_name("model"))[1]
