"""Run the benchmarks that are named, or all of them: python -m benchmarks [NAME ...]."""

import os
import platform
import sys
import warnings
from importlib import import_module
from importlib.metadata import version

import numpy  # noqa: F401  (loads the BLAS that is reported)
from threadpoolctl import threadpool_info

from invarep import InvarepWarning

GENERATED = (
    "budgets",
    "regressors",
    "confidence",
    "engine",
    "streaming",
    "wide_files",
    "cliffs",
    "growth",
    "audits",
    "verdicts",
    "invariance",
    "probes",
    "transport",
    "eraser_speed",
)
ON_PUBLIC_DATA = (
    "speed",
    "latency",
    "quality",
    "classifiers",
    "scorecards",
    "mortgages",
    "encoders",
    "hiding",
    "erasers",
    "eraser_budget",
)


def main(names):
    if unknown := set(names) - {*GENERATED, *ON_PUBLIC_DATA}:
        sys.exit(f"No benchmark {unknown.pop()!r}. Choose from {GENERATED + ON_PUBLIC_DATA}.")
    warnings.simplefilter("ignore", InvarepWarning)
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    packages = ("numpy", "scipy", "scikit-learn", "polars", "fairlearn", "concept-erasure")
    print(f"Python {platform.python_version()};", ", ".join(f"{p} {version(p)}" for p in packages))
    print(f"{blas['internal_api']} for {blas.get('architecture')}, {blas['num_threads']} threads")
    for name in names or GENERATED + ON_PUBLIC_DATA:
        module = import_module(f"benchmarks.{name}")
        print(f"\n## {name}: {module.__doc__.splitlines()[0]}\n", flush=True)
        if name in GENERATED:
            module.run()
        elif "INVAREP_DATA" in os.environ:
            module.run(os.environ["INVAREP_DATA"])
        else:
            print("Skipped: set INVAREP_DATA to the folder of the public data sets.")


if __name__ == "__main__":
    main(sys.argv[1:])
