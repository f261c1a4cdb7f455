"""The estimators with default settings beside their targets: means over three splits' test rows."""

from benchmarks.measuring import header, row, verdict
from benchmarks.targets import TARGETS


def run(folder):
    header("case", "figure", "measured", "target", "")
    for target in TARGETS:
        figures = target.measure(folder)
        for name, value in figures.items():
            bound = target.bounds.get(name)
            judged = [bound, verdict(bound.holds(value))] if bound else ["", ""]
            row(target.name, name, f"{value:.4f}", *judged)
