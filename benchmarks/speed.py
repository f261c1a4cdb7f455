"""Fits, frontiers and a prediction on Adult, each beside the least that such work could take."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import engine, splits
from benchmarks.measuring import against_target, clocked, targets_header
from benchmarks.peers import for_trees
from benchmarks.targets import trees
from invarep import FairClassifier, InvariantEncoder, save, trace_frontier


def run(folder):
    split = splits.adult(folder, 0)
    targets_header()
    beside_trees(split)
    start_up(split.train)
    the_pass()


def beside_trees(split):
    """A frontier gets all rows, so that it too trains on 25,222."""
    train, whole = split.train, split.whole
    boost = partial(trees().fit, *for_trees(train.X), train.y.to_numpy())
    fit = partial(FairClassifier().fit, train.X, train.y, sensitive_features=train.s)
    held_out = {"validation_size": 10_000, "test_size": 10_000}

    def frontier(estimator, **options):
        trace_frontier(
            estimator, whole.X, whole.y, sensitive_features=whole.s, **held_out, **options
        )

    compare("one `FairClassifier` fit", fit, "trees", boost, most=1.5, rounds=7)
    rule = partial(frontier, FairClassifier(), n_points=25)
    compare("its 25-point frontier", rule, "trees", boost, most=2.5)
    encoder = partial(frontier, InvariantEncoder())
    with threadpool_limits(1):
        compare(
            "an `InvariantEncoder` frontier, on one thread",
            encoder,
            "trees",
            boost,
            most=10,
            rounds=1,
        )


def start_up(train):
    def python(*words):
        return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)

    with TemporaryDirectory() as scratch:
        model, rows, out = (Path(scratch, name) for name in ("model", "rows.csv", "out.csv"))
        save(FairClassifier().fit(train.X, train.y, sensitive_features=train.s), model)
        train.X.head(3).write_csv(rows)
        predict = python("-m", "invarep", "predict", model, rows, "--out", out)
        imports = python("-c", "import numpy, polars")
        compare("`invarep predict` on three rows", predict, "imports", imports, most=3, rounds=5)


def the_pass():
    fit = partial(engine.fit, *engine.problem(200_000, 64), regularization=engine.GAMMA)
    A = np.random.default_rng(0).random((200_000, engine.WIDTH), dtype=np.float32)
    compare("the pass over 200,000 rows", fit, "`A.T @ A`", lambda: A.T @ A, most=1.3)


def compare(what, work, name, yardstick, *, most, rounds=3):
    """The two take turns, so that a slow spell slows both."""
    ours, theirs = np.median([[clocked(work), clocked(yardstick)] for _ in range(rounds)], axis=0)
    wall, cpu = ours / theirs
    measured = f"{ours[0]:.2f} s; {name} {theirs[0]:.2f} s; in CPU time the ratio is {cpu:.2f}"
    against_target(what, measured, wall, most=most)
