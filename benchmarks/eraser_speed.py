"""The time of ConceptEraser's fits and frontier, on groups that need every one of its steps."""

from dataclasses import replace

import numpy as np

from benchmarks.erasers import batches, leace, ours
from benchmarks.measuring import against_target, peak_bytes, race, targets_header
from invarep import ConceptEraser, trace_frontier
from invarep.torch import fit

BATCH_ROWS = 1000


def run():
    data = replace(batches(20_000, 768), train=slice(None))
    theirs, linear, default, frontier = race(
        lambda: leace(data),
        lambda: ours(data, kernel="linear"),
        lambda: ours(data),
        lambda: trace_frontier(ConceptEraser(), data.X, sensitive_features=data.s),
        rounds=1,
    )
    targets_header()
    for name, own in ("a linear fit", linear), ("a default fit", default):
        measured = f"{own:.1f} s with its probes; LEACE {theirs:.1f} s"
        against_target(f"20,000 x 768: {name}", measured, own / theirs)
    measured = f"{frontier:.1f} s; a fit {default:.1f} s"
    against_target("20,000 x 768: a frontier", measured, frontier / default, most=2.5)
    memory()


def memory():
    few, many = (peak_bytes(lambda n=n: fit(ConceptEraser(), Stream(n))) for n in (20_000, 200_000))
    measured = f"{many / 1e6:.0f} MB; {few / 1e6:.0f} MB for 20,000"
    against_target("200,000 x 768 from batches: memory", measured, many / few, most=1.05)


class Stream:
    """Batches of three groups that are made afresh in each pass."""

    def __init__(self, n_rows, width=768):
        self.n_rows, self.width = n_rows, width

    def __iter__(self):
        rng = np.random.default_rng(0)
        centres = rng.normal(0, 0.3, (3, self.width)).astype(np.float32)
        for _ in range(self.n_rows // BATCH_ROWS):
            s = rng.integers(0, 3, BATCH_ROWS)
            X = rng.standard_normal((BATCH_ROWS, self.width), np.float32) + centres[s]
            yield {"X": X, "sensitive_features": s}
