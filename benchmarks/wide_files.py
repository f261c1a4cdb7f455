"""`invarep transform` on embeddings: its memory as the rows grow, and large row groups."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.measuring import against_target, clocked, targets_header, watched
from invarep import ConceptEraser, save

ROWS, COLUMNS, GROWTH, SMALL_GROUP = 100_000, 384, 4, 5_000


def run():
    x = np.random.default_rng(0).random((GROWTH * ROWS, COLUMNS), np.float32)
    frame = pl.from_numpy(x, [f"e_{i}" for i in range(COLUMNS)])
    eraser = ConceptEraser(kernel="linear").fit(frame[:2000], sensitive_features=x[:2000, 0] > 0.5)
    with TemporaryDirectory() as scratch:
        save(eraser, model := Path(scratch, "model"))
        peaks, seconds = {}, {}

        def transform(name):
            words = "transform", model, Path(scratch, name), "--out", Path(scratch, "out.npz")
            peaks[name] = watched("-m", "invarep", *words)[1]

        np.savez(Path(scratch, "few.npz"), e=x[:ROWS])
        np.savez(Path(scratch, "many.npz"), e=x)
        frame.write_parquet(Path(scratch, "one.parquet"), row_group_size=len(x))
        frame.write_parquet(Path(scratch, "several.parquet"), row_group_size=SMALL_GROUP)
        for name in ("few.npz", "many.npz", "one.parquet", "several.parquet"):
            seconds[name] = clocked(partial(transform, name))[1]
    targets_header()
    few, many = peaks["few.npz"], peaks["many.npz"]
    measured = f"{many / 1e6:.0f} MB; {few / 1e6:.0f} MB for {ROWS:,}"
    against_target(f"peak memory of {len(x):,} rows, npz to npz", measured, many / few, most=1.2)
    one, several = seconds["one.parquet"], seconds["several.parquet"]
    measured = f"{one:.1f} s of CPU, in {peaks['one.parquet'] / 1e6:.0f} MB; many {several:.1f} s"
    against_target("Parquet with one row group", measured, one / several, most=1.25)
