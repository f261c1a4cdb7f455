"""The cost of a FairClassifier when one dimension of an ordinary table grows tenfold."""

from dataclasses import replace

from benchmarks.measuring import against_target, targets_header
from benchmarks.shapes import Shape, described

USUAL = Shape(rows=20_000, columns=10, groups=3, classes=2, levels=20)


def run():
    targets_header()
    usual = USUAL.cost()
    against_target(f"{USUAL}", described(usual), 1)
    for name in ("rows", "columns", "groups", "classes", "levels"):
        size = 10 * getattr(USUAL, name)
        cost = replace(USUAL, **{name: size}).cost()
        against_target(f"time with {size:,} {name}", described(cost), cost[0] / usual[0], most=10)
