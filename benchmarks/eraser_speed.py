"""The time of a ConceptEraser's fit beside LEACE's, on groups that need every one of its steps."""

from dataclasses import replace

import numpy as np

from benchmarks.erasers import batches, leace, quadratic_leace
from benchmarks.measuring import against_target, race, targets_header
from benchmarks.transport import unprobed
from invarep import ConceptEraser


def run():
    data = replace(batches(100_000, 768), train=slice(None))
    theirs, *seconds = race(
        lambda: leace(data),
        lambda: unprobed(data.X, data.s),
        lambda: ConceptEraser().fit(data.X, sensitive_features=data.s),
        lambda: quadratic_leace(data),
        rounds=1,
    )
    targets_header()
    names = "a fit, probes aside", "with its probes", "quadratic LEACE"
    for name, own, most in zip(names, seconds, (10, np.inf, np.inf), strict=True):
        measured = f"{own:.1f} s; LEACE {theirs:.1f} s"
        against_target(f"100,000 x 768: {name}", measured, own / theirs, most=most)
